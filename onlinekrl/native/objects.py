"""Reading numbers out of Python objects in compiled code, which takes a tenth of the time of converting them."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import NativeValue, intrinsic, register_model, unbox

from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array
from onlinekrl.native.pointers import WORD, WordModel

_TYPES = (np.ndarray, np.dtype(np.float64), np.dtype(np.float32), list, tuple, float, np.float64, np.float32, int)
KNOWN = tuple(map(id, (*_TYPES, False, True, np.False_, np.True_)))
"""Addresses that differ from process to process, so cached code must be handed them."""
_NDARRAY, _DOUBLES, _SINGLES, _LIST, _TUPLE, _FLOAT, _NUMPY_FLOAT, _NUMPY_SINGLE, _INT = range(len(_TYPES))
_FALSE, _TRUE, _NUMPY_FALSE, _NUMPY_TRUE = range(len(_TYPES), len(KNOWN))

_TYPE, _DATA = object.__basicsize__ - 8, object.__basicsize__  # Offsets in NumPy's `PyArrayObject`, part of its ABI.
_RANK, _SHAPE, _STRIDES, _DTYPE = _DATA + 8, _DATA + 16, _DATA + 24, _DATA + 40

# From Python's stable ABI. On the exact types that they are given here, they run no Python code.
_list_size = types.ExternalFunction("PyList_Size", types.int64(types.int64))
list_item = types.ExternalFunction("PyList_GetItem", types.int64(types.int64, types.int64))
_tuple_size = types.ExternalFunction("PyTuple_Size", types.int64(types.int64))
_tuple_item = types.ExternalFunction("PyTuple_GetItem", types.int64(types.int64, types.int64))
_float_value = types.ExternalFunction("PyFloat_AsDouble", types.float64(types.int64))
_error = types.ExternalFunction("PyErr_Occurred", types.int64())
_clear_error = types.ExternalFunction("PyErr_Clear", types.void())


class _AnyObject(types.Type):
    def __init__(self) -> None:
        super().__init__("AnyObject")


ANY_OBJECT = _AnyObject()
"""The type of an argument that is passed as its address, whatever it is."""
register_model(_AnyObject)(WordModel)
unbox(_AnyObject)(lambda kind, value, c: NativeValue(c.builder.ptrtoint(value, WORD)))


@intrinsic
def identity(_: Any, value: Any) -> Any:
    """`id(value)` for an argument declared as `ANY_OBJECT`."""
    return types.int64(value), lambda context, builder, _, values: values[0]


@intrinsic
def peek(_: Any, address: Any, dtype: Any) -> Any:
    """The number of NumPy type `dtype` stored at an address."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(builder.inttoptr(values[0], kind.as_pointer()), align=1)

    return dtype.instance_type(types.int64, dtype), codegen


@inline
def type_of(address: int) -> int:
    """The address of an object's type."""
    return peek(address + _TYPE, np.int64)


@inline
def read_float(address: int, known: tuple[int, ...]) -> tuple[bool, float]:
    """Whether the object at `address` is a float or an int that fits in one, and if so its value."""
    kind = type_of(address)
    if kind == known[_FLOAT] or kind == known[_NUMPY_FLOAT]:
        return True, peek(address + _DATA, np.float64)
    if kind != known[_NUMPY_SINGLE] and kind != known[_INT]:
        return False, 0.0
    value = _float_value(address)
    if value == -1.0 and _error():
        _clear_error()
        return False, 0.0
    return True, value


@inline
def read_flag(address: int, known: tuple[int, ...]) -> tuple[bool, bool]:
    """Whether the object at `address` is a bool, and if so its value."""
    value = (address == known[_TRUE]) | (address == known[_NUMPY_TRUE])
    return value | (address == known[_FALSE]) | (address == known[_NUMPY_FALSE]), value


@inline
def _read_array(array: int, known: tuple[int, ...], x: Array) -> bool:
    dtype = peek(array + _DTYPE, np.int64)
    if peek(array + _RANK, np.int32) != 1 or peek(peek(array + _SHAPE, np.int64), np.int64) != len(x):
        return False
    if dtype != known[_DOUBLES] and dtype != known[_SINGLES]:
        return False
    data, stride = peek(array + _DATA, np.int64), peek(peek(array + _STRIDES, np.int64), np.int64)
    for i in range(len(x)):
        x[i] = peek(data + i * stride, np.float64) if dtype == known[_DOUBLES] else peek(data + i * stride, np.float32)
    return True


@outline
def read_floats(address: int, known: tuple[int, ...], x: Array) -> bool:
    """Fill x from the object at `address`, if that is a 1-D array, a list or a tuple of as many floats."""
    kind = type_of(address)
    if kind == known[_NDARRAY]:
        return _read_array(address, known, x)
    is_list = kind == known[_LIST]
    if not (is_list or kind == known[_TUPLE]) or (_list_size(address) if is_list else _tuple_size(address)) != len(x):
        return False
    for i in range(len(x)):
        is_float, x[i] = read_float(list_item(address, i) if is_list else _tuple_item(address, i), known)
        if not is_float:
            return False
    return True
