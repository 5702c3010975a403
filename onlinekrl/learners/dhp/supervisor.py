"""The rare work of a DHP learner, a slice a step: refits, designs, and changes of who is in charge."""

from typing import NamedTuple

import numpy as np

from onlinekrl.learners.dhp import changes, design
from onlinekrl.learners.dhp.design import TRUSTED, UNSURE, Design
from onlinekrl.learners.dhp.installing import RECENT, is_quadratic, latest, put_to_use, watch_by
from onlinekrl.learners.dhp.regulator import Plant, Task, tabled_plant
from onlinekrl.learners.dhp.state import ALARM, CATCH_UP, DHP, GAIN, HISTORY, NOBODY, REQUESTS, TRACK, VISITED
from onlinekrl.learners.dhp.tables import Tables, has_past
from onlinekrl.learners.dhp.trust import Log
from onlinekrl.models import store as stores
from onlinekrl.models.memory import Layout
from onlinekrl.models.model import KernelModel
from onlinekrl.models.posterior import Posterior
from onlinekrl.models.slices import Job, Work, finish
from onlinekrl.native.memory import Array, Record, record, saved_arrays, zeros

NO_MODEL, CHANGED = -1, -2  # Verdicts beside those of `design`.
ENDLESS = 1.0 - 1e-5  # The discount that stands for none. Without one, what no action can reach would cost infinity.
RETRIES = 2  # A policy that is doubted, or on probation, is given up when so many designs in a row are not trusted.
FEWEST = 40  # Steps from which a policy may first take charge.
GETTING_AWAY = 3.0  # A plant that nothing holds is getting away at this many times its cost at the start.
PROBATION = 512  # The most steps of the model's within which a policy is on probation.


class Brief(NamedTuple):
    """All that the design under way depends on and steps may change, and what the last ones found."""

    info: Record
    sizes: Array
    visited: Array
    history: Array
    linearized: Array
    ratios: Array  # The 5th, 50th and 95th percentile of our cost over the standby's, at the last comparison.


class Supervisor:
    """It answers the compiled step's requests. A design is replayed from its `Brief` when a checkpoint is loaded."""

    def __init__(self, core: DHP, layout: Layout, model: KernelModel | None, has_default_discount: bool) -> None:
        self.core, self.layout, self.model, self._has_default_discount = core, layout, model, has_default_discount
        job = {"slices": 0, "seed": 0, "rows": 0, "moves": 0}
        info = record(
            **job,
            verdict=NO_MODEL,
            level=0,
            failures=0,
            streak=0,
            suspected=0,
            probation=0,
            fell=False,
            unstable=False,
            stale=False,
            since=0,
        )
        n, history, linearized = layout.n_inputs, np.zeros_like(core.agenda.history), core.scratch.linearized.copy()
        self.brief = Brief(info, zeros(n), zeros(VISITED + 1, n), history, linearized, np.full(3, np.inf))
        self._job: Job[Design] | None = None

    @property
    def task(self) -> Task:
        """What is to be designed for."""
        core, law = self.core, self.core.law
        flags = min(float(core.info["gamma"]), ENDLESS), bool(law.info["tracking"]), bool(core.info["use_affine"])
        noise = self.fits()[0].noise if self.model and self.model.posterior else 0.0 * law.metric
        limits = core.actuator.low, core.actuator.high, core.actuator.max_change, law.low, law.high
        gradient, hessian = core.objective.gradient, core.objective.hessian
        return Task(self.layout, gradient, hessian, *flags, *limits, self.brief.sizes, noise, is_quadratic(core))

    def plants(self) -> list[Plant]:
        """Those of the tables in use."""
        law = self.core.law
        points = (Tables(*(table[point] for table in law.tables)) for point in range(law.info["points"]))
        return [tabled_plant(self.layout, tables, has_past(law)) for tables in points]

    def answer(self, request: int) -> int:
        """Serve the compiled step."""
        with np.errstate(all="ignore"):
            if request == TRACK:
                self.track()
            elif request % REQUESTS == ALARM:
                self._alarm(request // REQUESTS)
            else:
                if request == CATCH_UP and not self.core.info["ends_at_goal"]:
                    self._note_fall()
                self._work()
                is_urgent = request == CATCH_UP or self._runs_away()
                while is_urgent and (self.core.info["busy"] or self._is_refit_due()):
                    self._work()
        return 0

    def track(self) -> None:
        """Hold a set point from now on."""
        info = self.core.info
        self.core.law.info["tracking"] = True
        if self._has_default_discount:
            info["kernel_discount"], info["gamma"] = info["gamma"] * info["kernel_discount"], 1.0
        self.cancel()
        if plants := self.plants():
            self._install(finish(guarded(design.design_known(self.task, plants, int(self.brief.info["level"])))))

    def believe(self, linearized: Array) -> None:
        """Design at once for a given model's [A B], with the point at which they were taken as a last row."""
        self.core.scratch.linearized[:] = linearized
        self.prepare()
        with np.errstate(all="ignore"):
            self.adopt(finish(self._design()))

    def cancel(self) -> None:
        """Drop the design under way."""
        self._job, self.core.info["busy"] = None, False

    def _note_fall(self) -> None:
        """What is in charge has failed, so the next design is wanted now, from whatever steps there are."""
        store, layout = self.core.scratch.store.info, self.layout
        self.brief.info["fell"], self.brief.info["failures"] = True, RETRIES
        if layout.n_inputs + layout.n_actuators + 1 < store["count"] < FEWEST:
            store["due"] = min(store["due"], store["seen"])

    def _runs_away(self) -> bool:
        """Whether nothing holds a plant that seems unstable, and its cost has grown. Then the work cannot wait."""
        info, probe = self.core.info, self.core.probe.info
        is_loose = info["standby"] == NOBODY and (info["doubted"] or not info["has_policy"])
        return bool(is_loose and self.brief.info["unstable"] and probe["stake"] > GETTING_AWAY * probe["first_stake"])

    def _is_refit_due(self) -> bool:
        store = self.core.scratch.store.info
        return self.model is not None and bool(store["seen"] >= store["due"] and store["count"] >= 2)

    def _work(self) -> None:
        model, info = self.model, self.core.info
        if info["busy"]:
            job, self._job = self._job or Job(self._design()), None  # After an interruption, it begins again.
            if job.advance():
                self.adopt(self._confirmed(job.result))
            else:
                self._job = job
        elif model is None:
            self.prepare()
        else:
            before = model.posterior
            if model.work(filters=bool(self.core.law.info["tracking"])):  # The kernels cannot see the past.
                is_new, is_settled = model.posterior is not before, info["has_policy"] and not info["doubted"]
                self.brief.info["stale"] &= not is_new
                watch_by(self.core, model.fitted)
                is_worth = (is_new or not info["curved"]) and model.core.store.info["count"] >= info["inherited"]
                if is_worth or not is_settled:
                    self.prepare()

    def prepare(self) -> None:
        """Write the brief of a design, which the next steps carry out."""
        core, brief, moves = self.core, self.brief, int(self.core.info["moves"])
        seen, steps, axes = int(core.scratch.store.info["seen"]), core.port.info["steps"], core.dictionary.scale.axes
        brief.info["rows"], brief.info["moves"] = core.scratch.store.info["count"], min(moves, VISITED)
        brief.info["seed"] = int(core.port.rng[0]) >> 1
        brief.visited[:] = np.vstack([np.roll(core.agenda.visited, -moves, 0), core.agenda.aim])
        brief.history[:], brief.linearized[:] = np.roll(core.agenda.history, -seen, 0), core.scratch.linearized
        brief.sizes[:] = 0.5 * (axes["high"] - axes["low"]).clip(0.0)
        core.info["busy"], core.info["due"] = True, steps + max(steps, 8)

    def _design(self) -> Work[Design]:
        return guarded(self._from_given() if self.model is None else self._from_stream(self.model))

    def _from_given(self) -> Work[Design]:
        """A model gives slopes. The drift carries on from the last tables', and the load makes up the rest."""
        layout, (jacobian, (point,)) = self.layout, np.vsplit(self.brief.linearized, [self.layout.n_inputs])
        n, slopes = layout.n_inputs, np.zeros((layout.n_inputs, layout.size))
        slopes[:, :n], slopes[:, layout.n_state :] = jacobian[:, :n] - np.eye(n), jacobian[:, n:]
        yield 200.0
        if plants := self.plants():
            drift = plants[0].drift + plants[0].jacobian @ (point - np.r_[plants[0].reading, plants[0].action])
        else:
            drift = (jacobian @ point - point[:n]) * (self.core.scratch.dynamics.info["address"] == 0)
        plant = Plant(layout, point[:n].copy(), point[n:].copy(), slopes, drift, False)
        return (yield from design.design_known(self.task, [plant], self._first_level()))

    def _from_stream(self, model: KernelModel) -> Work[Design]:
        brief, store, n, size = self.brief, model.core.store, self.layout.n_inputs, self.layout.size
        fits, count, log = self.fits(), int(brief.info["rows"]), None
        yield 100.0
        rows = stores.read(store, np.arange(0, count, 1 + count // 512))[:, :-1]
        if self.core.info["standby"] != NOBODY and not self.core.info["has_policy"]:
            yield 100.0
            last = stores.read(store, np.arange(max(count - HISTORY, 0), count))
            last = last[last[:, -1] > last[-1, -1] - HISTORY]
            history = brief.history[(last[:, -1] - last[-1, -1] - 1).astype(int)]
            log = Log(
                last[:, :size],
                last[:, size:-1],
                history[:, :n],
                history[:, n] != 0.0,
                self.core.info["standby"] != GAIN,
            )
        visited, seed = brief.visited[-1 - brief.info["moves"] :], int(brief.info["seed"])
        return (yield from design.design_learned(self.task, fits, visited, rows, self._first_level(), seed, log))

    def fits(self) -> list[Posterior]:
        """The model's fits, the best first. A kernel part from before a change is left out."""
        assert self.model is not None and self.model.posterior is not None and self.model.affine is not None
        best, affine = self.model.posterior, self.model.affine
        return [best, affine] if best is not affine and not self.brief.info["stale"] else [affine]

    def _first_level(self) -> int:
        return max(int(self.brief.info["level"]) - 1, 0) if self.core.info["has_policy"] else 0

    def _confirmed(self, found: Design) -> Design:
        """A first trust must be repeated, from enough steps: a few can fit a plant that is about to turn round.

        A plant that nothing holds cannot wait if it falls or drifts away, and need not if it has no set point.
        """
        info, brief = self.core.info, self.brief.info
        brief["streak"] = brief["streak"] + 1 if found.verdict == TRUSTED and not info["has_policy"] else 0
        if not brief["streak"] or self.model is None:
            return found
        is_alone = info["standby"] == NOBODY
        if is_alone and (brief["fell"] or self._drifts(found) or not self.core.law.info["tracking"]):
            return found
        fewest = FEWEST * (2 if is_alone else 1)  # A probe alone shows the slow response late.
        return found if brief["streak"] > 1 and brief["rows"] >= fewest else found._replace(verdict=UNSURE)

    def _drifts(self, found: Design) -> bool:
        """Whether the plant designed for, left alone, would not have come back after 128 steps."""
        a = tabled_plant(self.layout, found.tables[0], found.has_past).a
        return not abs(np.linalg.matrix_power(a, 128).trace()) <= 0.9

    def adopt(self, found: Design) -> None:
        """Put a design in charge if it is trusted. If not, it only serves to estimate the load until one is.

        Until the steps have doubled, a policy is on probation: designs that are not trusted bring the standby back.
        """
        core, info, brief = self.core, self.core.info, self.brief.info
        is_trusted, seen = found.verdict == TRUSTED, core.scratch.store.info["count"]
        self.cancel()
        if found.ratios is not None:
            self.brief.ratios[:] = np.percentile(found.ratios.clip(max=1e300), [5.0, 50.0, 95.0])
        if found.tables and not is_trusted and info["standby"] == NOBODY:
            brief["unstable"] = self._drifts(found)
        brief["failures"] = 0 if is_trusted else brief["failures"] + 1
        if info["has_policy"] and brief["failures"] >= RETRIES and (info["doubted"] or seen < brief["probation"]):
            self._step_down()
        is_last_resort = brief["fell"] and info["standby"] == NOBODY and found.tables  # The probe alone has failed.
        if is_trusted or not info["has_policy"]:
            brief["verdict"] = found.verdict
            self._install(found)
        if is_trusted and (info["doubted"] or info["inherited"] or not info["has_policy"]):
            brief["since"], brief["probation"] = (
                core.port.info["steps"],
                min(2 * seen, PROBATION) * (info["standby"] != NOBODY),
            )
            info["easing"] = info["standby"] != NOBODY and core.port.info["in_episode"]
            changes.restart(core.watch)
        if is_trusted:
            info["has_policy"], info["doubted"], info["inherited"] = True, False, 0
            brief["fell"] = False
        elif is_last_resort and not info["has_policy"]:
            info["has_policy"], info["doubted"], brief["failures"] = True, True, RETRIES

    def _install(self, found: Design) -> None:
        put_to_use(self.core, self.layout, found, self.brief.sizes)
        if found.tables:
            self.brief.info["level"] = found.level

    def _alarm(self, steps: int) -> None:
        """The latest `steps` are of another plant, unless an unproven kernel fit is as bent, or in as much doubt."""
        assert self.model is not None
        core, brief, fits = self.core, self.brief.info, self.fits()
        if len(fits) > 1 and not changes.is_proven(core.watch):
            x, changed = latest(core, min(steps, RECENT // 2))
            bent, straight = (fit.mean(x) for fit in fits)
            doubt = (fits[0].std(x) ** 2).mean(0) + (bent - straight).var(0)
            if ((changed - bent).var(0) <= changes.SURE * doubt + 4.0 * fits[0].noise ** 2).all():
                changes.excuse(core.watch)
                return
        trials = core.watch.info["trials"]
        if len(fits) > 1 and changes.is_proven(core.watch) and not 0 <= trials - brief["suspected"] <= 1:
            brief["suspected"], core.watch.info["steepest"] = trials, 0.0  # Once may be a corner that it has not seen.
            changes.excuse(core.watch)
            return
        self.cancel()
        brief["suspected"] = 0
        self.model.forget(steps)
        core.watch.info["changes"] += 1
        changes.restart(core.watch)
        core.visits[:] = 0.0
        brief["verdict"], brief["since"], brief["failures"], core.info["inherited"] = (
            CHANGED,
            core.port.info["steps"],
            0,
            0,
        )
        core.info["doubted"] = brief["stale"] = True
        if core.info["standby"] != NOBODY:
            self._step_down()

    def _step_down(self) -> None:
        info = self.core.info
        self.core.probe.wave[:] = self.core.probe.info["age"] = self.core.probe.info["left"] = 0
        info["has_policy"], info["doubted"], info["easing"] = False, False, info["standby"] != NOBODY

    def arrays(self) -> dict[str, Array]:
        """Everything that learning changes outside the compiled state, by name."""
        self.brief.info["slices"] = self._job.done if self._job else 0
        learned = {f"model.{name}": array for name, array in self.model.arrays().items()} if self.model else {}
        return dict(saved_arrays(self.brief, "brief.")) | learned

    def restore(self, arrays: dict[str, Array]) -> None:
        """Take on these `arrays`, after the compiled state has."""
        for name, target in saved_arrays(self.brief, "brief."):
            if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (target.shape, target.dtype):
                raise ValueError(f"its array {name} is missing or has the wrong form")
            target[...] = arrays[name]
        if self.model:
            self.model.restore({name[6:]: array for name, array in arrays.items() if name.startswith("model.")})
        with np.errstate(all="ignore"):
            self._job = Job(self._design(), int(self.brief.info["slices"])) if self.core.info["busy"] else None


def guarded(work: Work[Design]) -> Work[Design]:
    """A design whose numbers fail has no tables."""
    try:
        found = yield from work
    except np.linalg.LinAlgError:
        return Design([], UNSURE)
    is_finite = all(np.isfinite(table).all() for tables in found.tables for table in tables)
    return found if is_finite else Design([], UNSURE)
