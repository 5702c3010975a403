"""Microseconds for each act-and-learn step of TrueOnlineSarsa, beside Numba, NumPy and swiftsarsa on the same centres.

pip install swiftsarsa==0.1.6
OMP_NUM_THREADS=1 python profiling/sarsa_speed.py
"""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import sarsa_peers as peers
from timing import print_table, race, spiral

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.native.memory import Array


@numba.njit
def compiled_episode(state: Any, states: Array) -> None:
    """Learn from one episode without leaving compiled code."""
    jit.start(state, states[0])
    for t in range(1, len(states)):
        jit.step(state, states[t], -1.0, False, False)


def python_episode(agent: Any, states: list[Array]) -> None:
    """Learn from one episode through the Python interface."""
    agent.start(states[0])
    for state in states[1:]:
        agent.step(state, -1.0, False, False)


def filled(n_inputs: int, size: int, n_actions: int = 3) -> krl.TrueOnlineSarsa:
    """A default learner whose dictionary has `size` centres spread over the unit box, as uniform states leave it."""
    points = np.random.default_rng(0).random((12 * size, n_inputs))
    width = 1.0
    while True:
        agent = krl.TrueOnlineSarsa(n_inputs, n_actions, capacity=size, width=width, seed=0)
        compiled_episode(agent.state, points)
        if agent.n_centers == size:
            return agent
        width *= min(0.99, (agent.n_centers / size) ** (1 / n_inputs))


def latencies(agent: Any, states: list[Array], episodes: int = 500) -> Array:
    """The median and 99.9th percentile of single steps in microseconds, the clock's own cost included."""
    clock, times = time.perf_counter_ns, []
    for _ in range(episodes):
        agent.start(states[0])
        for state in states[1:]:
            began = clock()
            agent.step(state, -1.0, False, False)
            times.append(clock() - began)
    return np.percentile(times, [50, 99.9]) / 1e3


def row(n_inputs: int, size: int) -> list[object]:
    """Time every learner at one size."""
    agent, path = filled(n_inputs, size), spiral(n_inputs)
    states, features = list(path), peers.gaussians(agent.centers, agent.widths)
    by_numpy, by_swift = peers.lean_numpy(features, size, 3), peers.swift(features, size, 3)
    by_numba = peers.lean_numba(agent.centers, agent.widths)
    jobs = {
        "python": lambda: python_episode(agent, states),
        "compiled": lambda: compiled_episode(agent.state, path),
        "numba": lambda: by_numba(states),
        "numpy": lambda: by_numpy(states),
        "swift": lambda: by_swift(states),
    }
    us = {name: 1e6 * seconds / (len(path) - 1) for name, seconds in race(jobs, 1.0).items()}
    ratios = (f"{rival / us['python']:.1f}x" for rival in (us["numba"], min(us["numpy"], us["swift"])))
    return [n_inputs, size, *us.values(), *ratios, *latencies(agent, states)]


def rows() -> Iterator[list[object]]:
    """Every size."""
    return itertools.starmap(row, itertools.product((2, 3, 4), (64, 256, 1024, 16_384)))


if __name__ == "__main__":
    columns = ["`agent.step`", "`jit.step`", "Numba", "NumPy", "swiftsarsa", "Over Numba", "Over the other two"]
    print_table(["Inputs", "Centres", *columns, "Median", "99.9%"], rows())
