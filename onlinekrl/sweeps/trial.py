"""One run of a sweep, as a worker carries it out."""

import contextlib
import copy
import importlib
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.agent.base import Controller
from onlinekrl.errors import location
from onlinekrl.extras import require
from onlinekrl.plants.plant import Plant
from onlinekrl.running.training import SCORING_SEED, ClosedLoop, evaluate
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


def attempt(index: int, trial: Trial) -> tuple[int, Outcome]:
    """Run a trial from nothing, so that running it again or elsewhere gives the same."""
    try:
        importlib.import_module("scipy.linalg")  # Its BLAS must be loaded to be limited.
        with require("threadpoolctl", "sweep").threadpool_limits(1):  # The count of threads affects rounding.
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
        agent: Controller = make(env, seed=trial.seed, **copy.deepcopy(trial.options))
        loop = ClosedLoop(agent, env, trial.seed)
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
        return contextlib.nullcontext(source)
    env = source() if callable(source) else copy.deepcopy(source)
    return contextlib.closing(env) if hasattr(env, "close") else contextlib.nullcontext(env)
