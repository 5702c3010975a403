"""The decorators that compile and cache the package's functions, and their flags.

They rely on private parts of Numba. So do the modules that emit LLVM code: `lanes`, `pointers`, `callback` and
`dhp.functions`. Check those first after an upgrade of Numba.
"""

import functools
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload, register_jitable

F = TypeVar("F", bound=Callable[..., Any])


class _Fragment(JITCodeLibrary):
    """Code that is only ever linked into a caller.

    Numba would optimise it and emit machine code at every level of nesting, which doubles the time to compile.
    """

    codegen = types.SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _FragmentCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Fragment(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


# Without the runtime (`_nrt`) there is no reference counting, and code that allocates does not compile.
_STRICT = {"_nrt": False, "error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
_OUTLINE = _STRICT | {"pipeline_class": _FragmentCompiler, "forceinline": False}
_INLINE = _OUTLINE | {"forceinline": True}


@functools.cache
def source_digest() -> str:
    """A hash of the package's Python files."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


class _Index(IndexDataCacheFile):
    def _load_index(self) -> Any:
        """Numba unpickles an index before it reads the stamp, which fails if a type named there has since moved."""
        try:
            return super()._load_index()
        except (AttributeError, ImportError):
            return {}


class _SignatureFiles:
    """One cache index for each signature, so that processes compiling different ones cannot swap their entries."""

    def __init__(self, folder: str, name: str, stamp: str) -> None:
        self._folder, self._name, self._stamp = folder, name, stamp

    def _index(self, key: Any) -> Any:
        signature, target, _ = key
        suffix = hashlib.sha256(f"{signature}{target}".encode()).hexdigest()[:12]
        return _Index(self._folder, f"{self._name}.{suffix}", self._stamp)

    def load(self, key: Any) -> Any:
        return self._index(key).load(key)

    def save(self, key: Any, data: Any) -> None:
        self._index(key).save(key, data)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Numba's cache watches one file. This one is dropped when the core or the function's own folder changes."""
    dispatcher = numba.njit(**options)(function)
    try:
        cache = FunctionCache(function)
    except RuntimeError:  # No folder is writable: compile in each process.
        return dispatcher
    stamp = source_digest()
    cache._cache_file = _SignatureFiles(cache._cache_path, cache._impl.filename_base, stamp)
    dispatcher._cache = cache
    return dispatcher


def inline(function: F) -> F:
    """A building block: inlined into compiled callers, and unable to allocate. From Python it runs uncompiled."""
    return register_jitable(**_INLINE)(function)


def outline(function: F) -> F:
    """Like `inline`, but called: for rare paths, and for large functions with several callers."""
    return register_jitable(**_OUTLINE)(function)


def allocating(function: F) -> F:
    """Like `outline`, but free to allocate, as an exception with run-time arguments must."""
    return register_jitable(_nrt=True, no_cfunc_wrapper=True)(function)


def by_type(stub: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a function that, given argument types, returns the inlined implementation of `stub` for them."""
    return overload(stub, jit_options=_INLINE, strict=False)


def by_type_counted(stub: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Like `by_type`, but with the reference counting that returning an array to a user's code needs."""
    return overload(stub, jit_options={"forceinline": True, "no_cfunc_wrapper": True, "_nrt": True}, strict=False)


def compiled(function: Callable[..., Any]) -> Any:
    """A cached function that Python can call. It cannot allocate or return an array, and it holds the GIL."""
    return _cached(function, _STRICT)


def batch(function: Callable[..., Any]) -> Any:
    """A cached function for long jobs. It may allocate, reorders sums to vectorise them, and releases the GIL."""
    fastmath = {"contract", "reassoc", "nsz", "arcp"}  # Never `True`, which deletes checks for NaN.
    return _cached(function, {"nogil": True, "error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True})
