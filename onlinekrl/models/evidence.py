"""Bayesian linear regression for one reading at a time, with every setting chosen by the marginal likelihood.

The features fall in blocks: each reading, each action, each bank, and the kernel part. A block's weights have the prior
covariance `noise**2 * exp(scale) * K`, where K is 1, a prior of `priors`, or the inverse of the centres' kernel matrix.
With the noise maximised out, minus twice the log of the evidence is

    cost = rows * log(misfit) + log det(products + precision) - log det(precision) + the load's log det

Scales move by MacKay's fixed point. The other settings, the `Choices`, move by coordinate search.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.models.choices import COUNTS, RATE_OF_JUMPS, RATES, Choices
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import Bumps
from onlinekrl.models.priors import prior_roots
from onlinekrl.models.samples import GROSS, Samples, Sums, add_up
from onlinekrl.models.slices import Work
from onlinekrl.native.memory import Array

NEGLIGIBLE = 1e-4  # A misfit under this share of the change's variance earns no further structure.
SURE = 6.0  # The fall in cost that further structure must bring: odds of 20 to 1.
_FILTERED = 3.0  # Filtering a sensor's white noise divides the misfit by less than this.
_LEAST_SCALE, _MODEST_SCALE, _MOST_SCALE = -9.0, 3.0, 27.0
_DOUBT = 0.05  # Times a negative scale squared, it is added to the cost, so that few rows never prove a block idle.
_JITTER = 1e-13
_EXACT = 1e-8  # A misfit under this share of the change's variance is only rounding.
_SETTLED = 0.3  # A smaller fall in cost ends a search.
_MOST_ROUNDS = 12


@functools.cache
def lapack() -> Any:
    """SciPy's LAPACK, which is slow to import."""
    from scipy.linalg import lapack

    return lapack


class Solution(NamedTuple):
    """One reading's regression under given settings."""

    cost: float
    choices: Choices
    scales: Array
    factor: Array  # Cholesky's, of `products + precision`.
    projected: Array  # The factor's inverse, times the features' products with the change.
    misfit: float  # The squared errors, plus the weights' squared length under the prior.
    total: float  # The misfit of no weights at all.


class Regression:
    """The evidence for any settings, on one set of samples and features."""

    def __init__(self, layout: Layout, samples: Samples, bumps: Bumps) -> None:
        self._wants_state = not samples.filters and bool(len(bumps.centers) or layout.periods.any())
        self.layout, self.samples, self.bumps = layout, samples, bumps
        self.rows, self.size = len(samples.points) - 1, samples.points.shape[1] + len(bumps.centers)
        banks, signals = [*layout.changes, *layout.actions], layout.n_inputs + layout.n_actuators
        self._block = np.full(self.size, 2 * signals)
        self._block[: layout.n_inputs] = np.arange(layout.n_inputs)
        self._block[layout.n_state : layout.size] = np.arange(layout.n_inputs, signals)
        self._block[layout.size : samples.points.shape[1]] = np.flatnonzero(layout.periods)
        for k, bank in enumerate(banks):
            self._block[bank] = signals + k
        self._columns = (
            np.delete(np.arange(self.size), layout.past),
            np.arange(self.size),
        )  # By `Choices.past`.
        self._blocks = [self._block[columns] for columns in self._columns]
        self._counts = [np.bincount(blocks, minlength=2 * signals + 1) for blocks in self._blocks]
        self._kernels, self._kernel_log_det = bumps.factor @ bumps.factor.T, 2.0 * np.log(bumps.factor.diagonal()).sum()
        self._has_gross = samples.weights.min() < GROSS
        self._sums: dict[tuple[int, int], Sums] = {}
        self._systems: dict[Choices, tuple[Array, Array]] = {}

    def sums(self, choices: Choices) -> Work[Sums]:
        """For the load of these choices."""
        if (load := (choices.rate, choices.jumps)) not in self._sums:
            self._sums[load] = yield from add_up(self.samples, self.bumps, RATES[choices.rate], bool(choices.jumps))
        return self._sums[load]

    def _prior_root(self, choices: Choices) -> Array:
        """Turns independent weights of unit variance into those of the banks."""
        layout, root = self.layout, np.zeros((self.layout.n_state, self.layout.n_state))
        for bank in layout.changes:
            root[bank, bank] = prior_roots(layout.change_poles)[choices.change_rough, choices.change_decay]
        for bank in layout.actions:
            root[bank, bank] = prior_roots(layout.action_poles)[choices.action_rough, choices.action_decay]
        return root[layout.past, layout.past]

    def _system(self, choices: Choices) -> Work[tuple[Array, Array]]:
        """The products of the features in use, with each other and with the changes, under a white prior."""
        key = choices if choices.past else Choices(0, choices.rate, choices.jumps)
        if key not in self._systems:
            products, past = (yield from self.sums(choices)).products, self.layout.past
            yield 15.0 + self.size * (self.size + choices.past * (past.stop - past.start) ** 2 / 8) / 1200
            if choices.past:
                root, products = self._prior_root(choices), products[: self.size].copy()
                products[:, past] = products[:, past] @ root
                products[past] = root.T @ products[past]
                square, right = products[:, : self.size], products[:, self.size :]
            else:
                products = products[self._columns[0]]
                square, right = products[:, self._columns[0]], products[:, self.size :]
            if len(self._systems) * square.size > 2**20:
                self._systems.clear()
            self._systems[key] = np.asfortranarray(square), right
        return self._systems[key]

    def solve(self, output: int, choices: Choices, scales: Array) -> Work[Solution]:
        """The regression of one reading's change. Its cost is infinite if rounding defeats it."""
        square, right = yield from self._system(choices)
        sums, size, centers = self._sums[choices.rate, choices.jumps], len(square), len(self._kernels)
        yield 25.0 + size * size * (size + 250) / 110_000
        precision, system = np.exp(-scales)[self._blocks[choices.past]], square.copy("F")
        if centers:
            system[-centers:, -centers:] += precision[-1] * self._kernels
            precision[-centers:] = 0.0
        diagonal = system.ravel("F")[:: size + 1]
        diagonal += _JITTER * diagonal + precision
        factor, failed = lapack().dpotrf(system, lower=1, overwrite_a=1)
        total = sums.products[self.size + output, self.size + output] + 1e-20
        if failed:
            return Solution(math.inf, choices, scales, factor, right[:, output], total, total)
        projected = lapack().dtrtrs(factor, right[:, output], lower=1)[0]
        misfit = max(total - projected @ projected, 0.0) + _JITTER * total
        counts = self._counts[choices.past]
        doubted = np.minimum(scales, 0.0)[counts > 0]
        log_det = 2.0 * np.log(factor.diagonal()).sum() + counts @ scales - self._kernel_log_det + sums.log_det
        cost = self.rows * math.log(misfit) + log_det + _DOUBT * (doubted @ doubted)
        return Solution(cost, choices, scales, factor, projected, misfit, total)

    def _invert(self, solution: Solution) -> Work[Array]:
        size = len(solution.factor)
        yield 8.0 + size * size * (size + 150) / 70_000
        return lapack().dtrtri(solution.factor, lower=1)[0]

    def _rescaled(self, solution: Solution) -> Work[Array]:
        """MacKay's update: each block's scale becomes its weights' squared length over the count that the data fix."""
        inverse, scales, centers = (yield from self._invert(solution)), solution.scales, len(self._kernels)
        yield 35.0 + len(inverse) ** 2 / 3000 + centers**3 / 25_000
        weights, variances = solution.projected @ inverse, np.einsum("ij,ij->j", inverse, inverse)
        if centers:
            weights[-centers:] = weights[-centers:] @ self.bumps.factor
            variances[-centers:] = np.square(inverse[-centers:, -centers:] @ self.bumps.factor).sum(0)
        blocks, counts, prior = self._blocks[solution.choices.past], self._counts[solution.choices.past], np.exp(scales)
        lengths = np.bincount(blocks, weights * weights, len(scales))
        fixed = np.maximum(counts - np.bincount(blocks, variances, len(scales)) / prior, 1e-9)
        errors = max(solution.misfit - (lengths / prior).sum(), _JITTER * solution.total)
        noise = errors / max(self.rows - fixed.sum(), 0.5)
        wanted = (lengths / noise - 2.0 * _DOUBT * np.minimum(scales, 0.0) * prior + 1e-9 * prior) / fixed
        return np.where(counts > 0, np.log(wanted).clip(_LEAST_SCALE, _MOST_SCALE), scales)

    def tune(self, output: int, choices: Choices, scales: Array, free: tuple[str, ...] = ()) -> Work[Solution]:
        """The best solution near these settings, moving the scales and the choices named in `free`."""
        if not self._has_gross:
            choices, free = choices._replace(jumps=0), tuple(name for name in free if name != "jumps")
        best = yield from self.solve(output, choices, scales)
        while best.cost == math.inf and best.scales.max() > _LEAST_SCALE:
            best = yield from self.solve(output, choices, np.minimum(best.scales, best.scales.max() - 5.0))
        for _ in range(_MOST_ROUNDS):
            best = yield from self._tune_scales(output, best)
            before = best.cost
            for name in free:
                best = yield from self._tune_choice(output, best, name)
            if best.cost > before - _SETTLED:
                break
        return best

    def _tune_scales(self, output: int, best: Solution) -> Work[Solution]:
        for _ in range(_MOST_ROUNDS):
            scales, before = (yield from self._rescaled(best)), best.cost
            trial = yield from self.solve(output, best.choices, scales)
            if trial.cost > before + _SETTLED:  # The update overshot.
                trial = yield from self.solve(output, best.choices, 0.7 * best.scales + 0.3 * scales)
            best = trial if trial.cost < before else best
            if best.cost > before - _SETTLED:
                break
        return best

    def _tune_choice(self, output: int, best: Solution, name: str) -> Work[Solution]:
        start = getattr(best.choices, name)
        for onward in (range(start + 1, getattr(COUNTS, name)), range(start - 1, -1, -1)):
            for value in onward:
                trial = yield from self.solve(output, best.choices._replace(**{name: value}), best.scales)
                if not self.worth(trial) < self.worth(best):
                    break
                best = trial
            if getattr(best.choices, name) != start:
                break
        return best

    def worth(self, solution: Solution, floor: float = NEGLIGIBLE) -> float:
        """The cost by which structures are compared: it gives no credit for shrinking a negligible misfit."""
        return (
            solution.cost
            + self.rows * math.log1p(floor * self.rows / solution.misfit)
            + solution.choices.rate
            + SURE * solution.choices.jumps
        )

    def _other_starts(self, found: Choices) -> Iterator[Choices]:
        """Ways out of two dead ends: decays that early rows chose, and a memory that mimics a jumping load."""
        if not len(self._kernels):
            if found != (usual := Choices(*found[:3])):
                yield usual
            if self._has_gross and not found.jumps:
                yield Choices(past=1, rate=RATES.index(RATE_OF_JUMPS), jumps=1)

    def choose(self, output: int, choices: Choices, scales: Array) -> Work[Solution]:
        """The best solution for one reading. The past must earn its place."""
        # From few rows, a search could miss that the plant is exactly linear.
        if self.rows > len(self._columns[0]) and not len(self._kernels):
            flat = np.where(self._counts[0] > 0, _MOST_SCALE, scales)
            exact = yield from self.solve(output, choices._replace(past=0, rate=0, jumps=0), flat)
            if exact.misfit < _EXACT * exact.total:
                return exact
        plain = yield from self.tune(output, choices._replace(past=0), scales, ("jumps", "rate"))
        if plain.misfit < NEGLIGIBLE * self.rows:
            return plain
        full = yield from self.tune(output, choices._replace(past=1), scales, Choices._fields[1:])
        for start in self._other_starts(full.choices):
            fresh = yield from self.tune(output, start, np.minimum(full.scales, _MODEST_SCALE))
            if fresh.cost < full.cost:
                full = yield from self.tune(output, fresh.choices, fresh.scales, Choices._fields[1:])
        if self._wants_state and plain.misfit < _FILTERED * full.misfit:
            return plain
        return full if self.worth(full) < self.worth(plain) - SURE else plain

    def weights(self, solution: Solution) -> Work[tuple[Array, Array]]:
        """The mean of all the features' weights, and a square root of their covariance over the noise's variance."""
        inverse, past = (yield from self._invert(solution)), self.layout.past
        yield 20.0 + self.size * (self.size + (past.stop - past.start) ** 2 / 16) / 1200
        root = np.zeros((self.size, len(inverse)))
        root[self._columns[solution.choices.past]] = inverse.T
        if solution.choices.past:
            root[past] = self._prior_root(solution.choices) @ root[past]
        return root @ solution.projected, root
