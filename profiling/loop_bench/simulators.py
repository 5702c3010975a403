"""TCLab's and pcgym's own simulators, as rigs: `pip install tclab jax` and `pip install --no-deps pcgym`."""

import contextlib
import importlib
import importlib.util
import io
import random
import sys
import types
from typing import Any

import numpy as np

from loop_bench.known import Known
from onlinekrl.native.memory import Array
from onlinekrl.plants.loop import NOISE, Loop


class TCLab:
    """`tclab.TCLabModel` on a simulated clock, with its own noise and rounding."""

    def __init__(self, plant: Loop, seed: int) -> None:
        from tclab import TCLabModel

        random.seed(seed)
        with contextlib.redirect_stdout(io.StringIO()):
            self.lab = TCLabModel(synced=False)
        self.dt, self.time, self.lab.tlast = plant.dt, 0.0, 0.0
        self._read()

    def _read(self) -> None:
        self.x, self.obs = np.array([self.lab._T1]), np.array([self.lab.T1])

    def apply(self, u: Array) -> None:
        self.lab.Q1(u[0])
        self.time += self.dt
        self.lab.update(self.time)
        self._read()


def _pcgym_model(name: str) -> Any:
    """Importing the package itself would need PyTorch and CasADi."""
    if "pcgym" not in sys.modules:
        if (found := importlib.util.find_spec("pcgym")) is None:
            raise ModuleNotFoundError("pcgym's simulators need: pip install jax; pip install --no-deps pcgym")
        sys.modules["pcgym"] = types.ModuleType("pcgym")
        sys.modules["pcgym"].__path__ = list(found.submodule_search_locations)
    return getattr(importlib.import_module("pcgym.model_classes"), name)(int_method="casadi")


class PCGym:
    """pcgym's right-hand side for "cstr" or "four_tank", integrated by Runge-Kutta, with the loop's sensor noise."""

    def __init__(self, plant: Loop, seed: int, name: str) -> None:
        known, self.model, self.dt = Known(plant), _pcgym_model(name), plant.dt
        self.feed = [350.0, 1.0] if name == "cstr" else []
        self.x, self.noise, self.rng = known.rest.x, known.sensors[:, NOISE], np.random.default_rng(seed)
        self._read()

    def _read(self) -> None:
        self.obs = self.x[: len(self.noise)] + self.noise * self.rng.normal(size=len(self.noise))

    def apply(self, u: Array) -> None:
        def rates(x: Array) -> Array:
            return np.array(self.model(np.maximum(x, 0.0), inputs), float).ravel()

        inputs, steps = np.array([*u, *self.feed]), 200 if self.x.max() > 335.0 else 2
        for h in [self.dt / steps] * steps:
            k1 = rates(self.x)
            k2 = rates(self.x + h / 2 * k1)
            k3 = rates(self.x + h / 2 * k2)
            self.x = np.maximum(self.x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rates(self.x + h * k3)), 0.0)
        self._read()


def outside_rig(name: str, plant: Loop, seed: int) -> TCLab | PCGym:
    return TCLab(plant, seed) if name == "tclab" else PCGym(plant, seed, name)
