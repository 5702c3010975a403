"""What a control engineer reads off the tables in use: Jacobians, gains, dead time and stability margins."""

from typing import NamedTuple

import numpy as np

from onlinekrl.learners.dhp import trust
from onlinekrl.learners.dhp.loads import RATES
from onlinekrl.learners.dhp.regulator import Plant
from onlinekrl.learners.dhp.supervisor import Supervisor
from onlinekrl.learners.dhp.tables import ACTION, ERROR, columns, first
from onlinekrl.native.memory import Array

RESPONSE = 256  # Steps of an impulse response.


def point_of(supervisor: Supervisor) -> int:
    """The operating point of the present set point."""
    core, law = supervisor.core, supervisor.core.law
    anchors, aim = law.tables.anchor[: max(law.info["points"], 1)], core.setpoint.clip(law.low, law.high)
    return int(trust.nearest(anchors, aim[None], law.metric, supervisor.layout.periods)[0][0])


def gain(supervisor: Supervisor) -> Array:
    """Minus the slope of the action for a plant at rest."""
    tables, point, n = supervisor.core.law.tables, point_of(supervisor), supervisor.layout.n_inputs
    action, head = tables.action[point], first(ACTION, n)
    return -(action[:, :head] + action[:, head:] @ tables.lift[point])[:, columns(ERROR, n)]


def impulse_response(plant: Plant, steps: int = RESPONSE) -> tuple[Array, float]:
    """The readings after an impulse of each action, as (steps, n, m), and the growth a step that is taken out."""
    states, growth = [plant.b], max(float(np.abs(np.linalg.eigvals(plant.a)).max()), 1.0)
    while len(states) < steps:
        states.append(plant.a @ states[-1] / growth)
    return np.array(states)[:, : plant.n], growth


def dead_times(plant: Plant) -> Array:
    """For each reading and action, the steps before the step response's tangent at its steepest leaves 0.

    Where the response goes on steepening, as an integrator's behind a lag does, the tangent is that at a hundredth of
    its greatest slope.
    """
    slopes = impulse_response(plant)[0]
    sizes = np.abs(slopes)
    is_endless = sizes[-1] > 0.9 * sizes.max(0)
    at = (sizes >= np.where(is_endless, 0.01, 0.8) * sizes.max(0)).argmax(0)[None]
    slope, risen = (np.take_along_axis(each, at, 0)[0] for each in (slopes, slopes.cumsum(0)))
    return (at[0] + 1.0 - np.divide(risen, slope, out=np.ones_like(slope), where=slope != 0.0)).clip(0.0)


def jacobians(supervisor: Supervisor) -> tuple[Array, Array, Array]:
    """A, B and the late part of B, of the nearest plant of the form x' = A x + B (u, partly late).

    If the past matters, A is what carries the impulse response on once the action has arrived, and B what is fed in.
    """
    n, m = supervisor.layout.n_inputs, supervisor.layout.n_actuators
    if not (plants := supervisor.plants()):
        return np.eye(n), np.zeros((n, m)), np.zeros((n, m))
    plant = plants[point_of(supervisor)]
    if plant.size == n:
        return plant.a.copy(), plant.b.copy(), np.zeros((n, m))
    response, growth = impulse_response(plant)
    unit = np.abs(response).max((0, 2))[:, None] + 1e-300
    for arrived in range(1, RESPONSE // 4):
        before, after = (
            np.hstack(list(part / unit)) for part in (response[arrived:-1], growth * response[arrived + 1 :])
        )
        change = np.linalg.lstsq(before.T, (after - before).T, rcond=1e-6)[0].T
        if np.abs(after - before - change @ before).max() <= 0.5 * np.abs(after - before).max():
            break
    a, early = (
        np.eye(n) + change * unit / unit.T,
        response[: arrived + 1] * growth ** np.arange(arrived + 1)[:, None, None],
    )
    late = (early[1:] - a @ early[:-1]).sum(0)
    return a, response[0] + late, late


def steady_gains(plant: Plant) -> Array:
    """The lasting change of each reading for each unit of each action. It is huge for an integrator."""
    return np.linalg.solve((1.0 + 1e-12) * np.eye(plant.size) - plant.a, plant.b)[: plant.n]


class Margins(NamedTuple):
    """Of one actuator's loop, with the others closed. They are infinite where no such change makes it unstable."""

    gain: float  # The factor by which the plant's gain may rise.
    phase: float  # In degrees.
    delay: float  # In steps.


def margins(supervisor: Supervisor) -> list[Margins]:
    """With the loop broken at each input of the plant. Each is the least over the rates of the integral action.

    A quiet loop keeps to the slow rates, but a plant unlike the model brings the fast ones in.
    """
    rates = RATES if supervisor.task.tracking else (0.0,)
    return [Margins(*each) for each in np.min([_margins_at(supervisor, rate) for rate in rates], axis=0).tolist()]


def _margins_at(supervisor: Supervisor, rate: float) -> list[Margins]:
    layout, point = supervisor.layout, point_of(supervisor)
    plant = supervisor.plants()[point]
    n, size, angles = plant.n, plant.size + plant.n, np.geomspace(1e-4, np.pi, 500)
    acting = trust.gains(plant, supervisor.core.law.tables.action[point][:, : len(plant.terms)])
    opened = trust.open_loops(plant, plant.jacobian[None], rate)[0]
    closed, fed = opened[:, :size] + opened[:, size:] @ acting, np.vstack([plant.fed, rate * np.eye(n)])
    banks = slice(layout.actions[0].start if plant.size > n else n, plant.size)
    returns = []
    for z in np.exp(1j * angles):  # The model's memory holds our actions, and the plant feels those with a disturbance.
        remembered = np.linalg.solve(
            z * np.eye(banks.stop - banks.start) - plant.fixed[banks, banks], plant.fixed[banks, plant.size :]
        )
        felt = plant.jacobian[:, plant.size :] + plant.jacobian[:, banks] @ remembered
        returns.append(-(acting @ np.linalg.solve(z * np.eye(size) - closed, fed @ felt)).diagonal())
    return [_margins(angles, each / (1.0 - each)) for each in np.transpose(returns)]


def _margins(angles: Array, loop: Array) -> Margins:
    """From a loop's frequency response."""
    crosses = np.r_[loop.imag[:-1] * loop.imag[1:] <= 0.0, True] & (loop.real > -1.0) & (loop.real < 0.0)
    unity = np.flatnonzero(np.diff(np.abs(loop) > 1.0))
    phases = np.angle(-loop[unity])
    gain = (-1.0 / loop.real[crosses]).min(initial=np.inf)
    delay = (phases % (2.0 * np.pi) / angles[unity]).min(initial=np.inf)
    return Margins(float(gain), float(np.degrees(np.abs(phases).min(initial=np.inf))), float(delay))
