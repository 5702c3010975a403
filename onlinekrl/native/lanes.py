"""A SIMD value of `LANES` doubles for compiled code.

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
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from onlinekrl.native.compiler import by_type, inline

LANES = 16
_DATA, _SHAPE = 4, 5  # Fields of Numba's struct for an array.

Lanes = Any  # The annotation for a SIMD value.


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES, _VECTOR = _LanesType(), ir.VectorType(ir.DoubleType(), LANES)
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _shuffle(builder: Any, vector: Any, order: range | None) -> Any:
    """Some lanes of a vector, or with None its first in every lane."""
    indices = ir.VectorType(ir.IntType(32), len(order) if order else LANES)
    return builder.shuffle_vector(vector, vector, indices(order and list(order)))


def _llvm(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), vectors)


def _codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    """The code of an operation `emit(builder, *vectors)`, with scalars broadcast."""

    def broadcast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
        if kind == _LANES:
            return value
        scalar = context.cast(builder, value, kind, types.float64)
        return _shuffle(builder, builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0)), None)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(broadcast(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    return codegen


def _unary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _, a: (result(a), _codegen(emit)))


def _binary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _, a, b: (result(a, b), _codegen(emit)))


def _ternary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b, c: (_LANES(a, b, c), _codegen(emit)))


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while (size := vector.type.count) > 1:
            halves = (_shuffle(builder, vector, part) for part in (range(size // 2), range(size // 2, size)))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _unary(emit, types.float64)


def _at_most(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(a.type.count)), ir.IntType(64))


def _add_to_exponent(builder: Any, value: Any, shifted: Any) -> Any:
    integers = ir.VectorType(ir.IntType(64), LANES)
    exponent = builder.shl(builder.bitcast(shifted, integers), integers([52] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), _VECTOR)


splat = _unary(lambda builder, a: a)
"""`splat(x)`: the scalar x in every lane."""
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
_scale_by_power = _binary(_add_to_exponent)


def nearest_integer(x: Any) -> Any:
    """`np.rint`, of a SIMD value too."""
    return np.rint(x)


def _extend(function: Any, emit: Callable[..., Any], *signatures: tuple[Any, ...]) -> None:
    """Let an operator or a function take SIMD values."""

    @infer_global(function)
    class _(AbstractTemplate):
        def generic(self, args: Any, named: Any) -> Any:
            return _LANES(*args) if _LANES in args else None

    for kinds in signatures:
        lower_builtin(function, *kinds)(_codegen(emit))


_PAIRS = (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)
_extend(operator.add, ir.IRBuilder.fadd, *_PAIRS)
_extend(operator.sub, ir.IRBuilder.fsub, *_PAIRS)
_extend(operator.mul, ir.IRBuilder.fmul, *_PAIRS)
_extend(operator.truediv, ir.IRBuilder.fdiv, *_PAIRS)
_extend(abs, lambda builder, a: _llvm(builder, "fabs", a), (_LanesType,))
_rint = _unary(lambda builder, a: _llvm(builder, "rint", a))
by_type(nearest_integer)(lambda x: (lambda x: _rint(x)) if x == _LANES else nearest_integer)


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    data, shape = (builder.extract_value(values[0], field) for field in (_DATA, _SHAPE))
    is_tuple = isinstance(kinds[1], types.BaseTuple)
    index, given = (cgutils.unpack_tuple(builder, values[1]), kinds[1]) if is_tuple else ([values[1]], [kinds[1]])
    index = [context.cast(builder, position, kind, types.int64) for position, kind in zip(index, given, strict=True)]
    shape = cgutils.unpack_tuple(builder, shape)
    whole = len(index) < len(shape)
    if context.enable_boundscheck:
        last = builder.add(ir.IntType(64)(LANES - 1), ir.IntType(64)(0) if whole else index[-1])
        for axis, position in [*enumerate(index), (len(shape) - 1, last)]:
            cgutils.do_boundscheck(context, builder, position, shape[axis], axis)
    lengths = [*shape[:-1], ir.IntType(64)(LANES) if whole else shape[-1]]
    for axis, position in enumerate(index):  # An axis at a time, so that loads from one block share its address.
        data = builder.gep(data, [functools.reduce(builder.mul, lengths[axis + 1 :], position)])
    return builder.bitcast(data, _VECTOR.as_pointer())


def _addressable(array: Any, index: Any) -> bool:
    rank = len(index) if isinstance(index, types.BaseTuple) else 1
    return array.dtype == types.float64 and array.layout == "C" and array.ndim in (rank, rank + 1)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as a SIMD value. `index` is an integer or a tuple.

    It covers every axis but a last one of length `LANES`, or else every axis, to give the first of `LANES` elements.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values), align=8)

    return (_LANES(array, index), codegen) if _addressable(array, index) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature.args, values), align=8)
        return context.get_dummy_value()

    return (types.none(array, index, value), codegen) if _addressable(array, index) and value == _LANES else None


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The lowest lane set in a result of `at_most`."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], cgutils.false_bit)


_ROUNDER = 1.5 * 2.0**52  # Adding this leaves a number's nearest integer in the low bits.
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


@inline
def exp2(x: Lanes) -> Lanes:
    """2^x for x in [-1000, 1000], to a relative error under 1e-15. Any other lane gives nonsense."""
    c, shifted = _POWER, x + _ROUNDER
    r = x - (shifted - _ROUNDER)
    r2 = r * r  # Even and odd powers apart: two short dependency chains in place of one long one.
    even = fma(fma(fma(fma(fma(c[9], r2, c[7]), r2, c[5]), r2, c[3]), r2, c[1]), r2, 1.0)
    odd = fma(fma(fma(fma(fma(c[10], r2, c[8]), r2, c[6]), r2, c[4]), r2, c[2]), r2, c[0])
    return _scale_by_power(fma(odd, r, even), shifted)


@inline
def flush(x: Lanes) -> Lanes:
    """x without the values under 1e-30, which would decay into slow subnormal numbers."""
    return zero_if_above(x, 1e-30, abs(x))
