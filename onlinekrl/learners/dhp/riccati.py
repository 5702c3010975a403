"""The affine parts of DHP's critic and actor: their value and slope at the set point.

Both follow the same backup as the kernel parts do, taken at the set point. For the critic's slope that is one step of
the Riccati recursion, which keeps it positive semi-definite, as updates from single samples do not.
"""

from typing import NamedTuple

from onlinekrl.learners.dhp import drift
from onlinekrl.learners.dhp.backup import Backup, eliminate, expand, minimize
from onlinekrl.learners.dhp.features import affine
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, record, zeros

HOLD_RATE = 0.02
CAUTION = 1.5  # A late effect costs this multiple of its own cost-to-go, which leaves the loop its phase margin.
WARM_RATE = 0.2  # Of the holding action that is added to a user's gain.
STEEPEST = 1e9  # The cost-to-go's curvature is kept within this multiple of the cost's.


class Expansion(NamedTuple):
    """The cost's derivatives by (x, u) at the set point, and room to work."""

    gradient: Array
    hessian: Array
    bootstrap: Array
    step: Array
    balance: Array
    caution: Array  # (m, m): curvature added to the cost of actions that take effect late.


class Affine(NamedTuple):
    """Near the set point, the next error is `jacobian @ (e, u) + drift.mean`.

    Once `info.tracking`, the cost of an action is measured from `hold`, the action that keeps the plant at the set
    point. `info.trust` is below 1 while the user's gain is being handed over.
    """

    info: Record
    setpoint: Array
    costate: Array  # (n, n + 1): slope and value.
    policy: Array  # (m, n + 1)
    feedforward: Array  # (m, n): the derivative of `hold` by the set point.
    hold: Array
    rest: Array  # The error at which the affine policy brings the model to rest.
    effort: Array  # (m,): curvature added to the cost of each action, to keep it within a rate limit.
    jacobian: Array  # (n, n + m)
    drift: drift.Drift
    scratch: Expansion


def new_affine(setpoint: Array, tracking: bool, gradient: Array, hessian: Array, gain: Array | None) -> Affine:
    """The critic starts as the cost of one step, and the actor as `-gain @ e` or 0."""
    n, m = len(setpoint), len(gradient) - len(setpoint)
    info = record(tracking=tracking, trust=1.0 if gain is None else 0.0)
    work = Expansion(gradient, hessian, zeros(n), zeros(n), zeros(m, m + n + 1), zeros(m, m))
    learned = zeros(n, n + 1), zeros(m, n + 1), zeros(m, n), zeros(m), zeros(n), zeros(m), zeros(n, n + m)
    a = Affine(info, setpoint.copy(), *learned, drift.new_drift(n, m), work)
    a.costate[:, :n], a.costate[:, n], a.policy[:, :n] = hessian[:n, :n], gradient[:n], 0.0 if gain is None else -gain
    a.jacobian[range(n), range(n)] = 1.0
    return a


@outline
def beware(a: Affine, late: Array, delayed: bool) -> None:
    """Charge for the `late` part of B. The policy has no memory, so only a lower gain keeps a delayed loop damped."""
    n, m = late.shape
    a.scratch.caution.fill(0.0)
    for i in range(n if delayed else 0):
        for c in range(m):
            pushed = 0.0
            for j in range(n):
                pushed += a.costate[i, j] * late[j, c]
            for r in range(m):
                a.scratch.caution[r, c] += CAUTION * late[i, r] * pushed


@outline
def improve(a: Affine, w: Backup, widths: Array, gamma: float, known: bool, steers: bool) -> None:
    """Back up at the set point. A user's gain gives way once the plant is `known` and the critic has settled.

    Before that, it is given a holding action as soon as the model `steers`: it roughly knows an action's effect.
    """
    (m, n), hessian = a.feedforward.shape, a.scratch.hessian
    k = n + m
    for i in range(n):
        a.scratch.bootstrap[i] = a.costate[i, n]
    for j in range(n):
        next_error = a.drift.mean[j]
        for c in range(m):
            next_error += a.jacobian[j, n + c] * a.hold[c]
        for i in range(n):
            a.scratch.bootstrap[i] += a.costate[i, j] * next_error
    expand(w, hessian, a.scratch.gradient, a.jacobian, a.costate, a.scratch.bootstrap, gamma)
    add_effort(a, w, a.hold)
    minimize(w, a.hold, a.hold, a.hold, False)

    steepness = allowed = change = 0.0
    sound = True
    for i in range(n):
        steepness += w.table[i, i] * widths[i] ** 2
        allowed += STEEPEST * hessian[i, i] * widths[i] ** 2
        change += abs(w.table[i, i] - a.costate[i, i]) * widths[i] ** 2
        sound &= -1e-9 * w.quadratic[i, i] <= w.table[i, i] <= 1e150 and abs(w.table[i, k]) <= 1e150
    shrink = allowed / steepness if steepness > allowed > 0.0 else 1.0
    for i in range(n):
        a.costate[i, n] = shrink * w.table[i, k] if sound else a.scratch.gradient[i]
        for j in range(n):
            a.costate[i, j] = shrink * 0.5 * (w.table[i, j] + w.table[j, i]) if sound else hessian[i, j]
    if not sound:
        return

    if a.info.trust > 0.0 or (known and change <= 1e-3 * steepness):
        a.info.trust = min(a.info.trust + 0.002, 1.0)
    rate = a.info.trust**2
    for c in range(m):
        a.policy[c, n] += rate * (w.wanted[c] - a.policy[c, n])
        for j in range(n):
            a.policy[c, j] -= rate * (w.table[n + c, j] + a.policy[c, j])
    if steers:
        _balance(a, w, rate)


@inline
def add_effort(a: Affine, w: Backup, u: Array) -> None:
    """Add `effort` and `caution` to an expansion at the action u."""
    n, k = a.jacobian.shape
    for c in range(k - n):
        for j in range(k - n):
            curvature = a.scratch.caution[c, j] + (a.effort[c] if j == c else 0.0)
            w.quadratic[n + c, n + j] += curvature
            w.quadratic[n + c, k] += curvature * (u[j] - a.hold[j])


@inline
def settle(a: Affine, error: Array, widths: Array, low: Array, high: Array) -> None:
    """Run the model one step under the affine policy, and move `hold` toward the action that it comes to rest with."""
    (m, n), after = a.feedforward.shape, a.scratch.step
    for i in range(n):
        after[i] = a.drift.mean[i] + affine(a.jacobian, i, a.rest)
    for c in range(m):
        action = a.policy[c, n] + affine(a.policy, c, a.rest)
        a.hold[c] += HOLD_RATE * (min(max(action, low[c]), high[c]) - a.hold[c])
        for i in range(n):
            after[i] += a.jacobian[i, n + c] * action
    for i in range(n):
        a.rest[i] = after[i] if abs(after[i] - error[i]) <= 100.0 * widths[i] else error[i]


@inline
def _balance(a: Affine, w: Backup, rate: float) -> None:
    """Find the F that best cancels a move of the set point: it minimises (A - I + B F) in the critic's norm.

    The action that likewise cancels the drift is the holding action of a user's gain.
    """
    (m, n), table = a.feedforward.shape, a.scratch.balance
    for c in range(m):
        for j in range(m + n):
            total = 1e-6 * a.scratch.hessian[n + c, n + c] if j == c else 0.0
            for i in range(n):
                total += w.pushed[i, n + c] * (a.jacobian[i, n + j] if j < m else a.jacobian[i, j - m] - (i == j - m))
            table[c, j] = total
        table[c, m + n] = 0.0
        for i in range(n):
            table[c, m + n] += w.pushed[i, n + c] * drift.measured(a.drift, i)
    eliminate(table, 0, m)
    for c in range(m):
        if a.info.tracking and rate < 1.0 and abs(table[c, m + n]) <= 1e150:
            a.policy[c, n] -= (1.0 - rate) * WARM_RATE * (table[c, m + n] + a.policy[c, n])
        for j in range(n):
            if abs(table[c, m + j]) <= 1e150:
                a.feedforward[c, j] -= max(rate, WARM_RATE) * (table[c, m + j] + a.feedforward[c, j])


@outline
def relocate(a: Affine, setpoint: Array, move: Array, low: Array, high: Array) -> None:
    """Carry what was learned over to a new set point, `move` from the old."""
    n = len(setpoint)
    for c in range(len(a.hold)):
        shift = affine(a.feedforward, c, move)
        a.policy[c, n] += shift
        a.hold[c] = min(max(a.hold[c] + shift, low[c]), high[c])
    drift.relocate(a.drift, a.jacobian, move)
    for i in range(n):
        a.setpoint[i] = setpoint[i]
    a.info.tracking = True
