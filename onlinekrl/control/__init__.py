"""Links to python-control: a learner as a block in its diagrams, and one of its systems as a learner's plant."""

from onlinekrl.control.blocks import frozen_block, learning_block
from onlinekrl.control.plant import SystemEnv

__all__ = ["SystemEnv", "frozen_block", "learning_block"]
