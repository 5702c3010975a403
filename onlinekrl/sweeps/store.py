"""A folder of finished runs, one file each, named by a digest of all that went into the run."""

import collections
import hashlib
import json
import re
import types
from pathlib import Path
from typing import Any

import numpy as np

from onlinekrl.files import PathLike, check_writable, replacing
from onlinekrl.sweeps.trial import Outcome, Trial


class Store:
    """The outcomes of `trials`, by their index."""

    def __init__(self, folder: PathLike, trials: list[Trial]) -> None:
        parts = {id(part): part for trial in trials for part in trial}
        digests = {key: _digest(_describe(part, {})) for key, part in parts.items()}
        self._paths = [Path(folder, _digest([digests[id(part)] for part in trial]) + ".json") for trial in trials]
        Path(folder).mkdir(parents=True, exist_ok=True)
        check_writable(self._paths[0])

    def read(self) -> dict[int, Outcome]:
        """The runs that have finished."""
        return {index: _read(path) for index, path in enumerate(self._paths) if path.exists()}

    def write(self, index: int, outcome: Outcome) -> None:
        """Keep one run."""
        with replacing(self._paths[index]) as file:
            file.write(json.dumps(outcome).encode())


def _read(path: Path) -> Outcome:
    try:
        return {"points": json.loads(path.read_bytes())["points"]}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}): delete it, and that run will be repeated") from error


def _digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:32]


def _describe(value: Any, seen: dict[int, tuple[int, Any]]) -> Any:
    """`value` as nested lists of text that are the same in every process, which a pickle of a function is not.

    A function counts by its bytecode. Its source may be missing, shared with another lambda, or edited since it was
    loaded; cloudpickle gives only the name of a function that can be imported, and a random id for a jitted one.
    """
    value = getattr(value, "py_func", value)
    match value:
        case None | int() | float() | str() | bytes():
            return repr(value)
        case type() | types.ModuleType() | types.BuiltinFunctionType():
            return [getattr(value, "__module__", ""), value.__name__]
        case tuple():
            return [_describe(item, seen) for item in value]
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = len(seen), value  # Holding the value keeps its id from being used again.
    description = _describe(_contents(value), seen)
    if any(base.__module__ == "control.iosys" for base in type(value).__mro__):
        # python-control names a system by the count of those made before it, which says nothing of this one.
        return json.loads(re.sub(r"sys\[\d+\]", "sys[]", json.dumps(description)))
    return description


def _contents(value: Any) -> Any:
    match value:
        case np.ndarray():
            return str(value.dtype), value.tolist()
        case list() | collections.deque():
            return tuple(value)
        case dict():
            return tuple(sorted(value.items(), key=lambda pair: repr(pair[0])))
        case set() | frozenset():
            return tuple(sorted(value, key=repr))
        case types.FunctionType():
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, captured, _globals(value)
        case types.CodeType():
            return value.co_code, value.co_consts, value.co_names
    if hasattr(value, "cache_info"):  # A function under `functools.cache` pickles as its name alone.
        return value.__wrapped__
    try:
        return type(value), value.__reduce_ex__(4)[1:3]
    except TypeError:  # It cannot be pickled.
        return repr(value)


def _globals(function: types.FunctionType) -> dict[str, Any]:
    """The global data that a function names, and the functions of its own module. Libraries are not followed."""
    names, codes = set(), [function.__code__]
    for code in codes:
        names |= function.__globals__.keys() & code.co_names
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    found = {name: getattr(function.__globals__[name], "py_func", function.__globals__[name]) for name in names}
    return {
        name: value
        for name, value in found.items()
        if not isinstance(value, types.FunctionType) or value.__module__ == function.__module__
    }
