"""A learner's greedy policy as a C99 header."""

from onlinekrl.export.header import export_c

__all__ = ["export_c"]
