"""One run of a sweep, as a worker carries it out."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import multiprocessing
import pickle
import threading
import traceback
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.agent.base import Controller
from onlinekrl.errors import location
from onlinekrl.extras import require
from onlinekrl.plants.plant import Plant
from onlinekrl.running.loop import close_loop
from onlinekrl.running.training import SCORING_SEED, evaluate
from onlinekrl.task.spaces import make_env

Outcome = dict[str, Any]  # Either "points", a list of measurements, or "error" and "traceback".


class Trial(NamedTuple):
    """All that decides a run's outcome. The agent is scored after each count of steps in `marks`."""

    agent: Any
    env: Any
    options: dict[str, Any]
    seed: int
    marks: tuple[int, ...]
    episodes: int
    max_steps: int | None


class _OneBlasThread:
    """The count of threads affects rounding. It is the whole process's, so the first in sets it, the last restores."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                importlib.import_module("scipy.linalg")  # Its BLAS must be loaded to be limited.
                self._limits = require("threadpoolctl", "sweep").threadpool_limits(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


ONE_BLAS_THREAD = _OneBlasThread()
_unpickled_once = functools.cache(pickle.loads)


def attempt(index: int, trial: Trial) -> tuple[int, Outcome]:
    """Run a trial from nothing, so that running it again or elsewhere gives the same."""
    try:
        with ONE_BLAS_THREAD:
            return index, {"points": list(_measure(trial))}
    except (Exception, SystemExit) as error:
        return index, failure(error)


def failure(error: BaseException) -> Outcome:
    """An error as text, which any process can read."""
    summary = f"{type(error).__name__}: {error}{location(error)}"
    return {"error": summary, "traceback": "".join(traceback.format_exception(error))}


def _measure(trial: Trial) -> Iterator[dict[str, float]]:
    with opened(trial.env) as env, opened(trial.env) as test_env:
        make = getattr(trial.agent, "for_env", trial.agent)
        options = {name: _familiar(value) for name, value in copy.deepcopy(trial.options).items()}
        agent: Controller = make(env, seed=trial.seed, **options)
        loop = close_loop(agent, env, trial.seed)
        for mark in trial.marks:
            earlier = len(loop.returns)
            for _ in loop.run(mark):
                pass
            returns = evaluate(agent, test_env, trial.episodes, trial.seed + SCORING_SEED, trial.max_steps)
            yield {
                "steps": mark,
                "score": float(returns.mean()),
                "training_return": float(np.mean(loop.returns[earlier:] or np.nan)),
                "centers": agent.n_centers,
            }


def opened(source: Any) -> contextlib.AbstractContextManager[Any]:
    """A fresh environment from a `Plant`, a Gymnasium id or spec, a function that makes one, or one to copy."""
    import gymnasium as gym

    if isinstance(source, str | gym.envs.registration.EnvSpec):
        return make_env(source)
    if isinstance(source, Plant):
        return contextlib.nullcontext(_familiar(source))
    env = source() if callable(source) else copy.deepcopy(source)
    return contextlib.closing(env) if hasattr(env, "close") else contextlib.nullcontext(_familiar(env))


def _familiar(plant: Any) -> Any:
    """A plant with the functions that this process has already compiled, if they pickle the same. Others pass through.

    Each run in a worker gets new copies of a script's functions, and compiled code is kept for each copy that it meets.
    The caller's own process has the originals, which may have changed unseen, as when a module is reloaded.
    """
    if not isinstance(plant, Plant) or multiprocessing.parent_process() is None:
        return plant
    dumps, functions = require("cloudpickle", "sweep").dumps, {}
    for name, value in vars(plant).items():
        if isinstance(value, types.FunctionType):  # Numba's own functions already unpickle to one object.
            with contextlib.suppress(TypeError, ValueError, pickle.PicklingError):  # With jobs=1 it need not pickle.
                functions[name] = _unpickled_once(dumps(value))
    return dataclasses.replace(plant, **functions)
