"""Derivatives of a user's cost or dynamics, taken from inside a compiled step."""

from typing import NamedTuple

from numba import types

from onlinekrl.kernels.periodic import wrap
from onlinekrl.native.callback import call_back
from onlinekrl.native.calls import Callee
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros

RELATIVE_STEP = 6e-6  # The cube root of the rounding error, which is best for central differences.
IN_PYTHON = -1

_VECTOR, _MATRIX = types.float64[::1], types.float64[:, ::1]
COMPILED = Callee(types.none(_VECTOR, _VECTOR, _VECTOR, _MATRIX, _MATRIX))
"""`(x, u, params, by_x, by_u)`: writes derivatives to the zeroed matrices, or values to the first column of `by_x`."""
_call_compiled = COMPILED.call


class Function(NamedTuple):
    """A function of (x, u) with its buffers. It holds addresses, so it belongs under a `scratch` field.

    `info.address` is that of `COMPILED` code, or `IN_PYTHON`, or 0 if there is no function. It is good only while the
    buffers are still at `info.home`.
    """

    info: Record
    x: Array
    u: Array
    params: Array
    by_x: Array
    by_u: Array
    periods: Array  # Of the values.


def new_function(n_inputs: int, n_actions: int, periods: Array, params: Array) -> Function:
    """Buffers for a function with one value for each of `periods`."""
    x, outputs = zeros(n_inputs), len(periods)
    info = record(address=0, gives_derivatives=False, home=x.ctypes.data)
    return Function(info, x, zeros(n_actions), params, zeros(outputs, n_inputs), zeros(outputs, n_actions), periods)


@inline
def _evaluate(f: Function, point: Array) -> None:
    n = len(f.x)
    for i in range(len(point)):
        buffer, k = (f.x, i) if i < n else (f.u, i - n)
        buffer[k] = point[i]
    f.by_x.fill(0.0)
    f.by_u.fill(0.0)
    if f.info.address == IN_PYTHON:
        call_back(f.x, 0)
    else:
        _call_compiled(f.info.address, (f.x, f.u, f.params, f.by_x, f.by_u))


@outline
def differentiate(f: Function, point: Array, sizes: Array, low: Array, high: Array, out: Array) -> bool:
    """Write the derivatives by `point` = (x, u) to `out`, one row a value. Returns whether all are finite.

    Central differences step by a share of `sizes`, and keep u between `low` and `high`.
    """
    if f.x.ctypes.data != f.info.home:
        raise RuntimeError("a copy of agent.state cannot call your cost or model: copy or pickle the agent instead")
    n, finite = len(f.x), True
    if f.info.gives_derivatives:
        _evaluate(f, point)
    for j in range(len(point)):
        if f.info.gives_derivatives:
            for i in range(len(out)):
                out[i, j] = f.by_x[i, j] if j < n else f.by_u[i, j - n]
        else:
            centre, step = point[j], RELATIVE_STEP * max(sizes[j], abs(point[j]))
            above, below = centre + step, centre - step
            if j >= n and low[j - n] <= centre <= high[j - n]:
                above, below = min(above, high[j - n]), max(below, low[j - n])
            point[j] = above
            _evaluate(f, point)
            for i in range(len(out)):
                out[i, j] = f.by_x[i, 0]
            point[j] = below
            _evaluate(f, point)
            for i in range(len(out)):
                out[i, j] = wrap(out[i, j] - f.by_x[i, 0], f.periods[i]) / (above - below)
            point[j] = centre
        for i in range(len(out)):
            finite &= abs(out[i, j]) <= 1e150
    return finite
