"""Controllers learned online with kernel methods."""

from onlinekrl import jit, plants
from onlinekrl.agent.checkpoint import CheckpointError
from onlinekrl.export import export_c
from onlinekrl.learners.actor_critic.learner import ActorCritic
from onlinekrl.learners.dhp.derivatives import check_derivatives
from onlinekrl.learners.dhp.learner import TrueOnlineDHP
from onlinekrl.learners.dyna.learner import KernelDyna
from onlinekrl.learners.klspi.klstd import KLSTD
from onlinekrl.learners.klspi.learner import KLSPI
from onlinekrl.learners.loading import load
from onlinekrl.learners.sarsa.learner import TrueOnlineSarsa, TrueOnlineTD
from onlinekrl.models.model import KernelModel
from onlinekrl.pid import PID
from onlinekrl.plants import Plant
from onlinekrl.running.training import History, evaluate, train
from onlinekrl.sweeps import Sweep, sweep
from onlinekrl.task.costs import QuadraticCost
from onlinekrl.transitions import Transitions

__all__ = [
    "KLSPI",
    "KLSTD",
    "PID",
    "ActorCritic",
    "CheckpointError",
    "History",
    "KernelDyna",
    "KernelModel",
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
