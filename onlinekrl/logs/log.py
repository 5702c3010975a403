"""From the rows of a plant log to transitions: which rows follow each other, and which cannot be used."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onlinekrl.logs.table import Table

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
GAP = 1.5  # A time step this many times the median has lost at least one sample, unless the stamps jitter.
JUMP = 5.0  # A move this many times the usual and its neighbours is no step of the plant.


class Columns:
    """What a user's function is given: `columns["pos"]` is that column of the whole log, as an array of floats."""

    def __init__(self, read: Callable[[str], Floats]) -> None:
        self._read = read

    def __getitem__(self, name: str) -> Floats:
        return self._read(name)


class Log:
    """Reads the quantities of a table, and keeps account of the rows in which one is unusable."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._bad = np.zeros(len(table), dtype=np.bool_)
        self._first_fault = (len(table), "")
        self._fault(table.overlong, lambda _: f"it has more cells than the header's {len(table.header)}")

    def values(self, what: str, sources: Sequence[Any], needed: Mask | bool = True) -> Floats:
        """Columns, or functions of them, side by side. A cell may be empty in a row where it is not `needed`."""
        parts = [np.empty((len(self.table), 0))]
        for source in sources:
            if isinstance(source, str):
                parts.append(self._numbers(source, needed))
            else:
                parts.append(self._computed(what, source, needed))
        return np.column_stack(parts)

    def flags(self, source: Any) -> Mask:
        """A column or function that is true or false. An empty cell is false."""
        if not source:
            return np.zeros(len(self.table), dtype=np.bool_)
        values = self.values("end flag", [source], needed=not isinstance(source, str))[:, 0]
        name = f"column {source!r}" if isinstance(source, str) else "the end flag function"
        wrong = np.isfinite(values) & (values != 0) & (values != 1)
        self._fault(wrong, lambda i: f"{name} holds {values[i]:g}, which is neither true (1) nor false (0)")
        return values == 1

    def same_episode(self, name: str) -> Mask:
        """Whether each row but the last has the next one's label."""
        self._fault(self.table.blank(name), lambda _: f"column {name!r} is empty")
        return np.diff(self.table.labels(name)) == 0

    def on_time(self, name: str, max_gap: float | None, follows: Mask) -> Mask:
        """Whether each row but the last is one sample before the next. `follows` marks the pairs still in question."""
        times = self.table.seconds(name)
        self._unreadable(name, np.isnan(times), "a time (name another column as the time, or none)")
        steps = np.diff(times)
        known = steps[follows & np.isfinite(steps)]
        if np.count_nonzero(known < 0) > np.count_nonzero(known > 0):
            raise ValueError(f"{self.table.path}: column {name!r} runs backwards; put the oldest row first")
        if max_gap is not None:
            return (steps >= 0) & (steps <= max_gap * 1.001)  # Room for the rounding of large time stamps.
        usual = np.median(known) if known.size else np.inf
        if usual <= 0:
            raise ValueError(
                f"{self.table.path}: most rows repeat the time before them in column {name!r}, so the sample time is"
                " unknown; give the longest step that is not a gap as the maximum gap"
            )
        # A late stamp makes one step long and the next as short, so the shortest step measures the jitter.
        jitter = 1.0 - known[known > 0].min() / usual if known.size else 0.0
        on_time = (steps > 0) & (steps <= min(max(1.0 + 1.25 * jitter, GAP), 1.9) * usual)
        brief = np.append(follows & ~on_time & (np.abs(steps) < 3.0 * usual), False)
        if brief.sum() > max(len(known) / 100, 3):
            warnings.warn(
                f"{self.table.path}: column {name!r} is uneven, which ends an episode after {self._listed(brief)}."
                f" If no samples were lost there, give a maximum gap above the usual step of {usual:g}",
                stacklevel=4,
            )
        return on_time

    def snapped(self, actions: Floats, levels: ArrayLike, nearest: bool, needed: Mask) -> Floats:
        """The level nearest to each action. Unless `nearest`, an action must be its level, to six digits."""
        grid = np.unique(np.asarray(levels, dtype=np.float64))
        if np.ndim(levels) != 1 or not grid.size or not np.isfinite(grid).all():
            raise ValueError(f"levels must be a list of the action's values, not {levels!r}")
        rounded = grid[np.searchsorted((grid[:-1] + grid[1:]) / 2, actions)]
        if not nearest:
            stray = needed & (np.abs(actions - rounded) > 1e-5 * np.abs(grid).max()).any(axis=1)
            self._fault(
                stray,
                lambda i: (
                    f"the action {', '.join(f'{a:g}' for a in actions[i])} is not one of the levels {grid.tolist()};"
                    " ask for the nearest level to round it"
                ),
            )
        return rounded

    def good_rows(self, split: bool) -> Mask:
        """The rows without a fault. Any fault is an error unless `split`, and then a warning."""
        if self._bad.any():
            index, cause = self._first_fault
            message = f"{self.table.path}, row {self.table.rows[index]}: {cause}."
            if not split:
                count = f" {np.count_nonzero(self._bad)} rows are bad in all." if self._bad.sum() > 1 else ""
                raise ValueError(f"{message}{count} Correct the file, or ask to split the log at bad rows")
            warnings.warn(f"{message} The log was split at {self._listed(self._bad)}", stacklevel=4)
        return ~self._bad

    def report_unused(self, used: Mask) -> None:
        lone = ~used & ~self._bad
        if lone.any():
            message = f"{self.table.path}: an episode of one row has no transition, so nothing was taken from"
            warnings.warn(f"{message} {self._listed(lone)}", stacklevel=4)

    def report_jumps(self, obs: Floats, follows: Mask) -> None:
        """Warn if a log with nothing to mark its episodes looks like several runs, one after the other."""
        moves = np.pad(np.abs(np.diff(obs, axis=0))[follows], ((1, 1), (0, 0)))
        if len(moves) < 20:
            return
        usual = np.maximum(np.maximum(moves[:-2], moves[2:]), np.percentile(moves, 90, axis=0))
        jumps = np.zeros(len(obs), dtype=np.bool_)
        jumps[1:][follows] = ((moves[1:-1] > JUMP * usual) & (usual > 0.0)).any(axis=1)
        if jumps.any():
            warnings.warn(
                f"{self.table.path} is read as one run, but the state jumps at {self._listed(jumps)}."
                " If new runs begin there, name an episode, time or truncated column",
                stacklevel=4,
            )

    def _numbers(self, name: str, needed: Mask | bool) -> Floats:
        values = self.table.numbers(name)
        expected = f"a finite number with {self.table.decimal!r} as its decimal mark"
        self._unreadable(name, np.isnan(values) & (needed | ~self.table.blank(name)), expected)
        return values

    def _computed(self, what: str, function: Callable[[Columns], Any], needed: Mask | bool) -> Floats:
        with np.errstate(all="ignore"):
            result = function(Columns(lambda name: self._numbers(name, needed)))
        values = np.asarray(result, dtype=np.float64)
        if isinstance(result, list | tuple):
            values = values.T
        if values.ndim not in (1, 2) or len(values) != len(self.table):
            raise ValueError(
                f"the {what} function must return a value for each of the {len(self.table)} rows,"
                f" but its result has the shape {values.shape}"
            )
        values = values.reshape(len(values), -1)
        self._fault(needed & ~np.isfinite(values.sum(axis=1)), lambda _: f"the {what} function's result is not finite")
        return values

    def _unreadable(self, name: str, rows: Mask, expected: str) -> None:
        def cause(index: int) -> str:
            if self.table.blank(name)[index]:
                return f"column {name!r} is empty"
            return f"column {name!r} holds {self.table.cell(name, index)[:60]!r}, which is not {expected}"

        self._fault(rows, cause)

    def _fault(self, rows: Mask, cause: Callable[[int], str]) -> None:
        self._bad |= rows
        if rows.any() and (index := int(rows.argmax())) < self._first_fault[0]:
            self._first_fault = (index, cause(index))

    def _listed(self, rows: Mask) -> str:
        numbers = self.table.rows[rows]
        if len(numbers) == 1:
            return f"row {numbers[0]}"
        return f"{len(numbers)} rows: {', '.join(map(str, numbers[:10]))}{' and more' if len(numbers) > 10 else ''}"
