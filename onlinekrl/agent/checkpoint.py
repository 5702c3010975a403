"""The checkpoint format: a NumPy .npz archive of a learner's arrays, with a JSON header. Nothing in it is pickled."""

import json
import math
import zipfile
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.files import PathLike, replacing
from onlinekrl.native.memory import MAX_BYTES, Array

FORMAT = "onlinekrl"
VERSION = 4
MAX_FILE_BYTES = MAX_BYTES + 2**26  # The largest learner, and its header.
_PIECE = 2**18


class CheckpointError(ValueError):
    """A file is not a checkpoint that this release can open."""


class Snapshot(NamedTuple):
    """All of a learner but the user's own functions, whose option names are in `functions`.

    The arrays are in format `version`: see `learners.migrations`.
    """

    learner: str
    options: dict[str, Any]
    functions: list[str]
    arrays: dict[str, Array]
    version: int = VERSION


def _encode(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "fiubO" or (array.dtype.kind == "O" and not array.ndim):
        raise TypeError(f"the option value {value!r:.80} cannot be saved")
    return {"array": array.tolist(), "dtype": array.dtype.name} if array.ndim else array.item()


def _decode(value: dict[str, Any]) -> Any:
    return np.array(value["array"], value["dtype"]) if value.keys() == {"array", "dtype"} else value


def write(path: PathLike, snapshot: Snapshot) -> None:
    """Write a checkpoint. If that fails or is interrupted, any earlier file at `path` is intact."""
    learner, options, functions, arrays, version = snapshot
    header = {"format": FORMAT, "version": version, "learner": learner, "options": options, "functions": functions}
    entries: dict[str, Any] = {"header": np.frombuffer(json.dumps(header, default=_encode).encode(), np.uint8)}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **entries, **arrays)


def read(path: PathLike) -> Snapshot:
    """Read a checkpoint, checking every byte against its checksum. Its arrays are read-only."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, path)
        except CheckpointError:
            raise
        except Exception as error:  # What zipfile, json and NumPy raise on damage is open-ended.
            raise CheckpointError(f"{path} is damaged, or is not an onlinekrl checkpoint ({error})") from error


def _read_archive(archive: zipfile.ZipFile, path: PathLike) -> Snapshot:
    def entry(name: str) -> Array:
        with archive.open(name) as file:
            np.lib.format.read_magic(file)
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(file)
            size = math.prod(shape) * dtype.itemsize
            if (held := archive.getinfo(name).file_size - file.tell()) != size:
                raise ValueError(f"{name} is {'shorter' if held < size else 'longer'} than it says")
            data = np.empty(size, np.uint8).data
            for first in range(0, size, _PIECE):  # In one read, zipfile would make two whole copies on the way.
                data[first : first + _PIECE] = file.read(_PIECE)
            return np.frombuffer(data.toreadonly(), dtype).reshape(shape, order="F" if by_columns else "C")

    if sum(item.file_size for item in archive.infolist()) > MAX_FILE_BYTES:
        raise CheckpointError(f"{path} holds more than the limit of {MAX_FILE_BYTES // 2**30} GiB")
    header = json.loads(entry("header.npy").tobytes(), object_hook=_decode)
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r:.40}")
    if header["version"] > VERSION:
        raise CheckpointError(
            f"{path} has format version {header['version']}, newer than this release's {VERSION}: upgrade onlinekrl"
        )
    arrays = {name.removesuffix(".npy"): entry(name) for name in archive.namelist() if name != "header.npy"}
    options, functions = dict(header["options"]), list(header["functions"])
    return Snapshot(str(header["learner"]), options, functions, arrays, header["version"])
