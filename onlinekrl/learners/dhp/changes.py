"""Noticing that the plant has changed, and telling that from a new load.

A load shifts the model's errors once, and a high-pass filter takes the shift away. Two things are not loads:

- Errors that follow the actions' predicted effect. Their slope on it is 1 if the gain has doubled, -1/2 if it has
  halved, and -2 if it has reversed. Feedback against a load makes such a slope too, so it is measured in trials: the
  steps after a new set point or a start, when the action moves for a reason of our own.
- Errors that stay far above their usual size while the action moves, as they do when the loop oscillates.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros

HIGH_PASS, SMOOTHING = 0.1, 0.1
SLOPE, GROSS = 0.25, 1.0  # The least slope that shows a change, and one that does in a failure whatever is usual.
FIRST, FORGETTING = 5, 0.2  # Trials that only set the usual slope, and a later trial's share in it.
CLEAR = 30.0  # A slope counts from this square of standard errors.
SURE = 16.0  # A square of usual sizes.
PATIENCE = 64  # Steps for which the errors must stay that large.


class Watch(NamedTuple):
    """For each reading: 1 over its errors' variance, and the last error and effect, as they came and filtered."""

    info: Record
    precision: Array
    extremes: Array  # (2, n): the lowest and the highest reading so far.
    raw: Array  # (2, n)
    filtered: Array  # (2, n)


def new_watch(n: int) -> Watch:
    """A trial lasts `info.span` steps, and `info.age` have passed since one began."""
    trials = {"span": 0, "age": 0, "trials": 0, "product": 0.0, "effect": 0.0, "usual_slope": 0.0, "steepest": 0.0}
    info = record(
        changes=0,
        linked=False,
        is_new=False,
        burst=False,
        energy=0.0,
        motion=0.0,
        usual_energy=0.0,
        peak=0.0,
        surprised=0,
        **trials,
    )
    return Watch(info, zeros(n), np.outer([np.inf, -np.inf], np.ones(n)), zeros(2, n), zeros(2, n))


@inline
def is_stopped(watch: Watch, i: int, reading: float, error: float) -> bool:
    """Whether reading i is held by a hard stop: it is at its extreme, and should clearly have gone beyond."""
    extremes, noise = watch.extremes, math.sqrt(SURE / watch.precision[i]) if watch.precision[i] > 0.0 else math.inf
    stopped = abs(error) > 2.0 * noise and abs(reading - extremes[int(error < 0.0), i]) <= noise
    watch.info.is_new |= not extremes[0, i] <= reading <= extremes[1, i]
    extremes[0, i], extremes[1, i] = min(extremes[0, i], reading), max(extremes[1, i], reading)
    return stopped


@inline
def note(watch: Watch, i: int, error: float, effect: float) -> None:
    """Take in reading i's error, and the part of its predicted change that the actions made."""
    raw, filtered = watch.raw, watch.filtered
    if watch.info.linked:
        filtered[0, i] = (1.0 - HIGH_PASS) * (filtered[0, i] + error - raw[0, i]) + 1e-100
        filtered[1, i] = (1.0 - HIGH_PASS) * (filtered[1, i] + effect - raw[1, i]) + 1e-100
    raw[0, i], raw[1, i] = error, effect


@inline
def _trial(watch: Watch, product: float, effect: float, ends: bool, failed: bool) -> bool:
    """Take a step into the trial, and say whether its slope is far from the usual."""
    info = watch.info
    info.product, info.effect = info.product + product, info.effect + effect
    slope, errors = info.product / (info.effect + 1e-300), max(info.usual_energy / len(watch.precision), 1.0)
    square = slope * slope
    shown = info.effect * max(square if failed else min(square, 0.25), SLOPE * SLOPE) / (CLEAR * errors)
    if shown > 1.0 and info.motion < 0.002 * info.effect:  # The move is over. What follows would be a load's doing.
        info.age, ends = max(info.age, info.span), True
    is_clear = shown > 1.0 and (ends or 2 * info.age >= info.span)
    if is_clear:
        info.steepest = max(info.steepest, square)
        if (failed and square > GROSS) or (info.trials >= FIRST and square > SLOPE * SLOPE + 6.0 * info.usual_slope):
            return True
    if ends and is_clear:
        info.trials += 1
        info.usual_slope += max(1.0 / info.trials, FORGETTING) * (min(info.steepest, SURE) - info.usual_slope)
    is_suspect = not is_clear and square > SLOPE * SLOPE and shown > 0.25
    if ends and not is_suspect:  # A suspicion is carried into the next trial.
        info.product = info.effect = info.steepest = 0.0
    return False


@outline
def judge(watch: Watch, moved: bool, failed: bool) -> int:
    """After each reading is noted: how many of the latest steps show a changed plant, or 0.

    `moved` is whether a trial begins with the next step.
    """
    info, energy, product, effect = watch.info, 0.0, 0.0, 0.0
    for i in range(len(watch.precision)):
        scale = math.sqrt(watch.precision[i])
        error, forced = scale * watch.filtered[0, i], scale * watch.filtered[1, i]
        most = 3.0 * abs(forced) + math.sqrt(SURE)  # No change of gain explains more: it is an impact, or a spike.
        energy, effect = energy + error * error, effect + forced * forced
        product += forced * max(min(error, most), -most)
    info.linked, info.age = True, info.age + 1

    info.energy += SMOOTHING * (min(energy, 1e100) - info.energy)
    info.motion += SMOOTHING * (min(effect, 1e100) - info.motion)
    info.peak = max(info.peak, info.energy)
    least = max(SURE * max(info.usual_energy, len(watch.precision)), SLOPE * SLOPE * info.motion, 1e-3 * info.peak)
    if info.energy > least:
        info.surprised += 1
    else:
        info.usual_energy += max(0.002 * (info.energy - info.usual_energy), 0.0)
        info.surprised, info.peak = 0, 0.0
    if info.surprised > PATIENCE and info.motion > 0.1 * info.energy > 0.05 * info.peak:
        return info.surprised

    steps = info.age if info.age <= info.span else info.surprised
    if info.age <= info.span or (failed and steps > 0):
        if _trial(watch, product, effect, moved or info.age == info.span, failed):
            return steps
    elif info.surprised > 0:  # If this ends in a failure, it is a trial.
        info.product, info.effect, info.burst = info.product + product, info.effect + effect, True
    if info.burst and (moved or info.surprised == 0):
        info.product, info.effect, info.burst = 0.0, 0.0, False
    if moved:
        info.age = 0
    return 0


def is_proven(watch: Watch) -> bool:
    """Whether the model has been right about the actions' effect in many trials."""
    return bool(watch.info["trials"] > FIRST and watch.info["usual_slope"] < 0.5 * SLOPE**2)


def excuse(watch: Watch) -> None:
    """Take what has just been seen as usual."""
    info = watch.info
    info["usual_slope"] = max(info["usual_slope"], min(info["steepest"], SURE))
    info["product"] = info["effect"] = info["steepest"] = info["surprised"] = 0
    info["age"] = info["span"] + 1


def restart(watch: Watch) -> None:
    """Begin to watch a new plant."""
    for name in "trials", "product", "effect", "usual_slope", "steepest", "energy", "usual_energy", "peak", "surprised":
        watch.info[name] = 0
    watch.info["linked"], watch.info["age"], watch.filtered[:] = False, 0, 0.0
