"""Allocating a learner's state, copying it, and walking over it."""

import functools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from onlinekrl.native.compiler import inline

Array = NDArray[Any]
Record = Any  # A NumPy record: compiled code reads and writes its fields as attributes, Python code by name.

MAX_BYTES = 2**31  # Of all of one learner's arrays together.
_spent: ContextVar[int | None] = ContextVar("spent", default=None)


def budgeted(build: Callable[..., None]) -> Any:
    """`build`, with all the arrays that it takes from `zeros` counted together against `MAX_BYTES`."""

    @functools.wraps(build)
    def counted(*arguments: Any, **named: Any) -> None:
        if _spent.get() is not None:  # A part of another learner.
            return build(*arguments, **named)
        token = _spent.set(0)
        try:
            return build(*arguments, **named)
        finally:
            _spent.reset(token)

    return counted


def zeros(*shape: int, dtype: DTypeLike = np.float64) -> Array:
    """A zeroed array that starts on a cache line. One that would pass `MAX_BYTES` is refused before it is allocated."""
    size, spent = math.prod(shape) * np.dtype(dtype).itemsize, _spent.get()
    if (needed := size + (spent or 0)) > MAX_BYTES:
        raise ValueError(
            f"this learner needs {needed / 2**30:.2f} GiB or more, over the limit of {MAX_BYTES / 2**30:g} GiB: "
            "lower its capacity or memory, or use fewer actions or inputs"
        )
    if spent is not None:
        _spent.set(needed)
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def record(**fields: bool | int | float) -> Record:
    """A mutable record of scalars, each typed as its initial value is: bool, int64 or float64."""
    holder = np.zeros(1, np.dtype([(name, np.asarray(value).dtype) for name, value in fields.items()], align=True))
    holder[0] = tuple(fields.values())
    return holder[0]


@inline
def copy(source: Array, target: Array) -> None:
    """`target[:] = source`."""
    for i in range(len(target)):
        target[i] = source[i]


def saved_arrays(state: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays and records of a nested named tuple, by dotted name, without those under a field named `scratch`."""
    for name, value in zip(state._fields, state, strict=True):
        if name == "scratch":
            continue
        if isinstance(value, tuple):
            yield from saved_arrays(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value.base if isinstance(value, np.void) else value
