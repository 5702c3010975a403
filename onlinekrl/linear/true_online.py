"""The true online TD(lambda) update: equations S3 to S6 in docs/papers/zhu2017-sarsa.md.

They are lines 12 to 14 of Algorithm 1 in Zhu et al. (2017).
"""

import math

from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features
from onlinekrl.linear.lazy import Sum, update
from onlinekrl.linear.table import BONUS, VALUE, Table, products
from onlinekrl.native.compiler import inline


@inline
def dutch_trace(gamma: float, lam: float, e_dot_f: float) -> Sum:
    """(S4)  e = gamma lam e + (1 - gamma lam e . f) alpha f"""
    return Sum(gamma * lam, 1.0 - gamma * lam * e_dot_f)


@inline
def weight_change(target: float, q_old: float, q: float) -> Sum:
    """(S5)  delta = r + gamma q' - q_old      (S6)  w += delta e + (q_old - q) alpha f"""
    delta = target - q_old
    return Sum(delta, q_old - q)


@inline
def learn(t: Table, d: Dictionary, f: Features, action: int, q_target: float, u_target: float, shared: bool) -> float:
    """One step of Q and of the bonus U, for `action` taken at f. A target is r + gamma q'. Returns the TD error."""
    q, u, e_dot_f, visits = products(t, f, action)  # (S3)  q = w . f
    q_old, u_old = t.estimates[VALUE, action], t.estimates[BONUS, action]
    if not t.info.dutch:  # What is then left of S4 to S6 is the accumulating trace.
        q_old, u_old, e_dot_f = q, u, 0.0
    e = dutch_trace(t.info.gamma, t.info.lam, e_dot_f)
    to_q, to_u = weight_change(q_target, q_old, q), weight_change(u_target, u_old, u)
    update(t, d, f, action, shared, _alpha(t, f, visits, shared), e, to_q, to_u)
    return q_target - q


@inline
def _alpha(t: Table, f: Features, visits: float, shared: bool) -> float:
    """The step size over f . f, slowed as `new_table` describes."""
    slowing = min(math.sqrt(1.0 + visits * (1.0 if shared else t.info.rarity) / t.info.patience), t.info.slowest)
    return t.info.step_size / (max(f.info.energy, 1e-30) * slowing)
