"""A python-control system as a Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.integrate import solve_ivp

from onlinekrl import checks
from onlinekrl.extras import require
from onlinekrl.native.memory import Array
from onlinekrl.task.actions import declare_bounds

control = require("control", "control")


class SystemEnv(gym.Env):
    """A system whose inputs are the action and whose outputs are the observation. Each action is held for one sample.

    Args:
        system: Linear or not, in discrete or continuous time. An output that depends on the input sees the action
            that was last held, and 0 at an episode's start.
        action_low: The lower limit of each input. Actions are clipped to the limits.
        action_high: The upper limits.
        reward: A function of (observation, action): the reward for taking that action there.
        start: The state at an episode's start, or a function that draws it from a NumPy random generator.
        terminated: A function of the observation, true where an episode ends.
        dt: The sampling time, for a system in continuous time.
        max_steps: The time limit of an episode, or None.
    """

    clips_actions = True

    def __init__(
        self,
        system: Any,
        action_low: Any,
        action_high: Any,
        *,
        reward: Callable[[Array, Array], float],
        start: Any,
        terminated: Callable[[Array], bool] = lambda obs: False,
        dt: float | None = None,
        max_steps: int | None = 200,
    ) -> None:
        if not isinstance(system, control.NonlinearIOSystem | control.TransferFunction):
            raise TypeError(f"expected a python-control system with states, not {system!r:.80}")
        if not (callable(reward) and callable(terminated)):
            raise TypeError("reward must be a function of (observation, action), and terminated one of the observation")
        self.system, self.dt = _sampled(system, dt)
        self._bounds = declare_bounds(action_low, action_high)
        if len(self._bounds.low) != system.ninputs:
            raise ValueError(f"the system has {system.ninputs} input(s), but {len(self._bounds.low)} have limits")
        self._limit = None if max_steps is None else checks.integer("max_steps", max_steps, 1)
        self._reward, self._terminated = reward, terminated
        self._start = start if callable(start) else self._checked(start)
        self.action_space = gym.spaces.Box(*self._bounds, dtype=self._bounds.low.dtype.type)
        largest = float(np.finfo(np.float32).max)
        self.observation_space = gym.spaces.Box(-largest, largest, (system.noutputs,), np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start an episode, at time 0."""
        super().reset(seed=seed)
        self.x, self._steps = self._checked(self._start(self.np_random) if callable(self._start) else self._start), 0
        return self._observe(np.zeros(self.system.ninputs)), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Hold an action for one sample."""
        u, t = np.clip(np.reshape(action, self._bounds.low.shape), *self._bounds).astype(float), self._steps * self.dt
        reward = np.asarray(self._reward(self._obs.copy(), u.copy()), float).item()
        if self.system.isdtime(strict=True):
            self.x = self.system.dynamics(t, self.x, u)
        else:
            motion = solve_ivp(
                self.system.dynamics, (t, t + self.dt), self.x, "LSODA", args=(u,), rtol=1e-7, atol=1e-10
            )
            if not motion.success:
                raise FloatingPointError(f"the system cannot be integrated past t = {motion.t[-1]:g}: {motion.message}")
            self.x = motion.y[:, -1]
        self._steps += 1
        obs = self._observe(u)
        return obs, reward, bool(self._terminated(obs)), self._steps == self._limit, {}

    def _observe(self, u: Array) -> Array:
        self._obs = np.array(self.system.output(self._steps * self.dt, self.x, u), float).ravel()
        return self._obs.copy()

    def _checked(self, start: Any) -> Array:
        x = checks.floats("start", start).flatten()
        if len(x) != self.system.nstates or not np.isfinite(x).all():
            raise ValueError(f"start must give {self.system.nstates} finite numbers, one a state, not {start!r:.80}")
        return x


def _sampled(system: Any, dt: float | None) -> tuple[Any, float]:
    """The system, sampled exactly if it is linear, and its sampling time."""
    if None in (system.ninputs, system.noutputs):
        raise ValueError("the system must declare its inputs and outputs")
    system = control.ss(system) if isinstance(system, control.TransferFunction) else system
    if not system.nstates:
        raise ValueError("the system must have states, and declare them")
    dt = None if dt is None else checks.number("dt", dt, strict=True)
    if system.isdtime(strict=True):
        if dt is not None and system.dt is not True and not np.isclose(dt, system.dt, atol=0.0):
            raise ValueError(f"dt is {dt}, but the system is already sampled every {system.dt}")
        return system, dt or float(system.dt)
    if dt is None:
        raise ValueError("the system is in continuous time: pass the sampling time as dt")
    return system.sample(dt) if isinstance(system, control.StateSpace) else system, dt
