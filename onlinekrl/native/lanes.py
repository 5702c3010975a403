"""A SIMD value of `LANES` doubles for compiled code, or of `SINGLES` singles if it comes from float32 or integers.

Arrays whose last axis has length `LANES` are read with `load` and written with `store`. Values support `+ - * /` and
`abs`, and a scalar stands for itself in every lane. No operation is reordered, so results do not depend on where a
function was inlined.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from onlinekrl.native.compiler import allocating, by_type, inline
from onlinekrl.native.memory import Array

LANES, SINGLES = 16, 32

Lanes = Any  # The annotation for a SIMD value.


class _LanesType(types.Type):
    def __init__(self, scalar: Any, element: Any, count: int) -> None:
        self.scalar, self.vector = scalar, ir.VectorType(element, count)
        super().__init__(f"Lanes({scalar})")


_LANES, _SINGLES = _LanesType(types.float64, ir.DoubleType(), LANES), _LanesType(types.float32, ir.FloatType(), SINGLES)
_HELD_BY = {types.float64: _LANES, types.float32: _SINGLES, types.int16: _SINGLES, types.int8: _SINGLES}


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.vector)


def _shuffle(builder: Any, vector: Any, order: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), list(order)))


def _llvm(builder: Any, name: str, *vectors: Any) -> Any:
    vector = vectors[0].type
    kind, suffix = ir.FunctionType(vector, [vector] * len(vectors)), f"v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), vectors)


def _typed(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """The signature and code of an operation `emit(builder, *vectors)`, with scalars broadcast.

    A `result` of None stands for the operands' kind of SIMD value.
    """
    lanes = _SINGLES if _SINGLES in (result, *kinds) else _LANES

    def broadcast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
        if kind == lanes:
            return value
        first = builder.insert_element(
            lanes.vector(None), context.cast(builder, value, kind, lanes.scalar), ir.IntType(32)(0)
        )
        return _shuffle(builder, first, [0] * lanes.vector.count)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(broadcast(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    return (result or lanes)(*kinds), codegen


def _unary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda _, a: _typed(result, (a,), emit))


def _binary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda _, a, b: _typed(result, (a, b), emit))


def _ternary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b, c: _typed(None, (a, b, c), emit))


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while (size := vector.type.count) > 1:
            halves = (_shuffle(builder, vector, part) for part in (range(size // 2), range(size // 2, size)))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return intrinsic(lambda _, a: _typed(a.scalar, (a,), emit))


def _at_most(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(a.type.count)), ir.IntType(64))


def _add_to_exponent(builder: Any, value: Any, shifted: Any) -> Any:
    bits, fraction = (64, 52) if value.type == _LANES.vector else (32, 23)
    integers = ir.VectorType(ir.IntType(bits), value.type.count)
    exponent = builder.shl(builder.bitcast(shifted, integers), integers([fraction] * integers.count))
    return builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), value.type)


splat = _unary(lambda builder, a: a)
"""`splat(x)`: the scalar x in every lane."""
splat_single = _unary(lambda builder, a: a, _SINGLES)
nearest_integer = _unary(lambda builder, a: _llvm(builder, "rint", a))
sqrt = _unary(lambda builder, a: _llvm(builder, "sqrt", a))
minimum = _binary(_smaller)
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
fma = _ternary(lambda builder, a, b, c: _llvm(builder, "fmuladd", a, b, c))
"""`fma(a, b, c)`: a b + c."""
zero_if_above = _ternary(lambda builder, x, a, b: builder.select(builder.fcmp_ordered(">", a, b), x.type(None), x))
"""`zero_if_above(x, a, b)`: x, but 0 in the lanes where a > b."""
at_most = _binary(_at_most, types.int64)
"""`at_most(a, b)`: an integer whose bit i is set if a <= b in lane i."""
total = _reduction(lambda builder, a, b: builder.fadd(a, b))
smallest = _reduction(_smaller)
_magnitude = _unary(lambda builder, a: _llvm(builder, "fabs", a))
_scale_by_power = _binary(_add_to_exponent)


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b))
    by_type(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if {a, b} & {_LANES, _SINGLES} else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
by_type(abs)(lambda a: (lambda a: _magnitude(a)) if isinstance(a, _LanesType) else None)


def _address(context: Any, builder: Any, kinds: Any, values: Any, vector: Any) -> Any:
    array = context.make_array(kinds[0])(context, builder, values[0])
    is_tuple = isinstance(kinds[1], types.BaseTuple)
    index, given = (cgutils.unpack_tuple(builder, values[1]), kinds[1]) if is_tuple else ([values[1]], [kinds[1]])
    index = [context.cast(builder, position, kind, types.int64) for position, kind in zip(index, given, strict=True)]
    shape = cgutils.unpack_tuple(builder, array.shape)
    whole, pointer = len(index) < len(shape), array.data
    if context.enable_boundscheck:
        last = builder.add(ir.IntType(64)(vector.count - 1), ir.IntType(64)(0) if whole else index[-1])
        for axis, position in [*enumerate(index), (len(shape) - 1, last)]:
            cgutils.do_boundscheck(context, builder, position, shape[axis], axis)
    lengths = [*shape[:-1], ir.IntType(64)(vector.count) if whole else shape[-1]]
    for axis, position in enumerate(index):  # An axis at a time, so that loads from one block share its address.
        stride = functools.reduce(builder.mul, lengths[axis + 1 :], ir.IntType(64)(1))
        pointer = builder.gep(pointer, [builder.mul(position, stride)])
    return builder.bitcast(pointer, vector.as_pointer())


def _addressable(array: Any, index: Any) -> bool:
    rank = len(index) if isinstance(index, types.BaseTuple) else 1
    return array.dtype in _HELD_BY and array.layout == "C" and array.ndim in (rank, rank + 1)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as a SIMD value. `index` is an integer or a tuple.

    It covers every axis but a last one of length `LANES`, or else every axis, to give the first of `LANES` elements.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = signature.return_type.vector
        vector = ir.VectorType(context.get_value_type(array.dtype), wanted.count)
        loaded = builder.load(_address(context, builder, signature.args, values, vector), align=1)
        return loaded if vector == wanted else builder.sitofp(loaded, wanted)

    return (_HELD_BY[array.dtype](array, index), codegen) if _addressable(array, index) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`. Doubles are rounded if the array holds singles."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(array.dtype), value.vector.count)
        stored = values[2] if vector == value.vector else builder.fptrunc(values[2], vector)
        builder.store(stored, _address(context, builder, signature.args, values, vector), align=4)
        return context.get_dummy_value()

    fits = (
        _addressable(array, index) and isinstance(array.dtype, types.Float) and value in (_LANES, _HELD_BY[array.dtype])
    )
    return (types.none(array, index, value), codegen) if fits else None


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The lowest lane set in a result of `at_most`."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], cgutils.false_bit)


_ROUNDER = 1.5 * 2.0**52  # Adding this leaves a number's nearest integer in the low bits.
_SINGLE_ROUNDER = 1.5 * 2.0**23
LOG2_E = 1.0 / math.log(2.0)
_POWER = (  # (2^r - 1) / r on [-1/2, 1/2], interpolated at Chebyshev nodes.
    0.6931471805599453,
    0.24022650695910097,
    0.0555041086648216,
    0.009618129107606888,
    0.0013333558146416936,
    0.0001540353044173605,
    1.525273382983612e-05,
    1.321544258792169e-06,
    1.0178062445845774e-07,
    7.072585949269223e-09,
    4.4549605981865186e-10,
)
Exponent = tuple[Lanes, Lanes]  # The nearest integer plus `_ROUNDER`, and the remainder.


@inline
def split_exponent(x: Lanes) -> Exponent:
    """The first part of `exp2`. A loop runs faster if it does this a turn ahead, which shortens its chain of waits."""
    shifted = x + _ROUNDER
    return shifted, x - (shifted - _ROUNDER)


@inline
def power_of_two(exponent: Exponent) -> Lanes:
    """The rest of `exp2`."""
    c, (shifted, r) = _POWER, exponent
    r2 = r * r  # Even and odd powers apart: two short dependency chains in place of one long one.
    even = fma(fma(fma(fma(fma(c[9], r2, c[7]), r2, c[5]), r2, c[3]), r2, c[1]), r2, 1.0)
    odd = fma(fma(fma(fma(fma(c[10], r2, c[8]), r2, c[6]), r2, c[4]), r2, c[2]), r2, c[0])
    return _scale_by_power(fma(odd, r, even), shifted)


@inline
def exp2(x: Lanes) -> Lanes:
    """2^x for x in [-1000, 1000], to a relative error under 1e-15. Any other lane gives nonsense."""
    return power_of_two(split_exponent(x))


_TAYLOR = tuple(math.log(2.0) ** power / math.factorial(power) for power in range(6))


@inline
def rough_exp2(x: Lanes) -> Lanes:
    """2^x for singles in [-120, 120], to a relative error under 4e-6."""
    shifted = x + _SINGLE_ROUNDER
    c, r = _TAYLOR, x - (shifted - _SINGLE_ROUNDER)
    return _scale_by_power(fma(fma(fma(fma(fma(c[5], r, c[4]), r, c[3]), r, c[2]), r, c[1]), r, c[0]), shifted)


@inline
def shortest(gap: Lanes, period: float) -> Lanes:
    """`gap` the short way round a circle of length `period`."""
    return fma(nearest_integer(gap * (1.0 / period)), -period, gap)


@inline
def flush(x: Lanes) -> Lanes:
    """x without the values under 1e-30, which would decay into slow subnormal numbers."""
    return zero_if_above(x, 1e-30, abs(x))


@inline
def list_within(rows: Array, limit: Lanes, listed: Array) -> int:
    """List the rows that are at most `limit` in any lane, and return their count."""
    count = 0
    for row in range(len(rows)):
        listed[np.uint64(count)] = row
        count += at_most(load(rows, row), limit) != 0
    return count


@allocating
def scratch_rows(rows: int, columns: int, dtype: Any) -> Array:
    """`np.empty`, but starting on a cache line."""
    raw = np.empty(rows * columns + 16, dtype)
    skip = -np.int64(raw.ctypes.data) % 64 // raw.itemsize
    return raw[skip : skip + rows * columns].reshape(rows, columns)
