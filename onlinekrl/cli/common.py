"""Arguments and steps that several subcommands share."""

import argparse
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.cli.settings import add_settings, search_current_folder
from onlinekrl.files import check_writable
from onlinekrl.learners.names import AGENTS, lacks_cost
from onlinekrl.running.training import evaluate
from onlinekrl.task import spaces

STEPS, FEWER_STEPS = 100_000, {"dyna": 10_000, "klspi": 30_000}


def default_steps(agent: str) -> int:
    """How long to train the learner of this name."""
    return FEWER_STEPS.get(agent, STEPS)


def check_cost(agent: str, options: Collection[str]) -> None:
    """Refuse a learner that needs a cost, if `options` name none."""
    if lacks_cost(AGENTS[agent], options):
        raise ValueError(
            f"{agent} learns from a cost, not from the reward. Name your own with --set cost=MODULE:NAME, or give the"
            " weights of a quadratic one, as in --set \"cost={'Q': 1, 'R': 0.1}\""
        )


def add_environment(parser: argparse.ArgumentParser, episodes: int = 100) -> None:
    """The environment's id and options, and how greedy episodes in it are scored."""
    parser.add_argument("env", metavar="ENV_ID", help="a Gymnasium id, or module:Id for one that your module registers")
    add_settings(parser, "--env-set", "an option for gym.make, such as max_episode_steps=500")
    parser.add_argument(
        "--episodes", type=int, default=episodes, metavar="N", help="greedy episodes to score (default %(default)s)"
    )


def make_env(args: argparse.Namespace) -> Any:
    """The environment named on the command line. Its module may be in the current folder."""
    if ":" in args.env:
        search_current_folder()
    return spaces.make_env(args.env, **dict(args.env_set))


def score(agent: Controller, env: Any, episodes: int, seed: int) -> dict[str, Any]:
    """The report's lines on greedy episodes."""
    returns = evaluate(agent, env, checks.integer("--episodes", episodes, 1), seed)
    scores = {"greedy_score": returns.mean(), "worst_episode": returns.min()}
    return scores | {"greedy_episodes": episodes, "scoring_seed": seed}


def output_path(given: str | None, name: str, suffix: str, folder: Path = Path()) -> Path:
    """The path that the user gave, or else one made from `name` in `folder` that no file has yet."""
    stem, count = re.sub(r"[^\w.-]+", "-", name), 1
    path = folder / (stem + suffix) if given is None else Path(given)
    while given is None and path.exists():
        count += 1
        path = folder / f"{stem}-{count}{suffix}"
    check_writable(path)
    return path
