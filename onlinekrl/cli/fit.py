"""Fit a controller to a CSV log, and save it.

A row holds a state and the action applied in it. klspi chooses among a few actions, and needs a reward. dhp holds a
set point with continuous actions, and its state is whatever is measured. Columns called episode, terminated and
truncated, and t, time or timestamp, are used without being named.

examples:
  onlinekrl fit rig.csv --state pos,vel --action u --reward r
  onlinekrl fit monday.csv tuesday.csv --state pos,vel --action u --reward r --time t --save rig.krl
  onlinekrl fit rig.csv --state pos,vel --action volts --reward r --levels -12,0,12 --nearest --split
  onlinekrl fit oven.csv --agent dhp --state PV --action OP --setpoint SP --low 0 --high 100
  onlinekrl fit oven.csv --agent dhp --state PV --action OP --setpoint 45 --set "cost={'Q': 1, 'R': 0.01}"
"""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.cli import common, fit_loop, settings
from onlinekrl.learners.klspi.learner import KLSPI
from onlinekrl.native.memory import Array
from onlinekrl.transitions import Transitions

MOST_FOUND = 16  # A log with more distinct actions than this is taken to be continuous.
_ONLY_FOR = {"klspi": ("reward", "levels", "nearest"), "dhp": ("setpoint", "low", "high")}
_READER_OPTIONS = (
    *("next_state", "episode", "terminated", "truncated", "time", "max_gap", "reward_row"),
    *("levels", "nearest", "split", "decimal", "encoding"),
)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _column(text: str) -> str | bool:
    return text or False


def numbers(text: str) -> list[float]:
    """`A,B,...`. The parser's message on a bad value quotes this function's name."""
    return [float(number) for number in text.split(",")]


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="CSV files; their episodes are never joined")
    add("--agent", choices=_ONLY_FOR, default="klspi", help="the learner (default klspi)")
    add("--state", type=_names, nargs="+", action="extend", required=True, metavar="A,B", help="the state's columns")
    add("--action", type=_names, required=True, metavar="COLUMN", help="the action applied in it")
    add("--setpoint", type=_names, metavar="A,B", help="dhp: for each reading, a number, a column, or none")
    add("--low", type=numbers, metavar="A,B", help="dhp: each action's lower limit (default: its least in the logs)")
    add("--high", type=numbers, metavar="A,B", help="dhp: its upper limit (default: its greatest in the logs)")
    add("--reward", metavar="COLUMN", help="klspi: the reward")
    add("--reward-row", choices=("same", "next"), default="same", help="is it beside its action (default), or below?")
    add("--next-state", type=_names, metavar="A,B", help="the state reached, if each row has it")
    add("--episode", type=_column, metavar="COLUMN", help="a label that changes between episodes ('' for none)")
    add("--terminated", type=_column, metavar="COLUMN", help="flags a terminal state ('' for none)")
    add("--truncated", type=_column, metavar="COLUMN", help="flags the last row of a run cut short ('' for none)")
    add("--time", type=_column, metavar="COLUMN", help="a time; a gap in it ends an episode ('' for none)")
    add("--max-gap", type=float, metavar="T", help="the longest time step that is no gap (default 1.5 x the median)")
    add("--levels", type=numbers, metavar="A,B", help="the actions' values (default: those in the logs)")
    add("--nearest", action="store_true", help="round each logged action to the nearest of --levels")
    add("--split", action="store_true", help="end the episode at a bad row, instead of stopping")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark (default: found from the numbers)")
    add("--encoding", default="utf-8-sig", help="the files' text encoding (default UTF-8)")
    settings.add_settings(parser, "--set", "an option for the learner, such as gamma=0.95")
    add("--max-iterations", type=int, default=20, metavar="N", help="the cap on policy iteration (default 20)")
    add("--seed", type=int, default=0, metavar="S", help="seeds the agent's later exploration (default 0)")
    add("--save", metavar="FILE", help="where to save the agent (default: the first log's name with .krl)")
    add("--quiet", action="store_true", help="show no progress bar")


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Read, fit and save."""
    checks.integer("--max-iterations", args.max_iterations, 1)
    for name, flags in _ONLY_FOR.items():
        if name != args.agent and (given := [flag for flag in flags if getattr(args, flag)]):
            raise ValueError(f"--{given[0]} is for --agent {name}, not {args.agent}")
    if args.agent == "klspi" and args.reward is None:
        raise ValueError("klspi needs --reward. To hold a set point without one, use --agent dhp")
    saved = common.output_path(args.save, Path(args.logs[0]).stem, ".krl")
    if saved.exists() and any(saved.samefile(log) for log in args.logs):
        raise ValueError(f"--save would overwrite the log {saved}")
    state = [name for names in args.state for name in names]
    targets = fit_loop.targets(args, len(state)) if args.agent == "dhp" else []
    action = [*args.action, *(target for target in targets if isinstance(target, str))]
    options = {name: getattr(args, name) for name in _READER_OPTIONS}
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        logs = [Transitions.from_csv(log, state, action, args.reward, **options) for log in args.logs]
    notes = [str(warning.message) for warning in caught]
    _warn(notes)
    data = Transitions.merge(*logs)
    agent, found = fit_loop.fit(args, data, targets) if targets else _fit_klspi(args, data, notes)
    agent.save(saved)
    report = {"transitions": len(data), "episodes": data.n_episodes, "inputs": state} | found
    return report | ({"warnings": notes} if notes and args.json else {}) | {"saved": saved}


def _fit_klspi(args: argparse.Namespace, data: Transitions, notes: list[str]) -> tuple[Any, dict[str, Any]]:
    """The fitted agent and its report. Warnings are printed, and added to `notes`."""
    if (data.actions == data.actions[0]).all():
        rounded = ", once rounded to --levels (are they in the logs' units?)" if args.nearest else ""
        raise ValueError(f"every action in the logs is {data.actions[0]}{rounded}, so there is no choice to learn")
    levels = _whole(_found_levels(data) if args.levels is None else np.array(args.levels))
    agent = KLSPI(data.n_inputs, levels, **{"seed": args.seed} | settings.learner_options(args.set))
    result = agent.fit(data, args.max_iterations, progress=False if args.quiet else None)
    if not agent.has_policy:
        raise ValueError("the logs give no reason to prefer any action, as when every reward is the same")
    _warn(result.oddities)
    notes += result.oddities
    report = {"actions": levels, "centers": agent.n_centers, "gamma": agent.gamma, "converged": result.converged}
    report |= {"iterations": result.iterations, "changes": result.changes, "missing_actions": result.missing_actions}
    return agent, report


def _warn(notes: list[str]) -> None:
    for note in notes:
        print("onlinekrl: warning:", note, file=sys.stderr)


def _found_levels(data: Transitions) -> Array:
    levels = np.unique(data.actions, axis=0)
    if len(levels) > MOST_FOUND:
        raise ValueError(
            f"the logs hold {len(levels):,} different actions. List the values to choose among with --levels,"
            " and add --nearest to round the logged actions to them"
        )
    return levels


def _whole(levels: Array) -> Array:
    """Whole numbers as integers, which is how a discrete environment takes them."""
    return levels.astype(np.int64) if (levels == levels.round()).all() and np.abs(levels).max() < 2**53 else levels
