"""The derivatives that a DHP step needs: of the cost, and of the plant, given or learned."""

from onlinekrl.learners.dhp.functions import differentiate
from onlinekrl.learners.dhp.state import DHP, aim_of, clip, entry
from onlinekrl.learners.dhp.tables import ERROR, first
from onlinekrl.models.surface import slopes
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array

CHECK = 8  # Steps between looks at whether a given model's Jacobians at rest are still the tables'.


@inline
def _is_checked(s: DHP) -> bool:
    return s.port.info.steps % CHECK == 0 and not s.info.busy


@outline
def _given(s: DHP, at_rest: bool) -> None:
    """A given model's Jacobians at the pending reading and u, or at the set point and the action that holds it."""
    work, low, high, n = s.scratch, s.actuator.low, s.actuator.high, len(s.setpoint)
    for i in range(n):
        work.point[i] = aim_of(s, i) if at_rest else s.memory.x[i]
    for j in range(len(low)):
        hold = clip(entry(s.law.tables.hold, j, s.pending, s.law.info.width), low[j], high[j]) if at_rest else 0.0
        work.point[n + j] = hold if at_rest else work.u[j]
    out = work.linearized if at_rest else work.jacobian
    if not differentiate(work.dynamics, work.point, work.sizes, low, high, out[:n]):
        raise ValueError("the model or its derivatives were not finite (NaN or infinity)")
    for k in range(len(work.point) if at_rest else 0):
        out[n, k] = work.point[k]


@inline
def take_derivatives(s: DHP) -> None:
    """The cost's gradient and any given Jacobians. The user's functions may raise, so only scratch changes."""
    work, actuator, place, n = s.scratch, s.actuator, s.pending, len(s.setpoint)
    for i in range(n):
        inverse = s.dictionary.scale.axes[i].inverse_width
        work.point[i], work.sizes[i] = place.error[i], 1.0 / inverse if inverse > 0.0 else abs(place.error[i]) or 1.0
    for j in range(len(work.u)):
        work.point[n + j] = work.u[j] - entry(s.law.tables.hold, j, place, s.law.info.width)
        work.sizes[n + j] = min(actuator.high[j] - actuator.low[j], 1.0)
    is_quadratic = work.cost.info.address == 0
    if not (
        is_quadratic or differentiate(work.cost, work.point, work.sizes, actuator.low, actuator.high, work.gradient)
    ):
        raise ValueError("the cost or its derivatives were not finite (NaN or infinity)")
    own, used = s.objective.hessian, s.law.tables.hessian  # The law may charge more for acting, and so must the critic.
    for r in range(len(own)):
        total = 0.0 if is_quadratic else work.gradient[0, r]
        for c in range(len(own)):
            curvature = used[place.info.point, r, c] if s.law.info.points else own[r, c]
            total += (curvature if is_quadratic else curvature - own[r, c]) * work.point[c]
        work.gradient[0, r] = total
    if work.dynamics.info.address != 0:
        _given(s, False)
        if _is_checked(s):
            _given(s, True)


@outline
def _differs(s: DHP, jacobian: Array, tolerance: float) -> bool:
    """Whether any entry of [A B] is not the tables'."""
    n, sizes, differs = len(s.setpoint), s.scratch.sizes, False
    for i in range(n):
        for c in range(len(sizes)):
            tabled = s.law.tables.change[0, i, first(ERROR, n) + c]
            differs |= abs(jacobian[i, c] - (i == c) - tabled) > tolerance * abs(tabled) + 1e-7 * sizes[i] / sizes[c]
    return differs


@inline
def linearize(s: DHP) -> bool:
    """Finish [A B] for the step just sensed, after any `predict`. Returns whether a given model needs a new design."""
    work, n = s.scratch, len(s.setpoint)
    if work.dynamics.info.address != 0:
        s.info.curved |= _differs(s, work.jacobian, 1e-5)
        return _is_checked(s) and (s.port.info.steps >= s.info.due or _differs(s, work.linearized, 0.01))
    learned = s.info.learns_model and s.info.curved
    if learned:
        slopes(work.surface, work.jacobian[:n])
    for i in range(n):
        for c in range(len(work.point)):
            tabled = s.law.tables.change[s.pending.info.point, i, first(ERROR, n) + c]
            work.jacobian[i, c] = (work.jacobian[i, c] if learned else tabled) + (i == c)
    return not s.info.learns_model and s.port.info.steps >= s.info.due
