"""What KLSPI achieves, over seeds that played no part in choosing its defaults.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python profiling/klspi_quality.py [--seeds N] [--first SEED] [TABLE ...]
"""

import argparse
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from tasks import task

import onlinekrl as krl
from onlinekrl import KLSPI, Transitions, plants
from onlinekrl.baselines import lspi, ship
from onlinekrl.jit import uniform

Rows = Iterator[tuple[Any, ...]]
STATES = np.arange(1.0, 21.0)[:, None]


def spread(values: Any, digits: int = 0) -> str:
    """The least, the median and the greatest."""
    return " / ".join(f"{value:.{digits}f}" for value in np.percentile(values, [0, 50, 100]))


def fitted(data: Transitions, actions: Any, iterations: int = 20, **options: Any) -> KLSPI:
    agent = KLSPI(data.n_inputs, actions, **options)
    agent.fit(data, iterations)
    return agent


def chain(seeds: range) -> Rows:
    """One random walk of 5,000 steps."""
    yield "Features", "Count", "Optimal policies", "Iterations", 'From "always left"', "Largest error in Q"
    plant = plants.chain()
    exact = plants.chain_values(plant)
    walks = [Transitions.collect(plant, None, 5000, seed) for seed in seeds]
    walks = [Transitions(w.obs / 20, 0.1 + 0.1 * w.actions, w.rewards, w.next_obs / 20) for w in walks]
    learners: dict[str, Any] = {
        "KLSPI, paper's form": KLSPI(1, (0.1, 0.2), gamma=0.9, **KLSPI.paper_options(0.4)),
        "KLSPI, defaults": KLSPI(1, (0.1, 0.2), gamma=0.9),
        "LSPI, degree 4": lspi.LSPI(lspi.polynomial(0.05, 1.0), (0.1, 0.2)),
    }
    for name, agent in learners.items():
        runs = []
        for walk in walks:
            from_left, iterations = agent.fit(walk, first_action=0.1).iterations, agent.fit(walk).iterations
            q = agent.values(STATES / 20)
            optimal = (q.argmax(1) == exact.argmax(1)).all()
            runs.append((getattr(agent, "n_centers", 5), optimal, iterations, from_left, np.abs(q - exact).max()))
        size, optimal, iterations, from_left, error = zip(*runs, strict=True)
        yield name, spread(size), sum(optimal), spread(iterations), spread(from_left), spread(error, 2)


@numba.njit
def _anywhere(x: np.ndarray, p: np.ndarray, rng: np.ndarray) -> None:
    x[0], x[1] = uniform(rng, -1.2, 0.5), uniform(rng, -0.07, 0.07)


def logs(seeds: range) -> Rows:
    """Defaults, fitted once to random actions."""
    yield "Task", "Data", "Measure", "Result"
    plant, held = plants.inverted_pendulum(), 0
    for seed in seeds:
        agent = fitted(Transitions.collect(plant, None, 100_000, seed, episodes=300), plant.actions)
        held += krl.evaluate(agent, plant, 5, seed).min() == 0.0
    yield "Inverted pendulum", "300 episodes", "Seeds that hold 3,000 steps, 5 times of 5", held
    plant, steps = dataclasses.replace(plants.mountain_car(), max_steps=500), []
    scattered = dataclasses.replace(plant, reset=_anywhere, max_steps=20)
    for seed in seeds:
        agent = fitted(Transitions.collect(scattered, None, 5000, seed), plant.actions)
        steps.append(-krl.evaluate(agent, plant, 20, seed).mean())
    yield "Mountain car", "5,000 steps from uniform starts", "Steps to the goal", spread(steps)


def swing_up(agent: Any, plant: krl.Plant, episodes: int = 1) -> float:
    """The mean steps to the goal; 500 is a failure."""
    policy = agent if isinstance(agent, KLSPI) else agent.act
    return len(Transitions.collect(plant, policy, 500 * episodes, 0, episodes=episodes)) / episodes


def improve(plant: krl.Plant, seed: int, rounds: int, steps: int, epsilon: float, **options: Any) -> KLSPI:
    """Collect, refit, and keep the policy that is fastest from rest."""
    agent, best, fewest = KLSPI(4, plant.actions, prior="optimistic", **options), None, np.inf
    short = dataclasses.replace(plant, max_steps=250)
    data = Transitions.collect(short, None, 3000, seed)
    for lap in range(1, rounds + 1):
        agent.fit(data, 6, score=lambda candidate: -swing_up(candidate, plant))
        if (taken := swing_up(agent, plant)) < fewest:
            best, fewest = copy.deepcopy(agent), taken
        data = data.merge(Transitions.collect(short, agent, steps, 100 * seed + lap, epsilon=epsilon))
    return best


def paper_acrobot(plant: krl.Plant, seed: int, basis_width: float | None = None) -> Any:
    """The paper's 12 random episodes, fitted by its form of KLSPI or by LSPI with 243 Gaussians."""
    data = Transitions.collect(dataclasses.replace(plant, max_steps=250), None, 3000, seed, episodes=12)
    if basis_width is None:
        return fitted(data, plant.actions, 8, gamma=0.9, **KLSPI.paper_options(10.0))
    reach = np.abs(data.obs).max(0) / 2
    agent = lspi.LSPI(lspi.rbf_grid(-reach, reach, 3, basis_width), plant.actions)
    agent.fit(data, 10)
    return agent


def once(plant: krl.Plant, seed: int) -> KLSPI:
    data = Transitions.collect(dataclasses.replace(plant, max_steps=250), None, 10_000, seed)
    return fitted(data, plant.actions, prior="optimistic")


def acrobot(seeds: range) -> Rows:
    """Steps to swing up."""
    yield "Integrator", "m1", "Learner", "From rest", "Failures", "From starts within 0.1"
    four = functools.partial(improve, rounds=4, steps=1500, epsilon=0.2)
    six = functools.partial(improve, rounds=6, steps=3000, epsilon=0.5, smoothness=1.5, gamma=0.99, ridge=1e-5)
    cases: list[tuple[str, float, str, Callable[[krl.Plant, int], Any]]] = [
        ("euler", 1.0, "Paper's form", paper_acrobot),
        ("euler", 1.5, "Paper's form", paper_acrobot),
        ("euler", 1.0, "LSPI, width 1", functools.partial(paper_acrobot, basis_width=1.0)),
        ("euler", 1.0, "LSPI, width 2", functools.partial(paper_acrobot, basis_width=2.0)),
        ("euler", 1.0, "4 rounds, best kept", four),
        ("euler", 1.5, "4 rounds, best kept", four),
        ("rk4", 1.0, "Paper's form", paper_acrobot),
        ("rk4", 1.0, "One fit to 10,000 steps", once),
        ("rk4", 1.0, "6 rounds, best kept", six),
        ("rk4", 1.5, "6 rounds, best kept", six),
    ]
    for integrator, m1, name, learn in cases:
        plant, shaken = (plants.acrobot(integrator=integrator, m1=m1, start_spread=size) for size in (0.0, 0.1))
        agents = [learn(plant, seed) for seed in seeds]
        rest, perturbed = [swing_up(a, plant) for a in agents], [swing_up(a, shaken, 10) for a in agents]
        yield integrator, m1, name, spread(rest), rest.count(500), spread(perturbed)


def tanker(seeds: range) -> Rows:
    """Five episodes of random gains."""
    yield "Controller", "Integral absolute error, rad s", "Seeds that beat z = 1"

    def error(plant: krl.Plant, policy: Any) -> float:
        return np.abs(plants.tanker_response(plant, policy)[0]).sum()

    plant, direct = plants.tanker(), plants.tanker(gains=None)
    fixed = {"PD, z = 1": ship.pd, "PD, z = 2": lambda obs: ship.pd(obs, 2.0), "Fuzzy": ship.fuzzy}
    for name, controller in (fixed | {"RBF network": ship.rbf_network}).items():
        yield name, f"{error(direct, controller):.1f}", ""
    forms: dict[str, dict[str, Any]] = {
        "KLSPI, paper's form": {"iterations": 8, "gamma": 0.95, **KLSPI.paper_options(0.25)},
        "KLSPI, defaults": {},
        "KLSPI, tuned": {"prior": 0.0, "smoothness": 1.5, "coupling": 0.99, "ridge": 1e-4},
    }
    for name, options in forms.items():
        agents = (fitted(Transitions.collect(plant, None, 1000, seed), plant.actions, **options) for seed in seeds)
        errors = np.array([error(plant, agent.act) for agent in agents])
        yield name, spread(errors, 1), (errors < error(direct, ship.pd)).sum()


RATE, SPEED, QUADRATIC, AWAY = 0, 1, 2, 3.0


@numba.njit
def _release(x: np.ndarray, p: np.ndarray, rng: np.ndarray) -> None:
    x[0], x[1] = uniform(rng, -1.0, 1.0), uniform(rng, -p[SPEED], p[SPEED])


@numba.njit
def _push(x: np.ndarray, u: np.ndarray, p: np.ndarray, rng: np.ndarray) -> tuple[float, bool]:
    x[1] += u[0] / p[RATE]
    x[0] += x[1] / p[RATE]
    return -(x[0] ** 2 + 0.1 * x[1] ** 2 + 0.01 * u[0] ** 2) if p[QUADRATIC] else -abs(x[0]), False


def regulator(seed: int, rate: int, case: str = "abs(x)") -> tuple[krl.Plant, Callable[[np.ndarray], float]]:
    """A double integrator with episodes of 10 s, and its PD controller. The seed draws the gains and the starts."""
    rng = np.random.default_rng(seed)
    kp, kd, speed = rng.uniform(1.0, 4.0), rng.uniform(1.0, 3.0), rng.uniform(0.0, 1.0)
    params, sharpness = (rate, speed, case == "quadratic"), 1e6 if case == "abs(x), relay" else 1.0
    plant = krl.Plant(reset=_release, step=_push, n_states=2, actions=(-1, 0, 1), params=params, max_steps=10 * rate)
    return plant, lambda obs: max(-1, min(1, round(-sharpness * (kp * obs[0] + kd * obs[1]))))


def safety(seeds: range) -> Rows:
    """Fitted to 30 episodes of a PD controller that explores 20% of the time, then run from 100 new starts."""
    yield (
        "Rate, Hz",
        "Cost",
        "Learner",
        "Runaway starts",
        "Cost relative to the log's",
        "Seeds worse than the log",
    )
    plain = {"prior": 0.0, "extrapolate": True, "gamma": 0.98, "ridge": 5e-5, "coupling": 0.9}
    for case, rate in itertools.product(("abs(x)", "quadratic", "abs(x), relay"), (10, 100)):
        runs: dict[str, list[tuple[int, float]]] = {}
        for seed in seeds:
            plant, pd = regulator(seed, rate, case)
            data = Transitions.collect(plant, pd, 300 * rate, seed, epsilon=0.2)
            logged = Transitions.collect(plant, pd, 1000 * rate, seed + 1, epsilon=0.2).rewards.sum()
            for name, options in ({"Defaults": {}} | ({"Prior of 0": plain} if case == "abs(x)" else {})).items():
                run = Transitions.collect(plant, fitted(data, plant.actions, **options), 1000 * rate, seed + 1)
                away = (np.abs(run.next_obs[:, 0]).reshape(100, -1).max(1) > AWAY).sum()
                runs.setdefault(name, []).append((away, run.rewards.sum() / logged))
        for name, results in runs.items():
            away, cost = np.transpose(results)
            total = f"{away.sum():.0f} of {100 * len(seeds):,}"
            yield rate, case, name, total, spread(cost, 2), (cost > 1).sum()


@numba.njit
def _fill(x: np.ndarray, p: np.ndarray, rng: np.ndarray) -> None:
    x[0] = x[1] = uniform(rng, 20.0, 90.0)


@numba.njit
def _heat(x: np.ndarray, u: np.ndarray, p: np.ndarray, rng: np.ndarray) -> tuple[float, bool]:
    x[0], x[1] = x[0] + (80.0 * u[0] + 20.0 - x[0]) / (20.0 * p[RATE]), x[1] + (x[0] - x[1]) / (60.0 * p[RATE])
    return -abs(x[1] - 60.0), False


def oven(seeds: range) -> Rows:
    """A slow plant that settles by itself, fitted to 30 episodes of a PD controller that explores 20% of the time."""
    yield "Rate, Hz", "Horizon, steps", "Cost relative to the log's", "Seeds worse than the log"

    def pd(obs: np.ndarray) -> float:
        return max(0, min(2, round(1.0 + 0.2 * (60.0 - obs[1]) - 0.04 * (obs[0] - obs[1])))) / 2

    for rate in (1, 10):
        plant = krl.Plant(reset=_fill, step=_heat, n_states=2, actions=(0, 0.5, 1), params=[rate], max_steps=300 * rate)
        runs, steps = [], 30 * plant.max_steps
        for seed in seeds:
            agent = fitted(Transitions.collect(plant, pd, steps, seed, epsilon=0.2), plant.actions)
            logged = Transitions.collect(plant, pd, steps, seed + 1, epsilon=0.2).rewards.sum()
            runs.append(
                (1 / (1 - agent.gamma), Transitions.collect(plant, agent, steps, seed + 1).rewards.sum() / logged)
            )
        horizon, cost = np.transpose(runs)
        yield rate, spread(horizon), spread(cost, 2), (cost > 1).sum()


def online(seeds: range) -> Rows:
    """Through `train`, with no log."""
    yield "Task", "Steps", "Measure", "Result"
    for rate, steps in ((10, 10_000), (100, 50_000)):
        costs = []
        for seed in seeds:
            plant, pd = regulator(seed, rate)
            own = Transitions.collect(plant, pd, steps, seed).rewards.reshape(-1, plant.max_steps).sum(1)
            history = krl.train(agent := KLSPI.for_env(plant, controller=pd, seed=seed), plant, steps, seed)
            final = krl.evaluate(agent, plant, len(own), seed)
            costs.append((final.mean() / own.mean(), history.returns.min() / own.min()))
        for measure, values in zip(("Final cost", "Worst episode while learning"), np.transpose(costs), strict=True):
            title = f"Double integrator at {rate} Hz, from a PD controller"
            yield title, f"{steps:,}", f"{measure}, relative to the PD's", spread(values, 2)
    for name in ("MountainCar-v0", "CartPole-v1", "Acrobot-v1", "Pendulum-v1"):
        plant, returns = task(name), []
        for seed in seeds:
            krl.train(agent := KLSPI.for_env(plant, seed=seed), plant, 30_000, seed)
            returns.append(krl.evaluate(agent, plant, 20, seed).mean())
        yield name, "30,000", "Greedy return", spread(returns)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (chain, logs, acrobot, tanker, safety, oven, online)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=2000)
    given = parser.parse_args()
    for name in given.tables or tables:
        for line, row in enumerate(tables[name](range(given.first, given.first + given.seeds))):
            print(
                "| " + " | ".join(map(str, row)) + " |" + ("" if line else "\n" + "|---" * len(row) + "|"), flush=True
            )
        print()
