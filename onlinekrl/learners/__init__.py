"""The learners: small classes that check input, own one state, and call the compiled core."""

from onlinekrl.learners.actor_critic import ActorCritic
from onlinekrl.learners.base import Controller
from onlinekrl.learners.dyna import KernelDyna
from onlinekrl.learners.klspi import KLSPI
from onlinekrl.learners.sarsa import TrueOnlineSarsa

# What `--agent` accepts on the command line.
AGENTS: dict[str, type[Controller]] = {
    "sarsa": TrueOnlineSarsa,
    "actor-critic": ActorCritic,
    "dyna": KernelDyna,
    "klspi": KLSPI,
}
