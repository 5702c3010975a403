"""Opening a checkpoint, which leaves out the user's own functions."""

from typing import Any, NoReturn

from onlinekrl.agent import checkpoint
from onlinekrl.learners.loading import load
from onlinekrl.models.model import KernelModel
from onlinekrl.task.costs import QuadraticCost

_ONLY_FOR_LEARNING = {"cost": QuadraticCost(1.0, 1.0), "model": lambda x, u: x}


def read_agent(path: str) -> checkpoint.Snapshot:
    """A checkpoint's contents, unless they are a model's."""
    snapshot = checkpoint.read(path)
    if snapshot.learner == KernelModel.__name__:
        raise ValueError(f"{path} holds a KernelModel, not an agent: open it in Python, with onlinekrl.load")
    return snapshot


def load_learner(path: str, functions: dict[str, Any]) -> Any:
    """An agent that can go on learning, for which it needs all its functions again."""
    saved = read_agent(path).functions
    if missing := [name for name in saved if name not in functions]:
        _ask_for(path, missing)
    return load(path, **functions)


def load_policy(path: str, functions: dict[str, Any]) -> Any:
    """An agent that is only to act greedily. A function that was not named again is an error only if that calls it."""

    def stand_in(name: str) -> Any:
        return _ONLY_FOR_LEARNING.get(name, lambda *_: _ask_for(path, [name]))

    return load(path, **{name: stand_in(name) for name in read_agent(path).functions} | functions)


def _ask_for(path: str, names: list[str]) -> NoReturn:
    flags = " ".join(f"--set {name}=MODULE:NAME" for name in names)
    raise ValueError(f"{path} was saved with your own {' and '.join(names)}, which this needs: add {flags}")
