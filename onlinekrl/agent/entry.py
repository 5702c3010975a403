"""The compiled functions through which Python reaches a learner. None checks the types of its arguments."""

import functools
from typing import Any, NamedTuple

from numba import types

from onlinekrl.agent.link import SERVE, Link, applied_index, send
from onlinekrl.agent.protocol import ACT, NOT_APPLIED, STEP, new_port, serve_batch
from onlinekrl.native import methods
from onlinekrl.native.calls import Callee
from onlinekrl.native.compiler import compiled, foreign
from onlinekrl.native.memory import Array, zeros
from onlinekrl.native.objects import ANY_OBJECT, KNOWN, identity, list_item, read_flag, read_float, read_floats
from onlinekrl.native.pointers import Pinned, pinned_type, reader

UNREAD = FAILED = -1
TERMINATED, TRUNCATED, APPLIED = 8, 16, 32  # Added to a request from Python, where each argument costs 10 ns.
_MATRIX = types.float64[:, ::1]
_BATCH = _MATRIX.copy(readonly=True)


class Entry(NamedTuple):
    """A link, and the `id`s of the objects that `step` needs."""

    link: Link
    choices: int  # A list of the actions.
    hand_out: int  # A function that copies one of them, or `NULL` if they are numbers.


_ENTRY = pinned_type(Entry(Link(0, 0, new_port(1, 1, 1, 0).scratch, zeros(1, 1), KNOWN), 0, 0))
_entry_at, _serve_or_fail = reader(_ENTRY), Callee(SERVE, on_error=FAILED).call


@foreign
def _step(method: int, arguments: int, flagged: int, keywords: int) -> int:
    """`Learner.step`. Any call but the usual one, of floats and bools in their positions, goes on to Python."""
    count = methods.count_of(flagged)
    address = methods.first_slot(method, methods.argument(arguments, 0)) if 3 <= count <= 5 and not keywords else 0
    if not address:
        return methods.delegate(method, arguments, flagged, keywords)
    entry = _entry_at(address)
    link, obs = entry.link, methods.argument(arguments, 1)
    is_float, reward = read_float(methods.argument(arguments, 2), link.known)
    is_flag, terminated = read_flag(methods.argument(arguments, 3), link.known) if count > 3 else (True, False)
    is_too, truncated = read_flag(methods.argument(arguments, 4), link.known) if count > 4 else (True, False)
    if not (is_float and is_flag and is_too and read_floats(obs, link.known, link.buffers.obs)):
        return methods.delegate(method, arguments, flagged, keywords)
    index = _serve_or_fail(link.serve, (link.state, STEP, reward, terminated, truncated, NOT_APPLIED))
    if index == FAILED:
        return methods.NULL
    action = list_item(entry.choices, index)
    return methods.call_one(entry.hand_out, action) if entry.hand_out else methods.new_reference(action)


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
def entry_points(kind: type, step_in_python: Any) -> tuple[Any, Any]:
    """Compile these functions, and make `_step` a method of `kind`. Returns `_from_python` and `_for_each`.

    They take the address of a pinned `Entry`, which an instance of `kind` must hold in its first slot.
    """
    methods.install(kind, step_in_python, _step)
    start = (Pinned(_ENTRY.target[0]), types.int64)
    return _from_python.compile((*start, ANY_OBJECT, ANY_OBJECT)), _for_each.compile((*start, _BATCH, _MATRIX))


def batch_entry_point(core: Any) -> Any:
    """`serve_batch`, which is compiled when a batch first needs it."""
    return serve_batch.compile((pinned_type(core), _BATCH, _MATRIX))
