"""The episode protocol, written once for every learner and every way in.

A learner's state is a named tuple with a `port` field. It registers its `Rules`; `serve` checks each request and
calls the right one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from onlinekrl.native.compiler import by_type, compiled, inline
from onlinekrl.native.memory import Array, Record, record, zeros
from onlinekrl.native.random import new_stream

START, STEP, ACT, VALUES, NOVELTY, IDLE = range(6)
NOT_APPLIED = -1
LARGEST_INPUT = 1e100
_BAD_OBSERVATION = "the observation must be finite (no NaN or infinity), and at most 1e100 in size"


class Buffers(NamedTuple):
    """What goes in and out of one request."""

    obs: Array
    action: Array  # Written by a continuous learner's rules.
    applied: Array  # Read by a continuous learner's `advance`.
    values: Array


class Port(NamedTuple):
    """The part of a state that every learner has."""

    info: Record
    rng: Array
    scratch: Buffers


def new_port(n_inputs: int, action_size: int, n_values: int, seed: int | None) -> Port:
    """`action_size` is the count of numbers in one action, and `n_values` of those that the `values` rule writes."""
    info = record(learning=True, in_episode=False, linked=False, steps=0, td_error=0.0)
    buffers = Buffers(zeros(n_inputs), zeros(action_size), zeros(action_size), zeros(n_values))
    return Port(info, new_stream(seed), buffers)


class Rules(NamedTuple):
    """A learner's compiled behaviour. `x` is a checked observation.

    The first three choose an action: a discrete learner returns its index, and a continuous one writes it to
    `port.scratch.action` and returns 0. `greedy`, `values` and `novelty` change only `scratch` fields.
    """

    begin: Callable[..., int] | None
    """`(state, x)`: start an episode. None if there is an `operate`."""
    advance: Callable[..., int]
    """`(state, x, reward, terminated, truncated, applied)`: learn, set `port.info.td_error`, and choose. `applied` is
    `NOT_APPLIED`, or the index of the action that was applied, or 0 with that action in `port.scratch.applied`."""
    greedy: Callable[..., int]
    """`(state, x)`."""
    values: Callable[..., None]
    """`(state, x, out)`."""
    novelty: Callable[..., float]
    """`(state, x)`."""
    idle: Callable[..., None] | None = None
    """`(state, steps)`, optional: work between steps. The request `IDLE` passes `steps` in place of `applied`."""
    greedy_batch: Callable[..., bool] | None = None
    """`(state, batch, out)`, optional: write for each row what `greedy` would give, an action or an index, or return
    False if the rows are to go one at a time."""
    operate: Callable[..., int] | None = None
    """`(state, x, fresh, applied)`, optional: choose in a `start` (`fresh`), or in a `step` that learns nothing and
    does not end the episode. By default that is `begin` while learning, and `greedy` while frozen."""


RULES: dict[type, Rules] = {}


def _rule(name: str, default: Callable[..., Any] | None = None) -> Callable[..., Any]:
    def stub(state: Any, *arguments: Any) -> Any:
        """The rule `name` of the state's learner, in compiled code."""

    @by_type(stub)
    def _(state: Any, *arguments: Any) -> Any:
        rule = getattr(RULES[state.instance_class], name) or default
        return (lambda state, *arguments: rule(state, *arguments)) if rule else lambda state, *arguments: None

    stub.__name__ = stub.__qualname__ = name
    return stub


_begin, _advance, _greedy, _values, _novelty, _idle, _greedy_batch = map(_rule, Rules._fields[:-1])


@inline
def _begin_or_act(state: Any, x: Array, fresh: bool, applied: int) -> int:
    return _begin(state, x) if state.port.info.learning else _greedy(state, x)


_operate = _rule("operate", _begin_or_act)


@compiled
def serve(state: Any, request: int, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Carry out a request on a state, given by its `Pinned` address, for the observation in its buffers."""
    info, buffers = state.port.info, state.port.scratch
    if request == IDLE:
        _idle(state, applied)
        return 0
    x = buffers.obs
    for i in range(len(x)):
        if not abs(x[i]) <= LARGEST_INPUT:
            raise ValueError(_BAD_OBSERVATION)
    if request == VALUES:
        _values(state, x, buffers.values)
        return 0
    if request == NOVELTY:
        buffers.values[0] = _novelty(state, x)
        return 0
    ended = terminated or truncated
    if request == STEP:
        if not info.in_episode:
            raise RuntimeError("no episode is under way: call start(obs) first, and again after each episode's end")
        if not abs(reward) <= LARGEST_INPUT:
            raise ValueError("the reward must be finite (no NaN or infinity), and at most 1e100 in size")
        if info.learning and info.linked:
            action = _advance(state, x, reward, terminated, truncated, applied)
            info.steps += 1
            info.in_episode = not ended
            return action
    # Nothing is learned across frozen steps: the first step after them begins afresh, as `start` does.
    action = _greedy(state, x) if request == ACT or ended else _operate(state, x, request == START, applied)
    if request != ACT:
        info.linked, info.in_episode = info.learning and not ended, not ended
    return action


@compiled
def serve_batch(state: Any, batch: Array, out: Array) -> bool:
    """Write each row's greedy action, or its index, to `out`. Returns False if the rows must go through `serve`."""
    fine = True
    for value in batch.flat:
        fine &= abs(value) <= LARGEST_INPUT
    return fine and bool(_greedy_batch(state, batch, out))
