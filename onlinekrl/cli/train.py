"""Train an agent on a Gymnasium environment, score it, save it and plot its learning curve.

Ctrl-C stops training and saves the agent; --resume goes on from there.

examples:
  onlinekrl train MountainCar-v0
  onlinekrl train Pendulum-v1 --set levels=5 --set gamma=0.98 --save pendulum.krl
  onlinekrl train Pendulum-v1 --resume pendulum.krl --steps 50000
  onlinekrl train my_module:MyRig-v0
"""

import argparse
import signal
import threading
from pathlib import Path
from typing import Any

from onlinekrl import checks
from onlinekrl.cli import common
from onlinekrl.files import replacing
from onlinekrl.learners import AGENTS
from onlinekrl.learners.base import load
from onlinekrl.training import History, train

DEFAULT_STEPS = {"dyna": 10_000, "klspi": 30_000}


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    common.add_environment(parser)
    parser.add_argument("--agent", choices=AGENTS, help="the learner (default sarsa)")
    common.add_settings(parser, "--set", "an option for the learner, such as gamma=0.95")
    parser.add_argument("--resume", metavar="FILE", help="go on training a saved agent, even a frozen one")
    fewer = "".join(f"; {steps:,} for {name}" for name, steps in DEFAULT_STEPS.items())
    parser.add_argument("--steps", type=int, metavar="N", help=f"steps to train for (default 100,000{fewer})")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="seeds the agent and environment (default 0)")
    parser.add_argument(
        "--save", metavar="FILE", help="where to save the agent (default ENV_ID.krl, numbered if taken)"
    )
    parser.add_argument("--plot", metavar="FILE", help="where to draw the learning curve (default: beside the agent)")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Train, save, score and plot, in that order, so that a late failure loses no learning."""
    if args.resume and (args.agent or args.set):
        raise ValueError("--resume keeps the saved agent's kind and options, so it takes no --agent or --set")
    checks.integer("--episodes", args.episodes, 0)
    saved = common.output_path(args.save, args.env, ".krl")
    picture = _picture_path(args.plot, saved)
    with common.make_env(args) as env:
        options = {"seed": args.seed} | dict(args.set)
        agent = load(args.resume) if args.resume else AGENTS[args.agent or "sarsa"].for_env(env, **options)
        name = next((name for name, kind in AGENTS.items() if kind is type(agent)), type(agent).__name__)
        steps, before = DEFAULT_STEPS.get(name, 100_000) if args.steps is None else args.steps, agent.n_steps
        stop = threading.Event()  # Ctrl-C takes effect between steps; a second one stops at once.

        def request_stop(*_: Any) -> None:
            stop.set()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        previous = signal.signal(signal.SIGINT, request_stop)
        try:
            agent.learning = True
            history = train(agent, env, steps, args.seed + before, progress=not args.quiet, until=stop.is_set)
        except BaseException as error:
            if agent.n_steps == before or isinstance(error, FloatingPointError):
                raise
            rescued = common.output_path(None, f"{saved.stem}-stopped", ".krl", saved.parent)
            agent.save(rescued)
            raise ValueError(f"training stopped on {error!r}; the agent so far is saved in {rescued}") from error
        else:
            agent.save(saved)
        finally:
            signal.signal(signal.SIGINT, previous)
        report = {"agent": name, "steps": agent.n_steps, "episodes": len(history), "centers": agent.n_centers}
        if stop.is_set():
            report["interrupted"] = True
        elif args.episodes:
            try:
                report |= common.score(agent, env, args.episodes, args.seed + 1_000_000)
            except ValueError as error:
                raise ValueError(f"the agent is saved in {saved}, but scoring it failed: {error}") from error
    _draw(history, f"{args.env}, {name}", report.get("greedy_score"), picture)
    return report | {"saved": saved, "plot": picture}


def _picture_path(given: str | None, saved: Path) -> Path:
    path = common.output_path(given, saved.stem + "-curve" * (saved.suffix.lower() == ".png"), ".png", saved.parent)
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or path.resolve() == saved.resolve():
        raise ValueError(f"the plot must be a .png, .svg or .pdf file apart from the agent's, not {path}")
    return path


def _draw(history: History, title: str, score: Any, path: Path) -> None:
    from onlinekrl.plots import learning_curve

    with replacing(path) as file:
        learning_curve(history, title, score).savefig(file, format=path.suffix[1:].lower())
