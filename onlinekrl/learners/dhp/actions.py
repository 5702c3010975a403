"""Who chooses the action, the user's controller or ours, and the exploration that is added to it."""

import math

from onlinekrl.learners.dhp.features import Place
from onlinekrl.learners.dhp.law import ease, govern, propose, restrain
from onlinekrl.learners.dhp.state import DHP, FUNCTION, GAIN, LOOPS, NOBODY, clip
from onlinekrl.learners.dhp.tables import ERROR, first
from onlinekrl.native.callback import call_back
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import normal, uniform
from onlinekrl.pid import ROUNDING, pid_act, pid_follow, pid_track

CALM, DOUBTFUL = 0.09, 0.7  # The noise on a trusted policy, and on any other, costs about this squared of the cost.
LEAST, MOST = 0.02, 0.15  # The shares of an action's range that the square wave may have.
GROWTH = 40.0  # Steps in which a wave that is alone grows by `LEAST`.
SEEN = 20.0  # It grows ten times more slowly once a reading has moved by so many times its noise.
FOLLOWING = 0.05  # How fast a standby with no integral of its own follows an operator's action.


@outline
def _own_part(s: DHP, fresh: bool) -> None:
    """Pass the standby the action in `scratch.u` without our probe, which it would otherwise integrate."""
    for j in range(len(s.scratch.u)):
        s.scratch.controller[j] = s.scratch.u[j] - (0.0 if fresh else s.standby.added[j])


@outline
def ask_function(s: DHP, known: bool, fresh: bool) -> None:
    """Call a controller that is a Python function, after telling it of the last action if that is `known`."""
    if s.info.standby == FUNCTION:
        _own_part(s, fresh)
        call_back(s.scratch.controller, 1 if known else 0)


@outline
def standing(s: DHP, place: Place, action: Array) -> None:
    """The standby's action, were the plant at rest at this place."""
    n = len(s.setpoint)
    for j in range(len(action)):
        action[j] = s.standby.bias[j]
        for i in range(n):
            action[j] -= s.standby.gain[j, i] * place.terms[first(ERROR, n) + i]


@outline
def _run_standby(s: DHP, obs: Array, known: bool, fresh: bool) -> None:
    """Bring the standby up to date with this reading, and with the action in `scratch.u` if that is `known`."""
    standby, u, passed = s.standby, s.scratch.u, s.scratch.controller
    if s.info.standby == LOOPS:
        _own_part(s, fresh)
        pid_follow(standby.loops, s.agenda.aim)
        if known:
            pid_track(standby.loops, passed)
        pid_act(standby.loops, obs, standby.bias)
    elif s.info.standby == FUNCTION:
        for j in range(len(u)):
            standby.bias[j] = passed[j]
    elif known and (s.law.info.tracking or s.info.standby != GAIN):
        for j in range(len(u)):  # Its bias follows an action that is not its own.
            if fresh or s.info.has_policy or abs(u[j] - s.actuator.last[j]) > ROUNDING * abs(u[j]):
                standby.bias[j] += (1.0 if fresh else FOLLOWING) * (u[j] - standby.bias[j])


@outline
def _wave(s: DHP, action: Array) -> None:
    """Add a random square wave, which is slower the longer it has not sufficed. With no standby it grows, too.

    Each switch is likely to undo the wave's sum so far, so that an integrator stays near its start.
    """
    probe, actuator, rng = s.probe, s.actuator, s.port.rng
    info, switches = probe.info, probe.info.left <= 0
    if switches:
        info.left = 1 + int(uniform(rng) * (2.0 + 0.2 * info.age))
    is_seen = False
    for i in range(len(s.setpoint) if s.info.standby == NOBODY and not s.info.fresh else 0):  # Not at a stop.
        moved = s.watch.extremes[1, i] - s.watch.extremes[0, i]
        is_seen |= s.law.metric[i] > 0.0 and moved * math.sqrt(s.watch.precision[i]) > SEEN
    info.age, info.left = info.age + (0.1 if is_seen else 1.0), info.left - 1
    for j in range(len(action)):
        if switches:
            undoes = uniform(rng) < (0.8 if probe.wave[1, j] != 0.0 else 0.5)
            probe.wave[0, j] = -1.0 if (probe.wave[1, j] > 0.0) == undoes else 1.0
        probe.wave[1, j] += probe.wave[0, j]
        low, high = actuator.low[j], actuator.high[j]
        worth = math.sqrt(info.first_stake / s.objective.hessian[len(s.setpoint) + j, len(s.setpoint) + j])
        span = high - low if high - low < 1e30 else 10.0 * worth if worth > 0.0 else 1.0
        size = LEAST * span * (1.0 + info.age / GROWTH if s.info.standby == NOBODY else 1.0)
        probe.noise[j] = size = min(s.info.exploration * min(size, MOST * span), probe.most[j], 0.5 * (high - low))
        if s.info.standby == NOBODY:
            action[j] = clip(action[j], low + size, high - size)
        action[j] += size * probe.wave[0, j]


@inline
def _jitter(s: DHP, action: Array) -> None:
    """Line 8: add noise whose cost is a set share of the cost at stake, so that it vanishes at the set point."""
    probe, actuator = s.probe, s.actuator
    stake = probe.info.stake + 1e-4 * probe.info.typical_stake
    for j in range(len(action)):
        spread = min(math.sqrt(stake / probe.curvature[j]), 0.25 * (actuator.high[j] - actuator.low[j]))
        probe.noise[j] = min(s.info.exploration * (DOUBTFUL if s.info.doubted else CALM) * spread, probe.most[j])
        action[j] += clip(probe.noise[j] * normal(s.port.rng), -probe.most[j], probe.most[j])


@outline
def choose(s: DHP, obs: Array, known: bool, fresh: bool, explores: bool) -> None:
    """Write the action for the pending place, which is the last one situated. See `_run_standby` for the flags."""
    info, place, actuator, action, u = s.info, s.pending, s.actuator, s.port.scratch.action, s.scratch.u
    if info.standby != NOBODY or explores or not info.has_policy:
        _run_standby(s, obs, known, fresh)
    for j in range(len(action) if known else 0):
        actuator.last[j] = u[j]
    if info.has_policy:
        propose(s, place, action)
    else:
        standing(s, place, action)
    explores &= not info.easing
    for j in range(len(action)):
        s.standby.added[j] = clip(action[j], actuator.low[j], actuator.high[j])
    ease(s, action)
    for j in range(len(action)):
        u[j], s.probe.noise[j] = action[j], 0.0
    if explores and info.has_policy:
        _jitter(s, action)
    elif explores:
        _wave(s, action)
    info.governed = govern(s, place, action)
    for j in range(len(action)):
        if not info.has_policy:  # The guards come from a model that is not trusted: they may only turn the wave.
            reach = s.probe.noise[j] * (2.0 if info.standby == NOBODY else 1.0)
            action[j] = clip(clip(action[j], u[j] - reach, u[j] + reach), actuator.low[j], actuator.high[j])
        s.standby.added[j] = 0.0 if info.has_policy else action[j] - s.standby.added[j]
    restrain(s, action)
    s.law.info.revised = False
