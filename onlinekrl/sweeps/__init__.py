"""Many training runs in parallel, over seeds and settings."""

from onlinekrl.sweeps.results import Sweep
from onlinekrl.sweeps.running import sweep

__all__ = ["Sweep", "sweep"]
