"""Planning on a learned kernel model. docs/dyna.md describes the design."""

from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller, arguments
from onlinekrl.agent.link import Link, send
from onlinekrl.agent.protocol import IDLE, LARGEST_INPUT, Port, new_port
from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.options import build_dictionary
from onlinekrl.learners.dyna import refitting, rules
from onlinekrl.learners.dyna.experience import add_log, new_experience
from onlinekrl.learners.dyna.steps import Steps
from onlinekrl.learners.dyna.world import forecast
from onlinekrl.learners.sarsa import learner as streaming
from onlinekrl.learners.sarsa.state import Sarsa, new_sarsa
from onlinekrl.linear.table import new_table, value_weights
from onlinekrl.native.compiler import compiled
from onlinekrl.native.memory import Array
from onlinekrl.native.random import new_stream
from onlinekrl.task.actions import declare_levels, level_indices
from onlinekrl.transitions import Transitions, check_transitions

MAX_PLANNING, MAX_MEMORY = 1_000_000, 1_000_000
WIDTH_SHARE, KERNEL = 0.0375, {"threshold": 0.9, "cutoff": 0.01}
CAPACITY, SHARE, SMOOTH = 384, 0.075, {"threshold": 0.72}  # The planner's. Coarse kernels do better with overlap.
FEW_INPUTS, FINE_CAPACITY, FINE_SHARE = 2, 1024, 0.025  # With so few, most kernels are 0, and finer ones cost no time.
LAM, STEP_SIZE, PATIENCE = 0.82, 0.35, 3.0
SLOWEST, EPSILON, OPTIMISM = 3.0, 0.05, 0.3  # The explorer keeps these; the planner's follow `planning.mature`.
EXPLORER_CAPACITY, EXPLORER_GAMMA = 160, 0.99
SLICE = 400  # Imagined steps in one call of `plan`, between which the model is refined and Ctrl-C is heard.
FITS_TO_SETTLE, SAMPLES_TO_SETTLE = 30, 300_000  # `fit` refits a log this often, or until it has seen this many steps.


@compiled
def _think(link: Link, steps: int) -> None:
    send(link, IDLE, 0.0, False, False, steps)


def _build_port(options: dict[str, Any], n_actions: int, purpose: int) -> Port:
    port = new_port(options["n_inputs"], 1, n_actions, 0)
    port.rng[:] = new_stream(checks.seed(options["seed"]), purpose)
    return port


def _build_dreamer(options: dict[str, Any], n_actions: int, purpose: int, dictionary: Dictionary) -> Sarsa:
    gamma = checks.number("gamma", options["gamma"], 0.0, 1.0)
    table = new_table(dictionary, n_actions, gamma, LAM, STEP_SIZE, PATIENCE, SLOWEST)
    return new_sarsa(_build_port(options, n_actions, purpose), dictionary, table, EPSILON, 1e300, OPTIMISM)


def _build_planner(options: dict[str, Any], n_actions: int) -> Sarsa:
    few = options["n_inputs"] <= FEW_INPUTS
    kernel = KERNEL | SMOOTH if not few and options["width"] is None else KERNEL
    dictionary = build_dictionary(options | kernel, FINE_SHARE if few else SHARE, widening=streaming.WIDENING)
    return _build_dreamer(options, n_actions, 2, dictionary)


def _build_explorer(options: dict[str, Any], n_actions: int) -> Sarsa:
    options = (
        options | {"gamma": EXPLORER_GAMMA} | ({"capacity": EXPLORER_CAPACITY} if options["width"] is None else {})
    )
    return _build_dreamer(options, n_actions, 3, build_dictionary(options | KERNEL, WIDTH_SHARE))


def _build_direct(options: dict[str, Any], n_actions: int) -> Sarsa:
    """What `TrueOnlineSarsa` would be with these options."""
    defaults = {"lam": streaming.LAM, "step_size": None, "threshold": streaming.THRESHOLD, "cutoff": streaming.CUTOFF}
    return streaming.build_sarsa(defaults | options, _build_port(options, n_actions, purpose=4))


class KernelDyna(Controller):
    """Learns which of a few actions to take in few real steps, by learning a model and practising on it.

    Some real steps seek the edges of the state space and ignore the reward: keep a rig's interlocks.

    Args:
        n_inputs: The count of numbers in an observation.
        actions: A count (the actions are then 0, 1, ...), or the values, each a number or an array.
        planning: The imagined steps that follow each real one. A step's CPU time is about in proportion.
        gamma: The discount.
        curiosity: A factor on the share of real steps spent seeking new states. With 0 the learner is greedy, after
            its first 20 steps.
        memory: The most real steps kept for the model. The oldest go first.
        capacity: The most centres in the policy. None is 1,024 for one or two inputs, and 384 for more.
        width: The policy's kernel width in the user's units: one number, or one for each input. None finds it.
        periods: For each input, its period (2 pi for an angle in radians), or None if it does not wrap.
        seed: The seed of the learner's own random streams.
    """

    def __init__(
        self,
        n_inputs: int,
        actions: Any,
        *,
        planning: int = 350,
        gamma: float = 0.99,
        curiosity: float = 1.0,
        memory: int = 10_000,
        capacity: int | None = None,
        width: Any = None,
        periods: Any = None,
        seed: int | None = None,
    ) -> None:
        options = arguments(locals())
        options["actions"] = levels = declare_levels(actions)
        few = checks.integer("n_inputs", n_inputs, 1, checks.MAX_INPUTS) <= FEW_INPUTS
        sized = options if capacity is not None else options | {"capacity": FINE_CAPACITY if few else CAPACITY}
        core = rules.new_dyna(
            new_port(n_inputs, levels[0].size, len(levels), checks.seed(seed)),
            new_experience(
                n_inputs, checks.periods(periods, n_inputs), checks.integer("memory", memory, 2, MAX_MEMORY)
            ),
            [build(sized, len(levels)) for build in (_build_planner, _build_planner, _build_explorer, _build_direct)],
            checks.integer("planning", planning, 1, MAX_PLANNING),
            checks.number("curiosity", curiosity, 0.0, 1e6),
        )
        super().__init__(core, levels, options)
        _think(self._state.link, 0)  # There is no data, so this only compiles.

    def plan(self, steps: int) -> None:
        """Use idle time: take this many imagined steps, and refine the model. A frozen learner does nothing."""
        steps = checks.integer("steps", steps, 0)
        for left in range(steps if self.learning else 0, 0, -SLICE):
            _think(self._state.link, min(left, SLICE))

    def fit(self, data: Transitions, planning: int = 500_000) -> None:
        """Add recorded steps to the memory, fit the model to it, and take `planning` imagined steps.

        Learning can then go on from `start`. The data must fit in `memory`.
        """
        planning, core = checks.integer("planning", planning, 0), self._core
        log = self._as_log(data)
        if not self.learning:
            raise RuntimeError("the learner is frozen: set learning = True before fit")
        add_log(core.experience, log)
        core.info["first"], core.planner.info["logged"], core.fit.info["phase"] = True, True, refitting.BEGIN
        core.info["credit"] = min(core.info["credit"], 0.0)
        if not self._info["in_episode"]:
            core.x[:] = log.before[0]
        self._info["steps"] += len(data)
        held = min(core.experience.info["steps"], len(core.experience.steps.info))
        settled = core.fit.info["fits"] + min(FITS_TO_SETTLE, 3 + SAMPLES_TO_SETTLE // held)
        while core.fit.info["fits"] < settled:
            _think(self._state.link, 0)
        self.plan(planning)

    def simulate(self, obs: Any, actions: Any) -> Array:
        """The observations that the model expects if `actions` are applied in turn: `obs`, then a row for each."""
        actions = np.atleast_1d(checks.floats("actions", actions))
        indices = level_indices(np.asarray(self._declared), actions) if len(actions) else actions
        path = np.tile(self._single(obs), (len(indices) + 1, 1))
        if not (np.abs(path[0]) <= LARGEST_INPUT).all():
            raise ValueError("the observation must be finite (no NaN or infinity), and at most 1e100 in size")
        forecast(self._core.world.smooth, self._core.world.scratch, indices.astype(np.int64), path)
        return path

    @property
    def model_error(self) -> Array:
        """For each input, the root-mean-square miss of the model's prediction of about the last 200 real steps.

        Each was predicted before it was learned. NaN until there has been a step.
        """
        return np.sqrt(self._core.errors[rules.MISS]) + (0.0 if self._core.info["tested"] else np.nan)

    @property
    def relative_model_error(self) -> Array:
        """`model_error` over the size of the real changes: 0 is exact, and 1 no better than predicting no change."""
        return self.model_error / np.maximum(np.sqrt(self._core.errors[rules.CHANGE]), np.finfo(float).tiny ** 0.5)

    @property
    def exploring(self) -> bool:
        """Whether `step` is now seeking new states, not reward."""
        return self.learning and self.trusts_model and bool(self._core.info["exploring"])

    @property
    def trusts_model(self) -> bool:
        """False while the model is so poor that a learner of real steps alone has taken over."""
        return not self._core.info["doubted"]

    @property
    def weights(self) -> Array:
        """A copy of the policy's weights, shaped (centres, actions), in the order of `centers`."""
        return value_weights(self._core.policy.table, self._core.dictionary)

    def _as_log(self, data: Transitions) -> Steps:
        memory = self._core.experience.steps.info
        check_transitions(data, self.n_inputs)
        if len(data) > len(memory):
            raise ValueError(
                f"the data has {len(data):,} steps, but memory is {len(memory):,}: raise memory, or pass a part"
            )
        log = np.zeros(len(data), memory.dtype)
        log["reward"] = data.rewards
        log["action"], log["terminated"] = level_indices(np.asarray(self._declared), data.actions), data.terminated
        log["first"] = np.r_[True, (data.terminated | data.truncated)[:-1]]
        return Steps(log, data.obs.copy(), data.next_obs.copy())
