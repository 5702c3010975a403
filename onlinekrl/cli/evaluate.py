"""Score a saved agent's greedy policy on a Gymnasium environment.

example:
  onlinekrl evaluate MountainCar-v0.krl MountainCar-v0 --episodes 20
"""

import argparse
from typing import Any

from onlinekrl.cli import common
from onlinekrl.learners.base import load


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument("file", metavar="FILE", help="a saved agent")
    common.add_environment(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="seeds the environment (default 0)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Score the agent."""
    agent = load(args.file)
    with common.make_env(args) as env:
        return common.score(agent, env, args.episodes, args.seed)
