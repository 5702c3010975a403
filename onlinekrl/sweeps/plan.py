"""From a sweep's arguments to its list of runs."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.learners.names import AGENTS, lacks_cost
from onlinekrl.sweeps.results import GROUP, MEASURES
from onlinekrl.sweeps.trial import Trial, opened
from onlinekrl.task.spaces import describe

MAX_ROWS = 5_000_000
_TAKEN = {*GROUP, *MEASURES, "seed", "steps", "error", "traceback"}


def plan(
    agent: Any, env: Any, settings: Any, options: Any, seeds: Any, *, marks: tuple[int, ...], **scoring: Any
) -> tuple[list[dict[str, Any]], list[Trial]]:
    """The cells that name each run in the table, and its trial. `marks` and `scoring` go to every `Trial`."""
    agents = {label: _maker(item) for label, item in _labelled("agent", _listed(agent)).items()}
    envs = {label: _portable(item) for label, item in _labelled("env", _listed(env)).items()}
    if not (isinstance(settings, Mapping) and isinstance(options, Mapping)):
        raise TypeError("settings and options must be dicts, as in settings={'lam': [0.5, 0.9]}")
    if clash := (settings.keys() & (_TAKEN | options.keys())) | (options.keys() & {"seed"}):
        raise ValueError(f"{min(clash)} is set twice, or is the sweep's own to set")
    if any(lacks_cost(kind, {*settings, *options}) for kind in agents.values()):
        raise ValueError("dhp learns from a cost, not from the reward: pass options={'cost': QuadraticCost(Q, R)}")
    axes = {name: _labelled(name, values) for name, values in settings.items()}
    if isinstance(seeds, numbers.Number):
        seeds = range(checks.integer("seeds", seeds, 1, MAX_ROWS))
    elif not isinstance(seeds, range):  # A range is not listed until its length is checked.
        seeds = list(seeds)
    if (rows := math.prod(map(len, (envs, agents, *axes.values(), seeds, marks)))) > MAX_ROWS:
        raise ValueError(f"this sweep's table would have {rows:,} rows, over the limit of {MAX_ROWS:,}")
    seeds = list(_labelled("seeds", [checks.integer("a seed", seed, 0) for seed in seeds]))
    names, trials = [], []
    for env_label, agent_label, *labels in itertools.product(envs, agents, *axes.values()):
        cells = dict(zip(axes, labels, strict=True))
        chosen = {**options, **{name: axes[name][label] for name, label in cells.items()}}
        setting = ", ".join(f"{name}={label}" for name, label in cells.items())
        for seed in seeds:
            names.append({"env": str(env_label), "agent": str(agent_label), "setting": setting, **cells, "seed": seed})
            trials.append(Trial(agents[agent_label], envs[env_label], chosen, seed, marks, **scoring))
    return names, trials


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | Mapping) else [value]


def _labelled(what: str, values: Any) -> dict[Any, Any]:
    """`values` by what stands for each in the table."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list of values to try, not {values!r:.80}; a fixed one belongs in options")
    pairs = list(values.items()) if isinstance(values, Mapping) else [(_label(value), value) for value in values]
    if not pairs:
        raise ValueError(f"{what} lists nothing to try")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"{what} has two values that read the same: remove one, or give a dict from names to values")
    return dict(pairs)


def _label(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, str | int | float):
        return value
    name = getattr(getattr(value, "spec", None) or value, "id", None) or getattr(value, "__name__", None)
    text = name or repr(value)
    return type(value).__name__ if " at 0x" in text or text.startswith("Plant(") else text


def _maker(agent: Any) -> Any:
    if isinstance(agent, str):
        return AGENTS[checks.choice("agent", agent, list(AGENTS))]
    if not callable(agent) or (isinstance(agent, type) and not hasattr(agent, "for_env")):
        raise TypeError(f"agent must be a control learner's class or name, or a function, not {agent!r:.80}")
    return agent


def _portable(source: Any) -> Any:
    """Check an environment here, once. An id becomes its spec, since a worker may never have registered it."""
    with opened(source) as env:
        describe(env)
        return env.spec if isinstance(source, str) else source
