"""What the data say about a plant: a Gaussian distribution over functions from the regressors to the change.

    f(x) = weights @ [1, p, k(p @ metric, centres)],   where p is x in standard units

A periodic reading gives p two coordinates, its cosine and its sine.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.kernels.expansion import Axes, embed_all, n_coordinates
from onlinekrl.kernels.mercer import Kernel, chunks
from onlinekrl.native.memory import Array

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
        """The gradients of `weights @ kernel values`, for weights (outputs, centres), as (outputs, points, coordinates)."""
        seen = points @ self.metric
        shares = GAUSSIAN(seen, self.centers) * weights[:, None, :]
        return (shares @ self.centers - shares.sum(2, keepdims=True) * seen) @ self.metric.T


def no_bumps(size: int) -> Bumps:
    """The kernel part of an affine model on points of this size."""
    return Bumps(np.zeros((size, 0)), np.zeros((0, 0)), np.zeros((0, 0)))


class Settings(NamedTuple):
    """What the evidence chose, with a row for each reading. See `evidence`."""

    scales: Array
    choices: Array


class Posterior(NamedTuple):
    """One fit. It never changes. Arrays have a row for each reading, in the user's units."""

    axes: Axes
    bumps: Bumps
    settings: Settings
    weights: Array
    roots: Array  # `roots[i] @ roots[i].T` is the covariance of `weights[i]`.
    noise: Array  # The scale of one-step errors.
    load: Array  # At the newest row. It is zero on average over the rows.
    load_spread: Array  # The load's standard deviation over the rows.
    rate: Array  # The share of each error by which the load's estimate should move.
    uses_past: Array
    n_rows: int

    @property
    def has_past(self) -> bool:
        """Whether the past matters. If not, f does not depend on the banks at all."""
        return bool(self.uses_past.any())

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
        point = points_of(self.axes, x[None])
        slopes, size = self.weights[:, 1 : 1 + point.size], len(x)
        if self.n_centers:
            slopes = slopes + self.bumps.slopes(point, self.weights[:, 1 + point.size :])[:, 0]
        jacobian = slopes[:, :size] * self.axes.inverse_width
        for sine, cosine in enumerate(np.flatnonzero(self.axes.period), size):
            turned = slopes[:, sine] * point[0, cosine] - slopes[:, cosine] * point[0, sine]
            jacobian[:, cosine] = turned * 2.0 * np.pi / self.axes.period[cosine]
        return jacobian

    def draw(self, rng: np.random.Generator, spread: float = 1.0) -> "Posterior":
        """One plausible plant, as a posterior whose mean it is. `spread` widens the distribution."""
        normal = rng.standard_normal((*self.weights.shape, 1))
        return self._replace(weights=self.weights + spread * (self.roots @ normal)[..., 0])
