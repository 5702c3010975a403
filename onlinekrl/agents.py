"""The control learners by the names that sweeps and the command line use."""

from collections.abc import Collection
from typing import Any

from onlinekrl.learners.actor_critic import ActorCritic
from onlinekrl.learners.base import Controller
from onlinekrl.learners.dhp import TrueOnlineDHP
from onlinekrl.learners.dyna import KernelDyna
from onlinekrl.learners.klspi import KLSPI
from onlinekrl.learners.sarsa import TrueOnlineSarsa

AGENTS: dict[str, type[Controller]] = {
    "sarsa": TrueOnlineSarsa,
    "actor-critic": ActorCritic,
    "dyna": KernelDyna,
    "klspi": KLSPI,
    "dhp": TrueOnlineDHP,
}


def lacks_cost(kind: Any, options: Collection[str]) -> bool:
    """Whether `kind.for_env` needs a cost, which no environment tells it, and the names in `options` include none."""
    return kind is TrueOnlineDHP and "cost" not in options
