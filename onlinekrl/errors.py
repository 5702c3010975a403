"""Where in the user's own code an error arose, for messages that show no traceback."""

import site
import sysconfig
import traceback
from pathlib import Path


def location(error: BaseException) -> str:
    """` (at FILE, line N)` for the user's innermost line behind `error` or its causes; empty if there is none.

    The user's code is what is not installed, or failing that an installed environment's `step` or `reset`.
    """
    frames = [frame for frame in _frames(error) if not _within(frame, [str(Path(__file__).parent)])]
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    own = [frame for frame in frames if not _within(frame, installed)]
    found = own or [frame for frame in frames if frame.name in ("step", "reset")]
    return f" (at {found[0].filename}, line {found[0].lineno})" if found else ""


def _frames(error: BaseException | None) -> list[traceback.FrameSummary]:
    """The frames in Python files, innermost first, of an error and then of each that led to it."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    frames = (frame for link in chain for frame in reversed(traceback.extract_tb(link.__traceback__)))
    return [frame for frame in frames if frame.filename.endswith(".py")]


def _within(frame: traceback.FrameSummary, folders: list[str]) -> bool:
    return any(Path(frame.filename).resolve().is_relative_to(Path(folder).resolve()) for folder in folders)
