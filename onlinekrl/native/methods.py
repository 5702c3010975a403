"""A compiled function as a method of a Python class, which saves the interpreter's frame and Numba's wrapper.

The method is an object of a type made here, which binds and is inspected as a Python function is. Compiled code handles
objects as their addresses, through CPython's C interface.
"""

import ctypes
import functools
from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from onlinekrl.native.compiler import inline
from onlinekrl.native.objects import peek, type_of

NULL = 0
_WORD, _HEAD = types.int64, object.__basicsize__
_CODE, _DICT, _WEAK_REFERENCES, _ORIGINAL, _OWNER, _SIZE = range(_HEAD, _HEAD + 48, 8)  # A method's fields.
_FLAGS = 1 << 8 | 1 << 11 | 1 << 17  # Py_TPFLAGS_IMMUTABLETYPE, HAVE_VECTORCALL and METHOD_DESCRIPTOR.
_TP_CALL, _TP_DESCR_GET, _TP_MEMBERS, _READ_ONLY, _SSIZE_T = 50, 54, 72, 1, 19

_as_address = types.ExternalFunction("PyLong_AsVoidPtr", _WORD(_WORD))
_is_subtype = types.ExternalFunction("PyType_IsSubtype", types.int32(_WORD, _WORD))
_vectorcall = types.ExternalFunction("PyObject_Vectorcall", _WORD(_WORD, _WORD, _WORD, _WORD))
call_one = types.ExternalFunction("PyObject_CallOneArg", _WORD(_WORD, _WORD))
new_reference = types.ExternalFunction("Py_NewRef", _WORD(_WORD))


@inline
def count_of(flagged: int) -> int:
    """A call's count of positional arguments, the instance included."""
    return flagged & 0x7FFFFFFF


@inline
def argument(arguments: int, position: int) -> int:
    """One of them."""
    return peek(arguments + 8 * position, np.int64)


@inline
def first_slot(method: int, instance: int) -> int:
    """The address held by the int in an instance's first slot. `NULL` if that is empty, or the class is another."""
    number = peek(instance + _HEAD, np.int64) if _is_subtype(type_of(instance), peek(method + _OWNER, np.int64)) else 0
    return _as_address(number) if number else NULL


@inline
def delegate(method: int, arguments: int, flagged: int, keywords: int) -> int:
    """Hand a call, as it came, to the method's Python form."""
    return _vectorcall(peek(method + _ORIGINAL, np.int64), arguments, flagged, keywords)


def _structure(*kinds: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": [(f"_{i}", kind) for i, kind in enumerate(kinds)]})


def _method_type() -> Any:
    text, number, size, pointer = ctypes.c_char_p, ctypes.c_int, ctypes.c_ssize_t, ctypes.c_void_p
    offsets = {b"__vectorcalloffset__": _CODE, b"__dictoffset__": _DICT, b"__weaklistoffset__": _WEAK_REFERENCES}
    members = (_structure(text, number, size, number, text) * 4)(
        *((name, _SSIZE_T, at, _READ_ONLY) for name, at in offsets.items())
    )
    bind = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, number)(("PyType_GetSlot", ctypes.pythonapi))(
        FunctionType, _TP_DESCR_GET
    )
    call = ctypes.cast(ctypes.pythonapi.PyVectorcall_Call, pointer)
    slots = (_structure(number, pointer) * 4)(
        (_TP_CALL, call), (_TP_DESCR_GET, bind), (_TP_MEMBERS, ctypes.addressof(members))
    )
    spec = _structure(text, number, number, ctypes.c_uint, pointer)(
        b"onlinekrl.compiled_method", _SIZE, 0, _FLAGS, ctypes.addressof(slots)
    )
    return ctypes.PYFUNCTYPE(ctypes.py_object, pointer)(("PyType_FromSpec", ctypes.pythonapi))(ctypes.addressof(spec))


@functools.cache  # The cache keeps alive what the method points to.
def install(owner: type, original: Any, function: Any) -> Any:
    """Put a `foreign` function of `(method, arguments, flagged, keywords)` in place of the method `original`.

    It returns a new reference, or `NULL` with an exception set.
    """
    function.compile(signature := (_WORD,) * 4)
    result, method = function.overloads[signature], _method_type()()
    code = result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)
    for field, address in ((_CODE, code), (_ORIGINAL, id(original)), (_OWNER, id(owner))):
        ctypes.c_void_p.from_address(id(method) + field).value = address
    functools.update_wrapper(method, original, updated=())
    if vars(owner)[original.__name__] is original:  # Otherwise someone has patched it.
        setattr(owner, original.__name__, method)
    return method
