"""The checkpoint format: a NumPy .npz archive of a learner's arrays, with a JSON header. Nothing in it is pickled."""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.files import PathLike, replacing
from onlinekrl.native.memory import MAX_BYTES, Array

FORMAT = "onlinekrl"
VERSION = 4
MAX_FILE_BYTES = MAX_BYTES + 2**26  # The largest learner, and its header.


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
    """Read a checkpoint, checking every byte against its checksum."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:  # `np.load`, less its reading of files that are no archive.
                return _read_archive(archive, path)
        except CheckpointError:
            raise
        except Exception as error:  # What zipfile, json and NumPy raise on damage is open-ended.
            raise CheckpointError(f"{path} is damaged, or is not an onlinekrl checkpoint ({error})") from error


def _read_archive(archive: Any, path: PathLike) -> Snapshot:
    def entry(name: str) -> Array:
        """NumPy allocates what an array claims, and the checksum is tested only if that takes it to the entry's end."""
        with archive.zip.open(f"{name}.npy") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            spare = archive.zip.getinfo(file.name).file_size - file.tell() - math.prod(shape) * dtype.itemsize
        if spare:
            raise ValueError(f"{name} is {'shorter' if spare < 0 else 'longer'} than it says")
        return archive[f"{name}.npy"]

    if sum(item.file_size for item in archive.zip.infolist()) > MAX_FILE_BYTES:
        raise CheckpointError(f"{path} holds more than the limit of {MAX_FILE_BYTES // 2**30} GiB")
    header = json.loads(entry("header").tobytes(), object_hook=_decode)
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r:.40}")
    if header["version"] > VERSION:
        raise CheckpointError(
            f"{path} has format version {header['version']}, newer than this release's {VERSION}: upgrade onlinekrl"
        )
    arrays = {name: entry(name) for name in archive if name != "header"}
    options, functions = dict(header["options"]), list(header["functions"])
    return Snapshot(str(header["learner"]), options, functions, arrays, header["version"])
