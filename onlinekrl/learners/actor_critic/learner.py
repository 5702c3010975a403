"""A kernel actor-critic: Gaussian for continuous actions, Gibbs for discrete ones."""

import math
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller, arguments
from onlinekrl.agent.protocol import VALUES, new_port
from onlinekrl.kernels.dictionary import by_center
from onlinekrl.kernels.options import CAPACITY, build_dictionary
from onlinekrl.learners.actor_critic.actor import PER_OUTPUT, WEIGHT
from onlinekrl.learners.actor_critic.rules import describe_policy
from onlinekrl.learners.actor_critic.state import new_actor_critic
from onlinekrl.linear.table import new_table, value_weights
from onlinekrl.native.memory import Array
from onlinekrl.task.actions import Bounds, declare_bounds, declare_levels, is_bounded
from onlinekrl.task.spaces import Interface

WIDTH_SHARE = 0.07  # Of an input's range, until the dictionary is full.
CRITIC_STEP = 0.35  # It does not fall with visits, because the policy that it evaluates keeps changing.
GAUSSIAN_STEP, GIBBS_STEP = 0.012, 0.024
SPREAD, PATIENCE = 1.4, 30.0  # In half-ranges of the action; in visits.
CORRELATION = 0.8


class ActorCritic(Controller):
    """Learns a policy from a reward alone, at every step of a stream.

    `ActorCritic(n_inputs, action_low, action_high)` has continuous actions and a Gaussian policy.
    `ActorCritic(n_inputs, actions)` has discrete actions and a Gibbs policy.

    Args:
        n_inputs: The count of numbers in an observation.
        actions: A count (the actions are then 0, 1, ...), or the values, each a number or an array.
        action_low: The finite lower limit of each continuous action.
        action_high: The upper limits.
        gamma: The discount.
        lam: The trace decay of the critic and the actor.
        step_size: The critic's constant step, relative to the features' squared norm. None is 0.35.
        actor_step: The actor's step. None is 0.012 for a Gaussian policy and 0.024 for a Gibbs one.
        spread: A constant standard deviation of exploration, in the user's units: one number, or one for each action.
            None starts at 0.7 of the action's range, and falls to a fifth of that in states that are often visited.
        learn_spread: Multiply the spread by a learned function of the state, between 0.25 and 2.
        correlation: Of the Gaussian noise from one step to the next.
        capacity: The most centres. A full dictionary replaces its stalest centre and goes on learning.
        width: The kernel width in the user's units: one number, or one for each input. None finds it from the stream.
        periods: For each input, its period (2 pi for an angle in radians), or None if it does not wrap.
        seed: The seed of the learner's own random stream.
    """

    def __init__(
        self,
        n_inputs: int,
        actions: Any = None,
        action_high: Any = None,
        *,
        action_low: Any = None,
        gamma: float = 0.99,
        lam: float = 0.75,
        step_size: float | None = None,
        actor_step: float | None = None,
        spread: Any = None,
        learn_spread: bool = False,
        correlation: float = CORRELATION,
        capacity: int = CAPACITY,
        width: Any = None,
        periods: Any = None,
        seed: int | None = None,
    ) -> None:
        options = arguments(locals())
        declared = _declare(actions, action_low, action_high)
        if isinstance(declared, Bounds):
            options |= {"actions": None, "action_low": declared.low, "action_high": declared.high}
            gaussian, n_actions, usual_step = _gaussian(declared, spread), 0, GAUSSIAN_STEP
            n_outputs = len(gaussian) * (2 if learn_spread else 1)
        elif spread is not None or learn_spread or correlation != CORRELATION:
            raise ValueError("spread, learn_spread and correlation have no effect on discrete actions")
        else:
            options["actions"] = declared
            gaussian, n_actions, usual_step = np.zeros((0, 3)), len(declared), GIBBS_STEP
            n_outputs = 2 * n_actions
        dictionary = build_dictionary(options, WIDTH_SHARE)
        gamma, lam = checks.number("gamma", gamma, 0.0, 1.0), checks.number("lam", lam, 0.0, 1.0)
        alpha = CRITIC_STEP if step_size is None else checks.number("step_size", step_size, 0.0, 1e6, strict=True)
        core = new_actor_critic(
            new_port(n_inputs, declared[0].size, max(n_actions, 1), checks.seed(seed)),
            dictionary,
            new_table(dictionary, 1, gamma, lam, alpha, spare=PER_OUTPUT * n_outputs),
            n_actions,
            gaussian,
            usual_step if actor_step is None else checks.number("actor_step", actor_step, 0.0, 1e6),
            checks.number("correlation", correlation, 0.0, 1.0),
            PATIENCE if spread is None else math.inf,
        )
        super().__init__(core, declared, options)

    @classmethod
    def _action_options(cls, interface: Interface, options: dict[str, Any]) -> dict[str, Any]:
        """Continuous actions stay continuous, unless `levels` or `actions` is given."""
        if isinstance(interface.actions, Bounds) and not options.keys() & {"levels", "actions"}:
            return {"action_low": interface.actions.low, "action_high": interface.actions.high}
        return super()._action_options(interface, options)

    def values(self, obs: Any) -> Any:
        """The return expected while exploring: one for each discrete action, or one number for continuous ones."""
        return self._ask_number(VALUES, obs) if isinstance(self._declared, Bounds) else super().values(obs)

    def probabilities(self, obs: Any) -> Array:
        """The chance of each discrete action while learning, for one observation or a batch."""
        if isinstance(self._declared, Bounds):
            raise TypeError("continuous actions have a spread, not probabilities")
        odds = np.exp(self._policy(obs, len(self._declared)))
        return odds / odds.sum(axis=-1, keepdims=True)

    def spread(self, obs: Any) -> Array:
        """The standard deviation of each continuous action while learning, before it is clipped to its limits."""
        if not isinstance(self._declared, Bounds):
            raise TypeError("discrete actions have probabilities, not a spread")
        low, high = np.array(self._declared, float)
        return self._policy(obs, len(low)) * (high - low) / 2

    @property
    def weights(self) -> Array:
        """A copy of the critic's weights, in the order of `centers`."""
        return value_weights(self._core.table, self._core.dictionary)[:, 0]

    @property
    def actor_weights(self) -> Array:
        """A copy of the weights of the preferences, or of the means scaled to [-1, 1], shaped (centres, actions)."""
        n = len(self._core.odds) + len(self._core.axes)
        return by_center(self._core.dictionary, self._core.table.rows[:, WEIGHT::PER_OUTPUT][:, :n])

    def _policy(self, obs: Any, size: int) -> Array:
        array = self._observations(obs)
        self.novelty(array)  # Refuses an observation that is not finite.
        states = np.array(array, ndmin=2, order="C")
        out = np.empty((len(states), size))
        describe_policy(self._core, states, out)
        return out if array.ndim == 2 else out[0]


def _declare(actions: Any, low: Any, high: Any) -> Array | Bounds:
    """The second positional argument is the lower limits if a third follows it."""
    if (actions is None) == (low is None) or (low is not None and high is None):
        raise TypeError("give either actions, or both action_low and action_high")
    if high is None:
        return declare_levels(actions)
    bounds = declare_bounds(actions if low is None else low, high)
    if not is_bounded(bounds):
        raise ValueError("exploration is scaled to the actions' range: give finite action_low and action_high")
    return bounds


def _gaussian(bounds: Bounds, spread: Any) -> Array:
    """For each action, its limits and its spread in half-ranges."""
    low, high = np.array(bounds, float)
    if spread is None:
        return np.column_stack([low, high, np.full(len(low), SPREAD)])
    given = checks.floats("spread", spread)
    if given.shape not in ((), low.shape) or not ((given > 1e-100) & (given < 1e100)).all():
        raise ValueError(f"spread must be one positive number, or one for each of the {len(low)} actions: {spread!r}")
    return np.column_stack([low, high, 2 * given / (high - low)])
