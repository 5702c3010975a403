"""Calling compiled code by address.

Numba's own calls unpack every array of a tuple each time, and compile the callee again into each caller. Here a tuple
is unpacked once (`pin`), and a function is compiled once and then called through its address (`Callee`).
A Python object can be passed as its address too (`ANY_OBJECT`), for `objects` to read.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    is_jitted,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from onlinekrl.native.compiler import compiled
from onlinekrl.native.memory import Array

_WORD = ir.IntType(64)


def _spelling(kind: Any) -> str:
    """A type's name, but with its tuples' modules: Numba's own can be the same for two classes called `Work`."""
    if not isinstance(kind, types.BaseNamedTuple):
        return str(kind)
    return f"{kind.instance_class.__module__}.{kind.instance_class.__name__}({', '.join(map(_spelling, kind))})"


class Pinned(types.Type):
    """The Numba type of the address of a pinned tuple. Python passes it as an int.

    Compiled code can read a named tuple's fields through it. A field that is itself a named tuple gives its address.
    """

    def __init__(self, target: Any) -> None:
        self.target, self.instance_class = target, getattr(target, "instance_class", None)
        # Numba keys types, and names symbols, by this: spelled out, it would run to many kilobytes.
        super().__init__(f"Pinned({hashlib.sha256(_spelling(target).encode()).hexdigest()[:16]})")


@register_model(Pinned)
class _WordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD)


@unbox(Pinned)
def _unbox_pinned(kind: Any, value: Any, c: Any) -> Any:
    return NativeValue(c.builder.ptrtoint(c.pyapi.long_as_voidptr(value), _WORD))


@intrinsic
def fetch(_: Any, address: Any) -> Any:
    """The tuple at a `Pinned` address."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], context.get_value_type(signature.return_type).as_pointer()))

    return address.target(address), codegen


@infer_getattr
class _Fields(AttributeTemplate):
    key = Pinned

    def generic_resolve(self, kind: Any, name: str) -> Any:
        field = dict(zip(kind.target.fields, kind.target, strict=True)).get(name)
        return Pinned(field) if isinstance(field, types.BaseNamedTuple) else field


def _load_constant(builder: Any, pointer: Any) -> Any:
    """A load, word by word, that the optimiser may hoist out of loops: a pinned tuple never changes."""
    kind = pointer.type.pointee
    if isinstance(kind, ir.Aggregate):
        value = kind(None)
        for i in range(len(kind)):
            value = builder.insert_value(
                value, _load_constant(builder, cgutils.gep_inbounds(builder, pointer, 0, i)), i
            )
    else:
        value = builder.load(pointer)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_getattr_generic(Pinned)
def _get_field(context: Any, builder: Any, kind: Any, address: Any, name: str) -> Any:
    index, whole = kind.target.fields.index(name), context.get_value_type(kind.target).as_pointer()
    field = cgutils.gep_inbounds(builder, builder.inttoptr(address, whole), 0, index)
    nested = isinstance(kind.target[index], types.BaseNamedTuple)
    return builder.ptrtoint(field, _WORD) if nested else _load_constant(builder, field)


@intrinsic
def _write(_: Any, address: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()))
        return context.get_dummy_value()

    return types.none(address, value), codegen


@compiled
def _pin(address: int, value: Any) -> None:
    _write(address, value)


class _Owner(np.ndarray):
    """Memory that keeps alive the arrays that it points into."""

    value: Any


def _words(value: Any) -> int:
    return sum(map(_words, value)) if isinstance(value, tuple) else 5 + 2 * np.ndim(value)


def pin(value: tuple[Any, ...]) -> Array:
    """An array that holds the compiled form of a nested tuple of arrays, records and numbers, and keeps it alive."""
    owner = _Owner(_words(value), np.int64)
    owner.value = value
    _pin(owner.ctypes.data, value)
    return owner.view(np.ndarray)


def _form(value: Any) -> Any:
    """All that the Numba type of a value depends on."""
    if isinstance(value, tuple):
        return type(value), *map(_form, value)
    return (type(value), value.dtype, value.ndim, value.flags.num) if hasattr(value, "dtype") else type(value)


_PINNED_TYPES: dict[Any, Pinned] = {}


def pinned_type(value: tuple[Any, ...]) -> Pinned:
    """The type of the address of `pin(value)`. Finding it anew would be most of the time of building a learner."""
    if (form := _form(value)) not in _PINNED_TYPES:
        _PINNED_TYPES[form] = Pinned(numba.typeof(value))
    return _PINNED_TYPES[form]


def pinned_value(memory: Array) -> Any:
    """The tuple that `pin` was given."""
    assert isinstance(memory.base, _Owner)
    return memory.base.value


def native_address(dispatcher: Any, signature: Any) -> int:
    """Compile a jitted function for `signature`, and return the address of its code."""
    dispatcher.compile(signature)
    result = dispatcher.overloads[tuple(signature.args)]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class Callee:
    """A kind of function, by its Numba signature, that compiled code calls as `kind.call(address, (arguments...))`.

    Bind `call` to a global name first. Exceptions propagate. An address is valid in this process only, so it belongs
    under a `scratch` field.
    """

    def __init__(self, signature: Any) -> None:
        self.signature = signature

        @intrinsic
        def call(_: Any, address: Any, arguments: Any) -> Any:
            def codegen(context: Any, builder: Any, __: Any, values: Any) -> Any:
                given = zip(cgutils.unpack_tuple(builder, values[1]), arguments, signature.args, strict=True)
                kind = context.call_conv.get_function_type(signature.return_type, signature.args)
                function = builder.inttoptr(values[0], kind.as_pointer())
                status, result = context.call_conv.call_function(
                    builder, function, signature.return_type, signature.args, [context.cast(builder, *g) for g in given]
                )
                with cgutils.if_unlikely(builder, status.is_error):
                    context.call_conv.return_status_propagate(builder, status)
                return result

            return signature.return_type(types.int64, arguments), codegen

        self.call = call

    @functools.cache  # noqa: B019  (The cache is what keeps the code at each address alive.)
    def _compile(self, function: Callable[..., Any]) -> tuple[Any, int]:
        args = tuple(self.signature.args)
        dispatcher: Any = function if is_jitted(function) else numba.njit(function, boundscheck=True)
        if not dispatcher._can_compile:
            dispatcher = numba.njit(dispatcher.py_func)
        dispatcher.compile(args)
        found, wanted = dispatcher.overloads[args].signature.return_type, self.signature.return_type
        if isinstance(found, types.BaseTuple) and isinstance(wanted, types.BaseTuple):
            pairs = zip(found, wanted, strict=False)
            if any(isinstance(one, types.Float) and other == types.boolean for one, other in pairs):
                raise TypeError(f"it returns {found}, with a number in place of a flag")
        if found != wanted:
            dispatcher = numba.njit(dispatcher.py_func, boundscheck=True)
        return dispatcher, native_address(dispatcher, self.signature)

    def address(self, function: Callable[..., Any]) -> int:
        """The address of `function`, jitted or plain, compiled for this signature."""
        return self._compile(function)[1]


@intrinsic
def peek(_: Any, address: Any, dtype: Any) -> Any:
    """The number of NumPy type `dtype` stored at an address."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(builder.inttoptr(values[0], kind.as_pointer()), align=1)

    return dtype.instance_type(types.int64, dtype), codegen


class _AnyObject(types.Type):
    def __init__(self) -> None:
        super().__init__("AnyObject")


ANY_OBJECT = _AnyObject()
register_model(_AnyObject)(_WordModel)
unbox(_AnyObject)(lambda kind, value, c: NativeValue(c.builder.ptrtoint(value, _WORD)))


@intrinsic
def identity(_: Any, value: Any) -> Any:
    """`id(value)` for an argument declared as `ANY_OBJECT`."""
    return types.int64(value), lambda context, builder, _, values: values[0]
