"""The latest real steps, and the coordinates in which a learned model sees them."""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.nearest import VACANCY
from onlinekrl.kernels.periodic import on_circle, wrap
from onlinekrl.kernels.scale import Scale, new_scale, observe
from onlinekrl.learners.dyna.steps import Steps, draw, new_steps
from onlinekrl.native.compiler import compiled, inline, outline
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array, Record, copy, record, zeros

LANDMARKS = 64  # This many starting states, and as many terminal steps, are kept however old they are.
WILD = 2.5  # Half-ranges from the middle beyond which a reading is not believed.
MIDDLE, GAIN, PERIOD = range(3)  # The columns of a frame. A negative period is one found by `seams`.
LOW, HIGH = range(2)


class Experience(NamedTuple):
    """Three rings. `info.steps`, `info.starts` and `info.ends` count all that were ever added to them.

    The rewards in `info` are the extremes of the steps that were not terminal. `info.labels` says that the
    observation has always been one whole number.
    """

    info: Record
    scale: Scale
    survived: Scale  # The range of the states that were not terminal.
    stops: Array  # (inputs, 2): the extremes that readings have hit exactly and repeatedly; otherwise infinities.
    steps: Steps
    starts: Array
    ends: Steps
    terminals: Array  # `ends.after`, as `kernels.nearest` searches it.
    scratch: Array  # Their squared distances.


def new_experience(n_inputs: int, periods: Array | None, size: int) -> Experience:
    """Room for `size` steps."""
    terminals = zeros(LANDMARKS // LANES, 1 + n_inputs, LANES)
    terminals[:, VACANCY] = np.inf
    return Experience(
        record(steps=0, starts=0, ends=0, labels=n_inputs == 1, least_reward=np.inf, most_reward=-np.inf),
        new_scale(n_inputs, None, 0.5, periods),
        new_scale(n_inputs, None, 0.5, periods),
        np.tile([-np.inf, np.inf], (n_inputs, 1)),
        new_steps(size, n_inputs),
        zeros(LANDMARKS, n_inputs),
        new_steps(LANDMARKS, n_inputs),
        terminals,
        zeros(LANDMARKS // LANES, LANES),
    )


@inline
def is_clueless(e: Experience) -> bool:
    """Whether every step so far has earned the same, and none has ended an episode: there is nothing to plan for."""
    return e.info.ends == 0 and e.info.least_reward >= e.info.most_reward


@outline
def add_start(e: Experience, x: Array) -> None:
    """An episode began in x."""
    observe(e.scale, x)
    observe(e.survived, x)
    copy(x, e.starts[e.info.starts % LANDMARKS])
    e.info.starts += 1


@inline
def _note_stops(e: Experience, x: Array) -> None:
    for i in range(len(x)):
        axis = e.scale.axes[i]
        bounded = axis.low < axis.high and axis.period == 0.0
        if x[i] <= max(axis.low, e.stops[i, LOW]):
            e.stops[i, LOW] = x[i] if bounded and x[i] == axis.low else -np.inf
        if x[i] >= min(axis.high, e.stops[i, HIGH]):
            e.stops[i, HIGH] = x[i] if bounded and x[i] == axis.high else np.inf


@inline
def write_stops(e: Experience, stops: Array) -> None:
    """`e.stops`, moved out to any terminal state beyond them: a goal reached only once has not confirmed its range."""
    for i in range(len(stops)):
        copy(e.stops[i], stops[i])
        for row in range(min(e.info.ends, LANDMARKS)):
            reading = e.ends.after[row, i]
            stops[i, LOW], stops[i, HIGH] = min(stops[i, LOW], reading), max(stops[i, HIGH], reading)


@outline
def _write(
    ring: Steps, row: int, x: Array, action: int, reward: float, y: Array, terminated: bool, first: bool
) -> None:
    copy(x, ring.before[row])
    copy(y, ring.after[row])
    info = ring.info[row]
    info.action, info.reward, info.terminated, info.first, info.trust = action, reward, terminated, first, 1.0


@outline
def add_step(e: Experience, x: Array, action: int, reward: float, y: Array, terminated: bool, first: bool) -> None:
    """`action` led from x to y."""
    info = e.info
    _note_stops(e, y)
    observe(e.scale, y)
    _write(e.steps, info.steps % len(e.steps.info), x, action, reward, y, terminated, first)
    info.steps, info.labels = info.steps + 1, info.labels and y[0] == np.rint(y[0])
    if terminated:
        row = info.ends % LANDMARKS
        _write(e.ends, row, x, action, reward, y, terminated, first)
        for i in range(1 + len(y)):
            e.terminals[row // LANES, i, row % LANES] = y[i - 1] if i else 0.0
        info.ends += 1
    else:
        observe(e.survived, y)
        info.least_reward, info.most_reward = min(info.least_reward, reward), max(info.most_reward, reward)


@compiled
def add_log(e: Experience, log: Steps) -> None:
    """Add recorded steps."""
    for row in range(len(log.info)):
        info, before, after = log.info[row], log.before[row], log.after[row]
        if info.first:
            add_start(e, before)
        add_step(e, before, info.action, info.reward, after, info.terminated, info.first)


@inline
def any_row(e: Experience, rng: Array) -> int:
    """A random row of `e.steps`."""
    return draw(e.info.steps, len(e.steps.info), rng)


def embedded_size(scale: Scale) -> int:
    """The length of what `embed` writes."""
    return len(scale.axes) + int(np.count_nonzero(scale.axes["period"]))


@outline
def set_frame(scale: Scale, frame: Array) -> None:
    """Freeze the coordinates in which each input's confirmed range is [-1, 1]."""
    for i in range(len(frame)):
        axis = scale.axes[i]
        frame[i, MIDDLE] = 0.5 * (axis.low + axis.high) if axis.low <= axis.high else 0.0
        frame[i, GAIN], frame[i, PERIOD] = axis.inverse_width, axis.period


@outline
def embed(frame: Array, x: Array, z: Array) -> None:
    """Write x in a frame's coordinates. A periodic input becomes a point on a circle, so that nothing jumps."""
    extra = len(x)
    for i in range(len(x)):
        period, offset = frame[i, PERIOD], x[i] - frame[i, MIDDLE]
        if period > 0.0:
            radius = max(frame[i, GAIN] * period / (2.0 * math.pi), 1.0) if frame[i, GAIN] > 0.0 else 0.0
            cos, sin = on_circle(offset, period)
            z[i], z[extra] = radius * sin, radius * (1.0 - cos) - min(radius, 1.0)
            extra += 1
        else:
            z[i] = min(max(offset * frame[i, GAIN], -1e6), 1e6)


@inline
def difference(frame: Array, i: int, a: float, b: float) -> float:
    """`a - b` along input i, the short way round if it wraps."""
    return wrap(a - b, abs(frame[i, PERIOD]))


@inline
def is_wild(z: Array) -> bool:
    """Whether an embedded reading is too far outside the confirmed range to be believed."""
    farthest = 0.0
    for i in range(len(z)):
        farthest = max(farthest, abs(z[i]))
    return farthest > WILD
