"""A checked batch of transitions."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onlinekrl.agent.base import check_rows
from onlinekrl.agent.protocol import LARGEST_INPUT
from onlinekrl.running import collecting

_FIELDS = ("obs", "actions", "rewards", "next_obs", "terminated", "truncated")
Source = str | Callable[[Any], ArrayLike]  # A column's name, or a function of the columns.


class Transitions:
    """`n` steps of a plant: in `obs[i]`, `actions[i]` was applied, earned `rewards[i]` and led to `next_obs[i]`.

    The arrays are checked and copied.

    Attributes:
        obs, next_obs: Floats, `(n, n_inputs)`. A 1-D argument is `n` values of a single input.
        actions: Floats, `(n,)`, or `(n, n_actuators)` for several actuators. The values applied, never indices.
            An argument of None, which is enough for prediction, gives the shape `(n, 0)`.
        rewards: Floats, `(n,)`, or None, which is enough for `KernelModel` and `TrueOnlineDHP`.
        terminated: Booleans, `(n,)`. `next_obs[i]` is a terminal state, whose value is zero.
        truncated: Booleans, `(n,)`. The record breaks off after step `i`, though the plant could have gone on. It is
            also set wherever `next_obs[i]` is not `obs[i + 1]`, and on the last step, but never with `terminated`.
            So where neither flag is set, step `i + 1` continues step `i`.

    >>> Transitions([0.0, 0.1], [1, -1], [0.0, -0.1], [0.1, 0.0], [False, False])
    Transitions(2 steps, 1 episodes, 1 inputs)
    """

    def __init__(
        self,
        obs: ArrayLike,
        actions: ArrayLike | None,
        rewards: ArrayLike | None,
        next_obs: ArrayLike,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
    ) -> None:
        self.obs = _table("obs", obs)
        n, n_inputs = self.obs.shape
        self.next_obs = _table("next_obs", next_obs, n, n_inputs)
        absent = actions is None or getattr(actions, "shape", None) == (n, 0)
        applied = np.empty((n, 0)) if absent else _table("actions", actions, n)
        self.actions = applied[:, 0] if applied.shape[1] == 1 else applied
        self.rewards: Any = None if rewards is None else _table("rewards", rewards, n, 1)[:, 0]
        self.terminated = _flags("terminated", terminated, n)
        breaks = np.append((self.next_obs[:-1] != self.obs[1:]).any(axis=1), True)
        self.truncated = (_flags("truncated", truncated, n) | breaks) & ~self.terminated

    @classmethod
    def from_csv(
        cls,
        path: str | os.PathLike[str],
        state: Source | Sequence[Source],
        action: Source | Sequence[Source] | None = None,
        reward: Source | None = None,
        *,
        next_state: Source | Sequence[Source] | None = None,
        episode: str | Literal[False] | None = None,
        terminated: Source | Literal[False] | None = None,
        truncated: Source | Literal[False] | None = None,
        time: str | Literal[False] | None = None,
        max_gap: float | None = None,
        reward_row: Literal["same", "next"] = "same",
        levels: ArrayLike | None = None,
        nearest: bool = False,
        split: bool = False,
        decimal: Literal[".", ","] | None = None,
        encoding: str = "utf-8-sig",
    ) -> "Transitions":
        """Read a log with one row for each sample, oldest first. Each row and the next make a transition.

        Args:
            state, action, reward: Column names, in any letter case, or functions of whole columns such as
                `lambda c: -abs(c["pos"])`. A row's action is the one applied in that row's state. A log
                for prediction needs no action, and one for `KernelModel` or `TrueOnlineDHP` no reward.
            next_state: For a file with a whole transition in each row, the state reached.
            episode: A column whose label changes between episodes.
            terminated, truncated: Flags on an episode's last row: a terminal state, or merely the end of the record.
                These two and `episode` default to a column of that very name, if there is one. `False` ignores it.
            time: A column of numbers, dates or clock times. A gap in it ends an episode. It defaults to a column
                called t, time or timestamp, if there is one. `False` ignores it.
            max_gap: The longest step that is not a gap, in the column's units or seconds. By default, 1.5 times the
                median step, or up to 1.9 times if the stamps jitter.
            reward_row: `"same"` if the reward and `terminated` of a step stand beside its action, or `"next"` if they
                stand a row later, beside the state reached.
            levels: The values that the action may take. Any other is a bad cell, unless `nearest` rounds it.
            split: End the episode at a bad row and warn, instead of raising.
            decimal: The decimal mark. By default, it is found from the numbers.
            encoding: The file's text encoding.

        Raises:
            ValueError: Naming the missing column, or the row and column of the first bad cell.
        """
        from onlinekrl.logs.reading import read_log  # Imports pandas.

        arrays = read_log(
            path,
            state=state,
            action=action,
            reward=reward,
            next_state=next_state,
            episode=episode,
            terminated=terminated,
            truncated=truncated,
            time=time,
            max_gap=max_gap,
            reward_row=reward_row,
            levels=levels,
            nearest=nearest,
            split=split,
            decimal=decimal,
            encoding=encoding,
        )
        return cls(*arrays)

    @classmethod
    def collect(
        cls,
        env: Any,
        policy: Any = None,
        steps: int = 10_000,
        seed: int | None = None,
        *,
        epsilon: float = 0.0,
        actions: Any = None,
        episodes: int | None = None,
    ) -> "Transitions":
        """Run a policy on a Gymnasium environment or a compiled `Plant`, beginning a new episode.

        Args:
            policy: A function from an observation to an action; an agent, which acts greedily and does not change; or
                None for uniformly random actions. A function's continuous action is clipped to its limits.
            steps: The count of transitions.
            seed: Seeds the environment and the random actions.
            epsilon: The chance, at each step, of a random action in place of the policy's.
            actions: The values from which random actions are drawn. By default the agent's, or else the environment's.
            episodes: Stop sooner, once this many episodes have ended.
        """
        return cls(*collecting.collect(env, policy, steps, seed, epsilon, actions, episodes))

    @property
    def n_inputs(self) -> int:
        """The size of one observation."""
        return self.obs.shape[1]

    @property
    def n_episodes(self) -> int:
        """The number of unbroken runs."""
        return int(np.count_nonzero(self.terminated | self.truncated))

    def __len__(self) -> int:
        return len(self.obs)

    def __getitem__(self, index: Any) -> "Transitions":
        """The steps chosen by a slice, a mask or indices."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        chosen: list[Any] = [column if column is None else column[rows] for column in self._columns()]
        return Transitions(*chosen)

    def __repr__(self) -> str:
        return f"Transitions({len(self)} steps, {self.n_episodes} episodes, {self.n_inputs} inputs)"

    def merge(self, *others: "Transitions") -> "Transitions":
        """These steps followed by the others', as in `a.merge(b)` or `Transitions.merge(*logs)`.

        Episodes of different parts are never joined.
        """
        for other in others:
            if not isinstance(other, Transitions):
                raise TypeError(f"merge takes Transitions, each as its own argument, not {type(other).__name__}")
            if other.n_inputs != self.n_inputs:
                raise ValueError(f"cannot merge transitions of {self.n_inputs} inputs with ones of {other.n_inputs}")
            if other.actions.shape[1:] != self.actions.shape[1:]:
                sizes = self.actions[0].size, other.actions[0].size
                raise ValueError(f"cannot merge actions of {sizes[0]} numbers with ones of {sizes[1]}")
            if (other.rewards is None) != (self.rewards is None):
                raise ValueError("cannot merge transitions that have rewards with ones that have none")
        columns = zip(*(part._columns() for part in (self, *others)), strict=True)
        joined: list[Any] = [parts[0] if parts[0] is None else np.concatenate(parts) for parts in columns]
        return Transitions(*joined)

    def _columns(self) -> list[Any]:
        return [getattr(self, field) for field in _FIELDS]


def check_transitions(data: Transitions, n_inputs: int, needs_rewards: bool = True) -> None:
    """Refuse data that a learner of `n_inputs` cannot take."""
    if not isinstance(data, Transitions):
        raise TypeError(f"the data must be onlinekrl.Transitions, not {type(data).__name__}")
    if data.n_inputs != n_inputs:
        raise ValueError(f"expected {n_inputs} numbers in an observation, but the data has {data.n_inputs}")
    if needs_rewards and data.rewards is None:
        raise ValueError("the data has no rewards, which this learner needs: name the reward's column, or pass them")
    for name in ("obs", "rewards", "next_obs") if needs_rewards else ("obs", "next_obs"):
        column = getattr(data, name)
        if not -LARGEST_INPUT <= column.min() <= column.max() <= LARGEST_INPUT:
            check_rows(f"the data's {name}", column)


def _table(name: str, values: Any, n: int | None = None, width: int | None = None) -> NDArray[np.float64]:
    """A finite `(n, width)` copy of `values`."""
    try:
        table = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if table.ndim not in (1, 2) or table.size == 0:
        raise ValueError(f"{name} must have one row for each step, and at least one, but its shape is {table.shape}")
    table = table.reshape(len(table), -1)
    if n is not None and len(table) != n:
        raise ValueError(f"{name} has {len(table)} rows, but obs has {n}")
    if width is not None and table.shape[1] != width:
        raise ValueError(f"{name} has {table.shape[1]} numbers in each row, but must have {width}")
    if not np.isfinite(table).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        raise ValueError(f"{name} must be finite, but row {row} holds {table[row, column]}")
    return table


def _flags(name: str, values: ArrayLike | None, n: int) -> NDArray[np.bool_]:
    if values is None:
        return np.zeros(n, dtype=np.bool_)
    flags = _table(name, values, n, 1)[:, 0]
    wrong = np.flatnonzero((flags != 0) & (flags != 1))
    if wrong.size:
        raise ValueError(f"{name} must be true or false, but row {wrong[0]} holds {flags[wrong[0]]:g}")
    return flags == 1
