"""What the data say about a plant: a Gaussian distribution over functions from the regressors to the change.

    f(x) = weights @ [1, p, k(p @ metric, centres)],   where p is x in standard units

A periodic reading gives p two coordinates, its cosine and its sine.
"""

from typing import Any, NamedTuple

import numpy as np

from onlinekrl.kernels.expansion import Axes, embed_all, n_coordinates
from onlinekrl.kernels.mercer import Kernel, chunks
from onlinekrl.native.memory import Array, saved_arrays

GAUSSIAN = Kernel("gaussian")


def points_of(axes: Axes, x: Array) -> Array:
    """Rows of regressors in standard units."""
    points = np.empty((len(x), n_coordinates(axes)))
    embed_all(axes, np.array(x, float, order="C"), points)
    return points


class Bumps(NamedTuple):
    """The features of the kernel part: Gaussians of unit width on `points @ metric`."""

    metric: Array
    centers: Array
    factor: Array  # The Cholesky factor of the centres' kernel matrix.

    def beside(self, points: Array) -> Array:
        """The points, with the kernel values as further columns."""
        return np.hstack([points, GAUSSIAN(points @ self.metric, self.centers)]) if len(self.centers) else points

    def slopes(self, points: Array, weights: Array) -> Array:
        """The gradient of `weights @ kernel values` at each point."""
        seen = points @ self.metric
        shares = GAUSSIAN(seen, self.centers) * weights
        return (shares @ self.centers - shares.sum(1, keepdims=True) * seen) @ self.metric.T


def no_bumps(size: int) -> Bumps:
    """The kernel part of an affine model on points of this size."""
    return Bumps(np.zeros((size, 0)), np.zeros((0, 0)), np.zeros((0, 0)))


class Settings(NamedTuple):
    """What the evidence chose, from which the next search starts."""

    scales: Array  # This and the next have a row for each reading. See `evidence`.
    choices: Array
    prelude: Array  # See `prelude`.


class Posterior(NamedTuple):
    """One fit. It never changes. Arrays have a row for each reading, in the user's units."""

    axes: Axes
    bumps: Bumps
    settings: Settings
    weights: Array
    roots: Array  # `roots[i] @ roots[i].T` is the covariance of `weights[i]`.
    noise: Array  # The scale of one-step errors.
    load: Array  # At the newest row. Its mean over the rows is zero, or if it jumps, its median.
    load_spread: Array  # The load's standard deviation over the rows.
    rate: Array  # The share of each error by which the load's estimate should move.
    uses_past: Array
    n_rows: int

    @property
    def summary(self) -> str:
        """The fit's form, in a few words."""
        form = f"{self.n_centers} centres" if self.n_centers else "affine"
        past, load = "with" if self.has_past else "no", "drifting" if self.rate.any() else "steady"
        return f"{form}, {past} memory, a {load} load, from {self.n_rows:,} steps"

    @property
    def has_past(self) -> bool:
        """Whether the past matters. If not, f does not depend on the banks at all."""
        return bool(self.uses_past.any())

    @property
    def drift(self) -> Array:
        """The variance of one step of the load."""
        return (self.noise * self.rate) ** 2 / (1.0 - self.rate)

    @property
    def n_centers(self) -> int:
        """The size of the kernel part."""
        return len(self.bumps.centers)

    def features(self, x: Array) -> Array:
        """What the weights multiply, for each row of regressors."""
        return np.hstack([np.ones((len(x), 1)), self.bumps.beside(points_of(self.axes, x))])

    def mean(self, x: Array) -> Array:
        """f, without the load, for each row of regressors."""
        return np.concatenate([self.features(part) @ self.weights.T for part in chunks(x)])

    def std(self, x: Array) -> Array:
        """The standard deviation of f, without the noise, for each row of regressors."""
        return np.concatenate([np.linalg.norm(self.features(part) @ self.roots, axis=2).T for part in chunks(x)])

    def jacobian(self, x: Array) -> Array:
        """The derivative of f at one vector of regressors, as (readings, regressors)."""
        return self.weights @ self._feature_slopes(x)

    def jacobians(self, x: Array, rng: np.random.Generator, count: int, spread: float = 1.0) -> Array:
        """The `jacobian` of each of `count` draws, as (count, readings, regressors)."""
        normal = rng.standard_normal((*self.weights.shape, count))
        return (self.weights + spread * (self.roots @ normal).transpose(2, 0, 1)) @ self._feature_slopes(x)

    def _feature_slopes(self, x: Array) -> Array:
        """The derivatives of `features`, as (features, regressors)."""
        point = points_of(self.axes, x[None])[0]
        moves = np.eye(len(point), len(x)) * self.axes.inverse_width
        for sine, cosine in enumerate(np.flatnonzero(self.axes.period), len(x)):
            turn = 2.0 * np.pi / self.axes.period[cosine]
            moves[cosine, cosine], moves[sine, cosine] = -turn * point[sine], turn * point[cosine]
        slopes = [np.zeros((1, len(x))), moves]
        if self.n_centers:
            metric, centers, _ = self.bumps
            seen = point @ metric
            slopes.append(GAUSSIAN(seen[None], centers).T * (centers - seen) @ (metric.T @ moves))
        return np.vstack(slopes)

    def draw(self, rng: np.random.Generator, spread: float = 1.0) -> "Posterior":
        """One plausible plant, as a posterior whose mean it is. `spread` widens the distribution."""
        normal = rng.standard_normal((*self.weights.shape, 1))
        return self._replace(weights=self.weights + spread * (self.roots @ normal)[..., 0])


def posterior_arrays(posterior: Posterior, prefix: str) -> dict[str, Array]:
    """A posterior's arrays, by name, for a checkpoint."""
    return {name: np.asarray(value) for name, value in saved_arrays(posterior, prefix)}


def read_posterior(arrays: dict[str, Array], prefix: str) -> Posterior:
    """The posterior whose `posterior_arrays` are among these."""
    found: Posterior = _read(Posterior, arrays, prefix)
    (metric, centers, _), size, count = found.bumps, n_coordinates(found.axes), len(found.noise)
    features = 1 + size + len(centers)
    wanted = [(size, centers.shape[-1]), (count, features), (count, features, features)] + [found.axes.period.shape] * 5
    if [array.shape for array in (metric, found.weights, found.roots, *found.axes)] != wanted:
        raise ValueError(f"its arrays {prefix}* do not fit each other")
    return found


def _read(kind: Any, arrays: dict[str, Array], prefix: str) -> Any:
    def field(name: str, inner: Any) -> Any:
        if hasattr(inner, "_fields"):
            return _read(inner, arrays, f"{prefix}{name}.")
        if prefix + name not in arrays:
            raise ValueError(f"its array {prefix}{name} is missing")
        return int(arrays[prefix + name]) if inner is int else np.array(arrays[prefix + name])

    return kind(*(field(name, inner) for name, inner in kind.__annotations__.items()))
