"""Train an agent on a Gymnasium environment, score it, save it and plot its learning curve.

Ctrl-C stops training and saves the agent; --resume goes on from there.
The score is from new episodes, seeded with --seed plus 1000000: give that scoring seed to evaluate to repeat it.

examples:
  onlinekrl train MountainCar-v0
  onlinekrl train Pendulum-v1 --set levels=5 --set gamma=0.98 --save pendulum.krl
  onlinekrl train Pendulum-v1 --resume pendulum.krl --steps 50000
  onlinekrl train my_rig:Rig-v0 --agent dhp --set cost=my_rig:cost
"""

import argparse
import signal
import threading
from pathlib import Path
from typing import Any

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.cli import common, settings
from onlinekrl.cli.loading import load_learner
from onlinekrl.files import replacing
from onlinekrl.learners.names import AGENTS
from onlinekrl.running.training import SCORING_SEED, History, train


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    common.add_environment(parser)
    parser.add_argument("--agent", choices=AGENTS, help="the learner (default sarsa)")
    settings.add_settings(parser, "--set", "an option for the learner, such as gamma=0.95 or cost=MODULE:NAME")
    parser.add_argument("--resume", metavar="FILE", help="go on training a saved agent, even a frozen one")
    fewer = "".join(f"; {steps:,} for {name}" for name, steps in common.FEWER_STEPS.items())
    parser.add_argument("--steps", type=int, metavar="N", help=f"steps to train for (default {common.STEPS:,}{fewer})")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="seeds the agent and environment (default 0)")
    parser.add_argument(
        "--save", metavar="FILE", help="where to save the agent (default ENV_ID.krl, numbered if taken)"
    )
    parser.add_argument("--plot", metavar="FILE", help="where to draw the learning curve (default: beside the agent)")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Train, save, score and plot, in that order, so that a late failure loses no learning."""
    checks.integer("--episodes", args.episodes, 0)
    saved = common.output_path(args.save, args.env, ".krl")
    picture = _picture_path(args.plot, saved)
    with common.make_env(args) as env:
        agent = _agent(args, env)
        name = next((name for name, kind in AGENTS.items() if kind is type(agent)), type(agent).__name__)
        steps = common.default_steps(name) if args.steps is None else args.steps
        history, interrupted = _train_and_save(agent, env, steps, args, saved)
        report = {"agent": name, "steps": agent.n_steps, "episodes": len(history), "centers": agent.n_centers}
        if interrupted:
            report["interrupted"] = True
        elif args.episodes:
            try:
                report |= common.score(agent, env, args.episodes, args.seed + SCORING_SEED)
            except KeyboardInterrupt:
                report["interrupted"] = True
            except Exception as error:
                raise ValueError(f"the agent is saved in {saved}, but scoring it failed: {error}") from error
    _draw(history, f"{args.env}, {name}", report.get("greedy_score"), picture)
    return report | {"saved": saved, "plot": picture}


def _agent(args: argparse.Namespace, env: Any) -> Controller:
    options = settings.learner_options(args.set)
    if not args.resume:
        name = args.agent or "sarsa"
        common.check_cost(name, options)
        return AGENTS[name].for_env(env, **{"seed": args.seed} | options)
    if args.agent or any(options[name] is value for name, value in dict(args.set).items()):
        raise ValueError(
            "--resume keeps the saved agent's kind and options, so it takes no --agent, and --set only to name your"
            " functions again, as in cost=MODULE:NAME"
        )
    agent = load_learner(args.resume, options)
    agent.learning = True
    return agent


def _train_and_save(
    agent: Controller, env: Any, steps: int, args: argparse.Namespace, saved: Path
) -> tuple[History, bool]:
    """The episodes, and whether Ctrl-C cut them short. It takes effect between steps; a second one stops at once."""
    stop, before = threading.Event(), agent.n_steps

    def request_stop(*_: Any) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = signal.signal(signal.SIGINT, request_stop)
    try:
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
    return history, stop.is_set()


def _picture_path(given: str | None, saved: Path) -> Path:
    stem = f"{saved.stem}-curve" if saved.suffix.lower() == ".png" else saved.stem
    path = common.output_path(given, stem, ".png", saved.parent)
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or path.resolve() == saved.resolve():
        raise ValueError(f"the plot must be a .png, .svg or .pdf file apart from the agent's, not {path}")
    return path


def _draw(history: History, title: str, score: Any, path: Path) -> None:
    from onlinekrl.plots import learning_curve

    with replacing(path) as file:
        learning_curve(history, title, score).savefig(file, format=path.suffix[1:].lower())
