"""The critic and the actor, lines 11-13 of Algorithm 2 in Zhu et al. (2017): D1 to D9 in docs/papers/zhu2017-dhp.md."""

from onlinekrl.learners.dhp import guards, trace
from onlinekrl.learners.dhp.backup import closed_loop, expand, minimize
from onlinekrl.learners.dhp.features import accumulate
from onlinekrl.learners.dhp.state import DHP, affine_costate, entry, kernel_factor, kernel_part
from onlinekrl.native.compiler import inline


@inline
def learn(s: DHP, terminated: bool) -> None:
    """The action `scratch.u` led from the pending place to the scratch one."""
    work, c, tables, here, there = s.scratch, s.critic, s.law.tables, s.pending, s.scratch.place
    n, blocks, point, rows = len(s.setpoint), s.dictionary.info.blocks, here.info.point, guards.directions(s)
    gamma = 0.0 if terminated and s.info.ends_at_goal else s.info.gamma
    share = 0.0 if terminated and s.info.use_affine else s.info.kernel_discount * s.info.kernel_share

    for i in range(rows):  # (D1)  p(x') = s + S e' + W f'
        work.next_costate[i] = guards.expected_costate(s, i)
    for i in range(n):
        work.bootstrap[i] = kernel_part(s, c.weights, i, there) if share > 0.0 else 0.0
        work.next_costate[i] += share * work.bootstrap[i]
    jacobian, slope = work.jacobian[:rows], tables.curvature[point]
    expand(work.backup, tables.hessian[point], work.gradient[0], jacobian, slope, work.next_costate, gamma)
    saturated = minimize(work.backup, work.u, s.actuator.low, s.actuator.high)  # (D2) du and (D3) T

    for i in range(n):
        work.target[i] = affine_costate(s, i, here)
    shrink, alpha, lam = guards.bound(s, saturated), guards.step_size(s), guards.trace_decay(s)
    for i in range(n):  # (D5)  t = T - s - S e
        work.target[i] = shrink * work.backup.table[i, -1] - work.target[i]
    guards.note_error(s)
    fade = kernel_factor(s, here)
    trace.decay(c, lam, blocks)  # (D6)  E = lam E G_old
    trace.add(c, alpha, fade, here.kernels, blocks)  # (D7)  E += alpha (I - E . f) f
    trace.follow(c, work.target, alpha, fade, here.kernels, blocks)  # (D8)  W += E (t - b_old) + alpha (b_old - W f) f
    trace.keep_bootstrap(c, work.bootstrap)
    if len(c.carry) == n:
        closed_loop(work.backup, jacobian, shrink * share * gamma, c.carry)  # (D4)  G = gamma (A + B du/dx)'
    else:
        c.carry[0, 0] = shrink * share * gamma  # The paper's scalar trace.
    s.info.last_step, s.info.last_lam = alpha, lam

    for j in range(len(s.actor)):  # (D9)  Psi += beta (u + du - u(x)) f
        action = entry(tables.action, j, here, s.law.info.width) + kernel_part(s, s.actor, j, here)
        accumulate(
            s.actor, j, guards.ACTOR_STEP * alpha * guards.actor_error(s, j, action) * fade, here.kernels, blocks
        )
