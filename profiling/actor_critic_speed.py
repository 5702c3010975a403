"""Microseconds for each act-and-learn step of ActorCritic, beside a lean NumPy version of the same update.

OMP_NUM_THREADS=1 python profiling/actor_critic_speed.py
"""

import itertools
import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from sarsa_speed import compiled_episode, filled, python_episode
from timing import print_table, race, spiral

import onlinekrl as krl
from onlinekrl.native.memory import Array

GAMMA, FADE, ALPHA, BETA = 0.99, 0.99 * 0.75, 0.35, 0.012
POLICIES = {"Gaussian": ([-1.0], [1.0]), "Gibbs": (3,)}


def lean_numpy(centers: Array, widths: Array, gibbs: int) -> Callable[[list[Array]], None]:
    """The critic and actor alone: no input checks, scaling, growth, bonus, visit counts or action values.

    `gibbs` counts the discrete actions, or is 0 for one continuous action.
    """
    scaled = centers / widths
    projection, half = np.ascontiguousarray((scaled / widths).T), 0.5 * (scaled**2).sum(1)
    shape, actions = (gibbs, len(centers)) if gibbs else len(centers), range(gibbs)
    w, psi, limit, power = np.zeros(len(centers)), np.zeros(shape), 4.0 if gibbs else 2.0, 1.0
    narrow = half.max() > 300.0  # Then the exponents need a shift to stay in range.

    def features(x: Array) -> Array:
        k = x.dot(projection)
        k -= half
        if narrow:
            k -= k.max()
        np.exp(k, out=k)
        k /= np.add.reduce(k)
        return k

    def episode(states: list[Array]) -> None:
        nonlocal w, psi, power
        e, actor_trace, f, noise = np.zeros_like(w), np.zeros_like(psi), features(states[0]), 0.0
        old = float(w.dot(f))
        for x in states[1:]:
            share = 1.0 / float(f.dot(f))
            actor_trace *= FADE
            if gibbs:
                odds = [math.exp(h) for h in psi.dot(f).tolist()]
                action, mass = random.choices(actions, odds)[0], sum(odds)
                actor_trace += np.array([[share * ((a == action) - odds[a] / mass)] for a in actions]) * f
            else:
                noise = 0.8 * noise + 0.6 * random.gauss()
                action = min(max(float(psi.dot(f)) + noise, -1.0), 1.0)
                actor_trace += (noise * share) * f
            following, alpha = features(x), ALPHA * share
            value, reached = float(w.dot(f)), float(w.dot(following))
            error, bump = GAMMA * reached - 1.0 - old, alpha * (1.0 - FADE * float(e.dot(f)))
            e *= FADE
            e += bump * f
            w += error * e
            w += (alpha * (old - value)) * f
            power += 0.001 * (error * error - power)
            psi += (BETA * min(max(error / math.sqrt(power), -3.0), 3.0)) * actor_trace
            np.minimum(np.maximum(psi, -limit, out=psi), limit, out=psi)
            f, old = following, reached

    return episode


def row(policy: str, n_inputs: int, size: int) -> list[Any]:
    """Time one policy at one size."""
    layout, path = filled(n_inputs, size), spiral(n_inputs)
    agent = krl.ActorCritic(n_inputs, *POLICIES[policy], capacity=size, width=0.9 * layout.widths, seed=0)
    compiled_episode(agent.state, layout.centers)
    states, by_numpy = list(path), lean_numpy(agent.centers, agent.widths, 3 if policy == "Gibbs" else 0)
    jobs = {
        "python": lambda: python_episode(agent, states),
        "compiled": lambda: compiled_episode(agent.state, path),
        "numpy": lambda: by_numpy(states),
    }
    us = {name: 1e6 * seconds / (len(path) - 1) for name, seconds in race(jobs, 1.0).items()}
    return [policy, n_inputs, agent.n_centers, *us.values(), f"{us['numpy'] / us['python']:.1f}x"]


if __name__ == "__main__":
    print_table(
        ["Policy", "Inputs", "Centres", "`agent.step`", "`jit.step`", "NumPy", "`agent.step` lead"],
        itertools.starmap(row, itertools.product(POLICIES, (2, 4), (32, 128, 512))),
    )
