"""A compiled function as a method of a Python class, which saves the interpreter's frame and Numba's wrapper.

Objects are handled as their addresses, through CPython's C interface.
"""

import ctypes
import inspect
from typing import Any

import numpy as np
from numba import types

from onlinekrl.native.compiler import inline
from onlinekrl.native.objects import peek

NULL = 0
_WORD = types.int64
_FIRST_SLOT = object.__basicsize__
_FASTCALL_WITH_KEYWORDS = 0x82

_as_address = types.ExternalFunction("PyLong_AsVoidPtr", _WORD(_WORD))
_bind = types.ExternalFunction("PyMethod_New", _WORD(_WORD, _WORD))
_vectorcall = types.ExternalFunction("PyObject_Vectorcall", _WORD(_WORD, _WORD, _WORD, _WORD))
_release = types.ExternalFunction("Py_DecRef", types.void(_WORD))
call_one = types.ExternalFunction("PyObject_CallOneArg", _WORD(_WORD, _WORD))
new_reference = types.ExternalFunction("Py_NewRef", _WORD(_WORD))
refuse = types.ExternalFunction("PyErr_BadArgument", types.int32())


class _Definition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_DEFINITIONS: list[_Definition] = []  # A method points into its definition.


@inline
def first_slot(instance: int) -> int:
    """The address held by the int in an object's first slot, or `NULL` if that is empty."""
    number = peek(instance + _FIRST_SLOT, np.int64)
    return _as_address(number) if number else NULL


@inline
def argument(arguments: int, position: int) -> int:
    """One of a method's positional arguments."""
    return peek(arguments + 8 * position, np.int64)


@inline
def delegate(function: int, instance: int, arguments: int, count: int, keywords: int) -> int:
    """Hand a method's call, as it came, to a Python function."""
    bound = _bind(function, instance)
    result = _vectorcall(bound, arguments, count, keywords) if bound else NULL
    _release(bound)
    return result


def install(kind: type, original: Any, function: Any) -> None:
    """Put a `foreign` function of `(instance, arguments, count, keywords)` in place of the method `original`.

    It returns a new reference, or `NULL` with an exception set.
    """
    function.compile(signature := (_WORD,) * 4)
    result = function.overloads[signature]
    code = result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)
    bare = [item.replace(annotation=item.empty) for item in inspect.signature(original).parameters.values()]
    doc = f"{original.__name__}(${str(inspect.Signature(bare))[1:]}\n--\n\n{inspect.getdoc(original)}"
    _DEFINITIONS.append(_Definition(original.__name__.encode(), code, _FASTCALL_WITH_KEYWORDS, doc.encode()))
    describe = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
        ("PyDescr_NewMethod", ctypes.pythonapi)
    )
    setattr(kind, original.__name__, describe(kind, ctypes.addressof(_DEFINITIONS[-1])))
