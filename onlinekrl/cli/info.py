"""Describe a saved agent.

example:
  onlinekrl info MountainCar-v0.krl
"""

import argparse
from typing import Any

from onlinekrl import checkpoint


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument("file", metavar="FILE", help="a saved agent")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Read the file without building the agent, which may need functions of the user's."""
    snapshot = checkpoint.read(args.file)
    port = snapshot.arrays["port.info"][0]
    report = {"learner": snapshot.learner, "steps": port["steps"], "learning": port["learning"]}
    for name, array in snapshot.arrays.items():
        if name.endswith("dictionary.info"):
            report[name.replace("dictionary.info", "centers").replace(".", "_")] = array[0]["count"]
    return report | {"options": snapshot.options} | ({"needs": snapshot.functions} if snapshot.functions else {})
