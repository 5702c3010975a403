"""Arguments and steps that several subcommands share."""

import argparse
import ast
import os
import re
import sys
from pathlib import Path
from typing import Any

from onlinekrl import checks
from onlinekrl.files import check_writable
from onlinekrl.learners.base import Controller
from onlinekrl.training import evaluate


def setting(text: str) -> tuple[str, Any]:
    """`NAME=VALUE`, where the value is a Python literal or a bare word."""
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def add_settings(parser: argparse.ArgumentParser, flag: str, what: str) -> None:
    """A repeatable `NAME=VALUE` option."""
    parser.add_argument(
        flag, type=setting, action="append", default=[], metavar="NAME=VALUE", help=f"{what}; may repeat"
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
    import gymnasium as gym

    if ":" in args.env:
        sys.path.append(os.getcwd())
    try:
        return gym.make(args.env, **dict(args.env_set))
    except gym.error.Error as error:
        raise ValueError(f"cannot make the environment {args.env}: {error}") from error


def score(agent: Controller, env: Any, episodes: int, seed: int) -> dict[str, Any]:
    """The report's lines on greedy episodes."""
    returns = evaluate(agent, env, checks.integer("--episodes", episodes, 1), seed)
    return {"greedy_score": returns.mean(), "worst_episode": returns.min(), "greedy_episodes": episodes}


def output_path(given: str | None, name: str, suffix: str, folder: Path = Path()) -> Path:
    """The path that the user gave, or else one made from `name` in `folder` that no file has yet."""
    stem, count = re.sub(r"[^\w.-]+", "-", name), 1
    path = folder / (stem + suffix) if given is None else Path(given)
    while given is None and path.exists():
        count += 1
        path = folder / f"{stem}-{count}{suffix}"
    check_writable(path)
    return path
