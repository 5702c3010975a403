"""Closed loops for TrueOnlineDHP, and the LQR that each is judged against."""

import tempfile
from pathlib import Path

import numpy as np
import scipy.linalg

import onlinekrl as krl
from onlinekrl.learners.dhp.derivatives import plant_jacobians
from onlinekrl.plants import rigs, simulation

SUCCESS, LASTING = 3000, 10  # Steps in a successful episode, and successes in a row that count as lasting.
JUMP = 200  # Servo steps between set points.


def lqr(a, b, q, r, gamma=0.99):
    """S and K: the least cost from x is x'Sx, with u = -Kx."""
    s = scipy.linalg.solve_discrete_are(gamma**0.5 * a, gamma**0.5 * b, q, r)
    return s, gamma * np.linalg.solve(r + gamma * b.T @ s @ b, b.T @ s @ a)


def dhp(plant, cost, given, seed, **options):
    return krl.TrueOnlineDHP.for_env(plant, cost=cost, model=plant if given else None, seed=seed, **options)


class Rig:
    """A learner on a plant that can be stopped and changed in mid-episode."""

    def __init__(self, plant, cost, given, seed, **options):
        self.agent, self.plant, self.u = dhp(plant, cost, given, seed, **options), plant.simulate(seed), None

    def run(self, steps):
        """Rows of (x, u) for `steps` steps, or fewer if the episode ends."""
        if self.u is None:
            simulation.reset(self.plant)
            self.u = self.agent.start(self.plant.obs)
        log = []
        while self.u is not None and len(log) < steps:
            log.append((*self.plant.x, *self.u))
            reward, terminated, truncated = simulation.advance(self.plant, self.u)
            u = self.agent.step(self.plant.obs, reward, terminated, truncated)
            self.u = None if terminated or truncated else u
        return np.array(log)

    def change(self, plant):
        """A learner with a given model gets the new one; a learner without is not told."""
        self.plant.params[:] = plant.params
        if self.agent.options["model"] is not None:
            with tempfile.TemporaryDirectory() as folder:
                self.agent.save(Path(folder, "agent.krl"))
                self.agent = krl.load(Path(folder, "agent.krl"), model=plant)

    def until_lasting(self):
        """The lengths of the episodes before success lasts."""
        lengths = []
        while lengths[-LASTING:] != [SUCCESS] * LASTING:
            assert len(lengths) < 60
            lengths.append(len(self.run(SUCCESS)))
        return lengths[:-LASTING]


def riccati_error(seed, given, steps, noise=0.0):
    """Train on a random linear plant. Returns the larger relative RMS error, of the costate or of the action."""
    a, b, units = rigs.random_system(seed)
    q, r = np.diag(units**-2), 0.1 * np.eye(b.shape[1])
    plant = krl.plants.linear(a, b, spread=units, noise=noise * units, state_limit=3 * units)
    krl.train(agent := dhp(plant, krl.QuadraticCost(q, r), given, seed), plant, steps, seed=seed)
    (s, gain), x = lqr(a, b, q, r), np.random.default_rng(0).uniform(-1, 1, (100, len(a))) * units
    pairs = (agent.costate(x) * units, 2 * x @ s * units), (agent.act(x), -x @ gain.T)
    return max(np.linalg.norm(ours - best) / np.linalg.norm(best) for ours, best in pairs)


def track(plant, jumps=180, **options):
    """Set points for a servo, at least 0.05 rad apart, and the log (jumps, steps, [angle, speed, volts])."""
    rig, rng, targets, logs = Rig(plant, krl.plants.SERVO_COST, False, 0, **options), np.random.default_rng(0), [0], []
    while len(logs) < jumps:
        if abs((target := rng.uniform(-2, 2)) - targets[-1]) >= 0.05:
            targets.append(target)
            rig.agent.setpoint = target, 0.0
            logs.append(rig.run(JUMP))
    return np.array(targets[1:]), np.array(logs)


def tracking_scores(plant):
    """Over the last 30 jumps: the cost over that of an LQR that knows the load, and the worst share of a jump left."""
    (targets, log), cost, running = track(plant), krl.plants.SERVO_COST, plant.simulate(0)
    sizes, targets, log = np.abs(np.diff(targets))[-30:], targets[-30:], log[-30:]
    gain = lqr(*plant_jacobians(plant, log[0, 0, :2], [0.0]), np.diag(cost.Q), np.eye(1) * cost.R, 1.0)[1][0]
    (_, _, load, limit, *_), ideal, seen = plant.params, np.empty_like(log), log[0, 0, 0]
    running.x[:] = log[0, 0, :2]
    for k, t in np.ndindex(log.shape[:2]):
        ideal[k, t] = *running.x, np.clip(load - gain @ (running.x - (seen, 0.0)), -limit, limit)
        simulation.advance(running, ideal[k, t, 2:])
        seen = targets[k]  # A step late, as the learner sees it.
    ours, best = (each - np.outer(targets, (1, 0, 0))[:, None] for each in (log, ideal))
    weights = np.r_[cost.Q, cost.R]
    return (ours**2 @ weights).sum() / (best**2 @ weights).sum(), (np.abs(ours[:, -50:, 0]).max(1) / sizes).max()


def sampled(machine):
    n = len(machine.q)
    both = np.c_[machine.a, np.reshape(machine.b, (n, -1))]
    return np.hsplit(scipy.linalg.expm(machine.dt * np.pad(both, ((0, both.shape[1] - n), (0, 0))))[:n], [n])


def best_gain(machine):
    return lqr(*sampled(machine), np.diag(machine.q), np.diag(np.atleast_1d(machine.r)))[1]


def learner(machine, seed, **options):
    cost, limits = krl.QuadraticCost(machine.q, machine.r), np.outer(machine.limits, np.ones(np.size(machine.r)))
    return krl.TrueOnlineDHP(len(machine.q), *limits, cost=cost, setpoint=machine.target, seed=seed, **options)


def run(agent, machine, steps, seed, noisy=False, late=0.0):
    """Rows of the true (x, u) from the machine's start. `late` is the share of an action that comes a sample late."""
    noise = noisy * np.random.default_rng(seed).normal(size=(steps, len(machine.q))) * machine.noise
    (a, b), x, before, log = sampled(machine), np.array(machine.start, float), 0.0, []
    u = agent.start(x + noise[-1])
    for error in noise:
        log.append((*x, *u))
        x = a @ x + b @ ((1.0 - late) * u + late * before)
        before, u = u, agent.step(x + error, 0.0)
    return np.array(log)


def move_cost(agent, machine, late=0.0, steps=6000):
    """Freeze the agent. Returns its cost for the move without noise, over that of a clipped LQR with no delay."""
    (a, b), gain, target = sampled(machine), best_gain(machine), np.array(machine.target, float)
    hold, x, ideal = np.linalg.lstsq(b, target - a @ target)[0], np.array(machine.start, float), []
    for _ in range(steps):
        ideal.append((*x, *(u := np.clip(hold - gain @ (x - target), *machine.limits))))
        x = a @ x + b @ u
    agent.learning = False
    logs = run(agent, machine, steps, 0, late=late), np.array(ideal)
    ours, best = (((log - np.r_[target, hold]) ** 2 @ np.r_[machine.q, machine.r]).sum() for log in logs)
    return ours / best
