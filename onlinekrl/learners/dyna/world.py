"""A learned plant: a smooth kernel regression, corrected by the residuals of real steps taken nearby.

The regression gives the state's change and the reward. What it cannot express (noise, impacts, jumps, rare rewards) is
left in the residuals, and an imagined step adds one from its own cell of the atlas. So where the regression is of no
use, planning replays real steps.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.dictionary import Dictionary, new_dictionary
from onlinekrl.kernels.features import Features, locate, new_features
from onlinekrl.kernels.periodic import wrap
from onlinekrl.kernels.scale import new_scale
from onlinekrl.learners.dyna.atlas import Atlas, find, new_atlas, take_precedent
from onlinekrl.learners.dyna.experience import GAIN, HIGH, LOW, MIDDLE, PERIOD, Experience, embed, embedded_size
from onlinekrl.native.compiler import compiled, inline, outline
from onlinekrl.native.lanes import LANES, fma, load, splat, total
from onlinekrl.native.memory import Array, Record, copy, record, zeros

CENTERS = 96


class Regression(NamedTuple):
    """An affine function plus kernels, of the embedded state. The outputs are each input's change, then the reward."""

    frame: Array
    stops: Array
    basis: Dictionary
    linear: Array  # (actions, outputs, 1 + embedded size)
    weights: Array  # (actions, outputs, blocks, LANES)


class Query(NamedTuple):
    """What is known of the state last seen."""

    z: Array
    kernels: Features
    outputs: Array


class World(NamedTuple):
    """`residuals` and `terminal` have a row for each recorded step. A terminal step's residual has its whole reward."""

    info: Record
    smooth: Regression
    atlas: Atlas
    residuals: Array
    terminal: Array
    realism: Array  # (outputs,): the share of a residual that is replayed; less than 1 where sensor noise adds to it.
    blur: Array  # (inputs,): the half-width of uniform noise as strong as each sensor's.
    scratch: Query


def new_world(e: Experience, n_actions: int) -> World:
    """A model that predicts no change."""
    size, outputs, memory = embedded_size(e.scale), len(e.stops) + 1, len(e.steps.info)
    basis = new_dictionary(new_scale(size, np.ones(size), 1.0, None), CENTERS, 1e-6, 0.0, normalize=False, packed=True)
    linear, weights = zeros(n_actions, outputs, 1 + size), zeros(n_actions, outputs, len(basis.centers), LANES)
    return World(
        record(ready=False, usual_reward=0.0),
        Regression(zeros(len(e.stops), 3), e.stops.copy(), basis, linear, weights),
        new_atlas(size, n_actions, memory),
        zeros(memory, outputs),
        zeros(memory, dtype=bool),
        np.ones(outputs),
        zeros(outputs - 1),
        Query(zeros(size), new_features(basis), zeros(outputs)),
    )


@outline
def regress(r: Regression, work: Query, x: Array, action: int) -> None:
    """Write the smooth part of the outputs to `work.outputs`. The reward's is relative to the usual one."""
    z, f = work.z, work.kernels
    embed(r.frame, x, z)
    locate(r.basis, z, f)
    for output in range(len(work.outputs)):
        kernels, affine = splat(0.0), r.linear[action, output, 0]
        for k in range(f.info.count):
            kernels = fma(load(r.weights, (action, output, f.blocks[k])), load(f.values, k), kernels)
        for i in range(len(z)):
            affine += r.linear[action, output, 1 + i] * z[i]
        work.outputs[output] = affine + total(kernels)


@inline
def move(r: Regression, x: Array, change: Array) -> None:
    """Add a change to x, within the stops."""
    for i in range(len(x)):
        period = r.frame[i, PERIOD]
        middle = r.frame[i, MIDDLE] if period < 0.0 else 0.0
        x[i] = min(max(middle + wrap(x[i] + change[i] - middle, abs(period)), r.stops[i, LOW]), r.stops[i, HIGH])


@outline
def look_up(w: World, x: Array) -> float:
    """Find x's cell in the atlas. Returns its distance from the real states, in half-ranges."""
    embed(w.smooth.frame, x, w.scratch.z)
    return find(w.atlas, w.scratch.z)


@inline
def imagine(w: World, x: Array, action: int, least: float) -> tuple[float, int]:
    """Overwrite x, just looked up, with a next state. Returns the reward, and the row of the residual that it used.

    An input's residual is left out if it is under `least` half-ranges.
    """
    regress(w.smooth, w.scratch, x, action)
    row, outputs = take_precedent(w.atlas, action), w.scratch.outputs
    for output in range(len(outputs) - w.terminal[row]):
        residual = w.realism[output] * w.residuals[row, output]
        if output == len(x) or abs(residual) * w.smooth.frame[output, GAIN] >= least:
            outputs[output] += residual
    move(w.smooth, x, outputs)
    return w.info.usual_reward + outputs[-1], row


@compiled
def forecast(r: Regression, work: Query, actions: Array, path: Array) -> None:
    """Fill the rows of `path` after its first with the states that the regression expects."""
    for t in range(len(actions)):
        regress(r, work, path[t], actions[t])
        copy(path[t], path[t + 1])
        move(r, path[t + 1], work.outputs)
