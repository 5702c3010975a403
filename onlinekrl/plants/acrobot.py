"""The acrobot swing-up of Xu, Hu and Lu (2007), section IV-B."""

import math

from onlinekrl import checks
from onlinekrl.kernels.periodic import wrap
from onlinekrl.native.compiler import compiled, inline, outline
from onlinekrl.native.memory import Array
from onlinekrl.native.random import uniform
from onlinekrl.plants.integration import Vector, moved, rk4
from onlinekrl.plants.plant import Plant

INTEGRATORS = ("rk4", "gymnasium", "euler", "semi-implicit")
RK4, GYMNASIUM, EULER, SEMI_IMPLICIT = range(4)
MASS_1, MASS_2, INTEGRATOR, PRINTED, SPREAD = range(5)
LENGTH, TO_CENTER, INERTIA, GRAVITY = 1.0, 0.5, 1.0, 9.8  # Of each link, in SI units.
HOLD, SUBSTEPS = 0.2, 4


@outline
def _rates(x: Vector, torque: float, p: Array) -> Vector:
    """Equations 67-72. As printed, 68 lacks the denominator and the centripetal term, and does not conserve energy."""
    angle1, angle2, speed1, speed2 = x
    m1, m2 = p[MASS_1], p[MASS_2]
    coupling, twist = m2 * LENGTH * TO_CENTER * math.cos(angle2), m2 * LENGTH * TO_CENTER * math.sin(angle2)
    outer = m2 * TO_CENTER**2 + INERTIA
    d1 = m1 * TO_CENTER**2 + INERTIA + m2 * LENGTH**2 + 2.0 * coupling + outer
    d2 = outer + coupling
    phi2 = m2 * TO_CENTER * GRAVITY * math.sin(angle1 + angle2)
    phi1 = phi2 - twist * speed2 * (speed2 + 2.0 * speed1) + (m1 * TO_CENTER + m2 * LENGTH) * GRAVITY * math.sin(angle1)
    acceleration2 = torque + d2 * phi1 / d1 - phi2
    if not p[PRINTED]:
        acceleration2 = (acceleration2 - twist * speed1**2) / (outer - d2**2 / d1)
    return speed1, speed2, -(d2 * acceleration2 + phi1) / d1, acceleration2


@inline
def _limited(x: Vector) -> Vector:
    return x[0], x[1], min(max(x[2], -4 * math.pi), 4 * math.pi), min(max(x[3], -9 * math.pi), 9 * math.pi)


@compiled
def _reset(x: Array, p: Array, rng: Array) -> None:
    for i in range(4):
        x[i] = uniform(rng, -p[SPREAD], p[SPREAD])


@compiled
def _step(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    state: Vector = (x[0], x[1], x[2], x[3])
    substeps = 1 if p[INTEGRATOR] == GYMNASIUM else SUBSTEPS
    dt = HOLD / substeps
    for _ in range(substeps):
        if p[INTEGRATOR] in (RK4, GYMNASIUM):
            state = rk4(_rates, state, u[0], p, dt)
        else:
            new = _limited(moved(state, _rates(state, u[0], p), dt))
            state = new if p[INTEGRATOR] == EULER else (state[0] + dt * new[2], state[1] + dt * new[3], new[2], new[3])
    state = _limited(state)
    x[0], x[1], x[2], x[3] = wrap(state[0], math.tau), wrap(state[1], math.tau), state[2], state[3]
    up = -math.cos(x[0]) - math.cos(x[0] + x[1]) > 1.0
    return 0.0 if up else -1.0, up


def acrobot(
    *,
    integrator: str = "rk4",
    m1: float = 1.0,
    m2: float = 1.0,
    start_spread: float = 0.0,
    printed: bool = False,
    max_steps: int | None = 500,
) -> Plant:
    """Inputs: two angles (0 hangs down) and their speeds. A torque of -1, 0 or 1 N m is held for 0.2 s.

    Each step costs 1, but for the one that lifts the tip a link's length above the pivot and ends the episode.

    Args:
        integrator: "rk4" takes four Runge-Kutta steps, and "gymnasium" one, as Acrobot-v1 does. "euler" and
            "semi-implicit" take four Euler steps. Explicit Euler creates energy, which makes the task much easier.
        m1: The mass of the upper link, in kg.
        m2: The mass of the lower link.
        start_spread: Each input starts within this of 0.
        printed: Use the paper's equation 68 as it is printed, which is not the physics.
        max_steps: The time limit of an episode.
    """
    params = (
        checks.number("m1", m1, strict=True),
        checks.number("m2", m2, strict=True),
        INTEGRATORS.index(checks.choice("integrator", integrator, INTEGRATORS)),
        float(checks.flag("printed", printed)),
        checks.number("start_spread", start_spread, 0.0, math.pi),
    )
    periods = (math.tau, math.tau, None, None)
    return Plant(
        reset=_reset, step=_step, n_states=4, actions=(-1, 0, 1), params=params, max_steps=max_steps, periods=periods
    )
