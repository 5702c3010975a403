"""Every learner through every interface, beside its best alternative. It ends with the worst ratios.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python profiling/everything.py [LEARNER ...] [jobs]

docs/results/speed.md describes the method.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import contests
import gymnasium as gym
import klspi_speed
import numba
import numpy as np
import read_csv
import sarsa_peers
import startup
from sarsa_speed import compiled_episode, python_episode
from scipy.signal import lfilter
from timing import print_table, race, spiral

import onlinekrl as krl
from onlinekrl.agent.base import Controller
from onlinekrl.native.memory import Array
from onlinekrl.task.actions import Bounds

Job = Callable[[], object]

SIZES = {  # Inputs, discrete actions (0 for none) and centres. The last of each is the learner's limit.
    "TrueOnlineSarsa": (
        contests.sarsa,
        "2,2,32 4,3,256 2,27,1024 6,9,512 12,2,512 12,27,32 12,27,512 4,3,16384 12,27,16384 2,3,262144",
    ),
    "TrueOnlineTD": (contests.sarsa, "2,0,32 12,0,512 12,0,16384 2,0,262144"),
    "ActorCritic": (contests.actor_critic, "2,0,32 4,3,256 12,0,512 12,27,512 4,3,16384 2,0,262144"),
    "KLSPI": (contests.least_squares, "2,2,32 4,3,150 12,27,444 2,2,6000"),
    "KLSTD": (contests.least_squares, "2,0,32 12,0,512 4,0,12000"),
    "TrueOnlineDHP": (contests.dhp, "2,0,32 4,0,128 12,0,128 4,0,4096"),
    "KernelDyna": (contests.dyna, "2,2,32 4,3,256 12,27,256 2,3,262144"),
}
CALLS = ("step", "step, list", "compiled step", "train, Gymnasium", "train, Plant", "act", "act, list", "act, batch")
QUESTIONS = ("values", "novelty", "save", "load")


class Result(NamedTuple):
    """Seconds for one call, or for one row of a batch."""

    case: str
    interface: str
    ours: float
    rival: float

    @property
    def lead(self) -> float:
        """How many times faster ours is."""
        return self.rival / self.ours

    def cells(self) -> list[object]:
        """A row of a table, in microseconds."""
        return [self.case, self.interface, f"{1e6 * self.ours:,.2f}", f"{1e6 * self.rival:,.2f}", f"{self.lead:.1f}x"]


class Replay(gym.Env):
    """An environment that follows a path whatever the action, and so costs next to nothing."""

    def __init__(self, agent: Controller, states: list[Array]) -> None:
        self.states, actions = states, agent.actions
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, states[0].shape, np.float64)
        bounded = isinstance(actions, Bounds)
        self.action_space = (
            gym.spaces.Box(-1.0, 1.0, (1,), np.float64) if bounded else gym.spaces.Discrete(len(actions))
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.t = 0
        return self.states[0], {}

    def step(self, action: Any) -> Any:
        self.t += 1
        return self.states[self.t], -1.0, False, self.t == len(self.states) - 1, {}


@numba.njit
def _rewind(x: Array, p: Array, rng: Array) -> None:
    x[0] = 0.0


@numba.njit
def _tick(x: Array, u: Array, p: Array, rng: Array) -> tuple[float, bool]:
    x[0] += 1.0
    return -1.0, False


@numba.njit
def _look(x: Array, p: Array, rng: Array, obs: Array) -> None:
    for i in range(len(obs)):
        obs[i] = p[int(x[0]) * len(obs) + i]


def replay_plant(agent: Controller, path: Array) -> krl.Plant:
    """`Replay`, compiled."""
    declared = agent.actions
    actions: dict[str, Any] = {"actions": declared}
    if isinstance(declared, Bounds):
        actions = {"action_low": declared.low, "action_high": declared.high}
    shape: dict[str, Any] = {"n_inputs": path.shape[1], "max_steps": len(path) - 1}
    return krl.Plant(reset=_rewind, step=_tick, observe=_look, n_states=1, params=path.ravel(), **shape, **actions)


def each(call: Callable[[Any], object], items: Any) -> Job:
    """The job of making one call for each item."""

    def job() -> None:
        for item in items:
            call(item)

    return job


def learning(contest: contests.Contest, path: Array) -> dict[str, tuple[float, float]]:
    """Seconds for an act-and-learn step through each interface, ours and the best rival's."""
    agent, states, lists, steps = contest.agent, list(path), path.tolist(), len(path) - 1
    ours: dict[str, Job] = {
        "step": lambda: python_episode(agent, states),
        "step, list": lambda: python_episode(agent, lists),
        "compiled step": lambda: compiled_episode(agent.state, path),
    }
    episodes = steps // 20 or 1  # In one call of `train`, whose set-up is timed too.
    if isinstance(agent, Controller):
        for name, env in (("Gymnasium", Replay(agent, states)), ("Plant", replay_plant(agent, path))):
            ours[f"train, {name}"] = partial(krl.train, agent, env, episodes * steps)
    rivals: dict[str, Job] = {str(k): partial(episode, states) for k, episode in enumerate(contest.episodes)}
    seconds = race(ours | rivals, 0.6)
    rival = min(seconds[name] for name in rivals) / steps
    return {name: (seconds[name] / steps / (episodes if "train" in name else 1), rival) for name in ours}


def asking(contest: contests.Contest, path: Array) -> dict[str, tuple[float, float]]:
    """Seconds for each answer of a learner that has learned along the path."""
    agent, _, features, n_outputs = contest
    states, lists, discrete = list(path), path.tolist(), n_outputs > 1
    weights = np.random.default_rng(0).normal(size=(n_outputs, agent.n_centers))
    scale, buffer = 1 / agent.widths, np.empty(agent.n_inputs)
    single = sarsa_peers.gaussians(agent.centers, agent.widths)
    scaled = np.ascontiguousarray((agent.centers * scale).T)
    half = 0.5 * (scaled**2).sum(0)

    def values(x: Array) -> Array:
        return weights.dot(single(x))

    def act(x: Array) -> Any:
        return weights.dot(single(x)).argmax() if discrete else weights.dot(single(x))

    def act_on_list(numbers: list[float]) -> Any:
        buffer[:] = numbers
        return act(buffer)

    def novelty(x: Array) -> float:
        x = x * scale
        gaps = half - x.dot(scaled)
        return abs(x.dot(x) + 2.0 * gaps.item(gaps.argmin())) ** 0.5

    pairs = {"novelty": (each(agent.novelty, states), each(novelty, states))}
    if not isinstance(agent, krl.TrueOnlineDHP):
        pairs["values"] = each(agent.values, states), each(values, states)
    if isinstance(agent, Controller):
        pairs["act"] = each(agent.act, states), each(act, states)
        pairs["act, list"] = each(agent.act, lists), each(act_on_list, lists)
        pairs["act, batch"] = lambda: agent.act(path), lambda: (features(path) @ weights.T).argmax(1)
    return {name: duel(*pair, len(path)) for name, pair in pairs.items()}


def duel(ours: Job, rival: Job, count: int = 1) -> tuple[float, float]:
    """The seconds that two jobs take, for each of their `count` items."""
    seconds = race({"ours": ours, "rival": rival}, 0.08)
    return seconds["ours"] / count, seconds["rival"] / count


def storing(agent: Any, folder: Path) -> dict[str, tuple[float, float]]:
    """Against `numpy.savez` and `numpy.load` of the same arrays, which build no learner."""
    ours, theirs, arrays = folder / "agent.krl", folder / "arrays.npz", agent._arrays()

    def save() -> None:
        with theirs.open("wb") as file:
            np.savez(file, **arrays)
            os.fsync(file.fileno())

    def load() -> None:
        with np.load(theirs) as archive:
            dict(archive)

    return {"save": duel(lambda: agent.save(ours), save), "load": duel(lambda: krl.load(ours), load)}


def learner_rows(name: str, folder: Path, results: list[Result]) -> Iterator[list[object]]:
    """A row for each size of one learner. Each cell also goes to `results`."""
    build, sizes = SIZES[name]
    for n_inputs, n_actions, size in (map(int, size.split(",")) for size in sizes.split()):
        contest = build(n_inputs, n_actions, size)
        passes = {"TrueOnlineDHP": size, "KernelDyna": 1 + contests.PLANNING}.get(name, 1)
        steps = np.clip(2e7 // (size * (n_actions + 1) * passes), 2, 200)  # Fewer where a NumPy step is slow.
        path = spiral(n_inputs)[-1 - int(steps) :]
        seconds = learning(contest, path) | asking(contest, path) | storing(contest.agent, folder)
        shape = [n_inputs, n_actions or "-", f"{contest.agent.n_centers:,}"]
        case = "{}: {} inputs, {} actions, {} centres".format(name, *shape).replace(" - actions,", "")
        found = {interface: Result(case, interface, *pair) for interface, pair in seconds.items()}
        results += found.values()
        cells = {key: f"{1e6 * r.ours:,.{2 if r.ours < 1e-4 else 0}f} ({r.lead:.1f}x)" for key, r in found.items()}
        yield [*shape, *(cells.get(interface, "-") for interface in CALLS + QUESTIONS)]


def numpy_lstd(data: krl.Transitions, features: Callable[[Array], Array]) -> None:
    """LSTD(lambda) on given centres, treating the data as one episode."""
    here, there = features(data.obs), features(data.next_obs)
    here[here < 1e-30], there[there < 1e-30] = 0.0, 0.0
    trace = lfilter([1.0], [1.0, -0.99 * 0.85], here, axis=0)
    np.linalg.solve(trace.T @ (here - 0.99 * there) + 1e-6 * np.eye(here.shape[1]), trace.T @ data.rewards)


def command_seconds(*arguments: object) -> float:
    """The least CPU time of a few runs of Python."""
    spent = []
    for _ in range(4):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        spent.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return min(spent)


def whole_jobs(folder: Path) -> Iterator[Result]:
    """Fitting, reading a log and starting the command line."""
    for n, size in ((3000, 32), (10_000, 150), (5000, 500)):
        data, klspi = klspi_speed.car_transitions(n), klspi_speed.car_agent(size)
        klstd, case = krl.KLSTD(2, capacity=size, width=klspi.widths), f"{n:,} samples, {size} centres"
        iterations, _ = klspi.fit(data).iterations, klstd.fit(data)
        lean = partial(klspi_speed.numpy_fit, data, klspi_speed.numpy_features(klspi), iterations)
        yield Result(f"KLSPI: {case}", "fit", *duel(partial(klspi.fit, data), lean))
        lean = partial(numpy_lstd, data, klspi_speed.numpy_features(klstd))
        yield Result(f"KLSTD: {case}", "fit", *duel(partial(klstd.fit, data), lean))
    data, dyna = klspi_speed.car_transitions(1000), krl.KernelDyna(2, 3, seed=0)
    dyna.fit(data, 20_000)
    episode = sarsa_peers.lean_numpy(sarsa_peers.gaussians(dyna.centers, dyna.widths), dyna.n_centers, 3)
    pair = duel(lambda: krl.KernelDyna(2, 3, seed=0).fit(data, 50_000), lambda: episode(list(data.obs) * 50))
    yield Result("KernelDyna: 1,000 samples, 50,000 imagined steps", "fit", *pair)

    log = folder / "log.csv"
    read_csv.write_log(log, 200_000)
    seconds = race({f.__name__: partial(f, log) for f in (read_csv.ours, read_csv.with_pandas, read_csv.with_loadtxt)})
    yield Result("200,000 rows", "from_csv", seconds.pop("ours"), min(seconds.values()))

    krl.TrueOnlineSarsa(2, 3).save(folder / "agent.krl")
    (folder / "minimal.py").write_text(startup.MINIMAL)
    started = command_seconds("-m", "onlinekrl", "info", folder / "agent.krl"), command_seconds(folder / "minimal.py")
    yield Result("onlinekrl info", "command-line start", *started)


def main(chosen: list[str]) -> None:
    """Print a table for each chosen learner, one of whole jobs, and the worst ratios."""
    results: list[Result] = []
    header = ["Case", "Interface", "Ours, us", "Rival, us", "Lead"]
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen:
            print(f"\n### {'Whole jobs' if name == 'jobs' else name}")
            if name == "jobs":
                results += (jobs := list(whole_jobs(Path(folder))))
                print_table(header, map(Result.cells, jobs))
            else:
                rows = learner_rows(name, Path(folder), results)
                print_table(["Inputs", "Actions", "Centres", *CALLS, *QUESTIONS], rows)
    results.sort(key=lambda result: result.lead)
    for title, kept, most in (("steps and actions", True, 15), ("other ratios", False, 5)):
        group = [result for result in results if (result.interface in CALLS) == kept]
        print(f"\n### The worst {title}\n\n{sum(result.lead < 3 for result in group)} of {len(group)} are under 3x.")
        worst = {(result.case, result.interface[:3] == "act"): result for result in reversed(group)}
        print_table(header, (result.cells() for result in sorted(worst.values(), key=lambda r: r.lead)[:most]))


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {*SIZES, "jobs"}:
        sys.exit(f"choose among {', '.join(SIZES)} and jobs, not {min(unknown)}")
    main(sys.argv[1:] or [*SIZES, "jobs"])
