"""How the explorer and the greedy policy share the real steps, and the imagined ones.

`info` is Dyna's record: the explorer is owed `info.credit` real steps, and this turn has lasted `info.turn`.
"""

import math

from onlinekrl.learners.dyna.experience import Experience, is_clueless
from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Record

TURN = 200  # The most real steps in a turn. The end of an episode ends it too.
HEAD_START = 100.0  # The explorer's first credit.
SEARCHING, SETTLED = 600.0, 200.0  # The real steps by which its share has halved, before and after an ending is found.


@inline
def next_turn(info: Record, e: Experience) -> None:
    """The explorer has every turn while there is nothing to plan for."""
    info.exploring, info.turn = info.curiosity > 0.0 and (info.credit > 0.0 or is_clueless(e)), 0


@inline
def count_step(info: Record, e: Experience) -> None:
    """Credit the explorer with its share of a real step, which never quite falls to 0."""
    if is_clueless(e):
        info.credit = max(info.credit - 1.0, 0.0)
    else:
        steps, half_life = e.info.steps, SETTLED if e.info.ends else SEARCHING
        share = max(1.0 / (1.0 + (steps / half_life) ** 2), min(3.0 / math.sqrt(steps), 1.0))
        info.credit += min(info.curiosity * share, 1.0) - info.exploring
    info.turn += 1
    if info.turn >= TURN:
        next_turn(info, e)


@inline
def imagined_share(info: Record, e: Experience) -> float:
    """The explorer's share of the imagined steps. It practises only during its own turns."""
    if not info.exploring:
        return 0.0
    return 0.9 if is_clueless(e) else 0.3 if e.info.ends else 0.5
