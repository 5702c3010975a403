"""Calling back from compiled code into Python, for work that is rare and needs LAPACK or a user's plain function."""

import weakref
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from onlinekrl.native.memory import Array

_HANDLERS: dict[int, weakref.WeakMethod[Callable[[int], int]]] = {}


def listen(key: Array, method: Callable[[int], int]) -> None:
    """While its object lives, `method(request)` answers `call_back(key, request)`."""
    address = key.ctypes.data
    _HANDLERS[address] = weakref.WeakMethod(method, lambda _: _HANDLERS.pop(address, None))


def _answer(address: int, request: int) -> int:
    method = _HANDLERS[address]() if address in _HANDLERS else None
    if method is None:
        raise RuntimeError("this state needs its agent: keep the agent, and copy the agent rather than agent.state")
    return method(request)


@intrinsic
def call_back(_: Any, key: Any, request: Any) -> Any:
    """Take the GIL and run the method that listens on the array `key`. What it raises, the caller raises."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python, word = context.get_python_api(builder), context.get_value_type(types.int64)
        address = builder.ptrtoint(context.make_array(key)(context, builder, values[0]).data, word)
        gil = python.gil_ensure()
        objects = [python.unserialize(python.serialize_object(_answer))]
        objects += [python.long_from_longlong(number) for number in (address, values[1])]
        result = python.call_function_objargs(objects[0], objects[1:])
        for reference in objects:
            python.decref(reference)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            python.gil_release(gil)
            context.call_conv.return_exc(builder)
        answer = python.long_as_longlong(result)
        python.decref(result)
        python.gil_release(gil)
        return answer

    return types.int64(key, types.int64), codegen
