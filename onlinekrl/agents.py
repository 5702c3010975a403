"""The control learners by the names that sweeps and the command line use."""

from collections.abc import Collection
from typing import Any

from onlinekrl import learners
from onlinekrl.learners.dhp import TrueOnlineDHP

AGENTS = learners.AGENTS | {"dhp": TrueOnlineDHP}


def lacks_cost(kind: Any, options: Collection[str]) -> bool:
    """Whether `kind.for_env` needs a cost, which no environment tells it, and the names in `options` include none."""
    return kind is TrueOnlineDHP and "cost" not in options
