"""The handle through which Python, the compiled training loop and users' own loops all reach `protocol.serve`."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from onlinekrl.agent.protocol import (
    LARGEST_INPUT,
    Buffers,
    serve,
)
from onlinekrl.native.cache import source_digest
from onlinekrl.native.calls import Callee, native_address
from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array
from onlinekrl.native.objects import KNOWN
from onlinekrl.native.pointers import pin, pinned_type, pinned_value
from onlinekrl.task.actions import LEVEL_TOLERANCE

_REQUEST = (types.int64, types.float64, types.boolean, types.boolean, types.int64)
_RELEASE = np.zeros(0, [(f"release_{source_digest()}", np.uint8)])
SERVE = types.int64(types.int64, *_REQUEST)
_call = Callee(SERVE).call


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
