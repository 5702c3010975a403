"""Inputs that wrap, such as angles. A period of 0 stands for an input that does not."""

import math
from typing import Any

from onlinekrl.native.compiler import inline
from onlinekrl.native.lanes import nearest_integer
from onlinekrl.native.memory import Array


@inline
def wrap(value: Any, period: float) -> Any:
    """A number, a SIMD value or, from Python, an array, brought into [-period / 2, period / 2]."""
    return value - nearest_integer(value * (1.0 / period)) * period if period > 0.0 else value


@inline
def on_circle(value: float, period: float) -> tuple[float, float]:
    """The cosine and sine of a periodic input, which do not jump where it wraps."""
    angle = value / (period / math.tau)
    return math.cos(angle), math.sin(angle)


def wrap_columns(table: Array, periods: Array) -> Array:
    """`wrap` each column of a table, in place."""
    for i in periods.nonzero()[0]:
        table[:, i] = wrap(table[:, i], periods[i])
    return table
