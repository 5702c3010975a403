"""What the posterior says of a controller: whether it holds every plausible plant, and what it would have saved."""

from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.periodic import wrap_columns
from onlinekrl.learners.dhp.regulator import Feedback, Plant, Solution, Task, effort
from onlinekrl.learners.dhp.tables import ACTION, ERROR, LOAD, SHIFT, columns, first
from onlinekrl.models.slices import Work, pieces
from onlinekrl.native.memory import Array

LOAD_RATE = 0.03  # The one rate that stands for the blend of `loads`.
SAMPLES = 8
WORSE = 2.0  # A plausible plant may cost this many times what the expected one does.


class Loop(NamedTuple):
    """One operating point's controller, and the Jacobians of plausible plants there."""

    plant: Plant
    feedback: Feedback
    solution: Solution
    draws: Array


def open_loops(plant: Plant, jacobians: Array, rate: float) -> Array:
    """For each Jacobian, the next [state | estimated load] from [state | estimated load | action]."""
    n, size = plant.n, plant.size
    regressors = np.delete(np.eye(size + n + plant.m), np.s_[size : size + n], 0)
    estimate = (1.0 - rate) * np.eye(n, size + n + plant.m, size) + rate * (jacobians - plant.jacobian) @ regressors
    return np.concatenate([(plant.fixed + plant.fed @ jacobians) @ regressors, estimate], axis=1)


def gains(plant: Plant, action: Array) -> Array:
    """The action's derivative by [state | estimated load], from its rows of the terms."""
    n = plant.n
    return np.hstack(
        [action[:, columns(ERROR, n)], action[:, first(ACTION, n) + plant.m :], action[:, columns(LOAD, n)]]
    )


def failures(task: Task, loop: Loop, lag: Array | None = None, worse: float = WORSE) -> Work[int]:
    """How many draws cost `worse` times what the expected plant does, to bring each reading back.

    With `lag`, each step of the draws' actions goes only that share of the way to the controller's. The costs are sums
    over samples that are twice as far apart each time the horizon doubles.
    """
    plant, n, m = loop.plant, loop.plant.n, loop.plant.m
    jacobians = np.concatenate([plant.jacobian[None], loop.draws])
    count, size = len(jacobians), plant.size + n
    yield 90.0 + count * 1.2 * effort(size)
    opened, shares = open_loops(plant, jacobians, LOAD_RATE * task.tracking), np.ones((count, m, 1))
    shares[1:, :, 0] = 1.0 if lag is None else lag
    acting = np.concatenate([shares * gains(plant, loop.solution.action), (1.0 - shares) * np.eye(m)], axis=2)
    power = np.concatenate([opened[:, :, size:] @ acting, acting], axis=1)
    power[:, :size, :size] += opened[:, :, :size]
    power *= np.sqrt(task.gamma)
    seen = np.concatenate([np.broadcast_to(np.eye(n, size + m), (count, n, size + m)), acting], axis=1)
    knocked = np.eye(n, size + m)
    knocked[:, n : plant.size] = loop.solution.rest[n:, columns(SHIFT, n)].T  # It has rested there, as before a move.
    states, stride = np.tile(knocked * task.sizes[:, None], (count, 1, 1, 1)), 1

    def cost(samples: Array) -> Array:
        signals = samples.reshape(count, -1, size + m) @ seen.mT
        return (signals @ loop.feedback.hessian * signals).sum((1, 2))

    totals = cost(states)
    for turn in range(max(16 * loop.feedback.horizon, 128).bit_length() - 1):
        later = np.empty_like(states)
        for part, time in pieces(count, effort(size + m) * (1.0 + SAMPLES * n / size)):
            yield 0.5 * time
            later[part] = (states[part].reshape(len(power[part]), -1, size + m) @ power[part].mT).reshape(
                later[part].shape
            )
            power[part] = power[part] @ power[part]
        totals, states = totals + stride * cost(later), np.concatenate([states, later], axis=1)
        if states.shape[1] > SAMPLES:
            states, stride = np.ascontiguousarray(states[:, turn % 2 :: 2]), 2 * stride
        if 2 * np.count_nonzero(~(totals <= 100.0 * totals[0])) > count:
            break
    return int(np.count_nonzero(~(totals[1:] <= worse * totals[0]))) if totals[0] < np.inf else count


def misses(task: Task, loop: Loop, astray: float) -> Work[int]:
    """How many draws would, but for the integral action, be that share of a move `astray` once it has settled."""
    plant, n, missed = loop.plant, loop.plant.n, np.zeros(len(loop.draws), bool)
    state, action = (rows[:, columns(SHIFT, n)] * task.sizes for rows in (loop.solution.rest, loop.solution.hold))
    acting, weights = np.vstack([np.eye(plant.size), -loop.feedback.gain]), task.hessian.diagonal()[:n]
    for part, time in pieces(len(missed), 5.0 + 3.0 * effort(plant.size)):
        yield time
        unforeseen = plant.fed @ (loop.draws[part] - plant.jacobian)
        decay = (1.0 + 0.125 / loop.feedback.horizon) * np.eye(plant.size) - loop.feedback.closed - unforeseen @ acting
        errors = np.linalg.solve(decay, unforeseen @ np.vstack([state, action]))[:, :n]
        missed[part] = ~(errors.mT**2 @ weights < astray**2 * (weights @ state[:n] ** 2).max()).all(1)
    follows = state[:n] - loop.solution.rest[:n, columns(ERROR, n)] * task.sizes  # Not by merely staying as it is.
    is_steered = (weights @ follows**2 > 0.01 * weights * task.sizes**2).any()
    return int((missed | ~is_steered).sum()) * bool(weights.any())


class Log(NamedTuple):
    """Steps of another controller: regressors, the readings' changes, set points, and episodes' starts."""

    x: Array
    changes: Array
    aims: Array
    starts: Array
    is_whole: bool = True  # A bare gain leaves an offset, so it is worth replacing sooner.


def nearest(anchors: Array, aims: Array, metric: Array, periods: Array) -> tuple[Array, Array]:
    """For each set point, the nearest anchor and its squared distance."""
    gaps = wrap_columns((aims[:, None] - anchors).reshape(-1, len(metric)), periods)
    distances = (gaps**2 @ metric).reshape(len(aims), -1)
    return distances.argmin(1), distances.min(1)


def cost_ratios(task: Task, loops: list[Loop], log: Log, residuals: Array) -> Work[Array]:
    """For each draw, the cost that our controller would have had in the log's steps, over the logged cost.

    The draw meets the very noise and loads that the log implies for it, so only the difference need be simulated.
    """
    layout, plant = task.layout, loops[0].plant
    n, m, size, count = plant.n, plant.m, plant.size + plant.n, len(loops[0].draws)
    anchors, rate = np.array([loop.plant.reading for loop in loops]), LOAD_RATE * task.tracking
    yield 100.0 + 0.5 * len(log.x)
    points = nearest(anchors, log.aims, task.hessian.diagonal()[:n], layout.periods)[0]
    errors, logged = wrap_columns(log.x[:, :n] - log.aims, layout.periods), log.x[:, layout.n_state :]
    terms = np.zeros((len(points), len(plant.terms)))
    terms[:, 0], terms[:, columns(ERROR, n)], terms[:, first(ACTION, n) + m :] = 1.0, errors, log.x[:, n : plant.size]
    terms[:, columns(SHIFT, n)] = wrap_columns(log.aims - anchors[points], layout.periods)
    wanted, held, opened = np.empty_like(logged), np.empty_like(logged), {}
    for point in np.unique(points).tolist():
        yield 50.0 + count * 1.0 * effort(size)
        loop, rows = loops[point], points == point
        wanted[rows] = terms[rows] @ loop.solution.action.T
        held[rows] = terms[rows] @ loop.solution.hold.T + loop.solution.hold[:, columns(LOAD, n)] @ residuals.mean(0)
        opened[point] = open_loops(loop.plant, loop.draws, rate), gains(loop.plant, loop.solution.action).T

    state, path, forcing = np.zeros((count, size + m)), np.empty((len(points), count, size + m)), rate * residuals
    state[:, size - n : size], action, is_limited = residuals.mean(0), logged[0], np.isfinite(task.max_change).any()
    for part, time in pieces(len(points), 8.0 + count * size**2 / 8e3):
        yield time
        for t in range(part.start, part.stop):
            step, gain = opened[points[t]]
            if log.starts[t]:
                state[:, : plant.size] = 0.0
            wish = wanted[t] + state[:, :size] @ gain
            if is_limited:
                wish = wish.clip(action - task.max_change, action + task.max_change)
            action = np.minimum(np.maximum(wish, task.low), task.high)
            state[:, size:] = action - logged[t]
            state[:, :size] = (step @ state[:, :, None])[:, :, 0]
            path[t] = state
            state[:, size - n : size] += forcing[t]
    yield 50.0 + len(points) * count * 0.05
    theirs = np.c_[errors + log.changes, logged - held][:, None]  # Each action, and the reading that it led to.
    both = np.concatenate([theirs, theirs + path[:, :, np.r_[:n, size : size + m]]], axis=1)
    costs = (both @ task.hessian * both).sum((0, 2))
    return np.nan_to_num(costs[1:] / costs[0], nan=np.inf, posinf=np.inf)
