"""The work of `Transitions.collect`, which documents the options."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.native.memory import Array
from onlinekrl.running.loop import ClosedLoop, new_tape
from onlinekrl.running.matching import check_fit
from onlinekrl.task.actions import Bounds, declare_levels
from onlinekrl.task.spaces import describe

MAX_STEPS = 100_000_000
_SLICE = 8192  # Steps drawn and run at a time. Ctrl-C is heard between slices.


def collect(
    env: Any, policy: Any, steps: int, seed: int | None, epsilon: float, actions: Any, episodes: int | None
) -> list[Array]:
    """The six arrays of a `Transitions`."""
    steps, seed = checks.integer("steps", steps, 1, MAX_STEPS), checks.seed(seed)
    episodes = steps if episodes is None else checks.integer("episodes", episodes, 1)
    epsilon = 1.0 if policy is None else checks.number("epsilon", epsilon, 0.0, 1.0)
    interface = describe(env)
    choices, ready = interface.actions, _checker(interface.actions)
    if isinstance(policy, Controller):
        check_fit(policy, env)
        choices = policy.actions
    elif not (policy is None or callable(policy)):
        raise TypeError(f"policy must be a function of the observation, an agent or None, not {policy!r:.80}")
    if actions is not None:
        choices = np.array([ready(level) for level in declare_levels(actions)])
    if isinstance(choices, Bounds) and epsilon > 0.0 and not np.isfinite(choices).all():
        raise ValueError("an unbounded action cannot be drawn at random: pass the values to draw from as actions=")
    agent = types.SimpleNamespace(act=policy) if callable(policy) else policy
    loop = ClosedLoop(agent, env, seed, False, None, ready)

    rng, parts = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,))), []
    while loop.steps < steps and len(loop.returns) < episodes:
        tape = new_tape(interface.n_inputs, _draw(choices, rng), rng.random(_SLICE) < epsilon)
        done = loop.advance(min(steps - loop.steps, _SLICE), min(episodes - len(loop.returns), _SLICE), tape)
        parts.append([array[:done] for array in tape.rows])
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _draw(choices: Array | Bounds, rng: np.random.Generator) -> Array:
    """A slice of uniformly random actions, one a row."""
    if not isinstance(choices, Bounds):
        return rng.choice(choices, _SLICE).reshape(_SLICE, -1)
    low, high = np.nan_to_num(choices, posinf=0, neginf=0)  # Infinite only if the draws go unused.
    return rng.uniform(low, high, (_SLICE, len(low))).astype(low.dtype)


def _checker(space: Array | Bounds) -> Callable[[Any], Any]:
    """A function that checks an action, and returns it as the environment takes it."""
    size = np.size(space[0])
    legal = {} if isinstance(space, Bounds) else {tuple(np.ravel(level).tolist()): level for level in space}

    def ready(given: Any) -> Any:
        action = checks.floats("the policy's action", given).ravel()
        if len(action) != size:
            raise ValueError(f"the environment's actions have {size} numbers, but {action.tolist()!s:.80} does not")
        if isinstance(space, Bounds):
            return action.clip(*space).astype(space.low.dtype)
        if (level := legal.get(tuple(action.tolist()))) is None:
            raise ValueError(f"the action {action.tolist()} is not one of the environment's: {space.tolist()!s:.80}")
        return level

    return ready
