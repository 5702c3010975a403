"""Designing the governor: predictions of the limited readings under the closed loop, as rows of the terms."""

import numpy as np

from onlinekrl.learners.dhp.regulator import Feedback, Plant, Solution, Task, effort
from onlinekrl.learners.dhp.tables import ACTION, ERROR, GUARDS, LOAD, SHIFT, columns, first
from onlinekrl.models.slices import Work
from onlinekrl.native.memory import Array

MARGIN = 0.3  # A reading may go this much farther than is predicted.
BACK_OFF = 0.7  # Of a reading's noise: how far inside its limit it is held.
SLACK = 0.006  # Of its usual error: what a wrong-way response may cross by, or it could never leave the limit.
LEVERAGE = 0.2  # A prediction is watched if the action has this share of its greatest effect on it.


def design_guards(task: Task, plant: Plant, feedback: Feedback, solution: Solution) -> Work[tuple[Array, Array]]:
    """The `guards` and the `pushes` of `Tables`."""
    n, m, terms = plant.n, plant.m, plant.terms
    sides = [(i, sign, limits[i]) for sign, limits in ((-1.0, task.obs_low), (1.0, task.obs_high)) for i in range(n)]
    sides = [side for side in sides if np.isfinite(side[2])]
    guards, pushes = np.zeros((len(sides), GUARDS, len(terms))), np.zeros((len(sides), GUARDS, m))
    if sides:
        actions, now = columns(ACTION, n, m), terms[columns(SHIFT, n)] + terms[columns(ERROR, n)]
        # In the predictions, the terms of the action stand for its departure from the actor's, which is held.
        applied, departure = terms.copy(), terms.copy()
        applied[actions] += solution.action
        departure[actions] -= solution.action
        paths = yield from _paths(_step(plant) @ applied, now, actions, 8 * feedback.horizon)
    for (i, sign, limit), rows, steps in zip(sides, guards, pushes, strict=True):
        yield 120.0
        excess = sign * (now[i] + (1.0 + MARGIN) * (paths[:, i] - now[i]) + (plant.reading[i] - limit) * terms[0])
        excess[:, 0] += BACK_OFF * task.noise[i]
        effects = excess[:, actions]
        cheapest = np.linalg.solve(feedback.curvature, effects.T).T
        leverage = np.sqrt((effects * cheapest).sum(1))
        along = effects @ cheapest[leverage.argmax()] / (leverage.max() ** 2 + 1e-300)
        excess[along < 0.0, 0] -= task.noise[i] + SLACK * task.sizes[i]
        watched = np.flatnonzero((along > LEVERAGE) | (along < -0.5 * LEVERAGE))
        watched = _most_different(watched, excess[:, columns(ERROR, n)] * task.sizes, leverage)
        rows[: len(watched)] = excess[watched] @ departure / leverage[watched, None]
        steps[: len(watched)] = cheapest[watched] / leverage[watched, None]
    return guards.reshape(-1, len(terms)), pushes.reshape(-1, m)


def _step(plant: Plant) -> Array:
    """The next terms, from these."""
    n, size, step = plant.n, plant.size, plant.terms.copy()
    change = plant.jacobian @ plant.deviation + plant.constant(plant.drift) + plant.terms[columns(LOAD, n)]
    moved = plant.fixed @ plant.deviation + plant.fed @ change - plant.deviation[:size]
    step[columns(ERROR, n)] += moved[:n]
    step[first(ACTION, n) + plant.m :] += moved[n:]
    return step


def _paths(step: Array, now: Array, held: slice, horizon: int) -> Work[Array]:
    """The readings after 1, 2, 3... steps, with the stride doubling after every four, up to the horizon."""
    step[held] = np.eye(len(step))[held]
    paths, stride = [now], 1
    while len(paths) < 8 or stride * 4 < max(horizon, 64):
        yield 15.0 + 2.0 * effort(len(step))
        for _ in range(4):
            paths.append(paths[-1] @ step)
        if len(paths) > 8:
            step, stride = step @ step, 2 * stride
    return np.array(paths[1:])


def _most_different(watched: Array, responses: Array, leverage: Array) -> Array:
    """At most `GUARDS` of the watched predictions: evenly spaced in how much they differ."""
    shapes = np.c_[responses / (np.abs(responses).max() + 1e-300), leverage / (leverage.max() + 1e-300)][watched]
    travelled = np.r_[0.0, np.linalg.norm(np.diff(shapes, axis=0), axis=1).cumsum()]
    if len(watched) <= GUARDS:
        return watched
    chosen = np.searchsorted(travelled, np.linspace(0.0, travelled[-1], GUARDS)[:-1])
    return watched[np.unique(np.r_[chosen, len(watched) - 1])]
