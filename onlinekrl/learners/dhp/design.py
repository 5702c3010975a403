"""From a posterior to tables: choosing operating points, and for each the boldest controller that can be trusted."""

from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.periodic import wrap_columns
from onlinekrl.learners.dhp import trust
from onlinekrl.learners.dhp.limits import design_guards
from onlinekrl.learners.dhp.regulator import Plant, Task, effort, lift, solve_riccati, solve_values, tabulate
from onlinekrl.learners.dhp.swings import design_swings
from onlinekrl.learners.dhp.tables import Tables
from onlinekrl.learners.dhp.trust import Log, Loop
from onlinekrl.models.posterior import Posterior
from onlinekrl.models.slices import Work
from onlinekrl.native.memory import Array

POINTS = 12  # Operating points of a plant that is not linear.
DRAWS, SPREAD = 10, 1.5  # A controller must hold this many draws, from a posterior that much wider.
DEARER, LEVELS, DOUBTS = 4.0, 10, 3  # Each level makes acting this much dearer. Doubt may add so many levels.
NEAR, REACH = 0.15, 0.5  # Of a reading's usual distance from its set point: where a tangent is checked, and believed.
ASTRAY, SURER = 0.6, 0.35  # The error allowed in the actions' lasting effect, and that to replace another controller.
BETTER = 0.5  # A kernel fit's tangent must leave at most this share of the affine fit's squared error near it.
ELSEWHERE = 8.0  # Its controller may cost this many times more on the affine fit, as a move passes through.
UNSURE, NO_BETTER, TRUSTED = range(3)


class Design(NamedTuple):
    """Tables, or none if the numbers failed, and whether they may be put in charge."""

    tables: list[Tables]
    verdict: int
    has_past: bool = False
    is_curved: bool = False
    level: int = 0
    horizon: int = 0
    ratios: Array | None = None  # Of `trust.cost_ratios`.
    fit: Posterior | None = None  # What the load is to be measured from.


def regulate(
    task: Task, plant: Plant, draws: Array, level: int, astray: float = ASTRAY
) -> Work[tuple[Loop, int, bool]]:
    """The controller of the lowest level, from `level` up, that holds the draws and suits the rate limit.

    If there is none, the first that was tried, and False.
    """
    tried: list[tuple[Loop, int, bool]] = []
    lowest = 0
    for step in range(level, LEVELS):
        hessian = task.hessian.copy()
        hessian[plant.n :, plant.n :] *= DEARER**step
        feedback = yield from solve_riccati(plant, hessian, task.gamma)
        yield 150.0 + 12.0 * effort(plant.size)
        loop = Loop(plant, feedback, solve_values(task, plant, feedback), draws)
        tried.append((loop, step, False))
        # A rate limit lags a swing of the action as a filter does whose bandwidth is the limit over the swing.
        swing = np.minimum(np.abs(feedback.gain[:, : plant.n]) @ task.sizes, 0.5 * (task.high - task.low))
        lag = np.minimum(task.max_change / (swing + 1e-300), 1.0)
        if lag.min() < 1.0 and (yield from trust.failures(task, loop._replace(draws=plant.jacobian[None]), lag)):
            lowest = step + 1
            continue
        failed = (yield from trust.misses(task, loop, astray)) if len(draws) and task.tracking else 0
        if failed:  # Caution is no cure for that.
            break
        failed = (yield from trust.failures(task, loop)) if len(draws) else 0
        if not failed:
            return loop, step, True
        if step >= lowest + DOUBTS or 2 * failed > len(draws):  # More caution will not make up for so much doubt.
            break
    return tried[0]


def finish_tables(task: Task, loop: Loop, swings: tuple[Array, Array] | None = None) -> Work[Tables]:
    """A controller's tables, with any guards of `design_swings`."""
    lifted = yield from lift(task, *loop[:3])
    guards = yield from design_guards(task, *loop[:3])
    if swings is not None:
        guards = np.vstack([guards[0], swings[0]]), np.vstack([guards[1], swings[1]])
    yield 60.0 + 2.0 * effort(loop.plant.size)
    return tabulate(task, *loop[:3], lifted, guards)


def design_known(task: Task, plants: list[Plant], level: int) -> Work[Design]:
    """For plants that are believed as they are."""
    tables = []
    for plant in plants:
        loop, found, _ = yield from regulate(task, plant, np.empty((0, *plant.jacobian.shape)), level)
        tables.append((yield from finish_tables(task, loop)))
    return Design(tables, TRUSTED, plant.size > plant.n, level=found, horizon=loop.feedback.horizon)


def choose_aims(task: Task, visited: Array) -> Array:
    """Set points spread over those visited and the ways between them. The first is the last visited."""
    periods, metric = task.layout.periods, task.hessian.diagonal()[: visited.shape[1]]
    moves = wrap_columns(np.diff(visited, axis=0), periods)
    between = visited[:-1] + np.linspace(0.0, 1.0, 8, endpoint=False)[:, None, None] * moves
    candidates, chosen = np.vstack([visited[-1:], *between]), [0]
    distances = trust.nearest(candidates[:1], candidates, metric, periods)[1]
    while len(chosen) < POINTS and distances.max() > 1e-3 * metric @ task.sizes**2:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, trust.nearest(candidates[chosen[-1:]], candidates, metric, periods)[1])
    return candidates[chosen]


def _near(task: Task, aim: Array, rows: Array) -> Array:
    """The rows of data whose readings were nearest to a set point."""
    metric = task.hessian.diagonal()[: len(aim)]
    distances = trust.nearest(aim[None], rows[:, : len(aim)], metric, task.layout.periods)[1]
    within = np.count_nonzero(distances <= NEAR**2 * metric @ task.sizes**2)
    return rows[np.argsort(distances)[: max(within, 4 + len(rows) // 12)]]


def operating_point(task: Task, fit: Posterior, aim: Array, rows: Array, turns: int) -> Work[Array]:
    """The regressors at rest at a set point: by some turns of Newton's method, from the data nearest to it."""
    layout, n = task.layout, len(aim)
    yield 150.0
    near, costly = _near(task, aim, rows)[:, : layout.size].mean(0), task.hessian.diagonal()[:n] > 0.0
    point = np.r_[np.where(costly | (layout.periods > 0.0), aim, near[:n]), near[layout.n_state :]]
    free = np.eye(len(point))[np.r_[~costly, np.ones(layout.n_actuators, bool)]]
    moves = np.array([layout.rest(move[:n], move[n:]) for move in free]).T
    sizes, noise = np.r_[task.sizes, rows[:, layout.n_state : layout.size].std(0)] @ free.T, fit.noise + 1e-150
    for _ in range(turns):
        yield 120.0
        x = layout.rest(point[:n], point[n:])
        slopes, drift = fit.jacobian(x) @ moves * sizes / noise[:, None], (fit.mean(x[None])[0] + fit.load) / noise
        step = np.linalg.lstsq(np.vstack([slopes, np.eye(len(free))]), np.r_[-drift, np.zeros(len(free))])[0]
        point += (step.clip(-1.0, 1.0) * sizes) @ free
        point[n:] = point[n:].clip(task.low, task.high)
    return layout.rest(point[:n], point[n:])


def _needs_kernels(task: Task) -> bool:
    """Whether no affine policy will do. Elsewhere a kernel fit must prove itself: it may be explaining a change."""
    return not task.tracking and (bool(task.layout.periods.any()) or not task.is_quadratic)


def _suiting(task: Task, fits: list[Posterior], x: Array, rows: Array) -> Work[list[tuple[Posterior, Array]]]:
    """The fits to linearise at x, the best first, each with the change that is expected there.

    The kernel fit's tangent must describe the steps made near there better than the affine fit does. That of friction
    at rest, say, does not. Where kernels steer, an affine fit whose past only mimics a bend is of no use.
    """
    if len(fits) == 1 or (_needs_kernels(task) and fits[1].has_past and not fits[0].has_past):
        return [(fits[0], fits[0].mean(x[None])[0])]
    yield 180.0
    layout, n = task.layout, task.layout.n_inputs
    near, changes = np.hsplit(_near(task, x[:n], rows), [layout.size])
    away, drift = wrap_columns(near - x, np.r_[layout.periods, np.zeros(len(x) - n)]), fits[0].mean(x[None])[0]
    bent, straight = (changes - away @ fit.jacobian(x).T for fit in fits)
    errors = [(left.var(0) / (fits[1].noise ** 2 + 1e-300)).sum() for left in (bent, straight)]
    return (
        [(fits[0], drift), (fits[1], drift)]
        if errors[0] < BETTER * errors[1]
        else [(fits[1], np.median(straight, axis=0))]
    )


class Shared(NamedTuple):
    """What all operating points of a design share."""

    rng: np.random.Generator
    level: int
    has_past: bool
    compared: int
    astray: float


def _trusted_at(
    task: Task, fits: list[tuple[Posterior, Array]], x: Array, shared: Shared
) -> Work[tuple[Loop, int, bool]]:
    """`regulate` for the first of the fits that can be trusted at x."""
    layout, rng = task.layout, shared.rng
    for fit, drift in fits:
        yield 200.0 + 0.004 * fit.roots.size
        plant = Plant(layout, x[: layout.n_inputs], x[layout.n_state :], fit.jacobian(x), drift, shared.has_past)
        draws = fit.jacobians(x, rng, max(shared.compared, DRAWS), SPREAD)[:, :, plant.used]
        loop, level, is_trusted = yield from regulate(task, plant, draws[:DRAWS], shared.level, shared.astray)
        if is_trusted and fit is not fits[-1][0]:
            average = loop._replace(draws=fits[-1][0].jacobian(x)[None, :, plant.used])
            is_trusted = not (yield from trust.failures(task, average, worse=ELSEWHERE))
        if is_trusted:
            break
    return loop._replace(draws=draws), level, is_trusted


def design_learned(
    task: Task,
    fits: list[Posterior],
    visited: Array,
    rows: Array,
    level: int,
    seed: int,
    log: Log | None,
    compared: int = DRAWS,
) -> Work[Design]:
    """A controller for each operating point where one can be trusted. It must be at the last set point visited.

    With the `log` of another controller, ours is trusted only if it would have cost less on nine draws in ten.
    """
    is_periodic, points, bent = bool(task.layout.periods.any()), [], fits[0]
    if len(fits) > 1 or is_periodic:
        yield 250.0
        for aim in choose_aims(task, visited) if task.tracking else visited[-1:]:
            x = yield from operating_point(task, fits[0], aim, rows, 3)
            points.append((x, (yield from _suiting(task, fits, x, rows))))
    is_needed = len(fits) > 1 and _needs_kernels(task)
    is_curved = is_periodic or is_needed or any(len(suiting) > 1 for _, suiting in points)
    if not is_curved:
        fits = fits[-1:]
        x = yield from operating_point(task, fits[0], visited[-1], rows, 0)
        points = [(x, (yield from _suiting(task, fits, x, rows)))]
    shared = Shared(
        np.random.default_rng(seed),
        level,
        any(fit.has_past for _, suiting in points for fit, _ in suiting),
        compared,
        SURER if log and log.is_whole else ASTRAY,
    )
    loops, levels = list[Loop](), list[int]()
    verdict, ratios = TRUSTED, None
    for x, suiting in points:
        loop, found, is_trusted = yield from _trusted_at(task, suiting, x, shared)
        if is_trusted or not loops:
            loops.append(loop)
            levels.append(found)
        if not is_trusted and x is points[0][0]:
            verdict = UNSURE
            break
    if log is not None and verdict == TRUSTED:
        yield 50.0 + len(log.x) * (0.3 + 0.01 * fits[0].n_centers)
        ratios = yield from trust.cost_ratios(task, loops, log, log.changes - fits[0].mean(log.x))
        verdict = TRUSTED if np.sort(ratios)[-1 - len(ratios) // 10] < 1.0 else NO_BETTER
    tables = []
    for loop in loops:
        swings = (yield from design_swings(task, bent, loop, rows)) if task.tracking else None
        tables.append((yield from finish_tables(task, loop, swings)))
    horizon = max(loop.feedback.horizon for loop in loops)
    return Design(tables, verdict, shared.has_past, is_curved, min(levels), horizon, ratios, fits[0])
