"""Train over many seeds and settings in parallel, and write a table and a plot with confidence bands.

Each run is kept as it finishes. After Ctrl-C or a failed run, the same command with --folder does only what is left.
An edit to your environment's code is not noticed: after one, or after an upgrade, use a new folder.

examples:
  onlinekrl sweep MountainCar-v0 --seeds 20
  onlinekrl sweep CartPole-v1 --agent sarsa --agent actor-critic --steps 30000
  onlinekrl sweep Pendulum-v1 --vary lam=0,0.5,0.9 --vary levels=3,5 --set gamma=0.98 --folder pendulum
"""

import argparse
import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onlinekrl.cli import common, settings
from onlinekrl.extras import require
from onlinekrl.files import replacing
from onlinekrl.learners.names import AGENTS
from onlinekrl.sweeps import sweep


def _values(text: str) -> tuple[str, list[Any]]:
    """`NAME=A,B`, where each value is a Python literal or a bare word."""
    name, values = settings.setting(text)
    if isinstance(values, str):
        return name, [settings.literal(word.strip()) for word in values.split(",")]
    return name, list(values) if isinstance(values, list | tuple) else [values]


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    common.add_environment(parser, episodes=20)
    parser.add_argument("--agent", choices=AGENTS, action="append", help="the learner (default sarsa); may repeat")
    parser.add_argument(
        "--vary", type=_values, action="append", default=[], metavar="NAME=A,B", help="values to try; may repeat"
    )
    settings.add_settings(parser, "--set", "a learner's option for every run")
    parser.add_argument("--seeds", type=int, default=10, metavar="N", help="seeds for each setting (default 10)")
    parser.add_argument(
        "--steps", type=int, metavar="N", help="steps in a run (default: train's, for the slowest agent)"
    )
    parser.add_argument("--points", type=int, default=10, metavar="N", help="times to score each run (default 10)")
    parser.add_argument("--jobs", type=int, default=-1, metavar="N", help="processes (default: one for each core)")
    parser.add_argument("--dask", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    parser.add_argument("--folder", help="where to write, or to resume (default ENV_ID-sweep, numbered if taken)")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Sweep, and write the table and the plot beside the runs."""
    if len(dict(args.vary)) < len(args.vary):
        raise ValueError("--vary names an option twice: list all its values at once, as in lam=0,0.5")
    folder = Path(args.folder) if args.folder else common.output_path(None, f"{args.env}-sweep", "")
    with common.make_env(args) as env:
        spec = env.spec
    agents = args.agent or ["sarsa"]
    options = settings.learner_options(args.set)
    varied = {name: [settings.imported(value) for value in values] for name, values in args.vary}
    for agent in agents:
        common.check_cost(agent, {*options, *varied})
    steps = min(map(common.default_steps, agents)) if args.steps is None else args.steps
    shared = {name: getattr(args, name) for name in ("seeds", "points", "episodes", "jobs")}
    shared |= {"options": options, "folder": folder / "runs", "progress": not args.quiet}
    try:
        with _cluster(args.dask), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\d+ (of \d+ runs failed|tasks)")
            result = sweep(agents, spec, varied, steps=steps, **shared)
    except KeyboardInterrupt:
        return {"interrupted": True, "resume_with": f"--folder {folder}"}
    if result.table.empty:
        with contextlib.suppress(OSError):  # Only empty folders go.
            (folder / "runs").rmdir()
            if not args.folder:
                folder.rmdir()
        raise ValueError(f"every run failed, the first with {result.failures['error'][0]}")
    with replacing(folder / "table.csv") as file:
        result.table.to_csv(file, index=False)
    with replacing(folder / "curves.png") as file:
        result.plot().savefig(file, format="png")
    report = {
        "scores": result.summary().drop(columns=["env", "steps"]).to_dict("records"),
        "resumed_runs": result.resumed,
        "table": folder / "table.csv",
        "plot": folder / "curves.png",
    }
    if len(result.failures):
        report["failed"] = result.failures[["agent", "setting", "seed", "error"]].to_dict("records")
    return report


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    with require("distributed", "dask").Client(address), require("joblib", "dask").parallel_config(backend="dask"):
        yield
