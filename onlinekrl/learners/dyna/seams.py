"""Finding inputs that wrap though no period was declared: they move smoothly, but for leaps across their whole range.

Taken at face value, those leaps would bend the regression and pass for sensor noise.
"""

from onlinekrl.learners.dyna.experience import GAIN, PERIOD, Experience
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array

WINDOW = 20_000  # The latest steps that are looked at.
SMALL, LEAP, WILD = 0.5, 1.5, 2.2  # Sizes of a change, in half-ranges.


@inline
def _period(e: Experience, i: int, gain: float) -> float:
    """That of input i, or 0. A leap falls short of it by one step's motion, taken as that of the step before."""
    count, small, middling, leaps, lengths, last = min(e.info.steps, len(e.steps.info), WINDOW), 0, 0, 0, 0.0, 0.0
    for now in range(e.info.steps - count, e.info.steps):
        row = now % len(e.steps.info)
        size = abs(e.steps.after[row, i] - e.steps.before[row, i]) * gain
        small, middling = small + (0.0 < size <= SMALL), middling + (SMALL < size <= LEAP)
        if LEAP < size < WILD:
            leaps, lengths = leaps + 1, lengths + size + last
        last = size if size <= SMALL else last
    return max(lengths / leaps, 2.0) / gain if leaps >= 2 + 10 * middling and 2 * small > count else 0.0


@outline
def mark_seams(e: Experience, frame: Array) -> None:
    """Give each such input of a frame its period, negated."""
    for i in range(len(frame)):
        if frame[i, PERIOD] == 0.0 and frame[i, GAIN] > 0.0:
            frame[i, PERIOD] = -_period(e, i, frame[i, GAIN])
