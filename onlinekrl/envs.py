"""Compiled plants as Gymnasium environments: `gym.make("onlinekrl.envs:KernelMountainCar-v0", force=0.002)`."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from onlinekrl import plants
from onlinekrl.native.memory import Array
from onlinekrl.native.random import new_stream
from onlinekrl.plants import simulation
from onlinekrl.task.actions import Bounds

PLANTS: dict[str, Callable[..., plants.Plant]] = {
    "KernelMountainCar-v0": plants.mountain_car,
    "KernelAcrobot-v0": plants.acrobot,
    "KernelCartPole-v0": plants.cart_pole,
    "KernelChain-v0": plants.chain,
    "KernelInvertedPendulum-v0": plants.inverted_pendulum,
    "KernelServo-v0": plants.servo,
    "KernelTanker-v0": plants.tanker,
    "KernelHeater-v0": plants.heater,
    "KernelDeadTime-v0": plants.dead_time,
    "KernelEncoderServo-v0": plants.encoder_servo,
    "KernelReactor-v0": plants.reactor,
    "KernelFourTanks-v0": plants.four_tanks,
    "KernelArm-v0": plants.arm,
    "KernelNeutralisation-v0": plants.neutralisation,
}


class PlantEnv(gym.Env):
    """A `Plant` behind Gymnasium's interface.

    Discrete actions that are consecutive integers keep their values. Any others are chosen by their index.
    """

    clips_actions = True

    def __init__(self, plant: plants.Plant) -> None:
        self.plant, self._declared, self._simulation = plant, plant.declared, plant.simulate()
        largest = float(np.finfo(np.float32).max)
        self.observation_space = gym.spaces.Box(-largest, largest, (plant.observed,), np.float64)
        if isinstance(self._declared, Bounds):
            self.action_space = gym.spaces.Box(*self._declared, dtype=self._declared.low.dtype.type)
        else:
            first = int(self._declared.flat[0])
            counted = np.array_equal(self._declared, first + np.arange(len(self._declared)))
            self._first = first if counted else 0
            self.action_space = gym.spaces.Discrete(len(self._declared), start=self._first)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start an episode. A seed gives the same episodes as it does in compiled training."""
        super().reset(seed=seed)
        if seed is not None:
            self._simulation.rng[:] = new_stream(seed, purpose=1)
        simulation.reset(self._simulation)
        return self._simulation.obs.copy(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action; a continuous one is clipped to its limits."""
        if isinstance(self._declared, Bounds):
            u = np.clip(np.reshape(action, self._declared.low.shape), *self._declared)
        elif self.action_space.contains(action):
            u = self._declared[action - self._first]
        else:
            raise ValueError(f"the action {action!r} is not in {self.action_space}")
        reward, terminated, truncated = simulation.advance(self._simulation, np.array(u, float, ndmin=1))
        return self._simulation.obs.copy(), reward, terminated, truncated, {}

    def __reduce__(self) -> Any:
        info = {name: self._simulation.info[name] for name in ("running", "length", "total")}
        return PlantEnv, (self.plant,), (info, self._simulation.x, self._simulation.rng, self.spec)

    def __setstate__(self, state: Any) -> None:
        """The simulation holds addresses of code, which another process must look up again."""
        info, self._simulation.x[:], self._simulation.rng[:], self.spec = state
        for name, value in info.items():
            self._simulation.info[name] = value


def _make(name: str, **options: Any) -> PlantEnv:
    return PlantEnv(PLANTS[name](**options))


for _name in PLANTS:
    gym.register(_name, functools.partial(_make, _name))
