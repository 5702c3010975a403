"""Controllers learned online with kernel methods."""

from onlinekrl.data import Transitions

__all__ = ["Transitions"]
