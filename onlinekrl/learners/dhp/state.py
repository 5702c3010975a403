"""The state of a DHP learner, and what can be read off it."""

import math
from typing import NamedTuple

from onlinekrl.agent.protocol import LARGEST_INPUT, Port
from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features, new_features
from onlinekrl.kernels.periodic import wrap
from onlinekrl.learners.dhp import model, riccati, trace
from onlinekrl.learners.dhp.backup import Backup, new_backup
from onlinekrl.learners.dhp.features import Place, affine, blend, new_place
from onlinekrl.learners.dhp.functions import Function
from onlinekrl.native.compiler import inline
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array, Record, record, zeros

STEP_SIZE, PATIENCE, SLOWEST = 0.06, 300.0, 0.5  # The step falls with a place's visits, to this share of its start.
CALM = 0.1  # The share of the exploration that is left once the plant is known.
UNKNOWN = 0.1  # Exploration is at its full level while an action's effect has a larger relative error than this.


class Actuator(NamedTuple):
    """For each action: its limits, the most that it may change in a step, its last value and its exploration."""

    low: Array
    high: Array
    max_change: Array
    last: Array
    curvature: Array  # Of the cost plus the cost-to-go.
    noise: Array


class Transition(NamedTuple):
    """The transition being learned from."""

    cost: Function
    dynamics: Function
    sparse: Features
    place: Place
    backup: Backup
    affine_backup: Backup
    u: Array
    point: Array
    sizes: Array
    move: Array
    gradient: Array  # (1, n + m): of the cost.
    jacobian: Array  # [A B]
    linearized: Array  # [A B] at the set point.
    next_costate: Array
    bootstrap: Array  # The kernel part of `next_costate`.
    target: Array  # For the kernel part of the costate.


class DHP(NamedTuple):
    """`actuator.last` was chosen at `pending`. The user writes `setpoint`; `affine.setpoint` follows at each step."""

    port: Port
    info: Record
    dictionary: Dictionary
    affine: riccati.Affine
    critic: trace.Critic
    actor: Array  # (m, blocks, LANES)
    visits: Array  # (1, blocks, LANES)
    model: model.Model
    actuator: Actuator
    setpoint: Array
    steepest: Array  # The largest derivative of the cost by each input so far.
    pending: Place
    scratch: Transition


def new_dhp(
    port: Port,
    dictionary: Dictionary,
    linear: riccati.Affine,
    actuator: Actuator,
    cost: Function,
    dynamics: Function,
    *,
    gamma: float,
    lam: float,
    step_size: float | None,
    exploration: float,
    tensor: bool,
    use_affine: bool,
    detect_changes: bool,
    ends_at_goal: bool,
) -> DHP:
    """A `cost` without an address is the quadratic form of `linear`; `dynamics` without one is learned."""
    (m, n), blocks, learns_model = linear.feedforward.shape, len(dictionary.centers), dynamics.info["address"] == 0
    info = record(
        gamma=gamma,
        lam=lam,
        step_size=step_size or STEP_SIZE,
        slowest=1.0 if step_size else SLOWEST,
        exploration=exploration,
        use_affine=use_affine,
        ends_at_goal=ends_at_goal,
        learns_model=learns_model,
        rate_limited=bool((actuator.max_change < math.inf).any()),
        wild=False,
        stake=0.0,
        typical_stake=0.0,
        peak_stake=0.0,
        last_step=0.0,
        last_lam=0.0,
    )
    places = new_features(dictionary), new_place(dictionary), new_backup(n, m), new_backup(n, m)
    inputs = zeros(m), zeros(n + m), zeros(n + m), zeros(n), zeros(1, n + m), zeros(n, n + m), zeros(n, n + m)
    return DHP(
        port,
        info,
        dictionary,
        linear,
        trace.new_critic(n, blocks, tensor),
        zeros(m, blocks, LANES),
        zeros(1, blocks, LANES),
        model.new_model(n, m, blocks * LANES if learns_model else 0, detect_changes),
        actuator,
        linear.setpoint.copy(),
        zeros(n),
        new_place(dictionary),
        Transition(cost, dynamics, *places, *inputs, zeros(n), zeros(n), zeros(n)),
    )


@inline
def kernel_factor(s: DHP, place: Place) -> float:
    """The factor on the critic's and the actor's kernels."""
    return place.info.fade if s.info.use_affine else 1.0


@inline
def kernel_part(s: DHP, rows: Array, row: int, place: Place) -> float:
    """The kernel part of one output of the critic or the actor."""
    return kernel_factor(s, place) * blend(rows, row, place.kernels, s.dictionary.info.blocks)


@inline
def affine_part(s: DHP, rows: Array, row: int, place: Place) -> float:
    """The affine part of one output of the critic or the actor."""
    return affine(rows, row, place.line) if s.info.use_affine else 0.0


@inline
def actor_output(s: DHP, j: int, place: Place) -> float:
    """The actor's output, before the limits."""
    return affine_part(s, s.affine.policy, j, place) + kernel_part(s, s.actor, j, place)


@inline
def clip(value: float, low: float, high: float) -> float:
    """`value` within the limits; NaN gives `low`."""
    return low if not value >= low else min(value, high)


@inline
def setpoint_moved(s: DHP) -> bool:
    """Check the user's set point, and write to `move` how far it is from the one in use."""
    moved = False
    for i in range(len(s.setpoint)):
        if not abs(s.setpoint[i]) <= LARGEST_INPUT:
            raise ValueError("the set point must be finite (no NaN or infinity), and at most 1e100 in size")
        s.scratch.move[i] = wrap(s.setpoint[i] - s.affine.setpoint[i], s.dictionary.scale.axes[i].period)
        moved |= s.setpoint[i] != s.affine.setpoint[i]
    return moved


@inline
def doubt(s: DHP, j: int) -> float:
    """From `CALM` to 1: how little is known of what action j does."""
    return clip(model.relative_error(s.model, j) / UNKNOWN, CALM, 1.0) if s.info.learns_model else CALM


@inline
def confidence(s: DHP) -> float:
    """1 once some action's effect is known, and before that less, as the inverse of its variance."""
    least = math.inf if s.info.learns_model else 0.0
    for j in range(len(s.actor) if s.info.learns_model else 0):
        least = min(least, model.relative_error(s.model, j))
    return 1.0 if least < UNKNOWN else (UNKNOWN / least) ** 2


@inline
def has_samples(s: DHP, spare: int) -> bool:
    """Whether the model is given, or has `spare` samples more than it needs to be determined."""
    return not s.info.learns_model or model.has_samples(s.model, spare)


@inline
def is_known(s: DHP) -> bool:
    """Whether the model is past its warm-up and knows some action's effect."""
    return has_samples(s, model.WARM_UP) and confidence(s) == 1.0
