"""Passing a state to compiled code as one address. Numba's own calls unpack every array of a tuple each time."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, intrinsic, lower_getattr_generic, models, register_model, unbox

from onlinekrl.native.memory import Array

WORD = ir.IntType(64)


def _spelling(kind: Any) -> str:
    """A type's name, but with its tuples' modules: Numba's own is the same for two classes of one name."""
    if not isinstance(kind, types.BaseNamedTuple):
        return str(kind)
    fields = ", ".join(f"{name}: {_spelling(field)}" for name, field in zip(kind.fields, kind, strict=True))
    return f"{kind.instance_class.__module__}.{kind.instance_class.__name__}({fields})"


class Pinned(types.Type):
    """The Numba type of the address of a pinned tuple. Python passes it as an int.

    Compiled code can read a named tuple's fields through it. A field that is itself a named tuple gives its address.
    """

    def __init__(self, target: Any) -> None:
        self.target, self.instance_class = target, getattr(target, "instance_class", None)
        # Numba keys types, and names symbols, by this: spelled out, it would run to many kilobytes.
        super().__init__(f"Pinned({hashlib.sha256(_spelling(target).encode()).hexdigest()[:16]})")


@register_model(Pinned)
class WordModel(models.PrimitiveModel):
    """For a type that is held in one integer."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, WORD)


@unbox(Pinned)
def _unbox_pinned(kind: Any, value: Any, c: Any) -> Any:
    return NativeValue(c.builder.ptrtoint(c.pyapi.long_as_voidptr(value), WORD))


@infer_getattr
class _Fields(AttributeTemplate):
    key = Pinned

    def generic_resolve(self, kind: Any, name: str) -> Any:
        field = dict(zip(kind.target.fields, kind.target, strict=True)).get(name)
        return Pinned(field) if isinstance(field, types.BaseNamedTuple) else field


def _size(kind: Any) -> int:
    """The count of words that `_words` gives for a value of this type."""
    if isinstance(kind, types.BaseTuple):
        return sum(map(_size, kind))
    return 5 + 2 * kind.ndim if isinstance(kind, types.Array) else 1


@lower_getattr_generic(Pinned)
def _get_field(context: Any, builder: Any, kind: Any, address: Any, name: str) -> Any:
    fields, index = list(kind.target), kind.target.fields.index(name)
    place = builder.gep(builder.inttoptr(address, WORD.as_pointer()), [WORD(sum(map(_size, fields[:index])))], True)
    if isinstance(fields[index], types.BaseNamedTuple):
        return builder.ptrtoint(place, WORD)
    value = builder.load(builder.bitcast(place, context.get_value_type(fields[index]).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # A pinned tuple never changes.
    return value


def _copy_leaves(context: Any, builder: Any, kind: Any, source: Any, target: Any) -> None:
    if isinstance(kind, Pinned):
        for name in kind.target.fields:
            parts = (_get_field(context, builder, kind, address, name) for address in (source, target))
            _copy_leaves(context, builder, context.typing_context.resolve_getattr(kind, name), *parts)
    elif isinstance(kind, types.Array):
        source, target = (context.make_array(kind)(context, builder, array) for array in (source, target))
        cgutils.raw_memcpy(builder, target.data, source.data, target.nitems, target.itemsize)
    else:
        cgutils.raw_memcpy(builder, target, source, context.get_constant(types.intp, kind.size), 1)


@intrinsic
def overwrite(_: Any, source: Any, target: Any) -> Any:
    """Copy every array and record of a pinned tuple to another of the same shapes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _copy_leaves(context, builder, source, *values)
        return context.get_dummy_value()

    return types.none(source, source), emit


class _Owner(np.ndarray):
    """Memory that keeps alive the arrays that it points into."""

    value: Any


def _words(value: Any) -> Iterator[int]:
    """A value as Numba lays it out. An array has no owner, so that no references to it are counted."""
    if isinstance(value, tuple):
        for part in value:
            yield from _words(part)
    elif isinstance(value, np.ndarray):
        yield from (0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides)
    else:
        yield np.asarray(value.base).ctypes.data if isinstance(value, np.void) else value


def pin(value: tuple[Any, ...]) -> Array:
    """An array that holds the compiled form of a nested tuple of arrays, records and integers, and keeps it alive.

    Its records must be those of `memory.record`.
    """
    owner = np.fromiter(_words(value), np.int64).view(_Owner).copy()
    owner.value = value
    return owner.view(np.ndarray)


def _form(value: Any) -> Any:
    """All that the Numba type of a value depends on."""
    if isinstance(value, tuple):
        return type(value), *map(_form, value)
    return (type(value), value.dtype, value.ndim, value.flags.num) if hasattr(value, "dtype") else type(value)


_PINNED_TYPES: dict[Any, Pinned] = {}


def pinned_type(value: tuple[Any, ...]) -> Pinned:
    """The type of the address of `pin(value)`. Finding it anew would be most of the time of building a learner."""
    if (form := _form(value)) not in _PINNED_TYPES:
        _PINNED_TYPES[form] = Pinned(numba.typeof(value))
    return _PINNED_TYPES[form]


def reader(kind: Pinned) -> Any:
    """A compiled function that takes an integer as the address of a tuple of this type."""
    return intrinsic(lambda _, address: (kind(types.int64), lambda context, builder, signature, values: values[0]))


def pinned_value(memory: Array) -> Any:
    """The tuple that `pin` was given."""
    assert isinstance(memory.base, _Owner)
    return memory.base.value
