"""The actions that a learner may take, as the user declared them."""

import itertools
import numbers
from typing import Any, NamedTuple

import numpy as np

from onlinekrl import checks
from onlinekrl.native.memory import Array

MAX_ACTIONS = 1024
LEVEL_TOLERANCE = 2e-7  # An action this close to a level, relative to its size, is that level after a float32.


class Bounds(NamedTuple):
    """Continuous actions: arrays between `low` and `high`, of their dtype."""

    low: Array
    high: Array


def declare_levels(actions: Any) -> Array:
    """Discrete actions, from a count or from their values: one axis if each is a number, two if each is an array."""
    if isinstance(actions, numbers.Number):
        return np.arange(checks.integer("the count of actions", actions, 1, MAX_ACTIONS))
    if hasattr(actions, "__len__"):
        checks.integer("the count of actions", len(actions), 1, MAX_ACTIONS)
    values = checks.floats("actions", actions)
    if values.ndim not in (1, 2) or values.size == 0 or not np.isfinite(values).all():
        raise ValueError(f"actions must be a count, or a list of finite numbers or of arrays, not {actions!r:.80}")
    if len(np.unique(values, axis=0)) < len(values):
        raise ValueError(f"actions must all differ, but one is repeated in {actions!r:.80}")
    given = np.asarray(actions)
    if given.dtype.kind in "iub":
        return given.astype(np.int64)
    return np.array(given if given.dtype == np.float32 else values, order="C")


def declare_bounds(low: Any, high: Any) -> Bounds:
    """Continuous actions from their limits. Infinite limits are allowed; float32 limits give float32 actions."""
    dtype = np.float32 if np.asarray(low).dtype == np.float32 else np.float64
    low, high = np.atleast_1d(checks.floats("action_low", low), checks.floats("action_high", high))
    if low.ndim != 1 or low.shape != high.shape or low.size == 0 or not (low < high).all():
        raise ValueError(f"action_low must be below action_high, one pair for each action, not {low} and {high}")
    return Bounds(low.astype(dtype), high.astype(dtype))


def is_bounded(bounds: Bounds) -> bool:
    """Whether every limit is finite. The largest float32 often stands for infinity, and counts as that."""
    return bool((np.abs(bounds) < 1e38).all())


def grid(axes: list[Array]) -> Array:
    """Every combination of one value from each axis."""
    count = np.prod([float(len(axis)) for axis in axes])
    if count > MAX_ACTIONS:
        raise ValueError(f"this action space gives {count:,.0f} discrete actions, over the limit of {MAX_ACTIONS}")
    return np.array(list(itertools.product(*axes)))


def cut(bounds: Bounds, levels: int) -> Array:
    """Continuous actions as a grid, with `levels` evenly spaced values of each."""
    if not is_bounded(bounds):
        raise ValueError("an unbounded action cannot be cut into levels: pass their values as actions=")
    levels = checks.integer("levels", levels, 2, MAX_ACTIONS)
    return grid([np.unique(np.linspace(*pair, levels)) for pair in zip(*bounds, strict=True)]).astype(bounds.low.dtype)


def level_indices(levels: Array, actions: Any) -> Array:
    """The index among `levels` of each row of `actions`, which may have been through float32."""
    table, given = np.reshape(levels, (len(levels), -1)), checks.floats("actions", actions).reshape(len(actions), -1)
    if not given.shape[1]:
        raise ValueError("the data has no actions, which a controller needs: name the action's column, or pass them")
    if given.shape[1] != table.shape[1]:
        raise ValueError(f"expected {table.shape[1]} numbers in an action, but got {given.shape[1]}")
    indices, least = np.zeros(len(given), np.int16), np.full(len(given), np.inf)
    for index, level in enumerate(table):
        gap = np.abs(given - level).max(axis=1)
        closer = (gap < least) & (gap <= LEVEL_TOLERANCE * np.abs(level).max())
        indices[closer], least[closer] = index, gap[closer]
    if np.isinf(least).any():
        row = int(least.argmax())
        raise ValueError(
            f"the action {given[row].squeeze()} in row {row} is not one of the declared actions, "
            f"{table.squeeze().tolist()!s:.80}: declare it, or round it to the nearest"
        )
    return indices
