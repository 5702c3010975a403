"""The affine critic and actor at one operating point: the fixed point of DHP's backup on a linear plant.

That is Riccati's equation for their slopes, and a linear system for their values. Everything here is a matrix that
multiplies the terms of `tables`, so the result holds for any set point and any load.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.learners.dhp.tables import ACTION, ERROR, LOAD, SHIFT, Tables, columns, first
from onlinekrl.models.memory import Layout
from onlinekrl.models.slices import Work
from onlinekrl.native.memory import Array

DOUBLINGS = 20  # Of the horizon, at most.
STEEPEST = 1e12  # The horizon stops growing if the cost-to-go gets this much steeper than the cost.


class Task(NamedTuple):
    """What a controller is designed for. The gradient and Hessian are the cost's, by (x, u) at the set point."""

    layout: Layout
    gradient: Array
    hessian: Array
    gamma: float
    tracking: bool
    use_affine: bool
    low: Array
    high: Array
    max_change: Array
    obs_low: Array
    obs_high: Array
    sizes: Array  # How far each reading usually is from its set point.
    noise: Array
    is_quadratic: bool = True  # Whether the gradient and Hessian are all there is to the cost.


class Plant:
    """A plant's linearisation at rest at `reading` under `action`, where its readings would change by `drift`.

    Attributes:
        size: Of the state: the readings, and the memory's banks if the past matters.
        deviation: From the terms, the departure of the state and the action from that rest.
    """

    def __init__(
        self, layout: Layout, reading: Array, action: Array, jacobian: Array, drift: Array, has_past: bool
    ) -> None:
        self.layout, self.reading, self.action, self.drift = layout, reading, action, drift
        self.n, self.m = n, m = layout.n_inputs, layout.n_actuators
        self.size = size = layout.n_state if has_past else n
        self.used = np.r_[:size, layout.n_state : layout.size]  # Of the regressors.
        self.jacobian = jacobian[:, self.used]
        self.fixed, self.fed = np.hstack([layout.F[:size, :size], layout.Gu[:size]]), layout.Gy[:size]
        self.a, self.b = np.hsplit(self.fixed + self.fed @ self.jacobian, [size])
        self.terms = terms = np.eye(first(ACTION, n) + m + size - n)
        past, actions = terms[first(ACTION, n) + m :], terms[columns(ACTION, n, m)]
        self.deviation = np.vstack([terms[columns(SHIFT, n)] + terms[columns(ERROR, n)], past, actions])
        self.deviation[n:, 0] = -layout.rest(reading, action)[self.used[n:]]

    @property
    def directions(self) -> Array:
        """The ways in which a step's reading and action reach the next state, as columns.

        They are by the next reading with its change, by the present reading as it leaves that change, and by the action
        as it enters its bank. The critic needs the costate only along these, and with no past only along the first.
        """
        return np.hstack([self.fed, np.eye(self.size, self.n) - self.fed, self.fixed[:, self.size :]])

    def constant(self, values: Array) -> Array:
        """Rows that give these values."""
        return np.outer(values, self.terms[0])


def tabled_plant(layout: Layout, tables: Tables, has_past: bool) -> Plant:
    """The plant that tables were made for."""
    n, m = layout.n_inputs, layout.n_actuators
    action, past = tables.hold[:, 0], slice(first(ACTION, n) + m, None)
    parts = tables.change[:, columns(ERROR, n)], tables.change[:, past], tables.change[:, columns(ACTION, n, m)]
    jacobian, at_rest = np.zeros((n, layout.size)), layout.rest(0.0 * tables.anchor, action)
    jacobian[:, np.r_[: n + parts[1].shape[1], layout.n_state : layout.size]] = np.hstack(parts)
    return Plant(
        layout, tables.anchor.copy(), action.copy(), jacobian, tables.change[:, 0] + jacobian @ at_rest, has_past
    )


def effort(size: int) -> float:
    """The microseconds of a product of two square matrices."""
    return 2.0 + size**3 / 15e3


class Feedback(NamedTuple):
    """The cost-to-go has the Hessian `slope`, and the best action is `-gain` times the state."""

    hessian: Array
    slope: Array
    gain: Array
    curvature: Array  # Of the cost and the cost-to-go together, by the action.
    closed: Array  # A - B gain.
    horizon: int  # Steps in which a departure from rest has run up nearly all its cost.


def solve_riccati(plant: Plant, hessian: Array, gamma: float) -> Work[Feedback]:
    """Equation D10, by the doubling algorithm: each turn doubles the horizon."""
    n, size, a, b = plant.n, plant.size, plant.a, plant.b
    readings, r = np.eye(n, size), hessian[n:, n:]
    cross = hessian[n:, :n] @ readings
    forward, spread = np.sqrt(gamma) * (a - b @ np.linalg.solve(r, cross)), gamma * b @ np.linalg.solve(r, b.T)
    slope, identity = readings.T @ hessian[:n, :n] @ readings - cross.T @ np.linalg.solve(r, cross), np.eye(size)
    costly, horizon = np.flatnonzero(hessian.diagonal()[:n]), 1
    held = [plant.layout.rest(np.zeros(n), action)[:size] for action in np.eye(plant.m)]
    departures = np.vstack([readings[costly], *held])  # A reading that is off, or an action that has long been.
    for turn in range(DOUBLINGS):
        yield 10.0 + 4.0 * effort(size)
        both = np.linalg.solve(identity + spread @ slope, np.hstack([forward, spread]))
        yield 10.0 + 3.0 * effort(size)
        added = forward.T @ slope @ both[:, :size]
        if not (added.diagonal()[costly] <= STEEPEST * hessian.diagonal()[costly]).all():
            break
        slope, spread = slope + 0.5 * (added + added.T), spread + forward @ both[:, size:] @ forward.T
        forward, growth = forward @ both[:, :size], np.abs(added.diagonal()) / (np.abs(slope.diagonal()) + 1e-300)
        if ((departures @ (added - 0.03 * slope) * departures).sum(1) > 0.0).any():
            horizon = 2 ** (turn + 1)
        if growth.max() < 1e-6 and (size == n or turn > 4):  # The error is the square of that. A delay can hide cost.
            break
    curvature = r + gamma * b.T @ slope @ b
    gain = np.linalg.solve(curvature, cross + gamma * b.T @ slope @ a)
    return Feedback(hessian, slope, gain, curvature, a - b @ gain, horizon)


class Solution(NamedTuple):
    """Rows of the terms: the action, the state's departure at rest, the action that holds it, and the costate."""

    action: Array
    rest: Array
    hold: Array
    costate: Array


def solve_values(task: Task, plant: Plant, feedback: Feedback) -> Solution:
    """Equation D11. With a set point the cost measures the action from `hold`, with which the loop comes to rest.

    So `hold` is first kept as m more terms, and then solved for.
    """
    n, m, size, terms, gamma = plant.n, plant.m, plant.size, plant.terms, task.gamma
    hessian, slope, gain, curvature, closed, _ = feedback
    more, identity = np.eye(len(terms), len(terms) + m), np.eye(size)
    held = np.eye(m, len(terms) + m, len(terms))  # `hold`, less the plant's action.
    state = plant.deviation[:size] @ more
    pushed = plant.fed @ (plant.constant(plant.drift) + terms[columns(LOAD, n)]) @ more
    pull = plant.constant(task.gradient) @ more - hessian @ np.vstack([more[columns(SHIFT, n)], held])
    own = np.eye(size, n) @ pull[:n] - gain.T @ pull[n:]
    value = np.linalg.solve(identity - gamma * closed.T, own + gamma * closed.T @ slope @ pushed)
    offset = -np.linalg.solve(curvature, pull[n:] + gamma * plant.b.T @ (slope @ pushed + value))
    rest = _rest(plant, feedback, plant.b @ offset + pushed, state)
    if task.tracking:
        settled, scale = offset - gain @ rest, np.sqrt(hessian.diagonal()[n:, None])
        left, singular, right = np.linalg.svd(scale * (np.eye(m) - settled[:, -m:]) / scale.T)
        kept = singular > 1e-7  # Actions that the readings do not need stay as they are.
        hold = right[kept].T / singular[kept] @ left[:, kept].T @ (scale * settled[:, :-m]) / scale
    else:
        hold = plant.constant(-plant.action)
    fewer, origin = np.vstack([terms, hold]), plant.constant(plant.action)
    return Solution(
        origin + (offset - gain @ state) @ fewer, rest @ fewer, origin + hold, (slope @ state + value) @ fewer
    )


def _rest(plant: Plant, feedback: Feedback, forcing: Array, state: Array) -> Array:
    """Where the closed loop comes to rest. A reading far slower than the loop, as the weather is, stays as it is."""
    decay = (1.0 + 1e-11) * np.eye(plant.size) - feedback.closed
    steps = np.abs(np.linalg.solve(decay, np.eye(plant.size, plant.n)).diagonal())
    is_free = feedback.hessian.diagonal()[: plant.n] == 0.0
    lingers = steps > np.where(is_free, 8.0 * feedback.horizon, 1e4 + 100.0 * feedback.horizon)
    leak = np.zeros((plant.size, 1))
    leak[: plant.n, 0] = lingers / feedback.horizon
    return np.linalg.solve(decay + np.diagflat(leak), forcing + leak * state)


def lift(task: Task, plant: Plant, feedback: Feedback, solution: Solution) -> Work[Array]:
    """Rows for the action and the past of a plant at rest at a reading.

    A reading at which no plant can rest, such as one with a speed, gets the past that most likely led to it.
    """
    n, m, size, head = plant.n, plant.m, plant.size, first(ACTION, plant.n)
    at_rest = solution.action.copy()
    at_rest[:, columns(ERROR, n)], at_rest[:, head:] = 0.0, 0.0
    at_rest -= feedback.gain @ (
        solution.rest - plant.deviation[:size] * (np.arange(len(plant.terms)) < first(ERROR, n))
    )
    if size == n:
        return at_rest[:, :head]
    stirred, power = plant.b @ np.linalg.solve(feedback.curvature, plant.b.T), feedback.closed
    for _ in range((4 * feedback.horizon).bit_length()):
        yield 2.0 * effort(size)
        stirred, power = stirred + power @ stirred @ power.T, power @ power
    yield 60.0 + 3.0 * effort(size)
    moved = np.linalg.solve((1.0 + 1e-11) * np.eye(size) - feedback.closed, plant.b)  # Rest, for each steady push.
    moved = np.vstack([moved, np.eye(m) - feedback.gain @ moved])
    unit = np.sqrt(stirred.diagonal()[:n]) + 1e-150
    moved /= np.linalg.norm(moved[:n] / unit[:, None], axis=0) + 1e-150
    joint = 1e6 * moved @ moved[:n].T + np.vstack([stirred[:, :n], np.zeros((m, n))])
    likely = np.linalg.solve(joint[:n] / np.outer(unit, unit) + 1e-4 * np.eye(n), (joint / unit).T).T / unit
    away = likely @ (plant.deviation[:n] - solution.rest[:n])
    past = solution.rest[n:] + away[n:size] - plant.constant(plant.deviation[n:size, 0])
    return np.vstack([at_rest + away[size:], past])[:, :head]


def tabulate(
    task: Task, plant: Plant, feedback: Feedback, solution: Solution, lifted: Array, guards: tuple[Array, Array]
) -> Tables:
    """Everything that the compiled step needs of one operating point."""
    n, directions, affine = plant.n, plant.directions, float(task.use_affine)
    return Tables(
        plant.reading,
        affine * solution.action,
        plant.jacobian @ plant.deviation + plant.constant(plant.drift),
        task.tracking * (solution.rest[:n] - plant.terms[columns(SHIFT, n)]),
        solution.hold,
        lifted,
        *guards,
        affine * directions.T @ solution.costate,
        directions.T @ feedback.slope @ directions,
        feedback.hessian,
    )
