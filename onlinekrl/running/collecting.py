"""The work of `Transitions.collect`, which documents the options."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.agent.link import Link, send, write_action
from onlinekrl.agent.protocol import ACT, NOT_APPLIED
from onlinekrl.native.compiler import batch
from onlinekrl.native.memory import Array
from onlinekrl.plants import simulation
from onlinekrl.plants.plant import Plant
from onlinekrl.running.training import check_fit
from onlinekrl.task.actions import Bounds, declare_levels
from onlinekrl.task.columns import Columns
from onlinekrl.task.spaces import describe

MAX_STEPS = 100_000_000
_SLICE = 8192  # Steps drawn and run at a time. Ctrl-C is heard between slices.

# `run(out, explore, steps, episodes)` fills `out` until either count is reached, and returns the steps taken.
# `out.actions` starts as random ones, and those not marked in `explore` give way to the policy's.
Run = Callable[[Columns, Array, int, int], int]


def collect(
    env: Any, policy: Any, steps: int, seed: int | None, epsilon: float, actions: Any, episodes: int | None
) -> list[Array]:
    """The six arrays of a `Transitions`."""
    steps, seed = checks.integer("steps", steps, 1, MAX_STEPS), checks.seed(seed)
    episodes = steps if episodes is None else checks.integer("episodes", episodes, 1)
    epsilon = 1.0 if policy is None else checks.number("epsilon", epsilon, 0.0, 1.0)
    interface = describe(env)
    choices, ready = interface.actions, _converter(interface.actions)
    if isinstance(policy, Controller):
        check_fit(policy, env)
        choices = policy.actions
    elif not (policy is None or callable(policy)):
        raise TypeError(f"policy must be a function of the observation, an agent or None, not {policy!r:.80}")
    if actions is not None:
        choices = np.array([ready(level.ravel()) for level in declare_levels(actions)])
    if isinstance(choices, Bounds) and epsilon > 0.0 and not np.isfinite(choices).all():
        raise ValueError("an unbounded action cannot be drawn at random: pass the values to draw from as actions=")
    if isinstance(env, Plant) and (policy is None or isinstance(policy, Controller)):
        run = _compiled(env, policy, seed)
    else:
        run = _interpreted(env, ready, policy.act if isinstance(policy, Controller) else policy, seed)

    rng, parts = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,))), []
    while steps and episodes:
        obs, next_obs = np.empty((2, _SLICE, interface.n_inputs))
        terminated, truncated = np.empty((2, _SLICE), np.bool_)
        part = Columns(obs, _draw(choices, rng).astype(float), np.empty(_SLICE), next_obs, terminated, truncated)
        done = run(part, rng.random(_SLICE) < epsilon, min(steps, _SLICE), episodes)
        parts.append([array[:done] for array in part])
        steps, episodes = steps - done, episodes - int(np.count_nonzero((terminated | truncated)[:done]))
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _draw(choices: Array | Bounds, rng: np.random.Generator) -> Array:
    """A slice of uniformly random actions, one a row."""
    if not isinstance(choices, Bounds):
        return rng.choice(choices, _SLICE).reshape(_SLICE, -1)
    low, high = np.nan_to_num(choices, posinf=0, neginf=0)  # Infinite only if the draws go unused.
    return rng.uniform(low, high, (_SLICE, len(low))).astype(low.dtype)


def _compiled(plant: Plant, agent: Controller | None, seed: int | None) -> Run:
    s, link = plant.simulate(seed), None if agent is None else agent.state.link
    return functools.partial(_fill, s, link)


@batch
def _fill(s: simulation.Simulation, link: Link | None, out: Columns, explore: Array, steps: int, episodes: int) -> int:
    for t in range(steps):
        if not s.info.running:
            simulation.reset(s)
        for i in range(len(s.obs)):
            out.obs[t, i] = s.obs[i]
        if link is not None and not explore[t]:
            for i in range(len(s.obs)):
                link.buffers.obs[i] = s.obs[i]
            write_action(link, send(link, ACT, 0.0, False, False, NOT_APPLIED))
            for j in range(out.actions.shape[1]):
                out.actions[t, j] = link.buffers.action[j]
        out.rewards[t], out.terminated[t], out.truncated[t] = simulation.advance(s, out.actions[t])
        for i in range(len(s.obs)):
            out.next_obs[t, i] = s.obs[i]
        episodes -= not s.info.running
        if episodes == 0:
            return t + 1
    return steps


class _PlantSteps:
    """A plant behind the two calls of an environment, taking its actions by value."""

    def __init__(self, plant: Plant, seed: int | None) -> None:
        self._s = plant.simulate(seed)

    def reset(self, seed: int | None) -> tuple[Array]:
        simulation.reset(self._s)
        return (self._s.obs.copy(),)

    def step(self, action: Any) -> tuple[Any, ...]:
        outcome = simulation.advance(self._s, np.array(action, float, ndmin=1))
        return self._s.obs.copy(), *outcome, None


def _converter(space: Array | Bounds) -> Callable[[Array], Any]:
    """A function that checks an action, given as a 1-D array, and returns it as the environment takes it."""
    size = np.size(space[0])
    legal = {} if isinstance(space, Bounds) else {tuple(np.ravel(level).tolist()): level for level in space}

    def ready(action: Array) -> Any:
        if len(action) != size:
            raise ValueError(f"the environment's actions have {size} numbers, but {action.tolist()!s:.80} does not")
        if isinstance(space, Bounds):
            return action.clip(*space).astype(space.low.dtype)
        if (level := legal.get(tuple(action.tolist()))) is None:
            raise ValueError(f"the action {action.tolist()} is not one of the environment's: {space.tolist()!s:.80}")
        return level

    return ready


def _interpreted(env: Any, ready: Any, policy: Any, seed: int | None) -> Run:
    env, obs = _PlantSteps(env, seed) if isinstance(env, Plant) else env, None

    def run(out: Columns, explore: Array, steps: int, episodes: int) -> int:
        nonlocal obs, seed
        for t in range(steps):
            if obs is None:
                obs, seed = env.reset(seed=seed)[0], None
            out.obs[t] = obs
            action = out.actions[t] if explore[t] else checks.floats("the policy's action", policy(obs)).ravel()
            out.actions[t] = action = ready(action)
            obs, out.rewards[t], out.terminated[t], out.truncated[t], _ = env.step(action)
            out.next_obs[t] = obs
            if out.terminated[t] or out.truncated[t]:
                obs, episodes = None, episodes - 1
                if episodes == 0:
                    return t + 1
        return steps

    return run
