"""Running a fitted model forward, on its own predictions."""

import functools
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from onlinekrl.models.memory import Layout, Memory, measure, new_memory, push
from onlinekrl.models.posterior import Posterior
from onlinekrl.models.surface import Surface, new_surface, predict, publish
from onlinekrl.native.compiler import batch
from onlinekrl.native.memory import Array
from onlinekrl.transitions import Transitions

_LARGEST = 1e100  # Where an unstable model's path stops growing.


class Band(NamedTuple):
    """A path of shape (samples, readings), between the 5th and the 95th percentile of what is plausible."""

    mean: Array
    low: Array
    high: Array


@batch
def _run(memory: Memory, surface: Surface, actions: Array, given: int, added: Array, path: Array) -> None:
    """Fill `path` after its first `given` rows. `added[t]` joins step t's change, and becomes its error."""
    expected = np.empty(path.shape[1])
    for t in range(len(actions)):
        for j in range(actions.shape[1]):
            memory.action[j] = actions[t, j]
        predict(surface, memory.x, expected)
        if t + 1 >= given:
            for i in range(len(expected)):
                path[t + 1, i] = min(max(path[t, i] + expected[i] + added[t, i], -_LARGEST), _LARGEST)
        measure(memory, path[t + 1])
        for i in range(len(expected)):
            added[t, i] = memory.change[i] - expected[i]
        push(memory, path[t + 1])


@functools.cache
def prepare() -> None:
    """Compile a free run, or load it from the cache."""
    layout, nothing = Layout(1, 1), np.zeros((0, 1))
    _run(new_memory(layout), new_surface(layout, 0), nothing, 1, nothing, np.zeros((1, 1)))


def follow_load(posterior: Posterior, errors: Array, starts: Array | None = None) -> tuple[Array, Array]:
    """The load's mean and variance before each row of errors, and after the last, by Kalman's filter.

    It starts afresh, from what the load was like in the fitted rows, at row 0 and wherever `starts` is true.
    """
    means, variances = np.zeros((2, len(errors) + 1, errors.shape[1]))
    noise, variances[0] = posterior.noise**2 + 1e-300, posterior.load_spread**2
    drift = posterior.drift
    for t, error in enumerate(errors if posterior.rate.any() else ()):
        if starts is not None and starts[t]:
            means[t], variances[t] = 0.0, variances[0]
        gain = variances[t] / (variances[t] + noise)
        means[t + 1], variances[t + 1] = means[t] + gain * (error - means[t]), gain * noise + drift
    return means, variances


@batch
def _fading_sums(kicks: Array, kept: Array) -> None:
    """Add to each row the share `kept` of the row before."""
    for t in range(1, len(kicks)):
        for i in range(len(kept)):
            kicks[t, i] += kept[i] * kicks[t - 1, i]


def _future_loads(
    posterior: Posterior, mean: Array, variance: Array, steps: int, rng: np.random.Generator | None
) -> Array:
    """The load from now on. It forgets its value just fast enough to keep the spread that it had in the data."""
    drift = np.minimum(posterior.drift, posterior.load_spread**2)
    loads = np.zeros((steps, len(mean)))
    if rng:
        loads = rng.standard_normal(loads.shape) * np.sqrt(np.vstack([variance, loads[1:] + drift]))
    loads[0] += mean
    _fading_sums(loads, np.sqrt(1.0 - drift / (posterior.load_spread**2 + 1e-300)))
    return loads


class Runner:
    """Paths of one posterior and of its draws."""

    def __init__(self, layout: Layout, posterior: Posterior) -> None:
        self._layout, self._posterior = layout, posterior
        self._memory, self._surface = new_memory(layout), new_surface(layout, posterior.n_centers)
        self._shown: Posterior | None = None

    def _path(self, plant: Posterior, x: Array, obs: Array, actions: Array, added: Array) -> Array:
        """From the regressors `x`, through the readings `obs`, and on."""
        path = np.empty((len(actions) + 1, obs.shape[1]))
        path[: len(obs)] = obs
        if plant is not self._shown:
            publish(self._surface, plant)
        self._shown, self._memory.x[:] = plant, x
        _run(self._memory, self._surface, actions, len(obs), added, path)
        return path

    def resume(self, x: Array, actions: Array, load: Array) -> Array:
        """The expected path from the regressors `x`, under a steady load."""
        added = np.repeat(load[None], len(actions), 0)
        return self._path(self._posterior, x, x[None, : len(load)], np.array(actions, order="C"), added)

    def simulate(self, obs: Array, actions: Array, rng: np.random.Generator | None = None) -> Array:
        """The expected path after the readings `obs`, or with `rng` a plausible one, with its own noise and load."""
        if len(obs) > len(actions):
            return obs.copy()
        plant, given = self._posterior.draw(rng) if rng else self._posterior, len(obs) - 1
        x, added = self._layout.rest(obs[0], actions[0]), np.zeros((len(actions), obs.shape[1]))
        self._path(plant, x, obs, actions[:given], added[:given])
        means, variances = follow_load(plant, added[:given])
        added[given:] = _future_loads(plant, means[-1], variances[-1], len(actions) - given, rng)
        if rng:
            added[given:] += plant.noise * rng.standard_normal(added[given:].shape)
        return self._path(plant, x, obs, actions, added)

    def respond(self, obs: Array, before: Array, actions: Array, rng: np.random.Generator | None = None) -> Array:
        """The response to `actions`, less `obs`, of a plant that a load holds at rest there under `before`."""
        plant = self._posterior.draw(rng) if rng else self._posterior
        x = self._layout.rest(obs, before)
        return self._path(plant, x, obs[None], actions, np.repeat(-plant.mean(x[None]), len(actions), 0)) - obs


def runs(data: Transitions, given: int) -> Iterator[tuple[Array, Array, Array]]:
    """Each episode's readings; the first `given` of them, but at most half; and its actions."""
    for first, end in pairwise([0, *(np.flatnonzero(data.terminated | data.truncated) + 1)]):
        real = np.vstack([data.obs[first], data.next_obs[first:end]])
        yield real, real[: min(given, len(real) // 2)], data.actions[first:end]


def band(mean: Array, paths: ArrayLike) -> Band:
    """The band of these plausible paths."""
    return Band(mean, *np.percentile(np.asarray(paths), [5.0, 95.0], axis=0))
