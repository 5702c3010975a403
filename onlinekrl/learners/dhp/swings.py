"""Keeping each action where a controller designed on a tangent holds.

An action that does less than the tangent says, as a saturating one does, only slows the loop. One that does much more,
as an open equal-percentage valve does, overshoots. So its swing from the holding action is bounded on that side.
"""

import numpy as np

from onlinekrl.learners.dhp.regulator import Plant, Task
from onlinekrl.learners.dhp.tables import ACTION, columns
from onlinekrl.learners.dhp.trust import Loop
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import Posterior
from onlinekrl.models.slices import Work
from onlinekrl.native.memory import Array

FAR_STRONGER = 2.0  # An action is bounded if its largest swings did this many times what the tangent says.
STRONGER = 1.5  # The bound is where they begin to do this many times as much.
LEAST = 0.1  # Of an action's range: a swing that is always allowed.
SURE = 3.0  # Deviations of the noise that are taken off each effect.
LOOKS = 8  # Recorded steps on each side of the holding action.


def design_swings(task: Task, fit: Posterior, loop: Loop, steps: Array) -> Work[tuple[Array, Array]]:
    """Guards and pushes for each action's two sides, from recorded steps. One that is not needed is 0."""
    plant, layout, n, m = loop.plant, task.layout, loop.plant.n, loop.plant.m
    guards, pushes = np.zeros((m, 2, len(plant.terms))), np.zeros((m, 2, m))
    for j in range(m if fit.n_centers else 0):
        yield 250.0
        sizes, ratios = _look(layout, fit, plant, steps, j)
        for side, sign in enumerate((-1.0, 1.0)):
            if np.sort(ratios[side, -3:])[1] > FAR_STRONGER:
                first = np.cumsum(np.sign(ratios[side, ::-1] - STRONGER))[::-1].argmax()  # From here on, most are.
                span = min(task.high[j] - task.low[j], sizes[side, -1] / LEAST)
                unit = np.sqrt(loop.feedback.curvature[j, j])  # As for a limit's guards, so that the worst is first.
                guards[j, side] = sign * unit * (plant.terms[columns(ACTION, n, m)][j] - loop.solution.hold[j])
                guards[j, side, 0] -= unit * sizes[side, :first].max(initial=LEAST * span)
                pushes[j, side, j] = sign / unit
    return guards.reshape(2 * m, -1), pushes.reshape(2 * m, m)


def _look(layout: Layout, fit: Posterior, plant: Plant, steps: Array, j: int) -> tuple[Array, Array]:
    """For steps with ever larger swings of action j, down and then up: their sizes, and effects over the tangent's.

    A step's swing is the mean of the action's past, weighted by its squared effect, so that dead time does not matter.
    Its effect is the change that was seen, less that expected without it: the fit understates steps that are rare.
    """
    x, changes = np.hsplit(steps, [layout.size])
    own, slopes = np.r_[layout.actions[j], layout.n_state + j], np.zeros((plant.n, layout.size))
    slopes[:, plant.used] = plant.jacobian / (fit.noise[:, None] + 1e-150)
    moves = x[:, own] - layout.rest(plant.reading, plant.action)[own]
    steady = slopes @ layout.rest(np.zeros(plant.n), np.eye(plant.m)[j])
    weights = np.maximum(steady @ slopes[:, own], 0.0) ** 2
    swings = moves @ weights / (weights.sum() + 1e-300)
    wanted = np.outer([swings.min(), swings.max()], np.arange(1, LOOKS + 1) / LOOKS)
    rows = np.abs(swings - wanted.reshape(-1, 1)).argmin(1)
    said, still = moves[rows] @ slopes[:, own].T, x[rows]
    still[:, own] -= moves[rows]
    done = (changes[rows] - fit.load - fit.mean(still)) / (fit.noise + 1e-150)
    size = np.linalg.norm(said, axis=1) + 1e-150  # In deviations of the noise.
    ratios, sizes = ((done * said).sum(1) / size - SURE) / size, swings[rows].reshape(2, -1) * [[-1.0], [1.0]]
    return sizes, ratios.reshape(2, -1) * (sizes > 0.0)
