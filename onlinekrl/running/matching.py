"""Whether an agent and an environment suit each other."""

from typing import Any

import numpy as np

from onlinekrl.agent.base import Controller
from onlinekrl.task.actions import LEVEL_TOLERANCE, Bounds
from onlinekrl.task.spaces import describe


def check_controller(agent: Any) -> None:
    """Refuse anything but a learner that chooses actions."""
    if not isinstance(agent, Controller):
        raise TypeError(f"expected a learner that chooses actions, not {agent!r:.80}")


def check_fit(agent: Controller, env: Any) -> None:
    """Refuse an agent whose inputs or actions are not the environment's."""
    check_controller(agent)
    interface, own = describe(env), agent.actions
    if interface.n_inputs != agent.n_inputs:
        raise ValueError(f"the agent takes {agent.n_inputs} inputs, but the environment gives {interface.n_inputs}")
    mine, theirs = (np.array(a, float).reshape(len(a), -1) for a in (own, interface.actions))
    if mine.shape[1] != theirs.shape[1]:
        raise ValueError(f"the agent's actions have {mine.shape[1]} numbers, but the environment's {theirs.shape[1]}")
    if isinstance(interface.actions, Bounds):
        return
    if isinstance(own, Bounds) or not np.isclose(mine[:, None], theirs, atol=0).all(axis=2).any(axis=1).all():
        raise ValueError(f"the environment takes only the actions {interface.actions.tolist()!s:.80}, unlike the agent")


def check_limits(agent: Controller, env: Any) -> None:
    """Refuse actions outside a `Box`, by more than float32's rounding, unless the environment says that it clips."""
    limits = describe(env).actions
    if not isinstance(limits, Bounds) or getattr(getattr(env, "unwrapped", env), "clips_actions", False):
        return
    (low, high), own = np.array(limits, float), np.array(agent.actions, float).reshape(-1, len(limits.low))
    outside = (own < low - LEVEL_TOLERANCE * abs(low)) | (own > high + LEVEL_TOLERANCE * abs(high))
    if outside.any():
        raise ValueError(
            f"the agent's action {own[outside.any(axis=1)][0]} is outside the environment's limits, {limits.low} to "
            f"{limits.high}: declare actions within them, or wrap the environment in gymnasium.wrappers.ClipAction"
        )
