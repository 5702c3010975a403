"""Learning from a stream: when to refit, what a refit does, and how one that is half done is saved."""

import functools
from typing import NamedTuple

import numpy as np

from onlinekrl import checks
from onlinekrl.kernels.expansion import new_axes
from onlinekrl.models import paths
from onlinekrl.models import store as stores
from onlinekrl.models.choices import first_settings
from onlinekrl.models.evidence import lapack
from onlinekrl.models.fitting import fit_affine, rank_pages
from onlinekrl.models.memory import Layout, Memory, new_memory
from onlinekrl.models.metric import FEWEST_ROWS, QUICK, THOROUGH, fit_kernels
from onlinekrl.models.posterior import GAUSSIAN, Posterior, points_of, posterior_arrays, read_posterior
from onlinekrl.models.priors import prior_roots
from onlinekrl.models.samples import LoadFilter, gather
from onlinekrl.models.slices import Job, Work, finish
from onlinekrl.models.store import FIRST_FIT, PAGE, Store, new_store
from onlinekrl.models.surface import Surface, new_surface, publish
from onlinekrl.native.memory import Array, record, saved_arrays

Fits = tuple[Posterior, Posterior] | None  # The affine fit, and the best.


class Core(NamedTuple):
    """What compiled code needs of a model."""

    memory: Memory
    store: Store
    surface: Surface


@functools.cache
def _prepare(*banks: tuple[float, ...]) -> None:
    """Import, compile and tabulate what a refit needs, so that no step of a control loop has to."""
    lapack()
    for poles in banks:
        prior_roots(poles)
    point = LoadFilter(1, 0.0)(np.zeros((1, 1)), np.zeros(1), np.ones(1))
    GAUSSIAN(points_of(new_axes(np.zeros(1)), point), point)


class Stream:
    """The part of a model that a learner drives. Its step calls `store.record`, and `work` whenever that asks for it.

    A refit begins each time the steps have grown by an eighth, and takes one slice a step. It depends only on the rows
    and the fits that were there when it began, so a checkpoint holds those, and loading replays the slices.
    """

    def __init__(self, layout: Layout, capacity: int, memory: int) -> None:
        self.layout, self._capacity, self._kept = layout, capacity, -(-memory // PAGE)
        self.core = Core(new_memory(layout), new_store(layout, 2 * self._kept * PAGE), new_surface(layout, capacity))
        self._first_kernel = FEWEST_ROWS + 16 * layout.n_inputs  # A try is long, and holds up the affine refits.
        # Step numbers: the first since forgetting, the last refit's, and the next try of a kernel part. A refit under
        # way reads `rows` rows, and has had `slices` slices.
        self._plan = record(
            origin=0, begun=0, kernel_due=self._first_kernel, rows=0, slices=0, kernel_kept=False, filters=True
        )
        self._fits: Fits = None
        self._earlier: Fits = None
        self._job: Job[Array] | None = None
        _prepare(layout.change_poles, layout.action_poles)
        if capacity:
            paths.prepare()

    @property
    def affine(self) -> Posterior | None:
        """The best fit with no kernel part, or None before the first."""
        return self._fits[0] if self._fits else None

    @property
    def posterior(self) -> Posterior | None:
        """The best fit: `affine` itself, unless the evidence keeps a kernel part."""
        return self._fits[1] if self._fits else None

    def work(self, filters: bool = True) -> bool:
        """Do one slice of a refit, of about half a millisecond. Returns whether it gave a new fit.

        Without `filters`, a plant that is not linear keeps the reading as its state, unless some of that is hidden.
        """
        plan, info, before = self._plan, self.core.store.info, self._fits
        if self._job is None:
            if info["seen"] < info["due"] or info["count"] < 2:
                return False
            plan["begun"], plan["rows"], self._earlier = info["seen"], info["count"], before
            plan["filters"] = filters
        job, self._job = self._job or Job(self._next_refit()), None  # After an interruption, it begins again.
        if job.advance():
            self._close(job.result, job.done)
        else:
            self._job = job
        return self._fits is not before

    def refit(self) -> None:
        """Fit all the rows held, now, with a full search for the kernel part."""
        self.absorb(np.empty((0, self.core.store.pages.shape[2] - 1)))

    def absorb(self, rows: Array) -> None:
        """Add rows of `[regressors | change]` and refit, on all of them. Only the most telling are kept afterwards."""
        store, before = self.core.store, self._fits
        held, seen = int(store.info["count"]), int(store.info["seen"])
        if held + len(rows) < 2:
            raise ValueError(f"a model needs at least 2 steps to fit, but it has {held + len(rows)}")
        whole = new_store(self.layout, held + len(rows))
        stores.append(whole, stores.read(store, np.arange(held)))
        stores.append(whole, np.c_[rows, seen + np.arange(len(rows))])
        try:
            dropped = finish(self._refit(whole, held + len(rows), before, with_kernel=True, thorough=True))
        except BaseException:
            self._set_fits(before)
            raise
        stores.drop_pages(whole, dropped)
        store.info["count"], store.info["seen"] = 0, seen + len(rows)
        stores.append(store, stores.read(whole, np.arange(whole.info["count"])))
        self._plan["begun"], self._plan["kernel_due"], self._job = store.info["seen"], 0, None
        self._close(dropped[:0], 0)

    def forget(self, keep: int = 0) -> None:
        """Drop all rows but the newest `keep`, as after a change of the plant. The old fit stays until the next."""
        info, keep = self.core.store.info, checks.integer("keep", keep, 0)
        stores.keep_newest(self.core.store, min(keep, self._kept * PAGE))
        origin, self._job = info["seen"] - info["count"], None
        self._plan["origin"], self._plan["kernel_due"] = origin, origin + self._first_kernel
        info["due"], self._plan["kernel_kept"] = origin + FIRST_FIT, False

    def _next_refit(self) -> Work[Array]:
        with_kernel = bool(self._plan["begun"] >= self._plan["kernel_due"])
        return self._refit(self.core.store, int(self._plan["rows"]), self._earlier, with_kernel, thorough=False)

    def _refit(self, store: Store, rows: int, earlier: Fits, with_kernel: bool, thorough: bool) -> Work[Array]:
        """Fit the first `rows` rows, publishing each fit as it comes. The result is the pages to drop."""
        layout = self.layout
        samples = (yield from gather(layout, store, rows))._replace(filters=bool(self._plan["filters"]))
        affine, samples = yield from fit_affine(
            layout, samples, earlier[0].settings if earlier else first_settings(layout)
        )
        # An earlier kernel part stays until it is refitted, unless `forget` has since dropped the rows that it fitted.
        best = earlier[1] if earlier and earlier[1].n_centers and self._plan["kernel_kept"] else affine
        yield 80.0
        self._set_fits((affine, best))
        if with_kernel:
            best = yield from fit_kernels(
                layout, store, samples, (affine, best), self._capacity, THOROUGH if thorough else QUICK
            )
            if best is not self.posterior:
                yield 120.0
                self._set_fits((affine, best))
        if rows // PAGE <= self._kept:
            return np.empty(0, int)
        judge = best if with_kernel else affine
        return (yield from rank_pages(samples, judge, rows // PAGE, self._kept // 4))[: -self._kept]

    def _set_fits(self, fits: Fits) -> None:
        self._fits = fits
        if fits:
            publish(self.core.surface, fits[1])

    def _close(self, dropped: Array, slices: int) -> None:
        """End a refit, and plan the next. A large model waits longer, until it works on only one step in 32."""
        plan, store, kept = self._plan, self.core.store, self._kept * PAGE
        age = plan["begun"] - plan["origin"]
        if len(dropped):
            stores.drop_pages(store, dropped)
        wait, rest = max(min(age // 8, 3 * kept // 4), 3), slices * min(age // 256, 32)
        if plan["begun"] < plan["kernel_due"]:
            store.info["due"] = plan["begun"] + max(wait, rest)
        else:
            plan["kernel_kept"] = has_kernel = self._fits is not None and self._fits[1].n_centers > 0
            store.info["due"] = plan["begun"] + wait
            plan["kernel_due"] = plan["begun"] + max(
                min(age // 2 if has_kernel and age < kept else age, 16 * kept), rest, 4 * slices
            )
        self._earlier = None

    def arrays(self) -> dict[str, Array]:
        """Everything that learning changes, by name."""
        self._plan["slices"] = self._job.done if self._job else 0
        arrays = dict(saved_arrays(self.core.memory, "memory.")) | dict(saved_arrays(self.core.store, "store."))
        fits = self._earlier if self._job else self._fits
        for name, fit in zip(("affine.", "kernel."), fits or (), strict=False):
            if name == "affine." or fit.n_centers:
                arrays |= posterior_arrays(fit, name)
        return arrays | {"plan": self._plan.base}

    def restore(self, arrays: dict[str, Array]) -> None:
        """Take on the `arrays` of a model that was built with the same options."""
        fixed = *saved_arrays(self.core.memory, "memory."), *saved_arrays(self.core.store, "store.")
        for name, target in (*fixed, ("plan", self._plan.base)):
            if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (target.shape, target.dtype):
                raise ValueError(f"its array {name} is missing or has the wrong form")
            target[...] = arrays[name]
        stores.check(self.core.store)
        fits = [read_posterior(arrays, name) for name in ("affine.", "kernel.") if name + "weights" in arrays]
        self._set_fits((fits[0], fits[-1]) if fits else None)
        self._earlier, self._job = self._fits, None
        if self._plan["slices"]:
            self._job = Job(self._next_refit(), int(self._plan["slices"]))
