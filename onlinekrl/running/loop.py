"""The closed loop that `train`, `evaluate` and `collect` all run."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.native.memory import Array
from onlinekrl.plants import simulation
from onlinekrl.plants.plant import Plant
from onlinekrl.running import compiled
from onlinekrl.running.matching import check_fit, check_limits
from onlinekrl.task.columns import Columns
from onlinekrl.task.spaces import converter

_SLICE_SECONDS = 0.05  # Work is done in slices of about this long, between which Ctrl-C is heard.
_LONGEST_SLICE = 50_000  # Steps.


class Tape(NamedTuple):
    """Room to record a slice. Where a step is `imposed`, the action in its row is applied in place of the agent's."""

    rows: Columns
    imposed: Array


def new_tape(n_inputs: int, actions: Array, imposed: Array) -> Tape:
    """For as many steps as there are `actions`."""
    (obs, next_obs), flags = np.empty((2, len(actions), n_inputs)), np.empty((2, len(actions)), np.bool_)
    return Tape(Columns(obs, actions.astype(float), np.empty(len(actions)), next_obs, *flags), imposed)


_NO_TAPE = new_tape(1, np.empty((0, 1)), np.empty(0, np.bool_))


class ClosedLoop:
    """An agent driving an environment, a slice at a time. An episode carries on from one slice to the next.

    Args:
        agent: A learner, or anything with `act`, or None if every action will be imposed.
        env: A Gymnasium environment, or a `Plant`.
        seed: Seeds the environment.
        learn: Whether the agent learns. Otherwise it is asked to `act`, or a frozen copy runs if it has a memory.
        limit: Where episodes are cut.
        convert: Puts an action in the form that the environment takes. A compiled loop needs none.

    Attributes:
        returns, lengths: Of the episodes that have ended.
    """

    def __init__(
        self,
        agent: Any,
        env: Any,
        seed: int | None,
        learn: bool,
        limit: int | None,
        convert: Callable[[Any], Any] | None,
    ) -> None:
        stand_in = agent._stand_in() if isinstance(agent, Controller) and not learn else None
        agent, streams = stand_in or agent, learn or stand_in is not None
        self.agent, self.steps, self.returns, self.lengths = agent, 0, list[float](), list[int]()
        self._env, self._seed, self._streams, self._limit, self._convert = env, seed, streams, limit, convert
        self._pending: tuple[Any, Any, float, int] | None = None
        self._is_compiled = isinstance(env, Plant) and (agent is None or isinstance(agent, Controller))
        if isinstance(env, Plant):
            plant = dataclasses.replace(env, max_steps=min(filter(None, (env.max_steps, limit)), default=None))
            self._env, self._u = _PlantSteps(plant.simulate(seed)), np.zeros(np.size(plant.declared[0]))

    def run(self, steps: float, episodes: float = math.inf) -> Iterator[int]:
        """Run until the totals reach `steps` or `episodes`, yielding the count of steps in each slice."""
        size = 16
        while self.steps < steps and len(self.returns) < episodes:
            began = time.perf_counter()
            done = self.advance(int(min(size, steps - self.steps)), int(min(size, episodes - len(self.returns))))
            rate = done / max(time.perf_counter() - began, 1e-9)
            size = max(1, min(2 * size, int(rate * _SLICE_SECONDS), _LONGEST_SLICE))
            yield done

    def advance(self, steps: int, episodes: int, tape: Tape = _NO_TAPE) -> int:
        """Run one slice, until either count is reached. Returns its steps."""
        done = (self._compiled if self._is_compiled else self._interpreted)(steps, episodes, tape)
        self.steps += done
        return done

    def _compiled(self, steps: int, episodes: int, tape: Tape) -> int:
        returns, lengths, link = np.empty(episodes), np.empty(episodes, np.int64), self.agent and self.agent.state.link
        done, ended = compiled.run(link, self._env.running, self._u, self._streams, steps, returns, lengths, *tape)
        self.returns += returns[:ended].tolist()
        self.lengths += lengths[:ended].tolist()
        return done

    def _interpreted(self, steps: int, episodes: int, tape: Tape) -> int:
        agent, env_step, streams, limit, convert = self.agent, self._env.step, self._streams, self._limit, self._convert
        (rows, imposed), recording, done = tape, len(tape.imposed) > 0, 0
        while done < steps and episodes:
            if self._pending is None:
                obs, self._seed = self._env.reset(seed=self._seed)[0], None
                self._pending = obs, agent.start(obs) if streams else None, 0.0, 0
            (obs, action, total, length), ended = self._pending, False
            while done < steps and not ended:
                if recording:
                    rows.obs[done] = obs
                if recording and imposed[done]:
                    action = rows.actions[done]
                elif not streams:
                    action = agent.act(obs)
                if convert:
                    action = convert(action)
                if recording:
                    rows.actions[done] = action
                obs, reward, terminated, truncated, _ = env_step(action)
                total, length = total + float(reward), length + 1
                ended = terminated or truncated or length == limit
                if recording:
                    rows.next_obs[done], rows.rewards[done] = obs, reward
                    rows.terminated[done], rows.truncated[done] = terminated, truncated
                if streams and recording:
                    action = agent.step(obs, reward, terminated, ended, applied=action)
                elif streams:
                    action = agent.step(obs, reward, terminated, ended)
                done += 1
            self._pending = None if ended else (obs, action, total, length)
            if ended:
                self.returns.append(total)
                self.lengths.append(length)
                episodes -= 1
        return done


class _PlantSteps:
    """A plant in motion behind the two calls of an environment, taking its actions by value."""

    def __init__(self, running: simulation.Simulation) -> None:
        self.running = running

    def reset(self, seed: int | None) -> tuple[Array]:
        simulation.reset(self.running)
        return (self.running.obs.copy(),)

    def step(self, action: Any) -> tuple[Any, ...]:
        outcome = simulation.advance(self.running, np.array(action, float, ndmin=1))
        return self.running.obs.copy(), *outcome, None


def close_loop(
    agent: Controller, env: Any, seed: int | None, *, learn: bool = True, limit: int | None = None
) -> ClosedLoop:
    """Join a learner to an environment that it suits. Without `learn` it is greedy, and stays as it is."""
    check_fit(agent, env)
    if isinstance(env, Plant):
        return ClosedLoop(agent, env, checks.seed(seed), learn, limit, None)
    check_limits(agent, env)
    return ClosedLoop(agent, env, checks.seed(seed), learn, limit, converter(env, agent.actions))
