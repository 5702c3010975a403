"""A frozen `TrueOnlineDHP` whose memory is the states of a python-control system."""

import functools
import warnings

import numpy as np

from onlinekrl.control.settling import in_discrete_time
from onlinekrl.learners.dhp.learner import TrueOnlineDHP
from onlinekrl.learners.dhp.tables import ACTION, first, has_past
from onlinekrl.native.memory import Array

NUDGE = 1e-5  # python-control differences over 1e-6.


def has_memory(agent: TrueOnlineDHP) -> bool:
    """Whether a frozen step depends on the steps before it."""
    law = agent._core.law
    return has_past(law) or bool(law.info["tracking"] or np.isfinite(agent._core.actuator.max_change).any())


class Remembering:
    """The frozen step as a pure function of the states, the observation and the set point.

    The first state is 1 once there has been a sample. The others are the memory, less that of a loop at rest at the
    agent's own set point. So from states of 0 a simulation begins with `start`, as the agent itself does.
    """

    def __init__(self, frozen: TrueOnlineDHP) -> None:
        self._agent, core, n = frozen, frozen._core, frozen.n_inputs
        head, width, m = first(ACTION, n), core.law.info["width"], len(core.actuator.last)
        self._past = core.memory.x[n : n + width - head - m], core.pending.terms[head + m : width]
        self._place = np.zeros(2)
        parts = {"reading": core.memory.x[:n], "past": self._past[0], "action": core.actuator.last}
        if core.law.info["tracking"]:  # The load is what the last sample's tables fail to predict.
            parts |= {"load": core.loads.blended, "average": core.loads.averages, "loss": core.loads.losses}
            parts |= {"term": core.pending.terms[1:head], "place": self._place}
        self._parts = [part.reshape(-1) for part in parts.values()]
        self.names = ["started", *(f"{name}[{k}]" for name, part in parts.items() for k in range(part.size))]

        self._at_export, self._home = self._packed(), np.tile(frozen.setpoint, 2)
        core.actuator.last[:] = frozen.act(frozen.setpoint)
        frozen.start(frozen.setpoint)
        self._rest = self._packed()
        self._answer = functools.lru_cache(8)(self._solve)  # Each sample's is asked for more than once.

    def answer(self, x: Array, obs: Array, setpoint: Array) -> tuple[Array, Array] | None:
        """The action and the next states, or None if there are no samples to remember."""
        if len(x) and in_discrete_time():
            action, states = self._answer(tuple(x), (*obs, *setpoint))
            return action.copy(), states.copy()
        if len(x) and len(self._past[0]):
            warnings.warn("this policy needs the past, which it has only in a discrete-time loop", stacklevel=2)
        return None

    def _solve(self, states: tuple[float, ...], inputs: tuple[float, ...]) -> tuple[Array, Array]:
        started, memory, given = states[0] > 0.5, self._rest + states[1:], np.array(inputs)
        if started:
            result = self._step(memory, given)
        elif np.abs(given - self._home).max() < NUDGE:  # A start, but with the derivatives of a loop that is running.
            nudged = self._step(memory, given) - self._step(self._rest, self._home)
            result = self._step(None, self._home) + nudged
        else:
            result = self._step(None, given)
        return result[len(memory) :], np.r_[1.0, result[: len(memory)] - self._rest]

    def _step(self, memory: Array | None, inputs: Array) -> Array:
        """The next memory, and then the action before any rounding. With no memory, it is a start."""
        agent, place, (obs, setpoint) = self._agent, self._agent._core.pending.info, np.split(inputs, 2)
        values, at = self._at_export if memory is None else memory, 0
        for part in self._parts:
            part[:], at = values[at : at + len(part)], at + len(part)
        self._past[1][:], agent.setpoint[:] = self._past[0], setpoint
        place["point"], place["closeness"] = np.clip(round(self._place[0]), 0, self._last_point), self._place[1]
        if memory is None:
            agent.start(obs)
        else:
            agent.step(obs, 0.0)
        return np.r_[self._packed(), agent._core.actuator.last]

    @property
    def _last_point(self) -> int:
        return max(self._agent._core.law.info["points"] - 1, 0)

    def _packed(self) -> Array:
        place = self._agent._core.pending.info
        self._place[:] = place["point"], place["closeness"]
        return np.concatenate(self._parts)
