"""An agent's float32 C, behind the agent's own methods."""

import ctypes
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import onlinekrl as krl
from onlinekrl.native.memory import Array

SOURCE = """
#include "policy.h"
static policy_state state;
float obs[policy_N_INPUTS], setpoint[policy_N_INPUTS], action[policy_ACTION_SIZE];
void start(void) { policy_start(&state, obs, setpoint, action, action); }
void step(void) { policy_step(&state, obs, setpoint, 0, action); }
"""


class Exported:
    has_policy = True

    def __init__(self, agent: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            krl.export_c(agent, Path(folder, "policy.h"), dtype="float32")
            command = ["cc", "-std=c99", "-O1", "-shared", "-fPIC", "-I.", "-xc", "-", "-o", "policy.so", "-lm"]
            subprocess.run(command, input=SOURCE, text=True, cwd=folder, check=True)
            self.library = ctypes.CDLL(str(Path(folder, "policy.so")))
        sizes = {"obs": agent.n_inputs, "setpoint": agent.n_inputs, "action": len(agent.actions[0])}
        self.arrays = {name: np.asarray((ctypes.c_float * n).in_dll(self.library, name)) for name, n in sizes.items()}
        self.setpoint = agent.setpoint

    def start(self, obs: Array, applied: Array) -> Array:
        self.arrays["action"][:] = applied
        return self._call(self.library.start, obs)

    def step(self, obs: Array, reward: float) -> Array:
        return self._call(self.library.step, obs)

    def _call(self, function: Any, obs: Array) -> Array:
        self.arrays["obs"][:], self.arrays["setpoint"][:] = obs, self.setpoint
        function()
        return self.arrays["action"].astype(float)
