"""Allocating a learner's state, and walking over it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Record = Any  # A NumPy record: compiled code reads and writes its fields as attributes, Python code by name.

MAX_BYTES = 2**31


def zeros(*shape: int, dtype: DTypeLike = np.float64) -> Array:
    """A zeroed array that starts on a cache line. One over `MAX_BYTES` is refused before it is allocated."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > MAX_BYTES:
        raise ValueError(
            f"this learner needs an array of {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES // 2**30} GiB: "
            "lower the capacity, or use fewer actions or inputs"
        )
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def record(**fields: bool | int | float) -> Record:
    """A mutable record of scalars, each typed as its initial value is: bool, int64 or float64."""
    holder = np.zeros(1, np.dtype([(name, np.asarray(value).dtype) for name, value in fields.items()], align=True))
    holder[0] = tuple(fields.values())
    return holder[0]


def saved_arrays(state: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays and records of a nested named tuple, by dotted name, without those under a field named `scratch`."""
    for name, value in zip(state._fields, state, strict=True):
        if name == "scratch":
            continue
        if isinstance(value, tuple):
            yield from saved_arrays(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value.base if isinstance(value, np.void) else value
