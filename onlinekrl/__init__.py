"""Controllers learned online with kernel methods."""

from onlinekrl import jit, plants
from onlinekrl.checkpoint import CheckpointError
from onlinekrl.data import Transitions
from onlinekrl.learners.actor_critic import ActorCritic
from onlinekrl.learners.base import load
from onlinekrl.learners.klspi import KLSPI
from onlinekrl.learners.klstd import KLSTD
from onlinekrl.learners.sarsa import TrueOnlineSarsa, TrueOnlineTD
from onlinekrl.plants import Plant
from onlinekrl.training import History, evaluate, train

__all__ = [
    "KLSPI",
    "KLSTD",
    "ActorCritic",
    "CheckpointError",
    "History",
    "Plant",
    "Transitions",
    "TrueOnlineSarsa",
    "TrueOnlineTD",
    "evaluate",
    "jit",
    "load",
    "plants",
    "train",
]
