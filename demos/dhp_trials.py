"""The DHP experiments that the demos draw and the profiling script tabulates."""

import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import scipy.linalg

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.learners.dhp.derivatives import plant_jacobians
from onlinekrl.native.memory import Array
from onlinekrl.plants import rigs, simulation

SUCCESS, LASTING = 3000, 10  # Steps in a successful episode, and successes in a row that count as lasting.
SEEDS = range(3_000_020, 3_000_040)  # The design and the defaults were chosen on lower seeds.
GAMMA = 0.99
LIGHT = {"pole_mass": 0.1, "cart_mass": 1.0, "length": 0.5}
CHANGES = {
    "masses doubled": {"pole_mass": 2.0, "cart_mass": 16.0},
    "gain halved": {"gain": 0.5},
    "actuator reversed": {"gain": -1.0},
}
JUMP = 200  # Servo steps between set points.


@numba.njit
def _drive(state: Any, plant: Any, u: Array, log: Array) -> int:
    """Log (x, u) for each step until the log is full or the episode ends, and return the count. u is pending."""
    if not plant.info.running:
        simulation.reset(plant)
        u[:] = jit.start(state, plant.obs)
    for t in range(len(log)):
        log[t, : len(plant.x)], log[t, len(plant.x) :] = plant.x, u
        reward, terminated, truncated = simulation.advance(plant, u)
        u[:] = jit.step(state, plant.obs, reward, terminated, truncated)
        if terminated or truncated:
            return t + 1
    return len(log)


class Rig:
    """A learner on a plant that can be stopped and changed in mid-episode."""

    def __init__(self, agent: krl.TrueOnlineDHP, plant: krl.Plant, seed: int) -> None:
        self.agent, self.plant, self.u = agent, plant.simulate(seed), np.zeros(len(agent.actions.low))

    def run(self, steps: int) -> Array:
        """Rows of (x, u) for `steps` steps, or fewer if the episode ends."""
        log = np.empty((steps, len(self.plant.x) + len(self.u)))
        return log[: _drive(self.agent.state, self.plant, self.u, log)]

    def change(self, plant: krl.Plant) -> None:
        """Change the plant. A learner with a given model gets the new one; a learner without is not told."""
        self.plant.params[:] = plant.params
        if self.agent.options["model"] is not None:
            with tempfile.TemporaryDirectory() as folder:
                self.agent.save(Path(folder, "agent.krl"))
                self.agent = krl.load(Path(folder, "agent.krl"), model=plant)


def balancer(plant: krl.Plant, given: bool, seed: int, **options: Any) -> Rig:
    """DHP on a cart-pole, with its Jacobians or without."""
    cost, model = krl.plants.CART_POLE_COST, plant if given else None
    return Rig(krl.TrueOnlineDHP.for_env(plant, cost=cost, model=model, seed=seed, **options), plant, seed)


def until_lasting(rig: Any, most: int = 60) -> list[Array]:
    """The logs of episodes until success lasts, or `most` episodes have been run."""
    logs: list[Array] = []
    while len(logs) < most and [len(log) for log in logs[-LASTING:]] != [SUCCESS] * LASTING:
        logs.append(rig.run(SUCCESS))
    return logs


def first_lasting(lengths: Any) -> float:
    """The number, from 1, of the episode that begins a lasting success; inf if none does."""
    starts = [k + 1 for k in range(len(lengths)) if list(lengths[k : k + LASTING]) == [SUCCESS] * LASTING]
    return min(starts, default=math.inf)


def recovery(change: dict[str, float], given: bool, seed: int, **options: Any) -> tuple[Array, list[Array], float]:
    """Change the cart-pole 1,000 steps after the second success. Returns the logs before and after, and the falls."""
    rig, successes = balancer(krl.plants.cart_pole(), given, seed, **options), 0
    while successes < 2:
        successes += len(rig.run(SUCCESS)) == SUCCESS
    before = rig.run(1000)
    rig.change(krl.plants.cart_pole(**change))
    after = [rig.run(SUCCESS), *until_lasting(rig)]
    if first_lasting([len(log) for log in after]) == math.inf:
        return before, after, math.inf
    return before, after, (len(after[0]) < SUCCESS - 1000) + sum(len(log) < SUCCESS for log in after[1:])


PENDULUM = rigs.pendulum()


def swing_up(given: bool, seed: int, **options: Any) -> float:
    """The greedy return after 30,000 steps on Pendulum-v1's equations, seen as the angle and its speed."""
    cost, model = krl.QuadraticCost([1.0, 0.1], 0.001), PENDULUM if given else None
    agent = krl.TrueOnlineDHP.for_env(PENDULUM, cost=cost, model=model, seed=seed, **options)
    krl.train(agent, PENDULUM, 30_000, seed=seed)
    return float(krl.evaluate(agent, PENDULUM, 100, seed=0).mean())


class Regulator(NamedTuple):
    """A linear plant, its cost, and the solution of its discounted Riccati equation."""

    plant: krl.Plant
    cost: krl.QuadraticCost
    units: Array
    riccati: Array
    gain: Array


def random_regulator(seed: int, noise: float = 0.0) -> Regulator:
    """A `rigs.random_system` whose episodes end at 3 starting ranges."""
    a, b, units = rigs.random_system(seed)
    q, r = np.diag(units**-2), 0.1 * np.eye(b.shape[1])
    plant = krl.plants.linear(a, b, spread=units, noise=noise * units, state_limit=3 * units)
    return Regulator(plant, krl.QuadraticCost(q, r), units, *lqr(a, b, q, r, GAMMA))


def lqr(a: Array, b: Array, q: Array, r: Array, gamma: float) -> tuple[Array, Array]:
    """S and K: the least cost from x is x'Sx, with u = -Kx."""
    s = scipy.linalg.solve_discrete_are(math.sqrt(gamma) * a, math.sqrt(gamma) * b, q, r)
    return s, gamma * np.linalg.solve(r + gamma * b.T @ s @ b, b.T @ s @ a)


def riccati_errors(agent: krl.TrueOnlineDHP, problem: Regulator) -> tuple[float, float]:
    """The relative RMS errors of the costate and of the action, kernels included, on 100 starting states."""
    x = np.random.default_rng(0).uniform(-1, 1, (100, len(problem.units))) * problem.units
    costate, action = 2 * x @ problem.riccati * problem.units, -x @ problem.gain.T
    return (
        float(np.linalg.norm(agent.costate(x) * problem.units - costate) / np.linalg.norm(costate)),
        float(np.linalg.norm(agent.act(x) - action) / np.linalg.norm(action)),
    )


def regulate(problem: Regulator, given: bool, seed: int, steps: int = 20_000, **options: Any) -> krl.TrueOnlineDHP:
    """A learner trained on a linear plant."""
    model = problem.plant if given else None
    agent = krl.TrueOnlineDHP.for_env(problem.plant, cost=problem.cost, model=model, seed=seed, **options)
    krl.train(agent, problem.plant, steps, seed=seed)
    return agent


def track(seed: int, jumps: int = 180, plant: krl.Plant | None = None, **options: Any) -> tuple[Array, Array]:
    """Model-free DHP on the servo. Returns the set points, and the log (jumps, steps, [angle, speed, volts]).

    Each set point is drawn from within 2 rad of 0, at least 0.05 rad from the last.
    """
    plant = plant or krl.plants.servo(max_steps=None)
    rig = Rig(krl.TrueOnlineDHP.for_env(plant, cost=krl.plants.SERVO_COST, seed=seed, **options), plant, seed)
    rng, targets, logs = np.random.default_rng(seed), [0.0], []
    while len(logs) < jumps:
        if abs((target := rng.uniform(-2, 2)) - targets[-1]) >= 0.05:
            targets.append(target)
            rig.agent.setpoint = target, 0.0
            logs.append(rig.run(JUMP))
    return np.array(targets[1:]), np.array(logs)


def track_with_lqr(targets: Array, start: Array, plant: krl.Plant) -> Array:
    """The log of a clipped LQR that knows the servo and its load. As on a rig, it too sees a set point a step late."""
    cost, running = krl.plants.SERVO_COST, plant.simulate(0)
    gain = lqr(*plant_jacobians(plant, start, [0.0]), np.diag(cost.Q), np.eye(1) * cost.R, 1.0)[1][0]
    (_, _, load, limit, *_), log = plant.params, np.empty((len(targets), JUMP, 3))
    running.x[:] = start
    for k, t in np.ndindex(log.shape[:2]):
        target = targets[k] if t else targets[k - 1] if k else start[0]
        log[k, t] = *running.x, min(max(load - gain @ (running.x - (target, 0.0)), -limit), limit)
        simulation.advance(running, log[k, t, 2:])
    return log


def tracking_scores(targets: Array, log: Array, plant: krl.Plant, last: int = 30) -> tuple[float, float]:
    """Over the `last` jumps: the cost as a multiple of the LQR's, and the worst error in a jump's final half second.

    The error is a share of that jump.
    """
    cost, sizes = krl.plants.SERVO_COST, np.abs(np.diff(targets))[-last:]
    targets, log = targets[-last:], log[-last:]
    ours, theirs = (
        (each - np.outer(targets, (1, 0, 0))[:, None]) for each in (log, track_with_lqr(targets, log[0, 0, :2], plant))
    )
    weights = np.r_[cost.Q, cost.R]
    return (ours**2 @ weights).sum() / (theirs**2 @ weights).sum(), (np.abs(ours[:, -50:, 0]).max(1) / sizes).max()
