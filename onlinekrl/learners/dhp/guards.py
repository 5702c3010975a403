"""What the defaults add around the critic, to keep it from learning too much or the wrong thing."""

import math

from onlinekrl.learners.dhp import riccati
from onlinekrl.learners.dhp.features import Place, accumulate, affine
from onlinekrl.learners.dhp.state import DHP, PATIENCE, kernel_factor, kernel_part
from onlinekrl.native.compiler import inline

WILD = 30.0  # A reading this many ranges outside the confirmed range is not learned from.


@inline
def is_wild(s: DHP, place: Place) -> bool:
    """Whether a reading is too far out to be learned from."""
    wild = False
    for i in range(len(place.error) if s.dictionary.scale.info.clock > 20 else 0):
        axis = s.dictionary.scale.axes[i]
        wild |= 0.0 < WILD * (axis.high - axis.low) < max(place.error[i] - axis.high, axis.low - place.error[i])
    return wild


@inline
def note_gradient(s: DHP) -> None:
    """Keep the steepest slope of the cost by each input."""
    for i in range(len(s.steepest)):
        s.steepest[i] = max(s.steepest[i], abs(s.scratch.gradient[0, i]))


@inline
def bound(s: DHP, saturated: bool) -> float:
    """The factor that keeps the target within what the steepest cost so far could add up to.

    With an action at its limit, an unstable plant's costate grows without end. Otherwise the bound is far looser.
    """
    work, size, allowed = s.scratch, 0.0, 0.0
    for i in range(len(s.steepest)):
        size += abs(work.backup.table[i, work.jacobian.shape[1]]) * work.sizes[i]
        allowed += s.steepest[i] * work.sizes[i]
    allowed *= (1.0 if saturated else riccati.STEEPEST) / max(1.0 - s.info.gamma, 1e-3)
    return allowed / size if size > allowed else 1.0


@inline
def count_visit(s: DHP) -> None:
    """Count a step learned at the pending state."""
    accumulate(s.visits, 0, kernel_factor(s, s.pending), s.pending.kernels, s.dictionary.info.blocks)


@inline
def step_size(s: DHP) -> float:
    """Alpha at the pending state, which falls with its visits."""
    place = s.pending
    slowing = max(s.info.slowest, 1.0 / math.sqrt(1.0 + kernel_part(s, s.visits, 0, place) / PATIENCE))
    return s.info.step_size * slowing / (place.info.energy + 1e-3)


@inline
def trace_decay(s: DHP) -> float:
    """Lambda, lowered so that the last closed-loop Jacobian cannot make the trace grow."""
    carry, sizes, growth = s.critic.carry, s.scratch.sizes, 0.0
    for i in range(len(carry)):
        row = 0.0
        for j in range(len(carry)):
            row += abs(carry[i, j]) * sizes[i] / sizes[j]
        growth = max(growth, row)
    return min(s.info.lam, 1.0 / growth) if growth > 0.0 else s.info.lam


@inline
def settled_change(s: DHP, i: int) -> float:
    """How costate i differs where x' would be once the action has had its whole effect, and without process noise."""
    slope = s.affine.costate
    return s.info.use_affine * (affine(slope, i, s.model.delay.scratch.lag) - affine(slope, i, s.affine.drift.scratch))


@inline
def note_error(s: DHP) -> None:
    """Keep the critic's error at the pending state, and refuse to go on if it has diverged."""
    error = 0.0
    for i in range(len(s.steepest)):
        error += abs(s.scratch.target[i] - kernel_part(s, s.critic.weights, i, s.pending)) * s.scratch.sizes[i]
    if not error <= 1e200:
        raise FloatingPointError("learning diverged: lower step_size, and start from a new or saved agent")
    s.port.info.td_error = error
