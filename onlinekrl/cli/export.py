"""Write a saved agent's greedy policy as a C99 header.

The header defines NAME_start and NAME_step, which keep the controller's memory in a NAME_state, and NAME_act, which has
none. It needs only math.h, and no heap.

examples:
  onlinekrl export MountainCar-v0.krl
  onlinekrl export pendulum.krl swing.h --name swing --fallback 0
  onlinekrl export oven.krl --dtype float32
"""

import argparse
from typing import Any

from onlinekrl.cli import common
from onlinekrl.cli.loading import load_policy
from onlinekrl.export import export_c


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument("file", metavar="FILE", help="a saved agent")
    parser.add_argument(
        "header", metavar="HEADER", nargs="?", help="where to write (default NAME.h, numbered if taken)"
    )
    parser.add_argument("--name", default="policy", help="the prefix of the header's identifiers (default policy)")
    parser.add_argument(
        "--fallback", type=float, nargs="+", metavar="U", help="the action when an input is NaN (default: nearest to 0)"
    )
    parser.add_argument(
        "--dtype", choices=("float64", "float32"), default="float64", help="float32 has no double (default float64)"
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Export the agent."""
    agent, header = load_policy(args.file, {}), common.output_path(args.header, args.name, ".h")
    size = export_c(agent, header, args.name, fallback=args.fallback, dtype=args.dtype)
    return {"header": header, "function": f"{args.name}_act", "centers": agent.n_centers, "data_bytes": size}
