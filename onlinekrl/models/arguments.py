"""Checks on the readings, actions and logs that users hand to a model."""

from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.protocol import LARGEST_INPUT
from onlinekrl.models.memory import Layout
from onlinekrl.native.memory import Array
from onlinekrl.transitions import Transitions, check_transitions


def _bounded(name: str, array: Array) -> Array:
    if not (np.abs(array) <= LARGEST_INPUT).all():
        place = np.argwhere(~(np.abs(array) <= LARGEST_INPUT))[0]
        found = f"{f'row {place[0]}' if array.ndim == 2 else 'it'} holds {array[tuple(place)]}"
        raise ValueError(f"{name} must be finite (no NaN or infinity), and at most 1e100 in size, but {found}")
    return array


def vector(name: str, value: Any, size: int) -> Array:
    """One reading or one action, as a new array."""
    array = np.array(checks.floats(name, value), ndmin=1)
    if array.shape != (size,):
        raise ValueError(f"expected {size} numbers in {name}, but got the shape {array.shape}")
    return _bounded(name, array)


def rows(name: str, value: Any, size: int) -> Array:
    """A new (rows, size) array. A flat one is a column if `size` is 1, and otherwise a single row."""
    array = np.array(checks.floats(name, value), ndmin=1, order="C")
    if array.ndim == 1 and (size == 1 or len(array) in (0, size)):
        array = array.reshape(len(array) // max(size, 1), size)
    if array.ndim != 2 or array.shape[1] != size:
        raise ValueError(f"expected {size} numbers in each row of {name}, but got the shape {array.shape}")
    return _bounded(name, array)


def history(layout: Layout, obs: Any, actions: Any) -> tuple[Array, Array]:
    """The first readings of a run, and all of its actions."""
    obs, actions = rows("obs", obs, layout.n_inputs), rows("actions", actions, layout.n_actuators)
    if not 1 <= len(obs) <= len(actions) + 1:
        raise ValueError(
            f"obs must hold from 1 to {len(actions) + 1} readings, not {len(obs)}: actions has a row for each step "
            "from the first reading on, including those between the readings given"
        )
    return obs, actions


def check_log(layout: Layout, data: Transitions) -> None:
    """Refuse data of another plant, or numbers too large to square."""
    check_transitions(data, layout.n_inputs, needs_rewards=False)
    if data.actions[0].size != layout.n_actuators:
        raise ValueError(f"expected {layout.n_actuators} numbers in an action, but the data has {data.actions[0].size}")
    _bounded("the data's actions", data.actions.reshape(len(data), layout.n_actuators))
