"""Controllers learned online with kernel methods."""

from onlinekrl import jit, plants
from onlinekrl.checkpoint import CheckpointError
from onlinekrl.costs import QuadraticCost
from onlinekrl.data import Transitions
from onlinekrl.derivatives import check_derivatives
from onlinekrl.export import export_c
from onlinekrl.learners.actor_critic import ActorCritic
from onlinekrl.learners.dhp import TrueOnlineDHP
from onlinekrl.learners.dyna import KernelDyna
from onlinekrl.learners.klspi import KLSPI
from onlinekrl.learners.klstd import KLSTD
from onlinekrl.learners.loading import load
from onlinekrl.learners.sarsa import TrueOnlineSarsa, TrueOnlineTD
from onlinekrl.plants import Plant
from onlinekrl.sweeps import Sweep, sweep
from onlinekrl.training import History, evaluate, train

__all__ = [
    "KLSPI",
    "KLSTD",
    "ActorCritic",
    "CheckpointError",
    "History",
    "KernelDyna",
    "Plant",
    "QuadraticCost",
    "Sweep",
    "Transitions",
    "TrueOnlineDHP",
    "TrueOnlineSarsa",
    "TrueOnlineTD",
    "check_derivatives",
    "evaluate",
    "export_c",
    "jit",
    "load",
    "plants",
    "sweep",
    "train",
]
