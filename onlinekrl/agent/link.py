"""The handle through which Python, the compiled training loop and users' own loops all reach `protocol.serve`."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from onlinekrl.agent.protocol import (
    ACT,
    LARGEST_INPUT,
    NOT_APPLIED,
    Buffers,
    serve,
    serve_batch,
)
from onlinekrl.native.cache import source_digest
from onlinekrl.native.calls import Callee, native_address
from onlinekrl.native.compiler import compiled, inline
from onlinekrl.native.memory import Array
from onlinekrl.native.objects import ANY_OBJECT, KNOWN, identity, read_float, read_floats
from onlinekrl.native.pointers import Pinned, pin, pinned_type, pinned_value
from onlinekrl.task.actions import LEVEL_TOLERANCE

UNREAD = -1
TERMINATED, TRUNCATED, APPLIED = 8, 16, 32  # Added to a request from Python, where each argument costs 10 ns.
_REQUEST = (types.int64, types.float64, types.boolean, types.boolean, types.int64)
_MATRIX = types.float64[:, ::1]
_BATCH = _MATRIX.copy(readonly=True)
_RELEASE = np.zeros(0, [(f"release_{source_digest()}", np.uint8)])
_call = Callee(types.int64(types.int64, *_REQUEST)).call


class Link(NamedTuple):
    """Any learner, as compiled code sees it. Every learner's link has the same Numba type."""

    serve: int
    state: int
    buffers: Buffers
    levels: Array  # (actions, action size); no rows if actions are continuous.
    known: tuple[int, ...]  # `objects.KNOWN`


class State(NamedTuple):
    """A learner for the functions of `onlinekrl.jit`. It is opaque: its fields may change in any release."""

    link: Link
    declared: Array  # The actions as they are returned: one axis if they are numbers, two if they are arrays.
    memory: Array
    release: Array  # Its dtype names this release, so that an upgrade makes users' cached loops compile again.

    def __reduce__(self) -> Any:
        return _connect_copy, (pinned_value(self.memory), self.declared)


def connect(core: Any, declared: Array) -> State:
    """Compile a learner's rules, or load them from the cache, and return the handle on its state `core`."""
    memory, buffers = pin(core), core.port.scratch
    address = native_address(serve, types.int64(pinned_type(core), *_REQUEST))
    levels = np.array(declared, float).reshape(len(declared), len(buffers.action))
    return State(Link(address, memory.ctypes.data, buffers, levels, KNOWN), declared, memory, _RELEASE)


def _writable_copy(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_writable_copy, value))
    return np.array([value], value.dtype)[0] if isinstance(value, np.void) else np.array(value)


def _connect_copy(core: Any, declared: Array) -> State:
    return connect(_writable_copy(core), np.array(declared))


@inline
def send(link: Link, request: int, reward: float, terminated: bool, truncated: bool, applied: int) -> int:
    """Serve a request on the observation in the link's buffers."""
    return _call(link.serve, (link.state, request, reward, terminated, truncated, applied))


@inline
def write_action(link: Link, index: int) -> None:
    """Make the action buffer hold the action just chosen, whichever kind of learner chose it."""
    if len(link.levels):
        for j in range(len(link.buffers.action)):
            link.buffers.action[j] = link.levels[index, j]


@inline
def applied_index(link: Link) -> int:
    """Check the action in the `applied` buffer, and return what `Rules.advance` expects for it."""
    applied, levels = link.buffers.applied, link.levels
    best, least = 0, np.inf if len(levels) else 0.0
    for j in range(len(applied)):
        if not abs(applied[j]) <= LARGEST_INPUT:
            raise ValueError("the applied action must be finite (no NaN or infinity)")
    for index in range(len(levels)):
        gap = 0.0
        for j in range(len(applied)):
            error = abs(applied[j] - levels[index, j])
            gap += error if error <= LEVEL_TOLERANCE * abs(applied[j]) else np.inf
        if gap < least:
            best, least = index, gap
    if least == np.inf:
        raise ValueError("the applied action must be one of the declared actions")
    return best


@compiled
def _from_python(link: Link, request: int, obs: Any, given: Any) -> int:
    """`send`, if the observation and the reward are made of floats; otherwise `UNREAD`, with nothing done."""
    is_float, reward = read_float(identity(given), link.known)
    if not (is_float and read_floats(identity(obs), link.known, link.buffers.obs)):
        return UNREAD
    applied = applied_index(link) if request & APPLIED else NOT_APPLIED
    return send(link, request % TERMINATED, reward, request & TERMINATED != 0, request & TRUNCATED != 0, applied)


@compiled
def _for_each(link: Link, request: int, batch: Array, out: Array) -> None:
    """One row of `out` for each row of `batch`: its action or that action's index, its values or its novelty."""
    obs, answer = link.buffers.obs, link.buffers.action if request == ACT else link.buffers.values
    for row in range(len(batch)):
        for i in range(len(obs)):
            obs[i] = batch[row, i]
        index = send(link, request, 0.0, False, False, NOT_APPLIED)
        for j in range(out.shape[1]):
            out[row, j] = index if request == ACT and len(link.levels) else answer[j]


@functools.cache
def entry_points(link_type: Pinned) -> tuple[Any, Any]:
    """`_from_python` and `_for_each` without Numba's dispatcher, and so with no check of types."""
    start = (link_type, types.int64)
    return _from_python.compile((*start, ANY_OBJECT, ANY_OBJECT)), _for_each.compile((*start, _BATCH, _MATRIX))


def batch_entry_point(core: Any) -> Any:
    """`serve_batch`, likewise unchecked. It is compiled when a batch first needs it."""
    return serve_batch.compile((pinned_type(core), _BATCH, _MATRIX))
