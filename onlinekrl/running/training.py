"""Training and scoring a learner on a Gymnasium environment or a compiled plant."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.native.memory import Array
from onlinekrl.running.loop import ClosedLoop, close_loop

SCORING_SEED = 1_000_000  # Added to a run's seed, so that it is scored on other episodes than it trained on.
ENDLESS = 1_000_000  # Steps after which `evaluate` decides that an episode will not end.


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
    loop = close_loop(agent, env, seed)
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
    """The returns of `episodes` greedy episodes, each cut at `max_steps` if given. The agent does not change.

    They run as its frozen steps would, with any memory, integral action and limits.
    """
    episodes = checks.integer("episodes", episodes, 1)
    limit = None if max_steps is None else checks.integer("max_steps", max_steps, 1)
    loop = close_loop(agent, env, seed, learn=False, limit=limit)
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
