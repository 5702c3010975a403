"""The decorators that compile the package's functions, and their flags."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.typing.templates import infer_global, make_overload_template

from onlinekrl.native import cache
from onlinekrl.native.pipeline import BlockCompiler, ProgramCompiler

F = TypeVar("F", bound=Callable[..., Any])

# Without the runtime (`_nrt`) there is no reference counting, and code that allocates does not compile.
_STRICT = {"_nrt": False, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True, "forceinline": False}
_OUTLINE = _STRICT | {"pipeline_class": BlockCompiler, "no_cpython_wrapper": True}
_INLINE = _OUTLINE | {"forceinline": True}


def require_compiler() -> None:
    """Refuse to go on if Numba has been switched off: SIMD values and addresses exist only in compiled code."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("onlinekrl needs Numba's compiler: unset the environment variable NUMBA_DISABLE_JIT")


class _SwitchedOff:
    def __call__(self, *arguments: Any) -> None:
        require_compiler()

    compile = __call__


def _overload(stub: Callable[..., Any], options: dict[str, Any], choose: Callable[..., Any]) -> Any:
    """Numba's `overload`, but compiling once for each signature, and not again for each caller's flags."""

    class Template(make_overload_template(stub, choose, options, False, "never", target="generic")):  # type: ignore[misc]
        def _get_impl(self, args: Any, named: Any) -> Any:
            key = tuple(args), tuple(named.items())
            return self._impl_cache.get(key) or self._build_impl(key, args, named)

    infer_global(stub, numba.types.Function(Template))
    return choose


def _block(function: F, options: dict[str, Any]) -> F:
    _overload(function, options, lambda *arguments, **named: function)
    return function


def _program(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    if numba.config.DISABLE_JIT:
        return _SwitchedOff()
    dispatcher = numba.njit(**options)(function)
    cache.keep(dispatcher)
    return dispatcher


def inline(function: F) -> F:
    """A building block: inlined into compiled callers, and unable to allocate. From Python it runs uncompiled."""
    return _block(function, _INLINE)


def outline(function: F) -> F:
    """Like `inline`, but called: for rare paths, and for large functions with several callers."""
    return _block(function, _OUTLINE)


def allocating(function: F) -> F:
    """Like `outline`, but free to allocate."""
    return _block(function, _OUTLINE | {"_nrt": True})


def raising(function: F) -> F:
    """For a function that raises an exception with run-time arguments, which takes all of Numba's compiler."""
    return _block(function, _STRICT | {"_nrt": True, "no_cpython_wrapper": True})


def by_type(stub: Callable[..., Any], counted: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a function that, given argument types, returns the inlined implementation of `stub` for them.

    Returning an array to a user's code needs references to be `counted`.
    """
    return functools.partial(_overload, stub, _INLINE | {"_nrt": counted})


def compiled(function: Callable[..., Any]) -> Any:
    """A cached function that Python can call. It cannot allocate or return an array, and it holds the GIL."""
    return _program(function, _STRICT | {"pipeline_class": ProgramCompiler})


def foreign(function: Callable[..., Any]) -> Any:
    """Like `compiled`, but for C to call. It must not raise."""
    wrappers = {"no_cfunc_wrapper": False, "no_cpython_wrapper": True}
    return _program(function, _STRICT | wrappers | {"pipeline_class": ProgramCompiler})


def batch(function: Callable[..., Any]) -> Any:
    """A cached function for long jobs. It may allocate, reorders sums to vectorise them, and releases the GIL."""
    fastmath = {"contract", "reassoc", "nsz", "arcp"}  # Never `True`, which deletes checks for NaN.
    return _program(function, _STRICT | {"_nrt": True, "nogil": True, "fastmath": fastmath})
