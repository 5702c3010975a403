"""Each input's kernel width: fixed by the user, or a share of the range that the stream has confirmed."""

from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.periodic import wrap
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros

PATIENCE = 1000  # Readings for which an unconfirmed extreme waits for a second one.
RESOLUTION = 2.0**-32  # A range under this share of an input's size is rounding noise.
REVIEW_EPISODES, REVIEW_READINGS = 10, 2000  # A range is reviewed after at least this many of each.

_AXIS = np.dtype(
    [
        (name, float)
        for name in ("inverse_width", "period", "low", "high", "next_low", "next_high", "recent_low", "recent_high")
    ]
    + [("low_expires", np.int64), ("high_expires", np.int64)]
)


class Scale(NamedTuple):
    """`axes[i].inverse_width` is 0 while input i has no range; `axes[i].period` is 0 unless it wraps."""

    info: Record
    axes: Array


def new_scale(n_inputs: int, width: Array | None, share: float, periods: Array | None) -> Scale:
    """With `width` None, each width is `share` of its input's range."""
    axes = zeros(n_inputs, dtype=_AXIS)
    axes["low"], axes["high"] = np.inf, -np.inf
    axes["recent_low"], axes["recent_high"] = np.inf, -np.inf
    axes["inverse_width"] = 0.0 if width is None else 1.0 / width
    axes["period"] = 0.0 if periods is None else periods
    return Scale(
        record(
            adaptive=width is None,
            periodic=bool(axes["period"].any()),
            share=float(share),
            clock=0,
            episodes=0,
            reviewed=0,
        ),
        axes,
    )


@inline
def _set_width(axis: Record, share: float) -> None:
    span = axis.high - axis.low
    varies = span > RESOLUTION * max(abs(axis.low), abs(axis.high)) + 1e-150
    axis.inverse_width = 1.0 / (share * span) if varies else 0.0


@outline
def observe(scale: Scale, x: Array) -> None:
    """Take in a reading. A bound moves only on the second reading beyond it, and to the milder of the two."""
    info = scale.info
    info.clock += 1
    for i in range(len(x)):
        axis = scale.axes[i]
        value = wrap(x[i], axis.period)
        axis.recent_low, axis.recent_high = min(axis.recent_low, value), max(axis.recent_high, value)
        if axis.low <= value <= axis.high:
            continue
        if value > axis.high:
            if info.clock <= axis.high_expires:
                axis.high = max(axis.high, min(value, axis.next_high))
            if value > axis.high:
                axis.next_high, axis.high_expires = value, info.clock + PATIENCE
        if value < axis.low:
            if info.clock <= axis.low_expires:
                axis.low = min(axis.low, max(value, axis.next_low))
            if value < axis.low:
                axis.next_low, axis.low_expires = value, info.clock + PATIENCE
        if info.adaptive:
            _set_width(axis, info.share)


@inline
def review(scale: Scale, may_narrow: bool) -> None:
    """Count an episode's start. If recent episodes kept to under half of an input's range, move its bounds in.

    Early exploration can roam far beyond where a plant is to be held. Whole episodes include their starting states, so
    a plant that rests for a long time does not shrink the range.
    """
    info = scale.info
    info.episodes += 1
    if info.episodes < REVIEW_EPISODES or info.clock - info.reviewed < REVIEW_READINGS:
        return
    info.episodes, info.reviewed = 0, info.clock
    for i in range(len(scale.axes)):
        axis = scale.axes[i]
        low, high = max(axis.recent_low, axis.low), min(axis.recent_high, axis.high)
        if may_narrow and info.adaptive and 0.0 < high - low < 0.5 * (axis.high - axis.low):
            axis.low += 0.75 * (low - axis.low)
            axis.high += 0.75 * (high - axis.high)
            _set_width(axis, info.share)
        axis.recent_low, axis.recent_high = np.inf, -np.inf


@inline
def widen(scale: Scale, factor: float) -> None:
    """Multiply every adaptive width by `factor`."""
    if scale.info.adaptive:
        scale.info.share *= factor
        for i in range(len(scale.axes)):
            _set_width(scale.axes[i], scale.info.share)


@inline
def covers(scale: Scale, x: Array) -> bool:
    """Whether every input of x is within its confirmed range."""
    within = True
    for i in range(len(x)):
        axis = scale.axes[i]
        within &= axis.low <= wrap(x[i], axis.period) <= axis.high
    return within


@inline
def leaves_constant(scale: Scale, x: Array) -> bool:
    """Whether an input that has never varied, and so has no width, is now away from its value."""
    for i in range(len(x)):
        axis = scale.axes[i]
        away = abs(wrap(x[i] - axis.high, axis.period)) > RESOLUTION * abs(axis.high)
        if axis.inverse_width == 0.0 and axis.low <= axis.high and away:
            return True
    return False
