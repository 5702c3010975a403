"""What a fit reads from the data in place of tuning: widths, time scale, discount, ridge and prior."""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.periodic import wrap_columns
from onlinekrl.native.memory import Array

POOL = 3000
_TRIMMED = 0.002  # The share of samples, at each end of an input, that cannot stretch its width.
_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0


def pool(obs: Array, next_obs: Array, period: Array, size: int) -> Array:
    """Up to `size` rows that stand for all. Half are spread evenly over time and half over the distance travelled, so
    that the few transients of a regulator's log are not lost among its hours at rest."""
    n = len(obs)
    if n <= size:
        return np.arange(n)
    steps = np.abs(wrap_columns(next_obs - obs, period))
    totals = np.ones(n) @ steps
    travel = np.minimum(steps @ np.divide(1.0, totals, out=np.zeros_like(totals), where=totals > 0.0), 1.0 / 200)
    weight = np.cumsum(travel + (travel.mean() or 1.0))
    marks = (np.arange(size) + np.arange(1, size + 1) * _GOLDEN % 1.0) / size  # Jittered, or they could follow a cycle.
    return np.unique(np.searchsorted(weight, marks * weight[-1]))


class Scales(NamedTuple):
    """The sizes in a set of transitions."""

    middle: Array
    spread: Array  # Each input's standard deviation; 0 if it never varies.
    steps: float  # The time scale: about how many steps the state takes to move by its spread.
    settling: float  # That of the slowest input, if the plant settles by itself in about that time; or else 0.


def measure(obs: Array, actions: Array, next_obs: Array, period: Array) -> Scales:
    """The scales of some transitions, unmoved by a few wild readings."""
    turns = np.divide(2.0 * math.pi, period, out=np.zeros_like(period), where=period > 0.0)
    middle = np.sort(obs, axis=0)[len(obs) // 2]
    for i in np.flatnonzero(period):
        middle[i] = np.angle(np.exp(1j * turns[i] * obs[:, i]).sum()) / turns[i]
    here, moves = wrap_columns(obs - middle, period), wrap_columns(next_obs - obs, period)
    here, moves = _trimmed(here), _trimmed(moves)
    spread, move = here.std(axis=0), (moves * moves).mean(axis=0)
    varies = spread > 1e-11 * np.abs(middle) + 1e-150
    speed = math.sqrt((move[varies] / spread[varies] ** 2).mean()) if varies.any() else 0.0
    moving = varies & (move > 0.0)
    settling = _settling(here[:, moving] / spread[moving], actions, moves[:, moving] / spread[moving])
    return Scales(middle, spread * varies, 1.0 / speed if speed else 1.0, settling)


def _settling(here: Array, actions: Array, moves: Array) -> float:
    """`Scales.settling`, from a linear model of the plant under a held action. Inputs are in units of their spread."""
    if not here.size:
        return 0.0
    _, taken, counts = np.unique(actions, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(taken, column) / counts for column in here.T])
    centred = here - means[taken]  # Which gives each action its own constant term.
    slopes = np.linalg.lstsq(centred.T @ centred, centred.T @ moves, rcond=1e-10)[0]
    decay = 1.0 - float(np.abs(1.0 + np.linalg.eigvals(slopes)).max())  # Of the slowest mode, in a step.
    slowest = 1.0 / math.sqrt((moves * moves).mean(axis=0).min())
    return min(slowest, 1.0 / decay) if decay * slowest > 0.25 else 0.0


def _trimmed(values: Array) -> Array:
    ordered, cut = np.sort(values, axis=0), math.ceil(_TRIMMED * len(values)) if len(values) >= 100 else 0
    low, high = ordered[cut], ordered[-1 - cut]
    return np.where(low < high, np.clip(values, low, high), values)


def inverse_widths(scales: Scales, smoothness: float) -> Array:
    """Widths grow with the root of the count of inputs, as distances do.

    Fast sampling widens them by up to a half: its samples lie along a few thin tracks, with nothing in between. A plant
    that settles by itself cannot run away between the tracks, and gains more from the detail.
    """
    tracks = 1.0 if scales.settling else min(max(math.sqrt(scales.steps / 15.0), 1.0), 1.5)
    widths = smoothness * tracks * math.sqrt(np.count_nonzero(scales.spread) / 2.0) * scales.spread
    return np.divide(1.0, widths, out=np.zeros_like(widths), where=widths > 0.0)


def gamma(scales: Scales, regulating: bool) -> float:
    """A horizon of 50 steps, or one time scale if that is longer.

    A pessimistic prior for an endless task lies a whole horizon of the worst reward below the data, and the fit ripples
    in proportion. So when `regulating`, the horizon is cut to three time scales, though not under 20 steps.
    Ripples are harmless to a plant that settles by itself, so its horizon also covers its slowest input.
    """
    usual = min(max(3.0 * scales.steps, 20.0), 50.0) if regulating else 50.0
    return 1.0 - 1.0 / min(max(usual, scales.steps, scales.settling), 1000.0)


def ridge(steps: float) -> float:
    """The faster the sampling, the less one sample's reward weighs, and the ridge falls with it."""
    return 5e-5 * 5.0 / min(max(steps, 5.0), 1000.0)


def coupling(ridge: float, n_centers: int) -> float:
    """The correlation between actions' values that gives their differences a ridge of 1e-3, at any sampling rate.

    A small dictionary has more samples for each weight, and needs less.
    """
    return min(max(1.0 - ridge / (1e-3 * min(n_centers / 40.0, 1.0)), 0.8), 1.0 - 1e-6)


def prior(option: str | float, rewards: Array, live: Array, rare: Array, gamma: float) -> tuple[float, float]:
    """The value far from the data, and a positive span that covers it and every return that these rewards allow.

    A reward that is `rare` is taken to come once, and not at every step.
    """
    endless = 1.0 / (1.0 - gamma) if gamma < 1.0 else len(live) / max(int((~live).sum()), 1)
    returns = np.where(live & ~rare, endless * rewards, rewards)
    lowest, highest = float(returns.min()), float(returns.max())
    mean = float(rewards.mean()) / (1.0 - gamma * float(live.mean()) or 1.0 / endless)
    named = {"pessimistic": lowest, "optimistic": max(highest, 0.0), "mean": mean}
    value = named[option] if isinstance(option, str) else option
    return value, max(highest, value) - min(lowest, value) or abs(value) or 1.0
