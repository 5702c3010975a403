"""Recorded experience: from arrays, from running a policy, or from a log file."""

from onlinekrl.data.transitions import Transitions

__all__ = ["Transitions"]
