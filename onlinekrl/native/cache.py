"""Keeping compiled code on disk, until any file of the package changes."""

import contextlib
import functools
import hashlib
import pickle
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


@functools.cache
def source_digest() -> str:
    """A hash of the package's Python files."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


@functools.cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("onlinekrl is compiling for this machine. That takes some seconds, and happens once.", file=sys.stderr)


class _Files:
    """One index for each signature, so that processes compiling different ones cannot swap their entries."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name

    def _index(self, key: Any) -> Any:
        signature, target, _ = key
        suffix = hashlib.sha256(f"{signature}{target}".encode()).hexdigest()[:12]
        return IndexDataCacheFile(self._folder, f"{self._name}.{suffix}", source_digest())

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):  # It may be missing, and what unpickling damage raises is open-ended.
            checksum, data = self._index(key).load(key)
            if checksum == zlib.crc32(data):  # Damaged machine code would crash.
                return pickle.loads(data)
        _announce()
        return None

    def save(self, key: Any, data: Any) -> None:
        index = self._index(key)
        index._load_index = dict  # Whatever it held is stale or damaged.
        pickled = index._dump(data)
        index.save(key, (zlib.crc32(pickled), pickled))


def keep(dispatcher: Any) -> None:
    """Give a jitted function our cache. Numba's own watches only the function's file."""
    try:
        cache = FunctionCache(dispatcher.py_func)
    except RuntimeError:  # No folder is writable: compile in each process.
        return
    cache._cache_file = _Files(cache._cache_path, cache._impl.filename_base)
    dispatcher._cache = cache


def _forgiving(load_index: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The index of a user's `cache=True` loop names our classes. If an upgrade has moved one, that index is stale."""

    def load(index: Any) -> Any:
        try:
            return load_index(index)
        except (AttributeError, ImportError) as error:
            if "onlinekrl" not in str(error):
                raise
            return {}

    return load


IndexDataCacheFile._load_index = _forgiving(IndexDataCacheFile._load_index)
