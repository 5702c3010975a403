"""The critic, lines 11-12 of Algorithm 2 in Zhu et al. (2017): equations D1 to D8 in docs/papers/zhu2017-dhp.md."""

from onlinekrl.learners.dhp import guards, riccati, trace
from onlinekrl.learners.dhp.backup import closed_loop, expand, minimize
from onlinekrl.learners.dhp.state import DHP, affine_part, kernel_factor, kernel_part
from onlinekrl.native.compiler import inline


@inline
def back_up(s: DHP, terminated: bool) -> bool:
    """Find the best action at the pending state, and the costate's target. Returns whether an action is at a limit."""
    work, linear = s.scratch, s.affine
    failed = terminated and s.info.use_affine  # No update starts there, so nothing would check the kernels' part.
    for i in range(len(work.bootstrap)):  # (D1)  p(x') = s + S e' + W f'
        work.bootstrap[i] = 0.0 if failed else kernel_part(s, s.critic.weights, i, work.place)
        work.next_costate[i] = work.bootstrap[i] + affine_part(s, linear.costate, i, work.place)
        work.next_costate[i] += guards.settled_change(s, i)
    gamma, hessian = 0.0 if terminated and s.info.ends_at_goal else s.info.gamma, linear.scratch.hessian
    expand(work.backup, hessian, work.gradient[0], work.jacobian, linear.costate, work.next_costate, gamma)
    riccati.add_effort(linear, work.backup, work.u)
    return minimize(work.backup, work.u, s.actuator.low, s.actuator.high, True)  # (D2) du and (D3) T


@inline
def learn(s: DHP, alpha: float, shrink: float) -> None:
    """Move W toward what the affine part leaves of the target, which is first multiplied by `shrink`."""
    work, c, place, blocks = s.scratch, s.critic, s.pending, s.dictionary.info.blocks
    for i in range(len(work.target)):  # (D5)  t = T - s - S e
        work.target[i] = shrink * work.backup.table[i, -1] - affine_part(s, s.affine.costate, i, place)
    guards.note_error(s)
    lam, fade = guards.trace_decay(s), kernel_factor(s, place)
    trace.decay(c, lam, blocks)  # (D6)  E = lam E G_old
    trace.add(c, alpha, fade, place.kernels, blocks)  # (D7)  E += alpha (I - E . f) f
    trace.follow(c, work.target, alpha, fade, place.kernels, blocks)  # (D8)  W += E (t - b_old) + alpha (b_old - W f) f
    trace.keep_bootstrap(c, work.bootstrap)
    if len(c.carry) == len(work.target):
        closed_loop(work.backup, work.jacobian, shrink * s.info.gamma, c.carry)  # (D4)  G = gamma (A + B du/dx)'
    else:
        c.carry[0, 0] = shrink * s.info.gamma  # The paper's scalar trace.
    s.info.last_step, s.info.last_lam = alpha, lam
