"""Calling compiled code through its address, so that a caller stays cached whatever function it is given."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core import cgutils, ir
from numba.core.compiler import run_frontend
from numba.extending import intrinsic, is_jitted

from onlinekrl.native.compiler import require_compiler


def native_address(dispatcher: Any, signature: Any) -> int:
    """Compile a jitted function for `signature`, and return the address of its code."""
    dispatcher.compile(signature)
    result = dispatcher.overloads[tuple(signature.args)]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def jitted(function: Callable[..., Any]) -> Any:
    """A user's function as it is if they have jitted it, and otherwise compiled with bounds checks."""
    require_compiler()
    return function if is_jitted(function) else numba.njit(function, boundscheck=True)


@functools.cache
def rebound_argument(function: Callable[..., Any], position: int) -> str | None:
    """An argument's name, if the function gives that name a new value. `x += ...` does not: it writes in place."""
    code = run_frontend(getattr(function, "py_func", function))
    name = code.arg_names[position]
    for block in code.blocks.values():
        for assignment in block.find_insts(ir.Assign):
            if assignment.target.unversioned_name == name and not isinstance(value := assignment.value, ir.Arg):
                value = code._definitions[value.name][0] if isinstance(value, ir.Var) else value
                if getattr(value, "op", None) != "inplace_binop":
                    return name
    return None


def _again(dispatcher: Any) -> Any:
    """A jitted function with the same flags, and with no signature yet."""
    return numba.jit(locals=dispatcher.locals, **dispatcher.targetoptions)(dispatcher.py_func)


class Callee:
    """A kind of function, by its Numba signature, that compiled code calls as `kind.call(address, (arguments...))`.

    Bind `call` to a global name first. Exceptions propagate, or else are set in Python while the call gives `on_error`.
    An address is valid in this process only, so it belongs under a `scratch` field.
    """

    def __init__(self, signature: Any, on_error: int | None = None) -> None:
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
                    if on_error is None:
                        context.call_conv.return_status_propagate(builder, status)
                    else:
                        context.call_conv.raise_error(builder, context.get_python_api(builder), status)
                return result if on_error is None else builder.select(status.is_error, result.type(on_error), result)

            return signature.return_type(types.int64, arguments), codegen

        self.call = call

    @functools.cache  # noqa: B019  (The cache is what keeps the code at each address alive.)
    def _compile(self, function: Callable[..., Any]) -> tuple[Any, int]:
        args, dispatcher = tuple(self.signature.args), jitted(function)
        if not dispatcher._can_compile:
            dispatcher = _again(dispatcher)
        dispatcher.compile(args)
        found, wanted = dispatcher.overloads[args].signature.return_type, self.signature.return_type
        if isinstance(found, types.BaseTuple) and isinstance(wanted, types.BaseTuple):
            pairs = zip(found, wanted, strict=False)
            if any(isinstance(one, types.Float) and other == types.boolean for one, other in pairs):
                raise TypeError(f"it returns {found}, with a number in place of a flag")
        if found != wanted:
            dispatcher = _again(dispatcher)
        return dispatcher, native_address(dispatcher, self.signature)

    def address(self, function: Callable[..., Any]) -> int:
        """The address of `function`, jitted or plain, compiled for this signature."""
        return self._compile(function)[1]


@intrinsic
def present(_: Any, optional: Any) -> Any:
    """An optional value that is known not to be None."""
    return optional.type(optional.type), lambda context, builder, signature, arguments: arguments[0]
