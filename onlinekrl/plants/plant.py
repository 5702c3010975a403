"""A plant as a few pure functions, which training runs without returning to Python."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.native.memory import Array
from onlinekrl.plants.simulation import Simulation, new_simulation
from onlinekrl.task.actions import Bounds, declare_bounds, declare_levels
from onlinekrl.task.spaces import Interface


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plant:
    """A simulator for `train` and `evaluate`. Its functions are `@numba.njit`, or plain ones that Numba can compile.

    They keep no state of their own. `x` is the state, `u` the action and `p` the parameters, all 1-D float64 arrays;
    `rng` is a random stream for `onlinekrl.jit.uniform` and `onlinekrl.jit.normal`.

    Args:
        reset: `(x, p, rng)`; writes a starting state to x.
        step: `(x, u, p, rng) -> (reward, terminated)`; overwrites x with the next state.
        n_states: The length of x.
        actions: A count or the values, if the actions are discrete.
        action_low: The lower limits, if they are continuous.
        action_high: The upper limits.
        params: The numbers in p.
        max_steps: The time limit of an episode, if there is one.
        observe: `(x, p, rng, obs)`; writes what the learner sees to obs. By default it sees x.
        n_inputs: The length of obs, if there is an `observe`.
        periods: For each input, its period, or None if it does not wrap.
        jacobians: `(x, u, p, A, B)`; writes the derivatives of the next state by x and by u to the zeroed matrices A
            and B. `TrueOnlineDHP(model=plant)` uses them, or finite differences of `step` if there are none.
    """

    reset: Callable[..., None]
    step: Callable[..., tuple[float, bool]]
    n_states: int
    actions: Any = None
    action_low: Any = None
    action_high: Any = None
    params: Sequence[float] | Array = ()
    max_steps: int | None = None
    observe: Callable[..., None] | None = None
    n_inputs: int | None = None
    periods: Any = None
    jacobians: Callable[..., None] | None = None

    def __post_init__(self) -> None:
        checks.integer("n_states", self.n_states, 1, 1_000_000)
        if self.max_steps is not None:
            checks.integer("max_steps", self.max_steps, 1)
        if self.observe is None and self.n_inputs not in (None, self.n_states):
            raise ValueError("n_inputs differs from n_states, so the plant needs an observe function")
        if (self.actions is None) == (self.action_low is None and self.action_high is None):
            raise ValueError("a plant needs either actions, or action_low and action_high")
        checks.periods(self.periods, checks.integer("n_inputs", self.observed, 1, 1_000_000))
        checks.floats("params", self.params)
        _ = self.declared

    @property
    def observed(self) -> int:
        """The count of numbers in an observation."""
        return self.n_states if self.n_inputs is None else self.n_inputs

    @property
    def declared(self) -> Array | Bounds:
        """The actions' values, or their bounds."""
        return (
            declare_bounds(self.action_low, self.action_high) if self.actions is None else declare_levels(self.actions)
        )

    @property
    def interface(self) -> Interface:
        """What a learner needs to know of it."""
        return Interface(self.observed, self.declared, self.periods)

    def simulate(self, seed: int | None = None) -> Simulation:
        """Compile the functions, and return a fresh state for the functions of `plants.simulation`."""
        params = np.array(self.params, float).ravel()
        functions = (self.reset, self.step, self.observe)
        return new_simulation(functions, self.n_states, self.observed, params, self.max_steps, checks.seed(seed))
