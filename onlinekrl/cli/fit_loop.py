"""`onlinekrl fit --agent dhp`: a continuous controller from the log of a control loop."""

import argparse
from typing import Any

import numpy as np

from onlinekrl.cli import settings
from onlinekrl.learners.dhp.learner import TrueOnlineDHP
from onlinekrl.native.memory import Array
from onlinekrl.task.costs import QuadraticCost
from onlinekrl.transitions import Transitions


def targets(args: argparse.Namespace, n_inputs: int) -> list[float | str | None]:
    """For each reading: its set point, the column that holds it, or None if it has none."""
    given = args.setpoint
    if given is None and (values := dict(args.set).get("setpoint")) is not None:
        given = [str(value) for value in np.ravel(np.array(values, object))]
    if given is None:
        raise ValueError("dhp needs a set point: give --setpoint a number, or the name of its column")
    if len(given) > n_inputs:
        raise ValueError(f"--setpoint has {len(given)} entries, but --state has only {n_inputs}")
    found = [_target(text) for text in given] + [None] * (n_inputs - len(given))
    if all(target is None for target in found):
        raise ValueError("at least one reading needs a set point")
    return found


def _target(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return None if text.casefold() in ("", "none") else text


def fit(args: argparse.Namespace, log: Transitions, wanted: list[float | str | None]) -> tuple[Any, dict[str, Any]]:
    """The fitted agent and its report. The set points' columns follow the actions in `log.actions`."""
    columns, m = log.actions.reshape(len(log), -1), len(args.action)
    actions, logged, setpoint = columns[:, :m], iter(columns[:, m:].T), np.empty_like(log.obs)
    for i, target in enumerate(wanted):
        setpoint[:, i] = next(logged) if isinstance(target, str) else log.obs[:, i].mean() if target is None else target
    if still := [name for name, values in zip(args.action, actions.T, strict=True) if np.ptp(values) == 0.0]:
        raise ValueError(f"the action {still[0]!r} never changes in the logs, so they do not show its effect")

    options = {"action_low": actions.min(axis=0), "action_high": actions.max(axis=0), "seed": args.seed}
    options |= {name: limit for name, limit in (("action_low", args.low), ("action_high", args.high)) if limit}
    options |= settings.learner_options(args.set) | {"setpoint": setpoint[-1]}
    if "cost" not in options:
        options["cost"] = _balanced((log.obs - setpoint) * [target is not None for target in wanted], actions)
    agent = TrueOnlineDHP(log.n_inputs, **options)
    result = agent.fit(
        Transitions(log.obs, actions, None, log.next_obs, log.terminated, log.truncated), setpoint=setpoint
    )
    if not result.has_policy:
        raise ValueError(f"no controller was saved: {result.reason}")
    report = {name: agent.options[name] for name in ("action_low", "action_high", "cost")} | {
        "setpoint": agent.setpoint
    }
    figures = {"held_out_fit": result.held_out, "cost_ratio": result.cost_ratio, "interval": result.interval}
    return agent, report | (figures if args.json else {"result": str(result).replace("\n", "\n  ")})


def _balanced(errors: Array, actions: Array) -> QuadraticCost:
    """Bryson's rule: each error and each action costs alike at the size that it has in the log."""
    squares = np.mean(errors**2, axis=0)
    if not squares.any():
        raise ValueError("the readings never leave their set points in the logs, which so show nothing of the plant")
    scale = squares[squares > 0.0][0]
    weights = np.divide(scale, squares, out=np.zeros_like(squares), where=squares > 0.0), scale / actions.var(axis=0)
    return QuadraticCost(*([float(f"{weight:.2g}") for weight in part] for part in weights))
