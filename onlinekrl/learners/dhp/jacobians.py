"""The derivatives that a DHP step needs: of the cost, and of the plant, given or learned."""

from onlinekrl.learners.dhp import drift, model
from onlinekrl.learners.dhp.features import affine
from onlinekrl.learners.dhp.functions import differentiate
from onlinekrl.learners.dhp.state import DHP, clip
from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array


@inline
def _width(s: DHP, i: int) -> float:
    inverse = s.dictionary.scale.axes[i].inverse_width
    return 1.0 / inverse if inverse > 0.0 else 0.0


@inline
def take_derivatives(s: DHP) -> None:
    """The cost's gradient and any given Jacobians, at the pending state and u. Only scratch changes."""
    work, actuator, hessian = s.scratch, s.actuator, s.affine.scratch.hessian
    n, k = work.jacobian.shape
    for i in range(n):
        work.point[i], work.sizes[i] = s.pending.error[i], _width(s, i) or abs(s.pending.error[i]) or 1.0
    for j in range(k - n):
        work.point[n + j], work.sizes[n + j] = work.u[j] - s.affine.hold[j], min(actuator.high[j] - actuator.low[j], 1)
    if work.cost.info.address == 0:
        for i in range(k):
            work.gradient[0, i] = affine(hessian, i, work.point)
    elif not differentiate(work.cost, work.point, work.sizes, actuator.low, actuator.high, work.gradient):
        raise ValueError("the cost or its derivatives were not finite (NaN or infinity)")
    for at_setpoint in range(0 if s.info.learns_model else 2):
        for i in range(n):
            work.point[i] = s.affine.setpoint[i] if at_setpoint else s.pending.x[i]
        for j in range(k - n):
            work.point[n + j] = clip(s.affine.hold[j], actuator.low[j], actuator.high[j]) if at_setpoint else work.u[j]
        out = work.linearized if at_setpoint else work.jacobian
        if not differentiate(work.dynamics, work.point, work.sizes, actuator.low, actuator.high, out):
            raise ValueError("the model or its derivatives were not finite (NaN or infinity)")


@inline
def linearize(s: DHP, x: Array) -> float:
    """Bring the Jacobians up to date. Returns the weight that the transition deserves."""
    work, weight = s.scratch, 1.0
    if s.info.learns_model:
        changes = s.model.info.changes
        weight = model.identify(s.model, s.dictionary, s.pending, work.u, x, drift.is_white(s.affine.drift))
        model.jacobians(s.model, s.dictionary, s.pending, work.jacobian, work.linearized)
        if s.model.info.changes != changes:
            s.visits.fill(0.0)
    drift.revise(s.affine.drift, s.affine.jacobian, work.linearized)
    return weight
