"""Each learner's greedy policy as tables of numbers, and the pieces of C that read them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from onlinekrl.agent.base import Controller
from onlinekrl.export import loop, pieces
from onlinekrl.kernels import expansion
from onlinekrl.kernels.dictionary import COORDINATES, Dictionary, by_center
from onlinekrl.kernels.gaussian import FAINTEST
from onlinekrl.kernels.nearest import FAR
from onlinekrl.learners.actor_critic.learner import ActorCritic
from onlinekrl.learners.dhp.learner import TrueOnlineDHP
from onlinekrl.learners.dyna.learner import KernelDyna
from onlinekrl.learners.klspi.learner import KLSPI
from onlinekrl.learners.sarsa.learner import TrueOnlineSarsa
from onlinekrl.native.memory import Array
from onlinekrl.task.actions import Bounds


class Part(NamedTuple):
    """C code, and the constants and the sizes that it names."""

    code: str
    tables: dict[str, Any]
    sizes: dict[str, int] = {}  # noqa: RUF012  (It is never changed.)

    def then(self, other: "Part") -> "Part":
        """This part, followed by one that calls it."""
        return Part(self.code + other.code, self.tables | other.tables, self.sizes | other.sizes)


@functools.singledispatch
def translate(agent: Controller) -> Part:
    """All of a frozen learner's `act` and `step`."""
    raise TypeError(f"a {type(agent).__name__} cannot be exported to C")


@translate.register
def _sarsa(agent: TrueOnlineSarsa | KernelDyna) -> Part:
    return _selective(agent._core.dictionary, agent.weights).then(_best(agent))


@translate.register
def _actor_critic(agent: ActorCritic) -> Part:
    features, declared = _selective(agent._core.dictionary, agent.actor_weights), agent.actions
    if isinstance(declared, Bounds):
        return features.then(_clip(agent, *declared)).then(Part(pieces.MEAN + pieces.MEMORYLESS, {}))
    return features.then(_best(agent))


@translate.register
def _dhp(agent: TrueOnlineDHP) -> Part:
    core, law = agent._core, Part(loop.CODE, *loop.constants(agent))
    features = _selective(core.dictionary, by_center(core.dictionary, core.actor.swapaxes(0, 1)) * agent.has_policy)
    return features.then(_clip(agent, core.actuator.low, core.actuator.high)).then(law)


@translate.register
def _klspi(agent: KLSPI) -> Part:
    fitted, info = agent._core.fitted, agent._core.info
    if info["kind"] == expansion.CUSTOM:
        raise ValueError("a kernel of your own cannot be exported to C: use 'gaussian' or 'matern'")
    if info["has_controller"] and not agent.has_policy:
        raise ValueError("your controller is still acting for this agent, which has no policy to export: fit it first")
    axes, points = fitted.axes, fitted.centers.swapaxes(1, 2).reshape(-1, fitted.centers.shape[1])
    tables = {
        "matern": info["kind"] == expansion.MATERN,
        "largest_exponent": expansion._LARGEST_EXPONENT,
        "radius": axes.period / math.tau,
        "origin": axes.origin,
        "lowest": axes.low,
        "highest": axes.high,
        "inverse_width": axes.inverse_width,
        "prior": fitted.prior - fitted.prior[0],
    }
    scores = _rows(points[: agent.n_centers], agent.weights).then(Part(pieces.GAUSSIAN + pieces.EXPANSION, tables))
    return scores.then(_best(agent))


def _selective(d: Dictionary, weights: Array) -> Part:
    tables = {
        "normalize": d.info["normalize"],
        "reach2": d.info["reach2"],
        "horizon2": -2.0 * math.log(FAINTEST),
        "far": FAR,
        "period": d.scale.axes["period"],
        "inverse_width": d.scale.axes["inverse_width"],
    }
    rows = _rows(by_center(d, d.centers[:, COORDINATES:]), weights)
    return rows.then(Part(pieces.WRAP + pieces.GAUSSIAN + pieces.SELECTIVE, tables))


def _rows(centers: Array, weights: Array) -> Part:
    """Centres that all have no weight are left out."""
    count = len(weights) * bool(weights.any())
    sizes = {"N_CENTERS": count, "N_OUTPUTS": weights.shape[1]}
    return Part("", {"centers": centers[:count], "weights": weights[:count]}, sizes)


def _best(agent: Controller) -> Part:
    return Part(pieces.BEST + pieces.MEMORYLESS, {"levels": np.reshape(agent.actions, (len(agent.actions), -1))})


def _clip(agent: Controller, low: Array, high: Array) -> Part:
    return Part(pieces.CLIP, {"low": low, "high": high, "single": agent.actions[0].dtype == np.float32})
