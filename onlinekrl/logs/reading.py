"""The work of `Transitions.from_csv`, which documents the options."""

import os
import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from onlinekrl.logs.log import Log
from onlinekrl.logs.table import Table

_TIME = re.compile(r"(t|time|time[ _]?stamp|date[ _/]?time)(?:[ _](?:s|ms|sec)| ?[(\[].*[)\]])?", re.IGNORECASE)


def read_log(
    path: str | os.PathLike[str],
    *,
    state: Any,
    action: Any,
    reward: Any,
    next_state: Any,
    episode: Any,
    terminated: Any,
    truncated: Any,
    time: Any,
    max_gap: float | None,
    reward_row: str,
    levels: ArrayLike | None,
    nearest: bool,
    split: bool,
    decimal: str | None,
    encoding: str,
) -> tuple[Any, ...]:
    """The six arrays of a `Transitions`."""
    if reward_row not in ("same", "next"):
        raise ValueError(f"reward_row must be 'same' or 'next', not {reward_row!r}")
    if next_state is not None and reward_row == "next":
        raise ValueError("with next_state, each row is a whole transition, so reward_row must be 'same'")
    if nearest and levels is None:
        raise ValueError("rounding actions to the nearest level needs the levels")
    if max_gap is not None and not max_gap > 0:
        raise ValueError("the maximum gap must be positive")
    state, reward = _sources("state", state), [] if reward is None else _sources("reward", reward)
    action = [] if action is None else _sources("action", action)
    next_state = [] if next_state is None else _sources("next_state", next_state)
    named = [*state, *action, *reward, *next_state, episode, terminated, truncated, time]
    names = [name for name in named if isinstance(name, str)]
    if not names:
        raise ValueError("name at least one column, such as the action's, so that the header can be found")

    table = Table(path, names, decimal, encoding)
    if not len(table):
        raise ValueError(f"{table.path} has no rows below its header")
    if both := _positions(table, state) & _positions(table, action):
        raise ValueError(f"column {table.header[min(both)]!r} is the action, so it cannot be part of the state too")
    episode, terminated, truncated = _end_columns(table, names, episode, terminated, truncated)
    if time is None and not next_state:
        time = _time_column(table, names)
    if max_gap is not None and not time:
        raise ValueError("the maximum gap needs a time column")
    log = Log(table)
    terminal = log.flags(terminated)
    follows = ~(terminal | log.flags(truncated))[:-1]  # Does row i + 1 continue row i?
    if episode:
        follows &= log.same_episode(episode)
    if time:
        follows &= log.on_time(time, max_gap, follows)
    follows = np.append(follows, False)

    # A row's action makes a transition if the log shows where it led, or says that it ended the episode.
    late = int(reward_row == "next")
    complete = np.full(len(table), True) if next_state else terminal & (not late)
    acts = follows | complete
    obs = log.values("state", state)
    reached = log.values("next state", next_state) if next_state else None
    actions = log.values("action", action, needed=acts)
    rewards = log.values("reward", reward, needed=np.roll(acts, late))
    if levels is not None:
        actions = log.snapped(actions, levels, nearest, needed=acts)

    good = log.good_rows(split)
    follows &= good & np.roll(good, -1)
    acts = follows | (complete & good)
    rows = np.flatnonzero(acts)
    if not rows.size:
        raise ValueError(f"{table.path} holds no transition: no two usable rows follow each other in one episode")
    log.report_unused(acts | np.roll(follows, 1))
    if time is None and episode is None and terminated is None and truncated is None and not next_state:
        log.report_jumps(obs, follows[:-1])
    next_obs = obs.take(rows + follows[rows], axis=0) if reached is None else reached.take(rows, axis=0)
    goes_on = follows & np.roll(acts, -1)
    obs, actions, rewards = obs.take(rows, axis=0), actions.take(rows, axis=0), rewards.take(rows + late, axis=0)
    return obs, actions, rewards if reward else None, next_obs, terminal[rows + late], ~goes_on[rows]


def _sources(what: str, given: Any) -> list[Any]:
    sources = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    if not sources or not all(isinstance(source, str) or callable(source) for source in sources):
        raise TypeError(f"{what} must be a column's name, a function of the columns, or a list of those: got {given!r}")
    return sources


def _positions(table: Table, sources: list[Any]) -> set[int]:
    return {table.position(source) for source in sources if isinstance(source, str)}


def _time_column(table: Table, names: list[str]) -> str | None:
    """The first unused column whose name says that it is the time, since ignoring it would join episodes."""
    taken = _positions(table, names)
    for position, name in enumerate(table.header):
        if position in taken or not (match := _TIME.fullmatch(name)):
            continue
        if match[1] != "T":
            return name
        steps = np.diff(table.seconds(name))  # A capital T is as often a temperature, which does not tick.
        steps = steps[np.isfinite(steps)]
        if steps.size and np.mean(np.abs(steps - np.median(steps)) < 0.5 * np.median(steps)) >= 0.75:
            return name
    return None


def _end_columns(table: Table, names: list[str], episode: Any, terminated: Any, truncated: Any) -> list[Any]:
    """Fill in the options left at `None` from columns of the same name, since ignoring one would join episodes."""
    taken = {name.casefold() for name in names}
    options = {"episode": episode, "terminated": terminated, "truncated": truncated}
    found = {name for name in (*options, "done") if table.has(name) and name not in taken}
    columns = [name if given is None and name in found else given for name, given in options.items()]
    if "done" in found and columns[1] is None and columns[2] is None:
        raise ValueError(
            f"{table.path}: column 'done' may mark terminal states or only the ends of runs."
            " Name it as the terminated column or as the truncated column"
        )
    return columns
