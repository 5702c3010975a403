"""The state of a DHP learner, and what can be read off it."""

from typing import NamedTuple

from onlinekrl.agent.protocol import LARGEST_INPUT, Port
from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features, new_features
from onlinekrl.learners.dhp.backup import Backup, new_backup
from onlinekrl.learners.dhp.changes import Watch, new_watch
from onlinekrl.learners.dhp.features import Place, blend, new_place
from onlinekrl.learners.dhp.functions import Function
from onlinekrl.learners.dhp.loads import Loads, new_loads
from onlinekrl.learners.dhp.tables import Law
from onlinekrl.learners.dhp.trace import Critic, new_critic
from onlinekrl.models.memory import Memory
from onlinekrl.models.store import Store
from onlinekrl.models.stream import Core
from onlinekrl.models.surface import Surface
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array, Record, record, zeros

NOBODY, GAIN, LOOPS, FUNCTION = range(4)  # The standby: none, `gain=`, a `PID`, or any other `controller=`.
WORK, CATCH_UP, ALARM, TRACK, REQUESTS = range(
    5
)  # To the supervisor. An alarm adds `REQUESTS` times the steps that show it.
HISTORY, VISITED = 256, 32  # The latest steps, and the latest moves, whose set points are kept.


class Actuator(NamedTuple):
    """For each action: its limits, the most that it may change in a step, and its last value."""

    low: Array
    high: Array
    max_change: Array
    last: Array
    offset: Array  # What is added to the action, and dies away, so that a change of controller causes no bump.


class Standby(NamedTuple):
    """What is in charge while the learned policy is not. At rest its action is `bias - gain @ error`."""

    gain: Array
    bias: Array
    loops: Array  # A `PID`'s own, or none.
    added: Array  # What was added to its last action.


class Probe(NamedTuple):
    """The exploration of each action. `info.age` counts steps of the `wave`, and `info.left` those to a switch."""

    info: Record
    most: Array
    wave: Array  # (2, m): its sign, and the sum of its signs.
    noise: Array  # The size of the last.
    curvature: Array  # Of the cost plus the cost-to-go.


class Objective(NamedTuple):
    """The cost's derivatives by (x, u) at the set point."""

    gradient: Array
    hessian: Array


class Agenda(NamedTuple):
    """The set points that have been in use."""

    aim: Array  # The last, within the limits.
    history: Array  # (HISTORY, n + 1): that of each recorded step, and whether it began an episode.
    visited: Array  # (VISITED, n): one for each move.


class Workspace(NamedTuple):
    """What belongs to others or holds addresses, and the transition being learned from."""

    supervisor: Array  # The keys of two callbacks.
    controller: Array  # It passes an action each way, too.
    cost: Function
    dynamics: Function
    store: Store
    surface: Surface
    sparse: Features
    place: Place
    backup: Backup
    u: Array
    point: Array
    sizes: Array
    residual: Array  # What the tables leave of each reading's change.
    gradient: Array  # (1, n + m): of the cost.
    jacobian: Array  # (2 n + m, n + m): [A B], and then rows for the past.
    linearized: Array  # (n + 1, n + m): a given model's [A B] for the next design, and then where that is.
    next_costate: Array
    bootstrap: Array  # The kernel part of `next_costate`.
    target: Array  # For the kernel part of the costate.


class DHP(NamedTuple):
    """`actuator.last` was chosen at `pending`. The user writes `setpoint`."""

    port: Port
    info: Record
    dictionary: Dictionary
    objective: Objective
    law: Law
    memory: Memory
    loads: Loads
    critic: Critic
    actor: Array  # (m, blocks, LANES)
    visits: Array  # (1, blocks, LANES)
    steepest: Array  # The largest derivative of the cost by each input so far.
    finest: Array  # The largest inverse width of each input since the first centre was placed.
    actuator: Actuator
    standby: Standby
    probe: Probe
    watch: Watch
    setpoint: Array
    agenda: Agenda
    pending: Place
    scratch: Workspace


def new_dhp(
    port: Port,
    settings: dict[str, bool | int | float],
    dictionary: Dictionary,
    objective: Objective,
    law: Law,
    model: Core,
    actuator: Actuator,
    standby: Standby,
    functions: tuple[Function, Function],
    setpoint: Array,
    probe: Array,
    tensor: bool,
) -> DHP:
    """`functions` are the cost and a given model. A cost without an address is the quadratic form of `objective`."""
    n, m, blocks, size = len(setpoint), len(probe), len(dictionary.centers), law.tables.action.shape[2]
    flags = dict.fromkeys(("has_policy", "doubted", "easing", "curved", "busy", "gap", "fresh", "governed"), False)
    info = record(**settings, **flags, due=0, inherited=0, kernel_share=1.0, moves=0, last_step=0.0, last_lam=0.0)
    exploring = record(age=0.0, left=0, stake=0.0, first_stake=0.0, typical_stake=0.0)
    places = new_features(dictionary), new_place(dictionary, size), new_backup(n, m)
    vectors = zeros(m), zeros(n + m), zeros(n + m), zeros(n)
    derivatives = zeros(1, n + m), zeros(2 * n + m, n + m), zeros(n + 1, n + m), zeros(2 * n + m), zeros(n), zeros(n)
    work = Workspace(
        zeros(1), zeros(m), functions[0], functions[1], model.store, model.surface, *places, *vectors, *derivatives
    )
    work.jacobian[range(n, 2 * n + m), range(n + m)] = 1.0
    return DHP(
        port,
        info,
        dictionary,
        objective,
        law,
        model.memory,
        new_loads(n),
        new_critic(n, blocks, tensor),
        zeros(m, blocks, LANES),
        zeros(1, blocks, LANES),
        zeros(n),
        zeros(n),
        actuator,
        standby,
        Probe(exploring, probe, zeros(2, m), zeros(m), objective.hessian.diagonal()[n:].copy()),
        new_watch(n),
        setpoint,
        Agenda(setpoint.clip(law.low, law.high), zeros(HISTORY, n + 1), zeros(VISITED, n)),
        new_place(dictionary, size),
        work,
    )


@outline
def entry(table: Array, row: int, place: Place, width: int) -> float:
    """One row of the place's table, times its first `width` terms."""
    point, result = place.info.point, 0.0
    for k in range(width):
        result += table[point, row, k] * place.terms[k]
    return result


@inline
def kernel_factor(s: DHP, place: Place) -> float:
    """The factor on the critic's and the actor's kernels."""
    return place.info.fade if s.info.use_affine else 1.0


@inline
def kernel_part(s: DHP, rows: Array, row: int, place: Place) -> float:
    """The kernel part of one output of the critic or the actor."""
    return kernel_factor(s, place) * blend(rows, row, place.kernels, s.dictionary.info.blocks)


@outline
def affine_costate(s: DHP, i: int, place: Place) -> float:
    """The affine part of the costate of reading i."""
    table, width = s.law.tables.costate, s.law.info.width
    return entry(table, i, place, width) + entry(table, len(s.setpoint) + i, place, width)


@inline
def clip(value: float, low: float, high: float) -> float:
    """`value` within the limits; NaN gives `low`."""
    return low if not value >= low else min(value, high)


@inline
def aim_of(s: DHP, i: int) -> float:
    """Reading i's set point, within its limits."""
    return clip(s.setpoint[i], s.law.low[i], s.law.high[i])


@outline
def setpoint_moved(s: DHP) -> bool:
    """Check the user's set point, and say whether it has moved since the last step."""
    moved = False
    for i in range(len(s.setpoint)):
        if not abs(s.setpoint[i]) <= LARGEST_INPUT:
            raise ValueError("the set point must be finite (no NaN or infinity), and at most 1e100 in size")
        moved |= aim_of(s, i) != s.agenda.aim[i]
    return moved
