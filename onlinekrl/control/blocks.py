"""A control learner as a python-control I/O system."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.actions import Bounds
from onlinekrl.core.memory import Array
from onlinekrl.core.protocol import ACT
from onlinekrl.extras import require
from onlinekrl.learners.base import Controller
from onlinekrl.learners.dhp import TrueOnlineDHP

control = require("control", "control")

Names = str | Sequence[str]
SAMPLE, REWARD, APPLIED = range(3)  # A learning block's states: its count of samples, and what the last one gave.


def frozen_block(
    agent: Controller, dt: Any = None, *, inputs: Names = "y", outputs: Names = "u", name: str | None = None
) -> Any:
    """The greedy policy as it is now, as a system with no states, which `control.linearize` can differentiate.

    With `dt` None it joins a loop of any time base. The other arguments are those of `learning_block`.
    """
    inputs, outputs = _signals(agent, inputs, outputs)
    frozen, continuous = copy.copy(agent), isinstance(agent.actions, Bounds)

    def output(t: float, x: Array, u: Array, params: Any) -> Array:
        # `act` may round to float32, which would ruin finite differences.
        return frozen._ask(ACT, u, len(outputs)) if continuous else np.array(frozen.act(u), float, ndmin=1)

    return control.nlsys(None, output, inputs=inputs, outputs=outputs, dt=dt, name=name)


def learning_block(
    agent: Controller,
    dt: float | bool = True,
    *,
    inputs: Names = "y",
    outputs: Names = "u",
    reward: str | Callable[[Array, Array], float] = "reward",
    applied: Names | None = None,
    terminated: str | None = None,
    name: str | None = None,
) -> Any:
    """A discrete-time system that answers each sample's observation with an action, and teaches `agent` in place.

    Each simulation begins a new episode.

    Args:
        agent: Any learner that chooses actions.
        dt: The sampling time, or True to take that of the other blocks.
        inputs: The observation's signals: their names, or one name, which stands for `y[0]`, `y[1]`, ...
        outputs: The action's signals, likewise.
        reward: The reward for this sample's action: an input signal's name, or a function of (observation, action).
            `TrueOnlineDHP` has its own cost, and gets no such input.
        applied: Input signals with the action that reached the plant, if an operator or a fallback can override.
        terminated: An input signal that is not 0 at a terminal state. A new episode starts once it is 0 again.
        name: The block's name.
    """
    if dt is not True:
        dt = checks.number("dt", dt, strict=True)
    inputs, outputs = _signals(agent, inputs, outputs)
    if not (isinstance(reward, str) or callable(reward)):
        raise TypeError(f"reward must be a signal's name or a function of (observation, action), not {reward!r:.80}")
    if isinstance(agent, TrueOnlineDHP):
        reward = lambda obs, action: 0.0  # noqa: E731
    overrides = [] if applied is None else _names("applied", applied, len(outputs))
    signals = inputs + overrides + [signal for signal in (reward, terminated) if isinstance(signal, str)]
    if len(set(signals)) < len(signals):
        raise ValueError(f"the block's inputs must have different names, not {signals}")
    sampler = _Sampler(agent, None if isinstance(reward, str) else reward, len(overrides), terminated is not None)
    states = ["sample", "reward", *(f"applied[{j}]" for j in range(len(overrides)))]
    return control.nlsys(
        sampler.update, sampler.output, inputs=signals, outputs=outputs, states=states, dt=dt, name=name
    )


class _Sampler:
    """The two functions of a learning block, whose inputs are (observation, applied action, reward, terminated).

    python-control asks for the output several times a sample, on inputs that have not settled, and then updates once.
    So the output comes from a rehearsal of the step on a twin, and only the update steps the agent itself.
    """

    def __init__(self, agent: Controller, reward: Any, n_applied: int, can_end: bool) -> None:
        self._agent, self._twin, self._reward, self._can_end = agent, copy.copy(agent), reward, can_end
        self._obs, self._applied = slice(agent.n_inputs), slice(agent.n_inputs, agent.n_inputs + n_applied)
        self._next: float | None = None  # The sample that continues the episode.
        self._first: Array | None = None  # An episode's first observation, which the agent sees with its second.
        self._rehearsed: dict[bytes, Array] = {}

    def output(self, t: float, x: Array, u: Array, params: Any) -> Array:
        if x[SAMPLE] % 1.0:
            raise ValueError("a learning block's states must start at 0; to linearise or trim, use frozen_block(agent)")
        key = np.hstack([x, u[self._obs], self._ended(u)]).tobytes()
        if x[SAMPLE] != self._next or key not in self._rehearsed:
            self._twin._restore(self._agent._arrays())
            self._rehearsed[key] = self._step(self._twin, x, u)
        return self._rehearsed[key].copy()

    def update(self, t: float, x: Array, u: Array, params: Any) -> Array:
        action, obs = self.output(t, x, u, params), np.array(u[self._obs], float)
        applied = u[self._applied]
        if self._reward is None:
            reward = u[self._applied.stop]
        else:
            reward = np.asarray(self._reward(obs.copy(), applied.copy() if len(applied) else action), float).item()
        continues = x[SAMPLE] == self._next
        if continues:
            self._step(self._agent, x, u)
        self._first = None if continues else obs  # Waiting a sample means that a refused linearisation changes nothing.
        self._next = None if self._ended(u) else x[SAMPLE] + 1.0
        self._rehearsed.clear()
        return np.hstack([x[SAMPLE] + 1.0, reward, applied])

    def _ended(self, u: Array) -> bool:
        return self._can_end and bool(u[-1])

    def _step(self, agent: Controller, x: Array, u: Array) -> Array:
        if x[SAMPLE] != self._next:
            action = agent.act(u[self._obs]) if self._ended(u) else agent.start(u[self._obs])
        else:
            if self._first is not None:
                agent.start(self._first)
            applied = x[APPLIED:] if len(x) > APPLIED else None
            action = agent.step(u[self._obs], x[REWARD], self._ended(u), applied=applied)
        return np.array(action, float, ndmin=1)


def _signals(agent: Controller, inputs: Names, outputs: Names) -> tuple[list[str], list[str]]:
    if not isinstance(agent, Controller):
        raise TypeError(f"expected a learner that chooses actions, not {agent!r:.80}")
    return _names("inputs", inputs, agent.n_inputs), _names("outputs", outputs, np.size(agent.actions[0]))


def _names(what: str, given: Names, count: int) -> list[str]:
    names = [f"{given}[{i}]" for i in range(count)] if isinstance(given, str) else list(given)
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"{what} must be one name, or a list of {count} different names, not {given!r:.80}")
    return names
