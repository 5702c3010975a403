"""The recent past of a plant, held in orthonormal filter banks.

The regressors are `x = [reading | a bank of past changes for each reading | a bank of past actions for each | action]`,
and all but the action are the state. A bank is a cascade of all-pass stages (the Takenaka-Malmquist basis): a stage
with its pole at 0 is a delay of one sample, and the slow stages after those reach hundreds of samples back.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.periodic import wrap
from onlinekrl.native.compiler import batch, inline
from onlinekrl.native.memory import Array, zeros
from onlinekrl.transitions import Transitions

# The poles of the banks of changes and of actions. A plant gets the first pair that fits in `MOST_PAST` numbers.
_POLES: tuple[tuple[tuple[float, ...], tuple[float, ...]], ...] = (
    (
        (0.0,) * 4 + (0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95),
        (0.0,) * 8 + (0.3, 0.3, 0.4, 0.4, 0.5, 0.5, 0.6, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95),
    ),
    ((0.0, 0.0, 0.3, 0.6, 0.8, 0.9), (0.0,) * 8 + (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)),
    ((0.0, 0.0, 0.5, 0.85), (0.0,) * 4 + (0.3, 0.5, 0.7, 0.9)),
    ((0.0, 0.6), (0.0, 0.0, 0.4, 0.8)),
    ((0.0,), (0.0, 0.5)),
    ((), (0.0,)),
)
MOST_PAST = 96


class Memory(NamedTuple):
    """The regressors of one stream. `state` and `action` are views of `x`."""

    x: Array
    state: Array
    action: Array
    change: Array  # Of the readings, from `measure`.
    periods: Array  # 0 for a reading that does not wrap.
    change_stages: Array  # A row for each stage: its pole p, and sqrt(1 - p**2).
    action_stages: Array


@inline
def _feed(stages: Array, x: Array, first: int, value: float) -> None:
    """Pass one sample through the bank that starts at `x[first]`."""
    for k in range(len(stages)):
        pole, gain, held = stages[k, 0], stages[k, 1], x[first + k]
        fed = pole * held + gain * value
        x[first + k] = fed if abs(fed) > 1e-150 else 0.0  # A long hold must not decay into slow subnormal numbers.
        value = gain * held - pole * value


@inline
def rest(memory: Memory, obs: Array, action: Array) -> None:
    """Forget the past: the plant has always been at `obs`, under `action`."""
    x, stages, at = memory.x, memory.action_stages, len(obs) * (1 + len(memory.change_stages))
    for i in range(at):
        x[i] = obs[i] if i < len(obs) else 0.0
    for j in range(len(action)):
        memory.action[j] = action[j]
        for k in range(len(stages)):
            x[at + j * len(stages) + k] = action[j] * stages[k, 1] / (1.0 - stages[k, 0])


@inline
def measure(memory: Memory, obs: Array) -> None:
    """Write the change from the last reading to `obs`, the short way round if it is periodic."""
    for i in range(len(obs)):
        memory.change[i] = wrap(obs[i] - memory.x[i], memory.periods[i])


@inline
def push(memory: Memory, obs: Array) -> None:
    """Move on to the reading `obs`, after `measure`. The action stays until it is written again."""
    at = len(obs)
    for i in range(len(obs)):
        memory.x[i] = obs[i]
        _feed(memory.change_stages, memory.x, at, memory.change[i])
        at += len(memory.change_stages)
    for j in range(len(memory.action)):
        _feed(memory.action_stages, memory.x, at, memory.action[j])
        at += len(memory.action_stages)


@batch
def _replay(memory: Memory, obs: Array, actions: Array, next_obs: Array, starts: Array, rows: Array) -> None:
    for t in range(len(obs)):
        if starts[t]:
            rest(memory, obs[t], actions[t])
        for j in range(len(memory.action)):
            memory.action[j] = actions[t, j]
        measure(memory, next_obs[t])
        for k in range(len(memory.x)):
            rows[t, k] = memory.x[k]
        for i in range(len(memory.change)):
            rows[t, len(memory.x) + i] = memory.change[i]
        push(memory, next_obs[t])


def _stages(poles: tuple[float, ...]) -> Array:
    return np.array([(pole, math.sqrt(1.0 - pole * pole)) for pole in poles]).reshape(-1, 2)


@functools.cache
def bank_matrices(poles: tuple[float, ...]) -> tuple[Array, Array]:
    """F and g such that a bank moves to `F @ bank + g * sample`."""
    moved = np.eye(len(poles) + 1, len(poles))
    for k, bank in enumerate(moved):
        _feed(_stages(poles), bank, 0, float(k == len(poles)))
    return moved[:-1].T, moved[-1]


class Layout:
    """Where everything stands in the regressors, and how the state moves: to `F @ state + Gu @ action + Gy @ change`.

    Attributes:
        changes, actions: The slice of each reading's bank, and of each actuator's. `past` covers them all.
    """

    def __init__(self, n_inputs: int, n_actuators: int, periods: Array | None = None) -> None:
        self.n_inputs, self.n_actuators = n_inputs, n_actuators
        self.periods = np.zeros(n_inputs) if periods is None else np.array(periods, float)
        fitting = (pair for pair in _POLES if n_inputs * len(pair[0]) + n_actuators * len(pair[1]) <= MOST_PAST)
        self.change_poles, self.action_poles = next(fitting, _POLES[-1])
        banks = [self.change_poles] * n_inputs + [self.action_poles] * n_actuators
        edges = np.cumsum([n_inputs, *map(len, banks)]).tolist()
        spans = [slice(*edges[k : k + 2]) for k in range(len(banks))]
        self.changes, self.actions = spans[:n_inputs], spans[n_inputs:]
        self.n_state: int = edges[-1]
        self.past, self.size = slice(n_inputs, self.n_state), self.n_state + n_actuators
        self.F, fed = np.eye(self.n_state), np.zeros((self.n_state, len(banks)))
        for k, (span, poles) in enumerate(zip(spans, banks, strict=True)):
            self.F[span, span], fed[span, k] = bank_matrices(poles)
        self.Gy, self.Gu = fed[:, :n_inputs] + np.eye(self.n_state, n_inputs), fed[:, n_inputs:].copy()

    def rest(self, obs: Array, action: Array) -> Array:
        """The regressors of a plant that has always been at `obs`, under `action`."""
        memory = new_memory(self)
        rest(memory, obs, action)
        return memory.x

    def state_space(self, jacobian: Array) -> tuple[Array, Array]:
        """A and B of the state, given the Jacobian of the change in the regressors."""
        return self.F + self.Gy @ jacobian[:, : self.n_state], self.Gu + self.Gy @ jacobian[:, self.n_state :]

    def regressors(self, data: Transitions) -> tuple[Array, Array]:
        """The regressors and the change of each step. Every episode starts at rest, under its first action."""
        rows, starts = np.empty((len(data), self.size + self.n_inputs)), np.r_[True, data.terminated | data.truncated]
        actions = np.array(data.actions.reshape(len(data), self.n_actuators), order="C")
        _replay(new_memory(self), np.array(data.obs), actions, np.array(data.next_obs), starts, rows)
        return rows[:, : self.size], rows[:, self.size :]


def new_memory(layout: Layout) -> Memory:
    """A memory that `rest` must start."""
    x, stages = zeros(layout.size), (_stages(layout.change_poles), _stages(layout.action_poles))
    return Memory(x, x[: layout.n_state], x[layout.n_state :], zeros(layout.n_inputs), layout.periods.copy(), *stages)
