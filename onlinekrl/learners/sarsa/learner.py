"""Kernel true online Sarsa(lambda) for control, and TD(lambda) for prediction."""

import math
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller, Learner, arguments
from onlinekrl.agent.protocol import VALUES, Port, new_port
from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.options import CAPACITY, build_dictionary
from onlinekrl.learners.sarsa import rules  # noqa: F401  (It registers the rules.)
from onlinekrl.learners.sarsa.state import Sarsa, new_sarsa
from onlinekrl.linear.table import Table, new_table, value_weights
from onlinekrl.native.memory import Array
from onlinekrl.task.actions import declare_levels

THRESHOLD, CUTOFF, LAM = 0.84, 0.01, 0.8
WIDENING = (0.025, 1.4)
STEP_SIZE, PATIENCE, SLOWEST = 0.2, 3.5, 10.0
EPSILON, HALF_LIFE = 0.2, 6000.0
BONUS_HALF_LIFE, BONUS_DECAY, LOSS_SHARE = 7000.0, 3e-4, 0.3
SHARING, RARITY = 0.5, 0.3


def build_table(options: dict[str, Any], dictionary: Dictionary, n_actions: int, sharing: float = 0.0) -> Table:
    """Check the options `gamma`, `lam`, `step_size` and `trace`."""
    gamma, lam = (checks.number(name, options[name], 0.0, 1.0) for name in ("gamma", "lam"))
    dutch = checks.choice("trace", options.get("trace", "dutch"), ("dutch", "accumulating")) == "dutch"
    if options["step_size"] is None:
        return new_table(dictionary, n_actions, gamma, lam, STEP_SIZE, PATIENCE, SLOWEST, sharing, dutch, rarity=RARITY)
    step_size = checks.number("step_size", options["step_size"], 0.0, 1e6, strict=True)
    return new_table(dictionary, n_actions, gamma, lam, step_size, math.inf, 1.0, sharing, dutch)


def build_sarsa(options: dict[str, Any], port: Port) -> Sarsa:
    """Check the options of `TrueOnlineSarsa`. Those of exploration, and `sharing`, may be left out."""
    exploration = options.get("exploration", "epsilon-greedy")
    epsilon, temperature, sharing = map(options.get, ("epsilon", "temperature", "sharing"))
    use_gibbs = checks.choice("exploration", exploration, ("epsilon-greedy", "gibbs")) == "gibbs"
    if (epsilon if use_gibbs else temperature) is not None:
        raise ValueError(f"{'epsilon' if use_gibbs else 'temperature'} has no effect with {exploration=}")
    textbook = options["width"] is not None and options["step_size"] is not None
    if sharing is None:
        sharing = 0.0 if textbook else SHARING
    dictionary = build_dictionary(options, widening=WIDENING)
    return new_sarsa(
        port,
        dictionary,
        build_table(options, dictionary, len(port.scratch.values), checks.number("sharing", sharing, 0.0, 1.0)),
        epsilon=EPSILON if epsilon is None else checks.number("epsilon", epsilon, 0.0, 1.0),
        half_life=HALF_LIFE if epsilon is None else 1e300,
        optimism=checks.number("optimism", options.get("optimism", 1.0), 0.0, 1e6),
        temperature=0.0 if temperature is None else checks.number("temperature", temperature, strict=True),
        use_gibbs=use_gibbs,
        overrides_last=not textbook,
        bonus_half_life=BONUS_HALF_LIFE,
        loss_share=LOSS_SHARE,
        bonus_decay=BONUS_DECAY,
        refine=True,
    )


class TrueOnlineSarsa(Controller):
    """Learns which of a few actions to take, at every step of a stream.

    Args:
        n_inputs: The count of numbers in an observation.
        actions: A count (the actions are then 0, 1, ...), or the values, each a number or an array.
        gamma: The discount.
        lam: The trace decay; 0 gives one-step Sarsa.
        step_size: A constant step, relative to the features' squared norm. None slows down where data is plentiful.
        capacity: The most centres. A full dictionary replaces its stalest centre and goes on learning.
        width: The kernel width in the user's units: one number, or one for each input. None finds it from the stream.
        periods: For each input, its period (2 pi for an angle in radians), or None if it does not wrap.
        exploration: "epsilon-greedy" or "gibbs".
        epsilon: A constant chance of a random action. None starts high and falls.
        temperature: A constant Gibbs temperature, in units of value. None follows the TD errors, and falls.
        optimism: The weight of the bonus for what has seldom been tried. It never affects `values` or `act`.
        sharing: The share of the favoured action's updates that reaches the other actions. None is 0 if `width` and
            `step_size` are both numbers, which gives the textbook update, and 0.5 otherwise.
        trace: "dutch" (true online), or "accumulating" for the classical Sarsa(lambda).
        threshold: A state becomes a centre if 2 - 2 k to the nearest centre exceeds this.
        cutoff: A kernel value under this share of the nearest centre's gives no feature.
        normalize: Whether the features are divided by their sum.
        seed: The seed of the learner's own random stream.
    """

    def __init__(
        self,
        n_inputs: int,
        actions: Any,
        *,
        gamma: float = 0.99,
        lam: float = LAM,
        step_size: float | None = None,
        capacity: int = CAPACITY,
        width: Any = None,
        periods: Any = None,
        exploration: str = "epsilon-greedy",
        epsilon: float | None = None,
        temperature: float | None = None,
        optimism: float = 1.0,
        sharing: float | None = None,
        trace: str = "dutch",
        threshold: float = THRESHOLD,
        cutoff: float = CUTOFF,
        normalize: bool = True,
        seed: int | None = None,
    ) -> None:
        options = arguments(locals())
        options["actions"] = levels = declare_levels(actions)
        port = new_port(
            checks.integer("n_inputs", n_inputs, 1, checks.MAX_INPUTS), levels[0].size, len(levels), checks.seed(seed)
        )
        super().__init__(build_sarsa(options, port), levels, options)

    @property
    def weights(self) -> Array:
        """A copy of the weights, shaped (centres, actions), in the order of `centers`."""
        return value_weights(self._core.table, self._core.dictionary)


class TrueOnlineTD(Learner):
    """Predicts the discounted return of whatever policy produces the stream.

    The options are those of `TrueOnlineSarsa`. There are no actions, so `start` and `step` return None.
    """

    def __init__(
        self,
        n_inputs: int,
        *,
        gamma: float = 0.99,
        lam: float = LAM,
        step_size: float | None = None,
        capacity: int = CAPACITY,
        width: Any = None,
        periods: Any = None,
        trace: str = "dutch",
        threshold: float = THRESHOLD,
        cutoff: float = CUTOFF,
        normalize: bool = True,
        seed: int | None = None,
    ) -> None:
        options = arguments(locals())
        dictionary = build_dictionary(options, widening=WIDENING)
        port, table = new_port(n_inputs, 1, 1, checks.seed(seed)), build_table(options, dictionary, 1)
        super().__init__(
            new_sarsa(port, dictionary, table, epsilon=0.0, half_life=1.0, optimism=0.0), np.arange(1), options
        )
        self._choices[0] = None

    def values(self, obs: Any) -> Any:
        """The predicted return: a number for one observation, an array for a batch."""
        return self._ask_number(VALUES, obs)

    @property
    def weights(self) -> Array:
        """A copy of the weights, in the order of `centers`."""
        return value_weights(self._core.table, self._core.dictionary)[:, 0]
