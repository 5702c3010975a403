"""What stands between DHP's actor and the plant: exploration and the rate limit."""

import math

from onlinekrl.agent.protocol import NOT_APPLIED
from onlinekrl.learners.dhp import model
from onlinekrl.learners.dhp.state import (
    DHP,
    actor_output,
    clip,
    doubt,
    has_samples,
    is_known,
)
from onlinekrl.native.compiler import inline
from onlinekrl.native.random import normal

EFFORT_RATE, BINDING = 0.05, 0.3  # The share of large moves in which a rate limit may bind.


@inline
def explore(s: DHP) -> None:
    """Line 8: add noise whose cost is a set share of the cost at stake, so that it vanishes at the set point."""
    info, actuator, place = s.info, s.actuator, s.pending
    stake = 0.0 if info.wild else info.stake
    if info.peak_stake > 0.0 and not has_samples(s, model.WARM_UP):
        stake = min(stake, info.peak_stake)  # Noise of unknown effect must not feed on the error that it causes.
    info.peak_stake = max(info.peak_stake, stake)
    info.typical_stake += max(1e-3, 1.0 / s.dictionary.scale.info.clock) * (stake - info.typical_stake)
    stake += 1e-4 * info.typical_stake + 1e-12 * info.peak_stake
    for j in range(len(actuator.low)):
        low, high = actuator.low[j], actuator.high[j]
        action = clip(actor_output(s, j, place), low, high)
        spread = math.sqrt(stake / actuator.curvature[j]) if stake > 0.0 else 1e-3 * min(high - low, 1.0)
        spread = min(spread, 0.25 * (high - low))
        if s.affine.info.trust == 0.0:
            effort = 0.0
            for i in range(len(place.error)):
                effort += abs(s.affine.policy[j, i] * place.line[i])
            spread = min(spread, 0.3 * effort) if effort > 0.0 else spread
        actuator.noise[j] = info.exploration * doubt(s, j) * spread
        s.port.scratch.action[j] = clip(action + actuator.noise[j] * normal(s.port.rng), low, high)


@inline
def restrain(s: DHP, applied: int) -> None:
    """Keep the action within the rate limit of the last one, and remember it.

    A rate limit that binds often makes a loop oscillate, so the action's cost rises until it binds in few large moves.
    """
    actuator, buffers, n = s.actuator, s.port.scratch, len(s.setpoint)
    for j in range(len(actuator.last) if s.info.rate_limited or s.port.info.learning else 0):
        last, most = actuator.last[j] if applied == NOT_APPLIED else buffers.applied[j], actuator.max_change[j]
        reachable = clip(buffers.action[j], last - most, last + most)
        if s.port.info.learning and abs(buffers.action[j] - last) > 0.1 * most and is_known(s):
            own = s.affine.scratch.hessian[n + j, n + j]
            factor = math.exp(EFFORT_RATE * ((reachable != buffers.action[j]) - BINDING))
            s.affine.effort[j] = clip((own + s.affine.effort[j]) * factor - own, 0.0, 1e9 * own)
        actuator.last[j] = buffers.action[j] = clip(reachable, actuator.low[j], actuator.high[j])
