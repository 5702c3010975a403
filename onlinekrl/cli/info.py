"""Describe a saved agent.

example:
  onlinekrl info MountainCar-v0.krl
"""

import argparse
from typing import Any

from onlinekrl.agent import checkpoint
from onlinekrl.agent.base import Learner
from onlinekrl.agent.options import as_saved
from onlinekrl.cli.loading import read_agent
from onlinekrl.learners.dyna.rules import MISS


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument("file", metavar="FILE", help="a saved agent")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Read the file without building the agent, which may need functions of the user's."""
    snapshot = read_agent(args.file)
    port = snapshot.arrays["port.info"][0]
    report = {"learner": snapshot.learner, "steps": port["steps"], "learning": port["learning"]}
    if snapshot.learner == "KernelDyna":
        report |= _modelled(snapshot)
    else:
        for name, array in snapshot.arrays.items():
            if name.endswith("dictionary.info"):
                report[name.replace("dictionary.info", "centers").replace(".", "_")] = array[0]["count"]
    if "law.info" in snapshot.arrays:
        report["has_policy"] = snapshot.arrays["info"][0]["has_policy"]
    if "fitted.weights" in snapshot.arrays:
        report |= _fitted(snapshot)
    report["options"] = as_saved(Learner.kinds.get(snapshot.learner, Learner), snapshot.options)
    if snapshot.functions:
        report["needs"] = snapshot.functions
    return report


def _modelled(snapshot: checkpoint.Snapshot) -> dict[str, Any]:
    """The lines on a learner with a model, which can be judged only once it has predicted a real step."""
    info = snapshot.arrays["info"][0]
    if not info["tested"]:
        return {}
    return {"trusts_model": not info["doubted"], "model_error": (snapshot.arrays["errors"][MISS] ** 0.5).tolist()}


def _fitted(snapshot: checkpoint.Snapshot) -> dict[str, Any]:
    """The lines on a least-squares learner, whose steps do not count a log that it fitted."""
    info, room = snapshot.arrays["info"][0], len(snapshot.arrays["memory.rewards"])
    report = {
        "has_policy" if "actions" in snapshot.options else "has_values": info["has_policy"],
        "centers": info["count"],
        "transitions_in_memory": min(info["stored"], room),
    }
    if info["count"]:
        report["gamma_in_use"] = info["gamma"]
    return report
