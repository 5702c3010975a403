"""A control learner as a python-control I/O system."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.agent.protocol import ACT
from onlinekrl.control.memory import Remembering, has_memory
from onlinekrl.control.settling import Output, on_settled_inputs
from onlinekrl.extras import require
from onlinekrl.learners.dhp.learner import TrueOnlineDHP
from onlinekrl.native.memory import Array
from onlinekrl.running.matching import check_controller
from onlinekrl.task.actions import Bounds

control = require("control", "control")

Names = str | Sequence[str]
SomeNames = str | Sequence[str | None]
SAMPLE, REWARD, APPLIED = range(3)  # A learning block's states: its count of samples, and what the last one gave.


def frozen_block(
    agent: Controller,
    dt: Any = None,
    *,
    inputs: Names = "y",
    outputs: Names = "u",
    setpoint: SomeNames | None = None,
    name: str | None = None,
) -> Any:
    """The frozen agent as it is now, as a system that `control.linearize` can differentiate.

    A `TrueOnlineDHP` that uses the past, holds a set point or has a rate limit keeps its memory in the block's states,
    which start at 0. Any other has none. With `dt` None the block joins a loop of any time base, but in continuous time
    it can only give `act`. The other arguments are those of `learning_block`.
    """
    readings, outputs = _Readings(agent, inputs, setpoint), _names("outputs", outputs, np.size(agent.actions[0]))
    system = functools.partial(control.nlsys, inputs=_distinct(readings.names), outputs=outputs, dt=dt, name=name)
    frozen, continuous = copy.copy(agent), isinstance(agent.actions, Bounds)

    @functools.lru_cache(8)  # python-control asks for each sample's output more than once.
    def act(t: float, u: tuple[float, ...]) -> Array:
        obs = readings.present(frozen, np.array(u))
        # `act` may round to float32, which would ruin finite differences.
        return frozen._ask(ACT, obs, len(outputs)) if continuous else np.array(frozen.act(obs), float, ndmin=1)

    def output(t: float, x: Array, u: Array, params: Any) -> Array:
        return act(float(t), tuple(u)).copy()

    if not isinstance(frozen, TrueOnlineDHP):
        return system(None, _guarded(agent, output, len(readings.names)))
    if frozen.options["controller"] is not None and not frozen.has_policy:
        raise ValueError(f"this agent has no policy to freeze yet. {frozen.report().splitlines()[0]}")
    if setpoint is not None:
        frozen.setpoint = frozen.setpoint.copy()  # From now on it holds one.
    if dt == 0 or not has_memory(frozen):
        return system(None, output)
    memory = Remembering(frozen._stand_in())

    def answer(t: float, x: Array, u: Array, params: Any) -> tuple[Array, Array]:
        found = memory.answer(x, readings.present(frozen, np.array(u, float)), frozen.setpoint)
        return found or (output(t, x, u, params), -x)

    return system(lambda *given: answer(*given)[1], lambda *given: answer(*given)[0], states=memory.names)


def learning_block(
    agent: Controller,
    dt: float | bool = True,
    *,
    inputs: Names = "y",
    outputs: Names = "u",
    setpoint: SomeNames | None = None,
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
        setpoint: For `TrueOnlineDHP`, input signals with the state to hold, named as `inputs` are. None in the list
            leaves that part of `agent.setpoint` as it is.
        reward: The reward for this sample's action: an input signal's name, or a function of (observation, action).
            `TrueOnlineDHP` has its own cost, and gets no such input.
        applied: Input signals with the action that reached the plant, if an operator or a fallback can override.
        terminated: An input signal that is not 0 at a terminal state. A new episode starts once it is 0 again.
        name: The block's name.
    """
    if dt is not True:
        dt = checks.number("dt", dt, strict=True)
    readings, outputs = _Readings(agent, inputs, setpoint), _names("outputs", outputs, np.size(agent.actions[0]))
    if not (isinstance(reward, str) or callable(reward)):
        raise TypeError(f"reward must be a signal's name or a function of (observation, action), not {reward!r:.80}")
    if isinstance(agent, TrueOnlineDHP):
        reward = lambda obs, action: 0.0  # noqa: E731
    overrides = [] if applied is None else _names("applied", applied, len(outputs))
    signals = _distinct(readings.names + overrides + [item for item in (reward, terminated) if isinstance(item, str)])
    sampler = _Sampler(
        agent, readings, None if isinstance(reward, str) else reward, len(overrides), terminated is not None
    )
    states = ["sample", "reward", *(f"applied[{j}]" for j in range(len(overrides)))]
    output = _guarded(agent, sampler.output, len(readings.names), terminated is not None)
    return control.nlsys(sampler.update, output, inputs=signals, outputs=outputs, states=states, dt=dt, name=name)


def _guarded(agent: Controller, output: Output, n_readings: int, can_end: bool = False) -> Output:
    """Settling takes time. It pays where an invented reading would reach the user's functions, or be slow to undo."""
    if not (isinstance(agent, TrueOnlineDHP) or any(map(callable, agent.options.values()))):
        return output
    return on_settled_inputs(output, [*range(n_readings), *[-1] * can_end], np.size(agent.actions[0]))


class _Readings:
    """A block's first inputs, which its action answers: the observation, then any parts of the set point."""

    def __init__(self, agent: Controller, inputs: Names, setpoint: SomeNames | None) -> None:
        check_controller(agent)
        if setpoint is not None and not isinstance(agent, TrueOnlineDHP):
            raise TypeError(f"a {type(agent).__name__} has no set point: give it the error from yours as its inputs")
        targets = [] if setpoint is None else _names("setpoint", setpoint, agent.n_inputs, gaps=True)
        self._parts = [i for i, name in enumerate(targets) if name is not None]
        self.names = _names("inputs", inputs, agent.n_inputs) + [targets[i] for i in self._parts]

    def present(self, agent: Any, u: Array) -> Array:
        """Give `agent` the set point in the block's inputs `u`, and return the observation."""
        if self._parts:
            target = agent.setpoint.copy()
            target[self._parts] = u[agent.n_inputs : len(self.names)]
            agent.setpoint = target
        return u[: agent.n_inputs]


class _Sampler:
    """The two functions of a learning block, whose inputs are (readings, applied action, reward, terminated).

    python-control asks for the output several times a sample, and then updates once. So the output comes from a
    rehearsal of the step on a twin, and only the update steps the agent itself. A twin whose last rehearsal came true
    is already the agent's equal, and is not copied again.
    """

    def __init__(self, agent: Controller, readings: _Readings, reward: Any, n_applied: int, can_end: bool) -> None:
        self._agent, self._twin, self._reward, self._can_end = agent, copy.copy(agent), reward, can_end
        self._readings, count = readings, len(readings.names)
        self._read, self._applied = slice(count), slice(count, count + n_applied)
        self._next: float | None = None  # The sample that continues the episode.
        self._first: Array | None = None  # An episode's first readings, which the agent sees with its second.
        self._rehearsed: dict[bytes, Array] = {}
        self._latest, self._in_step = b"", False  # The last rehearsal's key, and whether the agent then did the same.
        self._advice: dict[tuple[float, bytes], Any] = {}  # The controller's action, by the sample and its reading.

    def output(self, t: float, x: Array, u: Array, params: Any) -> Array:
        if x[SAMPLE] % 1.0:
            raise ValueError("a learning block's states must start at 0; to linearise or trim, use frozen_block(agent)")
        key = self._key(x, u)
        if x[SAMPLE] != self._next or key not in self._rehearsed:
            if not (self._in_step and x[SAMPLE] == self._next and _knobs(self._twin) == _knobs(self._agent)):
                self._twin._restore(self._agent._arrays())
            self._latest, self._in_step = key, False
            self._rehearsed[key] = self._step(self._twin, x, u)
        return self._rehearsed[key].copy()

    def update(self, t: float, x: Array, u: Array, params: Any) -> Array:
        action, applied = self.output(t, x, u, params), u[self._applied]
        if self._reward is None:
            reward = u[self._applied.stop]
        else:
            obs = np.array(u[: self._agent.n_inputs], float)
            reward = np.asarray(self._reward(obs, applied.copy() if len(applied) else action), float).item()
        continues = x[SAMPLE] == self._next
        if continues:
            self._in_step = np.array_equal(self._step(self._agent, x, u), action) and self._latest == self._key(x, u)
        # Waiting a sample means that a refused linearisation changes nothing.
        self._first = None if continues else np.array(u[self._read], float)
        self._next = None if self._ended(u) else x[SAMPLE] + 1.0
        self._rehearsed.clear()
        self._advice = {key: given for key, given in self._advice.items() if key[0] == x[SAMPLE] and not continues}
        return np.hstack([x[SAMPLE] + 1.0, reward, applied])

    def _key(self, x: Array, u: Array) -> bytes:
        return np.hstack([x, u[self._read], self._ended(u)]).tobytes()

    def _ended(self, u: Array) -> bool:
        return self._can_end and bool(u[-1])

    def _step(self, agent: Controller, x: Array, u: Array) -> Array:
        if x[SAMPLE] == self._next and self._first is not None:
            with self._asking_once(agent, x[SAMPLE] - 1.0):
                agent.start(self._readings.present(agent, self._first))
        obs, applied = self._readings.present(agent, u), x[APPLIED:] if len(x) > APPLIED else None
        with self._asking_once(agent, x[SAMPLE]):
            if x[SAMPLE] == self._next:
                action = agent.step(obs, x[REWARD], self._ended(u), applied=applied)
            else:
                action = agent.act(obs) if self._ended(u) else agent.start(obs)
        return np.array(action, float, ndmin=1)

    @contextlib.contextmanager
    def _asking_once(self, agent: Controller, sample: float) -> Iterator[None]:
        """The user's controller may keep state, so a rehearsal and the step itself share one call of it."""

        def advice(obs: Array) -> Any:
            if (key := (sample, obs.tobytes())) not in self._advice:
                self._advice[key] = copy.copy(options["controller"](obs))
            return self._advice[key]

        def track(applied: Array) -> None:
            if hasattr(options["controller"], "track") and not any(key[0] == sample for key in self._advice):
                options["controller"].track(applied)

        options, advice.track = agent._options, track  # type: ignore[attr-defined]
        agent._options = options | {"controller": advice} if callable(options.get("controller")) else options
        try:
            yield
        finally:
            agent._options = options


def _knobs(agent: Controller) -> tuple[bool, list[float]]:
    """What a user may change in the middle of a simulation."""
    return agent.learning, list(getattr(agent, "setpoint", ()))


def _names(what: str, given: SomeNames, count: int, gaps: bool = False) -> list[Any]:
    """`count` signals' names, from a list or from one name for them all. With `gaps`, some may be None."""
    if isinstance(given, str):
        return [f"{given}[{i}]" for i in range(count)]
    names = list(given) if np.iterable(given) else []
    named = [name for name in names if not (gaps and name is None)]
    if len(names) != count or not all(isinstance(name, str) for name in named) or len(set(named)) < len(named):
        raise ValueError(f"{what} must be one name, or a list of {count} different names, not {given!r:.80}")
    return names


def _distinct(signals: list[str]) -> list[str]:
    if len(set(signals)) < len(signals):
        raise ValueError(f"the block's inputs must have different names, not {signals}")
    return signals
