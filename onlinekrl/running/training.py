"""Training and scoring a learner on a Gymnasium environment or a compiled plant."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.agent.link import LEVEL_TOLERANCE
from onlinekrl.native.memory import Array
from onlinekrl.plants import simulation
from onlinekrl.plants.plant import Plant
from onlinekrl.task.actions import Bounds
from onlinekrl.task.spaces import describe, stepper

SCORING_SEED = 1_000_000  # Added to a run's seed, so that it is scored on other episodes than it trained on.
ENDLESS = 1_000_000  # Steps after which `evaluate` decides that an episode will not end.
_SLICE_SECONDS = 0.05  # Work is done in slices of about this long, between which Ctrl-C is heard.
_LONGEST_SLICE = 50_000  # Steps.


@dataclasses.dataclass(frozen=True)
class History:
    """The episodes that ended during training, exploration included."""

    returns: Array
    lengths: Array

    @property
    def steps(self) -> Array:
        """The step at which each episode ended."""
        return np.cumsum(self.lengths)

    def __len__(self) -> int:
        return len(self.returns)


class ClosedLoop:
    """An agent driving an environment, a slice at a time. An episode carries on from one `run` to the next.

    `seed` seeds the environment, and episodes are cut at `limit` steps. Without `learn`, the agent acts greedily and
    does not change. `returns` and `lengths` list the episodes that have ended.
    """

    def __init__(
        self, agent: Controller, env: Any, seed: int | None, *, learn: bool = True, limit: int | None = None
    ) -> None:
        check_fit(agent, env)
        self.agent, self.env, self.learn, self.seed, self.limit = agent, env, learn, checks.seed(seed), limit
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self.steps = 0
        self._pending: tuple[Any, float, int] | None = None
        if isinstance(env, Plant):
            self.env = dataclasses.replace(env, max_steps=min(filter(None, (env.max_steps, limit)), default=None))
            self._simulation, self._u = self.env.simulate(seed), np.zeros_like(agent.state.link.buffers.action)
        else:
            _check_limits(agent, env)
            self._env_step = stepper(env, agent.actions)

    def run(self, steps: float, episodes: float = math.inf) -> Iterator[int]:
        """Run until the totals reach `steps` or `episodes`, yielding the count of steps in each slice."""
        advance, size = self._compiled if isinstance(self.env, Plant) else self._interpreted, 16
        while self.steps < steps and len(self.returns) < episodes:
            began = time.perf_counter()
            done = advance(int(min(size, steps - self.steps)), int(min(size, episodes - len(self.returns))))
            rate = done / max(time.perf_counter() - began, 1e-9)
            size = max(1, min(2 * size, int(rate * _SLICE_SECONDS), _LONGEST_SLICE))
            self.steps += done
            yield done

    def _compiled(self, steps: int, episodes: int) -> int:
        returns, lengths = np.empty(episodes), np.empty(episodes, np.int64)
        link = self.agent.state.link
        done, ended = simulation.run(link, self._simulation, self._u, self.learn, steps, returns, lengths)
        self.returns += returns[:ended].tolist()
        self.lengths += lengths[:ended].tolist()
        return done

    def _interpreted(self, steps: int, episodes: int) -> int:
        agent, env_step, learn, limit = self.agent, self._env_step, self.learn, self.limit
        done = 0
        while done < steps and episodes:
            if self._pending is None:
                obs, self.seed = self.env.reset(seed=self.seed)[0], None
                self._pending = agent.start(obs) if learn else agent.act(obs), 0.0, 0
            (action, total, length), ended = self._pending, False
            while done < steps and not ended:
                obs, reward, terminated, truncated, _ = env_step(action)
                total, length, done = total + float(reward), length + 1, done + 1
                ended = terminated or truncated or length == limit
                action = agent.step(obs, reward, terminated, ended) if learn else agent.act(obs)
            self._pending = None if ended else (action, total, length)
            if ended:
                self.returns.append(total)
                self.lengths.append(length)
                episodes -= 1
        return done


def check_controller(agent: Any) -> None:
    """Refuse anything but a learner that chooses actions."""
    if not isinstance(agent, Controller):
        raise TypeError(f"expected a learner that chooses actions, not {agent!r:.80}")


def check_fit(agent: Controller, env: Any) -> None:
    """Refuse an agent whose inputs or actions are not the environment's."""
    check_controller(agent)
    interface, own = describe(env), agent.actions
    if interface.n_inputs != agent.n_inputs:
        raise ValueError(f"the agent takes {agent.n_inputs} inputs, but the environment gives {interface.n_inputs}")
    mine, theirs = (np.array(a, float).reshape(len(a), -1) for a in (own, interface.actions))
    if mine.shape[1] != theirs.shape[1]:
        raise ValueError(f"the agent's actions have {mine.shape[1]} numbers, but the environment's {theirs.shape[1]}")
    if isinstance(interface.actions, Bounds):
        return
    if isinstance(own, Bounds) or not np.isclose(mine[:, None], theirs, atol=0).all(axis=2).any(axis=1).all():
        raise ValueError(f"the environment takes only the actions {interface.actions.tolist()!s:.80}, unlike the agent")


def _check_limits(agent: Controller, env: Any) -> None:
    """Refuse actions outside a `Box`, by more than float32's rounding, unless the environment says that it clips."""
    limits = describe(env).actions
    if not isinstance(limits, Bounds) or getattr(getattr(env, "unwrapped", env), "clips_actions", False):
        return
    (low, high), own = np.array(limits, float), np.array(agent.actions, float).reshape(-1, len(limits.low))
    outside = (own < low - LEVEL_TOLERANCE * abs(low)) | (own > high + LEVEL_TOLERANCE * abs(high))
    if outside.any():
        raise ValueError(
            f"the agent's action {own[outside.any(axis=1)][0]} is outside the environment's limits, {limits.low} to "
            f"{limits.high}: declare actions within them, or wrap the environment in gymnasium.wrappers.ClipAction"
        )


@contextlib.contextmanager
def _progress_bar(shown: bool, steps: int, loop: ClosedLoop) -> Iterator[Callable[[int], None]]:
    if not shown:
        yield lambda done: None
        return
    from tqdm.auto import tqdm

    def update(done: int) -> None:
        if loop.returns:
            bar.set_postfix_str(f"return {np.mean(loop.returns[-20:]):.4g}, {loop.agent.n_centers} centres", False)
        bar.update(done)

    with tqdm(total=steps, unit="step", unit_scale=True) as bar:
        yield update


def train(
    agent: Controller,
    env: Any,
    steps: int = 100_000,
    seed: int | None = None,
    *,
    episodes: int | None = None,
    progress: bool = False,
    until: Callable[[], bool] = lambda: False,
) -> History:
    """Let `agent` learn on a Gymnasium environment or a `Plant` for `steps` steps, beginning a new episode.

    `seed` seeds the environment. Training ends early after `episodes` episodes, or once `until()` is true, which is
    asked about 20 times a second, between steps. After Ctrl-C the agent keeps all that it has learned.
    """
    steps = checks.integer("steps", steps, 0)
    most = math.inf if episodes is None else checks.integer("episodes", episodes, 1)
    loop = ClosedLoop(agent, env, seed)
    if not agent.learning:
        warnings.warn("the agent is frozen, so it will learn nothing: set agent.learning = True", stacklevel=2)
    with _progress_bar(progress, steps, loop) as update:
        for done in loop.run(steps, most):
            update(done)
            if until():
                break
    return History(np.array(loop.returns, float), np.array(loop.lengths, np.int64))


def evaluate(
    agent: Controller, env: Any, episodes: int = 100, seed: int | None = None, max_steps: int | None = None
) -> Array:
    """The returns of `episodes` greedy episodes, each cut at `max_steps` if given. The agent does not change."""
    episodes = checks.integer("episodes", episodes, 1)
    limit = None if max_steps is None else checks.integer("max_steps", max_steps, 1)
    loop = ClosedLoop(agent, env, seed, learn=False, limit=limit)
    ended = unended = 0  # The episodes so far, and the steps since one ended.
    for done in loop.run(math.inf, episodes):
        unended = unended + done if len(loop.returns) == ended else 0
        ended = len(loop.returns)
        if unended > ENDLESS and not (max_steps or getattr(env, "max_steps", None)):
            raise ValueError(
                f"an episode has not ended after {ENDLESS:,} steps: give the environment a time limit "
                "(max_episode_steps), or pass max_steps to evaluate"
            )
    return np.array(loop.returns)
