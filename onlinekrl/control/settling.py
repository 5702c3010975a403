"""Keeping unsettled inputs from a block whose agent calls the user's own functions.

python-control finds an interconnection's signals by evaluating every output again and again, from inputs of zero, and
does not tell a block which pass is the last. So the block finds the interconnection on the call stack, and settles it
first with constants in place of its own output. Readings that do not depend on those constants are the real ones.

This leans on the names in python-control's `_compute_static_io`. Without it, a block answers every pass.
"""

import itertools
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from onlinekrl.native.memory import Array

Output = Callable[[float, Array, Array, Any], Array]
Place = tuple[int, ...]  # Where a block's outputs are, in each of the interconnections around it.
_thread = threading.local()


def _callers() -> list[FrameType]:
    """The frames of python-control's systems that led straight to this block, the outermost last."""
    stack = ((frame, frame.f_globals.get("__name__", "")) for frame, _ in traceback.walk_stack(sys._getframe()))
    beyond = itertools.dropwhile(lambda item: item[1].startswith("onlinekrl.control."), stack)
    return [frame for frame, _ in itertools.takewhile(lambda item: item[1] == "control.nlsys", beyond)]


def in_discrete_time() -> bool:
    """Whether the outermost system around the calling block is sampled. A block with `dt=None` is not told."""
    systems = [frame.f_locals["self"] for frame in _callers() if "self" in frame.f_locals]
    return not systems or bool(systems[-1].dt)


def on_settled_inputs(output: Output, read: list[int], n_outputs: int) -> Output:
    """A block's `output`, which depends on the inputs at `read`, to be called only with their settled values."""

    def guarded(t: float, x: Array, u: Array, params: Any) -> Array:
        loops = [frame for frame in _callers() if frame.f_code.co_name == "_compute_static_io"]
        if not loops:
            return output(t, x, u, params)
        place, now = tuple(frame.f_locals["output_index"] for frame in loops), getattr(_thread, "now", None)
        if now and now.asked is not None and now.system is loops[-1].f_locals["self"]:
            now.asked[place] = u[read].tobytes(), output, (t, x.copy(), u.copy(), params)
            return now.answers.get(place, np.full(n_outputs, now.constant))
        if not (now and now.frame is loops[-1]):
            outer = now
            try:
                now = _Evaluation(loops[-1])
            finally:
                if outer and outer.asked is not None:  # This loop runs inside a function of another's block.
                    _thread.now = outer
        return now.answers[place] if place in now.answers else output(t, x, u, params)

    return guarded


class _Evaluation:
    """The guarded blocks' `answers` in one evaluation of an interconnection. An algebraic loop leaves none."""

    def __init__(self, frame: FrameType) -> None:
        self.frame, self.system = frame, frame.f_locals["self"]
        self.answers: dict[Place, Array] = {}
        self.asked: dict[Place, Any] | None = None
        answered: dict[Place, bytes] = {}  # The readings that each answer is to.
        asked = self._settle(0.0)
        while len(answered) < len(asked):  # Each round answers the blocks that wait for no other.
            again = self._settle(1.0)
            ready = [place for place in asked if place not in answered and asked[place][0] == again[place][0]]
            for place in ready:
                answered[place], output, arguments = asked[place]
                self.answers[place] = output(*arguments)
            asked = self._settle(0.0)
            if not ready or any(asked[place][0] != readings for place, readings in answered.items()):
                self.answers.clear()
                break

    def _settle(self, constant: float) -> dict[Place, Any]:
        """What each guarded block is asked in the end, if those without an answer give `constant`."""
        asked: dict[Place, Any] = {}
        _thread.now, self.asked, self.constant = self, asked, constant
        try:
            self.system._compute_static_io(*(self.frame.f_locals[name] for name in "txu"))
        finally:
            self.asked = None
        return asked
