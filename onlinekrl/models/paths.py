"""Running a fitted model forward, on its own predictions."""

from typing import NamedTuple

import numpy as np

from onlinekrl.models.memory import Layout, Memory, measure, new_memory, push, rest
from onlinekrl.models.posterior import Posterior
from onlinekrl.models.surface import Surface, new_surface, predict, publish
from onlinekrl.native.compiler import batch
from onlinekrl.native.memory import Array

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


def follow_load(posterior: Posterior, errors: Array, starts: Array | None = None) -> tuple[Array, Array]:
    """The load's mean and variance before each row of errors, and after the last, by Kalman's filter.

    It starts afresh, from what the load was like in the fitted rows, at row 0 and wherever `starts` is true.
    """
    means, variances = np.zeros((2, len(errors) + 1, errors.shape[1]))
    noise, variances[0] = posterior.noise**2 + 1e-300, posterior.load_spread**2
    drift = noise * posterior.rate**2 / (1.0 - posterior.rate)
    for t, error in enumerate(errors if posterior.rate.any() else ()):
        if starts is not None and starts[t]:
            means[t], variances[t] = 0.0, variances[0]
        gain = variances[t] / (variances[t] + noise)
        means[t + 1], variances[t + 1] = means[t] + gain * (error - means[t]), gain * noise + drift
    return means, variances


class Runner:
    """Paths of one posterior and of its draws."""

    def __init__(self, layout: Layout, posterior: Posterior) -> None:
        self._layout, self._posterior = layout, posterior
        self._memory, self._surface = new_memory(layout), new_surface(layout, posterior.n_centers)

    def _path(self, plant: Posterior, obs: Array, before: Array, actions: Array, added: Array) -> Array:
        """From rest under the action `before`, through the readings `obs`, and on."""
        path = np.empty((len(actions) + 1, obs.shape[1]))
        path[: len(obs)] = obs
        publish(self._surface, plant)
        rest(self._memory, obs[0], before)
        _run(self._memory, self._surface, actions, len(obs), added, path)
        return path

    def simulate(self, obs: Array, actions: Array, rng: np.random.Generator | None = None) -> Array:
        """The expected path after the readings `obs`, or with `rng` a plausible one, with its own noise and load."""
        if len(obs) > len(actions):
            return obs.copy()
        plant, given = self._posterior.draw(rng) if rng else self._posterior, len(obs) - 1
        added = np.zeros((len(actions), obs.shape[1]))
        self._path(plant, obs, actions[0], actions[:given], added[:given])
        means, variances = follow_load(plant, added[:given])
        added[given:] = means[-1]
        if rng:
            noise, walk = plant.noise * rng.standard_normal((2, *added[given:].shape))
            walk *= plant.rate / np.sqrt(1.0 - plant.rate)
            walk[0] = np.sqrt(variances[-1]) * rng.standard_normal(obs.shape[1])
            added[given:] += noise + walk.cumsum(0)
        return self._path(plant, obs, actions[0], actions, added)

    def respond(self, obs: Array, before: Array, actions: Array, rng: np.random.Generator | None = None) -> Array:
        """The response to `actions`, less `obs`, of a plant that a load holds at rest there under `before`."""
        plant = self._posterior.draw(rng) if rng else self._posterior
        holding = -plant.mean(self._layout.rest(obs, before)[None])
        return self._path(plant, obs[None], before, actions, np.repeat(holding, len(actions), 0)) - obs


def band(mean: Array, paths: list[Array]) -> Band:
    """The band of these plausible paths."""
    return Band(mean, *np.percentile(paths, [5.0, 95.0], axis=0))
