"""A random stream (SplitMix64) held in an array, so that it is saved and copied with its owner."""

import math

import numpy as np

from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array


def new_stream(seed: int | None, purpose: int = 0) -> Array:
    """A stream for `seed`, or a fresh one for None. Each `purpose` gives an unrelated stream from the same seed."""
    return np.random.SeedSequence(seed, spawn_key=(purpose,)).generate_state(1, np.uint64)


@inline
def uniform(rng: Array, low: float = 0.0, high: float = 1.0) -> float:
    """A uniform draw from [low, high)."""
    z = rng[0] = rng[0] + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return low + (high - low) * (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)


@inline
def below(rng: Array, count: int) -> int:
    """A uniform draw from 0 .. count - 1."""
    return int(uniform(rng) * count)


@inline
def normal(rng: Array) -> float:
    """A standard normal draw."""
    return math.sqrt(-2.0 * math.log(1.0 - uniform(rng))) * math.cos(2.0 * math.pi * uniform(rng))
