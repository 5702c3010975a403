"""Copying a whole state over another, in compiled code."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _copy_leaves(context: Any, builder: Any, kind: Any, source: Any, target: Any) -> None:
    if isinstance(kind, types.BaseTuple):
        for i, field in enumerate(kind):
            _copy_leaves(context, builder, field, builder.extract_value(source, i), builder.extract_value(target, i))
    elif isinstance(kind, types.Array):
        source, target = (context.make_array(kind)(context, builder, array) for array in (source, target))
        cgutils.raw_memcpy(builder, target.data, source.data, target.nitems, target.itemsize)
    else:
        cgutils.raw_memcpy(builder, target, source, context.get_constant(types.intp, kind.size), 1)


@intrinsic
def overwrite(_: Any, source: Any, target: Any) -> Any:
    """Copy every array and record of a nested named tuple to another of the same shapes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _copy_leaves(context, builder, source, *values)
        return context.get_dummy_value()

    return types.none(source, source), emit
