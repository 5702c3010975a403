"""What a learner needs to know of a Gymnasium environment or a compiled plant."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlinekrl import checks
from onlinekrl.native.memory import Array
from onlinekrl.task.actions import MAX_ACTIONS, Bounds, grid


class Interface(NamedTuple):
    """An environment's inputs and actions."""

    n_inputs: int
    actions: Array | Bounds
    periods: Any = None
    n_labels: int = 0  # The count of observations, if they are labels and not measurements.


def make_env(source: Any, /, **options: Any) -> Any:
    """`gym.make` of an id or a spec, with Gymnasium's own errors as `ValueError`."""
    import gymnasium as gym

    try:
        return gym.make(source, **options)
    except gym.error.Error as error:
        name = getattr(source, "id", source)
        message = f"cannot make the environment {name}: {error}"
        if isinstance(error, gym.error.NameNotFound | gym.error.NamespaceNotFound) and ":" not in name:
            message += f" If a module of yours registers it, name that too, as in my_module:{name}"
        raise ValueError(message) from error


def describe(env: Any) -> Interface:
    """Read an environment's spaces, or refuse it with the reason."""
    if isinstance(getattr(env, "interface", None), Interface):  # A `Plant`.
        return env.interface
    import gymnasium as gym

    if isinstance(env, type):
        raise TypeError(f"expected an environment, not its class: pass {env.__name__}()")
    if hasattr(env, "num_envs"):
        raise TypeError("a vector environment is not supported: a learner follows one stream, so pass one environment")
    if not (hasattr(env, "observation_space") and hasattr(env, "action_space")):
        raise TypeError(f"expected a Gymnasium environment, such as gym.make returns, or a Plant, not {env!r:.80}")
    seen, actions = env.observation_space, _actions(env.action_space)
    if isinstance(seen, gym.spaces.Discrete):
        return Interface(1, actions, n_labels=int(seen.n))
    if isinstance(seen, gym.spaces.Box | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary) and len(seen.shape) <= 1:
        inner: Any = getattr(getattr(getattr(env, "unwrapped", None), "plant", None), "interface", None)
        own = isinstance(inner, Interface) and seen is env.unwrapped.observation_space
        return Interface(int(np.prod(seen.shape)), actions, inner.periods if own else None)
    raise TypeError(
        f"the observation space {seen!s:.80} is not supported: observations must be flat arrays of numbers, "
        "which gymnasium.wrappers.FlattenObservation can make"
    )


def converter(env: Any, declared: Array | Bounds) -> Callable[[Any], Any] | None:
    """What turns the `declared` actions, which fit an environment's space, into its form. None if they have it.

    A log's actions, for one, are plain floats, where a `Box` takes arrays and a `Discrete` integers.
    """
    taken = _actions(env.action_space)
    if isinstance(declared, Bounds):
        return None
    if isinstance(taken, Bounds):
        dtype = taken.low.dtype
        return None if declared.ndim == 2 else lambda action: np.array([action], dtype)
    if declared.ndim == taken.ndim and declared.dtype.kind == "i":
        return None
    if taken.ndim == 1:
        return lambda action: round(np.asarray(action).item())
    return lambda action: np.rint(np.atleast_1d(action)).astype(taken.dtype)


def _actions(space: Any) -> Array | Bounds:
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return int(space.start) + np.arange(checks.integer("the count of actions", space.n, 1, MAX_ACTIONS))
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return grid([start + np.arange(count) for start, count in zip(space.start, space.nvec, strict=True)])
    if isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype in (np.float32, np.float64):
        low, high = (np.where(abs(side) < 1e38, side, np.copysign(np.inf, side)) for side in (space.low, space.high))
        return Bounds(low.astype(space.dtype), high.astype(space.dtype))
    raise TypeError(f"the action space {space!s:.80} is not supported: use Discrete, MultiDiscrete or a 1-D float Box")
