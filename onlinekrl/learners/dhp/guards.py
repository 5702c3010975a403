"""What the defaults add around the critic, to keep it from learning too much or the wrong thing."""

import math

from onlinekrl.learners.dhp.features import accumulate
from onlinekrl.learners.dhp.state import DHP, clip, entry, kernel_factor, kernel_part
from onlinekrl.learners.dhp.tables import ACTION, LOAD, first
from onlinekrl.native.compiler import inline

STEP_SIZE, PATIENCE, SLOWEST = 0.06, 300.0, 0.5  # The step falls with a place's visits, to this share of its start.
SUMMED, STEEPEST = 30.0, 1e11
GROWTH = 2.0  # The most that one step may multiply the trace by, in the worst direction.
ACTOR_STEP = 2.0  # Of the critic's.
BEYOND = 0.05  # Of an action's range: how far past a limit the actor aims.


@inline
def directions(s: DHP) -> int:
    """How many rows of the costate's table are in use: one for each reading, and more if the past matters."""
    n, m = len(s.setpoint), len(s.actor)
    return 2 * n + m if s.law.info.width > first(ACTION, n) + m else n


@inline
def expected_costate(s: DHP, row: int) -> float:
    """The affine part of the next costate, at the load that was expected. On a linear plant the noise is taken out."""
    tables, there, n = s.law.tables, s.scratch.place, len(s.setpoint)
    costate = entry(tables.costate, row, there, s.law.info.width)
    for i in range(n if s.info.use_affine else 0):
        column = first(LOAD, n) + i
        costate -= tables.costate[there.info.point, row, column] * (there.terms[column] - s.pending.terms[column])
        if not s.info.curved:
            costate -= tables.curvature[there.info.point, row, i] * (s.scratch.residual[i] - s.pending.terms[column])
    return costate


@inline
def bound(s: DHP, saturated: bool) -> float:
    """The factor that keeps the target within `SUMMED` times the steepest cost so far, or twice the affine part.

    That part is in `scratch.target`. With an action at its limit, an unstable plant's costate grows without end.
    Otherwise the bound is far looser.
    """
    work, size, allowed, line = s.scratch, 0.0, 0.0, 0.0
    for i in range(len(s.steepest)):
        s.steepest[i] = max(s.steepest[i], abs(work.gradient[0, i]))
        size += abs(work.backup.table[i, -1]) * work.sizes[i]
        allowed += s.steepest[i] * work.sizes[i]
        line += abs(work.target[i]) * work.sizes[i]
    allowed = max(allowed * (SUMMED if saturated else STEEPEST), 2.0 * line)
    return allowed / size if size > allowed else 1.0


@inline
def step_size(s: DHP) -> float:
    """Count a visit to the pending place, and return alpha there, which falls with its visits."""
    place = s.pending
    accumulate(s.visits, 0, kernel_factor(s, place), place.kernels, s.dictionary.info.blocks)
    slowing = max(s.info.slowest, 1.0 / math.sqrt(1.0 + kernel_part(s, s.visits, 0, place) / PATIENCE))
    return (s.info.kernel_share > 0.0) * s.info.step_size * slowing / (place.info.energy + 1e-3)


@inline
def trace_decay(s: DHP) -> float:
    """Lambda, lowered so that the last closed-loop Jacobian cannot make the trace explode."""
    carry, sizes, growth = s.critic.carry, s.scratch.sizes, 0.0
    for i in range(len(carry)):
        row = 0.0
        for j in range(len(carry)):
            row += abs(carry[i, j]) * sizes[i] / sizes[j]
        growth = max(growth, row)
    return min(s.info.lam, GROWTH / growth) if growth > 0.0 else s.info.lam


@inline
def note_error(s: DHP) -> None:
    """Keep the critic's error at the pending place, and refuse to go on if it has diverged."""
    error = 0.0
    for i in range(len(s.steepest)):
        error += abs(s.scratch.target[i] - kernel_part(s, s.critic.weights, i, s.pending)) * s.scratch.sizes[i]
    if not error <= 1e250:
        raise FloatingPointError("learning diverged: lower step_size, and start from a new or saved agent")
    s.port.info.td_error = error


@inline
def actor_error(s: DHP, j: int, action: float) -> float:
    """The Newton step's action minus the actor's. Beyond a limit, any action that is as far will do."""
    n, actuator, backup = len(s.setpoint), s.actuator, s.scratch.backup
    if 0.0 < backup.quadratic[n + j, n + j] <= 1e200:
        s.probe.curvature[j] = backup.quadratic[n + j, n + j]
    span = BEYOND * (actuator.high[j] - actuator.low[j])
    low, high = actuator.low[j] - span, actuator.high[j] + span
    target = clip(backup.wanted[j], low, high)
    return 0.0 if (target == high and action > high) or (target == low and action < low) else target - action
