"""The control learners by the names that sweeps and the command line use."""

from collections.abc import Collection
from typing import Any

from onlinekrl.agent.base import Controller
from onlinekrl.learners.actor_critic.learner import ActorCritic
from onlinekrl.learners.dhp.learner import TrueOnlineDHP
from onlinekrl.learners.dyna.learner import KernelDyna
from onlinekrl.learners.klspi.learner import KLSPI
from onlinekrl.learners.sarsa.learner import TrueOnlineSarsa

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
