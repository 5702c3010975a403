"""The measurements. Each table is a header, and a function that gives a loop's row, or None if it has none."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import onlinekrl as krl
from loop_bench.cases import Case
from loop_bench.exported import Exported
from loop_bench.known import LQG, MPC, Known
from loop_bench.running import Classic, Learner, Rig, Run, told
from loop_bench.simulators import outside_rig
from onlinekrl.plants.loop import NOISE, RESOLUTION

LAST = 10  # The moves that the final cost is of.
Row = list[Any] | None


@dataclasses.dataclass(eq=False)
class Bench:
    """One loop's runs, each made once."""

    case: Case
    seeds: Sequence[int]
    moves: int
    simulators: bool
    options: dict[str, Any]

    def __post_init__(self) -> None:
        self.plant, self.run = self.case.plant, functools.cache(self._run)

    def agent(self, seed: int, from_pid: bool = True, **options: Any) -> krl.TrueOnlineDHP:
        options |= self.options | ({"controller": self.case.pid()} if from_pid else {})
        plant = self.plant
        limits = plant.action_low, plant.action_high
        return krl.TrueOnlineDHP(plant.observed, *limits, cost=plant.cost, setpoint=plant.start, seed=seed, **options)

    def begin(self, who: str, seed: int, **options: Any) -> Run:
        case, plant = self.case, self.plant
        if who == "PI":
            controller = Classic(case.pid())
        elif who == "LQG":
            controller = LQG(plant, case.make(**case.smooth))
        elif who == "MPC":
            controller = MPC(plant, case.make(**case.smooth), *case.limit)
        else:
            controller = Learner(self.agent(seed, who == "warm", **options), plant)
        outside = self.simulators and case.simulator
        return Run(case, outside_rig(case.simulator, plant, seed) if outside else Rig(plant, seed), controller)

    def _run(self, who: str, seed: int, **options: Any) -> Run:
        return self.begin(who, seed, **options).follow(self.case.setpoints(seed, self.moves))

    def ratios(self, who: str, other: str, last: int | None = LAST, **options: Any) -> list[float]:
        return [self.run(who, seed, **options).cost(last) / self.run(other, seed).cost(last) for seed in self.seeds]

    def holds(self, who: str) -> bool:
        return not any(self.run(who, seed).failed for seed in self.seeds)


def spread(values: Sequence[float], form: str = ".3f") -> str:
    """The median, and the worst."""
    return f"{np.median(values):{form}} ({np.max(values):{form}})"


def count(flags: Sequence[Any]) -> str:
    return f"{np.count_nonzero(flags)}/{len(flags)}"


def references(bench: Bench) -> Row:
    ratios = spread(bench.ratios("LQG", "PI"), ".2f") if bench.holds("PI") else "the PID runs away"
    return [repr(bench.case.pid()), ratios if bench.holds("LQG") else "the LQG runs away"]


def final_cost(who: str, bench: Bench) -> Row:
    if not bench.holds("LQG") or (who == "warm" and not bench.holds("PI")):
        return None
    ratios, runs = bench.ratios(who, "LQG"), [bench.run(who, seed) for seed in bench.seeds]
    falls = max(run.falls for run in runs)
    return [spread(ratios), count(np.less_equal(ratios, 1.05)), count([run.failed for run in runs]), falls]


def handover(bench: Bench) -> Row:
    if not bench.holds("PI"):
        return None
    moves, excess = [], []
    for seed in bench.seeds:
        run = bench.run("warm", seed)
        ours = np.flatnonzero(run.joined("in_charge")) if run.moves else []
        moves.append(ours[0] / bench.plant.hold if len(ours) else np.inf)
        excess.append(100 * (run.overshoot() - bench.run("PI", seed).overshoot()) / bench.case.width)
    whole = bench.ratios("warm", "PI", None)
    return [spread(moves, ".1f"), spread(whole), count(np.less_equal(whole, 1.0)), spread(excess, ".1f")]


def limits(bench: Bench) -> Row:
    """The allowance is the sensor's noise (one deviation, and half a count) plus 1% of that reading's span.

    It counts from the first move that the learned policy begins inside the limit, or else over the last moves.
    """
    if bench.case.limit is None:
        return None
    (reading, limit), plant, known = bench.case.limit, bench.plant, Known(bench.plant)
    high = tuple(limit if i == reading else None for i in range(plant.observed))
    span = np.ptp([known.steady(setpoint).x[reading] for setpoint in bench.case.setpoints(0, 50)])
    allowed = known.sensors[reading, NOISE] + known.sensors[reading, RESOLUTION] / 2 + 0.01 * span
    crossed, ratios = [], []
    for seed in bench.seeds:
        run = bench.run("warm", seed, obs_high=high)
        best = bench.begin("MPC", seed).follow(bench.case.setpoints(seed, bench.moves)[-LAST - 2 :])
        ours = [move.in_charge[0] and move.y[0, reading] <= limit for move in run.moves[:-LAST]]
        since = run.moves[[*ours, True].index(True) :]
        crossed.append(np.inf if run.failed else max(move.y[:, reading].max() for move in since) - limit)
        ratios.append(run.cost(LAST) / best.cost(LAST))
    return [f"{allowed:.3g}", spread(crossed, ".3g"), count(np.less_equal(crossed, allowed)), spread(ratios)]


def _load_step(run: Run, middle: Any) -> tuple[float, float]:
    """Settle, and add a load that would move the reading a third of its span. The IAE, and the offset in % of span."""
    case, plant = run.case, run.case.plant
    ends = [run.known.steady(middle + side * case.width / 6).u[0] for side in (-1, 1)]
    load = abs(ends[1] - ends[0]) if case.kind == "lag" else (plant.action_high - plant.action_low)[0] / 24
    run.follow([middle], 2 * plant.hold).change(load=float(load))
    if run.follow([middle], 3 * plant.hold).failed:
        return np.inf, np.inf
    error = run.moves[-1].y[:, : len(middle)] - middle
    return np.abs(error).sum(), 100 * np.abs(error[-plant.hold :].mean(axis=0)).max() / case.width


def loads(bench: Bench) -> Row:
    if not bench.holds("PI"):
        return None
    middle, results = bench.case.setpoints(0, 50).mean(axis=0), []
    for seed in bench.seeds:
        trained, plant = bench.run("warm", seed), bench.plant
        if trained.failed or not trained.controller.agent.has_policy:
            results.append([(np.inf, np.inf)] * 3)
            continue
        learning, frozen = (copy.deepcopy(trained.controller) for _ in range(2))
        frozen.agent.learning = False
        in_c = Learner(Exported(frozen.agent), plant, trained.moves[-1].u[-1])
        reference = _load_step(bench.begin("PI", seed).follow([middle]), middle)[0]
        results.append(
            np.array([_load_step(trained.fork(c), middle) for c in (learning, frozen, in_c)]) / [reference, 1]
        )
    errors, offsets = np.transpose(results)
    return [*(spread(ratios, ".2f") for ratios in errors), f"{offsets.max():.2f}"]


def changes(bench: Bench) -> Row:
    """The cost of moves 6 to 10 after the change, over that of an LQG that is told of it."""
    case, row = bench.case, []
    for change in ({"gain": 2.0}, {"gain": 0.5}, {"delay": Known(bench.plant).delay + 5}):
        ratios = []
        for seed in bench.seeds:
            trained, setpoints = bench.run("warm", seed), case.setpoints(seed, bench.moves + 10)[-10:]
            ours, best = trained.fork(copy.deepcopy(trained.controller)), bench.begin("LQG", seed)
            ours.change(**change), best.change(**change)
            best.controller.learn(case.make(**change), case.make(**change, **case.smooth), best.rig.x)
            ratios.append(ours.follow(setpoints).cost(5) / best.follow(setpoints).cost(5))
        row.append(f"{spread(ratios, '.2f')}, {count(np.less_equal(ratios, 1.1))}")
    return row


def alarms(bench: Bench) -> Row:
    """After the usual moves: a hold of 40,000 steps, 10,000 steps of moves, and both again."""
    found, returned = [], []
    for seed in bench.seeds:
        trained = bench.run("warm", seed)
        run = trained.fork(copy.deepcopy(trained.controller))
        for setpoints in np.split(bench.case.setpoints(seed + 1, 2 * (10_000 // bench.plant.hold + 2)), 2):
            run.follow(setpoints[:1], 40_000).follow(setpoints[1:])
        found.append(np.inf if run.failed else run.controller.agent.n_changes)
        returned.append(np.inf if run.failed else np.sum(np.diff(run.joined("in_charge").astype(int)) < 0))
    return [f"{np.sum(found):.0f}", f"{np.sum(returned):.0f}"]


def logs(bench: Bench) -> Row:
    """Fit to four moves under the PI, freeze, and make ten other moves.

    The truth for the interval is the frozen controller's cost on the logged moves, over the logged cost.
    """
    if not bench.holds("PI"):
        return None
    ratios, covered, declined = [], [], 0
    for seed in bench.seeds:
        setpoints, agent = bench.case.setpoints(seed, 4 + LAST + 1), bench.agent(seed)
        logged = bench.begin("PI", seed).follow(setpoints[:4])
        obs, actions = logged.joined("obs"), logged.joined("u")
        aims = np.repeat([told(bench.plant, move.target) for move in logged.moves], bench.plant.hold, axis=0)
        result = agent.fit(krl.Transitions(obs[:-1], actions[:-1], None, obs[1:]), setpoint=aims[:-1])
        agent.learning = False
        if not agent.has_policy:
            declined += 1
            continue
        again = Run(bench.case, Rig(bench.plant, seed), Learner(copy.deepcopy(agent), bench.plant))
        covered.append(result.interval[0] <= again.follow(setpoints[:4]).cost() / logged.cost() <= result.interval[1])
        ours = logged.fork(Learner(agent, bench.plant, actions[-1])).follow(setpoints[4:])
        ratios.append(ours.cost(LAST) / bench.begin("LQG", seed).follow(setpoints[3:]).cost(LAST))
    good = np.count_nonzero(np.less_equal(ratios, 1.05))
    return [good, declined, len(ratios) - good, spread(ratios) if ratios else "-", count(covered)]


def kernels(bench: Bench) -> Row:
    if not bench.holds("PI"):
        return None
    alone = [bench.run("warm", seed, kernels=False).cost(LAST) for seed in bench.seeds]
    return [spread([bench.run("warm", seed).cost(LAST) / cost for seed, cost in zip(bench.seeds, alone, strict=True)])]


_FINAL = ["Final cost / LQG", "Within 5%", "Runaways", "Most restarts"]
TABLES: dict[str, tuple[list[str], Callable[[Bench], Row]]] = {
    "references": (["PID", "LQG's cost / PID's"], references),
    "cold": (_FINAL, functools.partial(final_cost, "cold")),
    "warm": (_FINAL, functools.partial(final_cost, "warm")),
    "handover": (["Moves to handover", "Whole run / PI", "No dearer", "Added overshoot, % of span"], handover),
    "limits": (["Allowed", "Crossed by", "Kept", "Cost / MPC"], limits),
    "loads": (["IAE / PI: learning", "Frozen", "float32 C", "Worst offset, % of span"], loads),
    "changes": (["Gain doubles: cost / LQG, within 10%", "Gain halves", "5 more samples of delay"], changes),
    "alarms": (["Alarms", "Returns to the PI"], alarms),
    "logs": (["Within 5%", "Left to the PI", "Neither", "Cost / LQG", "Interval covers"], logs),
    "kernels": (["Final cost / the affine part's"], kernels),
}
