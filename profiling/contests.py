"""Each learner with a full dictionary of a given size, and its lean NumPy rivals on the same centres."""

import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import actor_critic_speed
import dhp_speed
import klspi_speed
import numpy as np
import sarsa_peers
from sarsa_peers import Episode
from sarsa_speed import compiled_episode
from timing import spiral

import onlinekrl as krl
from onlinekrl.kernels.expansion import new_axes
from onlinekrl.learners.dyna.learner import KERNEL
from onlinekrl.learners.klspi.fitting import Solution
from onlinekrl.native.memory import Array, saved_arrays

PLANNING = 10  # Dyna's imagined steps for each real one.


class Contest(NamedTuple):
    """A learner, and the ways of doing its work without it."""

    agent: Any
    episodes: list[Episode]  # The fastest counts.
    features: Callable[[Array], Array]  # Of one observation, or of each row of a batch.
    n_outputs: int  # The count of linear outputs that an answer needs.


def lattice(n_inputs: int, size: int) -> tuple[Array, float]:
    """`size` random points of a grid over the unit box, and the largest width at which each becomes a centre."""
    side = int(np.ceil(size ** (1 / n_inputs) - 1e-9))
    cells = np.random.default_rng(0).choice(side**n_inputs, size, replace=False)
    return (np.column_stack(np.unravel_index(cells, (side,) * n_inputs)) + 0.5) / side, 1 / (1.15 * side)


def filled(kind: Any, n_inputs: int, size: int, *actions: Any, **options: Any) -> Any:
    """A learner that has been shown the lattice."""
    points, width = lattice(n_inputs, size)
    agent = kind(n_inputs, *actions, capacity=size, width=width, seed=0, **options)
    for point in points:
        agent.start(point)
    return agent


def sarsa(n_inputs: int, n_actions: int, size: int) -> Contest:
    """Against NumPy, and swiftsarsa if it is installed. No actions gives TrueOnlineTD."""
    if n_actions:
        agent = filled(krl.TrueOnlineSarsa, n_inputs, size, n_actions)
    else:
        agent = filled(krl.TrueOnlineTD, n_inputs, size)
    features, n_outputs = sarsa_peers.gaussians(agent.centers, agent.widths), max(n_actions, 1)
    rivals = [sarsa_peers.lean_numpy, *[sarsa_peers.swift] * bool(importlib.util.find_spec("swiftsarsa"))]
    episodes = [rival(features, agent.n_centers, n_outputs) for rival in rivals]
    return Contest(agent, episodes, klspi_speed.numpy_features(agent), n_outputs)


def dyna(n_inputs: int, n_actions: int, size: int) -> Contest:
    """Against less than any NumPy Dyna must do: a Sarsa update for each real or imagined step, and no model at all."""
    donor = filled(krl.TrueOnlineTD, n_inputs, size, **KERNEL)  # Dyna's own centres come only from imagined steps.
    agent = krl.KernelDyna(n_inputs, n_actions, planning=PLANNING, capacity=size, width=donor.widths, seed=0)
    for (_, own), (_, given) in zip(*(saved_arrays(each._core.dictionary) for each in (agent, donor)), strict=True):
        own[...] = given
    for _ in range(5):
        compiled_episode(agent.state, spiral(n_inputs))
    learn = sarsa_peers.lean_numpy(sarsa_peers.gaussians(agent.centers, agent.widths), agent.n_centers, n_actions)
    episode: Episode = lambda states: learn(states[:1] + states[1:] * (1 + PLANNING))  # noqa: E731
    return Contest(agent, [episode], klspi_speed.numpy_features(agent), n_actions)


def actor_critic(n_inputs: int, n_actions: int, size: int) -> Contest:
    """No discrete actions gives one continuous action."""
    agent = filled(krl.ActorCritic, n_inputs, size, *([n_actions] if n_actions else [[-1.0], [1.0]]))
    episode = actor_critic_speed.lean_numpy(agent.centers, agent.widths, n_actions)
    return Contest(agent, [episode], klspi_speed.numpy_features(agent), max(n_actions, 1))


def dhp(n_inputs: int, _: int, size: int) -> Contest:
    """One continuous action, and a learned model."""
    agent = filled(krl.TrueOnlineDHP, n_inputs, size, -1.0, 1.0, cost=krl.QuadraticCost(1.0, dhp_speed.R))
    a, b = 0.9 * np.eye(n_inputs), np.full(n_inputs, 0.1)
    lean = dhp_speed.LeanNumPy(agent.centers, agent.widths[0], a, b, learned=True)
    return Contest(agent, [lean.episode], klspi_speed.numpy_features(agent), 1)


def least_squares(n_inputs: int, n_actions: int, size: int) -> Contest:
    """Between refits, with random weights in place of a fit. No actions gives KLSTD."""
    (points, width), n_outputs = lattice(n_inputs, size), max(n_actions, 1)
    options: dict[str, Any] = {"capacity": size, "width": width, "refit_every": None, "seed": 0}
    agent: Any = krl.KLSPI(n_inputs, n_actions, **options) if n_actions else krl.KLSTD(n_inputs, **options)
    axes = new_axes(np.zeros(n_inputs))._replace(inverse_width=np.full(n_inputs, 1 / width))
    weights = np.random.default_rng(0).normal(size=(n_outputs, size))
    agent._install(Solution(axes, points, points / width, weights, np.zeros(n_outputs), 0.98))
    lean = klspi_speed.NumpyCollector(agent)
    lean.weights = np.asfortranarray(weights.T)

    def episode(states: list[Array]) -> None:
        for state in states[1:]:
            lean.step(state, -1.0)

    return Contest(agent, [episode], lean.features, n_outputs)
