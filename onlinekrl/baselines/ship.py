"""The tanker's fixed controllers. Each maps the heading error and its rate (rad, rad/s) to a rudder angle in rad.

The fuzzy and RBF controllers have the gains that Passino's adaptive tanker programs start from. The paper cites his
programs but prints no gains.
"""

import math
from collections.abc import Sequence

import numpy as np

from onlinekrl.native.memory import Array
from onlinekrl.plants.tanker import DERIVATIVE_TIME, RUDDER_LIMIT

_SETS = np.arange(-5, 6)  # Both grids have 11 places on each input.
_SUMS = _SETS[:, None] + _SETS
_RULES = RUDDER_LIMIT * np.sign(_SUMS) * np.array([0.0, 0.1, 0.3, 0.6, 0.8, 1.0])[np.minimum(np.abs(_SUMS), 5)]
_WEIGHTS = np.clip(math.radians(20.0) * _SUMS, -RUDDER_LIMIT, RUDDER_LIMIT)


def pd(obs: Sequence[float] | Array, gain: float = 1.0) -> float:
    """Equation 78, with a constant z."""
    error, rate = obs
    return gain * (error + DERIVATIVE_TIME * rate)


def fuzzy(obs: Sequence[float] | Array) -> float:
    """121 rules on triangular sets, with the minimum for "and", and the centre of gravity of the clipped outputs."""
    error, rate = obs
    inputs = 5.0 * np.clip([2.0 * error / math.pi, 250.0 * rate], -1.0, 1.0)
    strength = np.minimum.outer(*np.maximum(1.0 - np.abs(inputs[:, None] - _SETS), 0.0))
    return float(np.average(_RULES, weights=strength - strength**2 / 2.0))


def rbf_network(obs: Sequence[float] | Array) -> float:
    """121 Gaussian units on a grid, summed without normalisation."""
    error, rate = obs
    by_error = np.exp(-(((error - _SETS * math.pi / 10.0) / (0.7 * math.pi / 11.0)) ** 2))
    by_rate = np.exp(-(((rate - _SETS * 0.002) / (0.7 * 0.02 / 11.0)) ** 2))
    return float(by_error @ _WEIGHTS @ by_rate)
