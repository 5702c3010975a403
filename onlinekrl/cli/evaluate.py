"""Score a saved agent's greedy policy on a Gymnasium environment.

To repeat the score that train printed, pass its scoring seed as --seed: 1000000 by default.

examples:
  onlinekrl evaluate MountainCar-v0.krl MountainCar-v0 --episodes 20
  onlinekrl evaluate rig.krl my_rig:Rig-v0 --set kernel=my_rig:kernel
"""

import argparse
from typing import Any

from onlinekrl.cli import common, settings
from onlinekrl.cli.loading import load_policy


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument("file", metavar="FILE", help="a saved agent")
    common.add_environment(parser)
    settings.add_settings(parser, "--set", "a function of yours that the policy calls, as kernel=MODULE:NAME")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="seeds the environment (default 0)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Score the agent."""
    agent = load_policy(args.file, settings.learner_options(args.set))
    with common.make_env(args) as env:
        return common.score(agent, env, args.episodes, args.seed)
