"""Building exported headers, and calling them. Files go to the current folder."""

import ctypes
import os
import subprocess

import numpy as np

import onlinekrl as krl

STRICT = "-O2 -pedantic -Wall -Wextra -Wshadow -Wconversion -Wdouble-promotion -Wfloat-equal -Wvla -Wundef -Werror"
STATEFUL = """
#include <string.h>
#include "policy.h"
static policy_state state;
int call(int first, const policy_real *obs, const policy_real *setpoint, const policy_real *applied, policy_real *u) {
    if (first) memset(&state, 0xff, sizeof state);
    return (first ? policy_start : policy_step)(&state, obs, setpoint, applied, u);
}
"""


def build(source, *flags, compiler=None):
    output, compiler = os.path.abspath(f"built{len(os.listdir())}"), compiler or os.environ.get("CC", "cc")
    command = [compiler, "-std=c99", *STRICT.split(), *flags, "-I.", "-xc", "-", "-o", output, "-lm"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return output


class InC:
    """An agent's exported `start` and `step`. `accepted` is what the last call returned."""

    def __init__(self, agent, dtype="float64", flags=(), **options):
        krl.export_c(agent, "policy.h", dtype=dtype, **options)
        self.call, self.dtype = ctypes.CDLL(build(STATEFUL, "-shared", "-fPIC", *flags)).call, dtype
        self.size = np.size(agent.actions[0])

    def start(self, obs, setpoint=None, applied=None):
        return self.step(obs, setpoint, applied, first=True)

    def step(self, obs, setpoint=None, applied=None, first=False):
        given = (obs, setpoint, applied, np.full(self.size, np.nan))
        arrays = [None if item is None else np.array(item, self.dtype) for item in given]
        pointers = (None if array is None else ctypes.c_void_p(array.ctypes.data) for array in arrays)
        self.accepted = bool(self.call(first, *pointers))
        return arrays[-1].astype(float)
