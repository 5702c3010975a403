"""Logs of small plants, for the tests of `KernelModel`."""

import numpy as np

import onlinekrl as krl


def log_of(obs, actions):
    return krl.Transitions(obs[:-1], actions, None, obs[1:])


def moves(rng, steps, hold=10):
    """Random levels, each held for `hold` steps, after one at zero."""
    return np.repeat(np.r_[0.0, rng.normal(size=steps // hold)], hold)[:steps]


def lag(steps, seed=0, *, delay=5, noise=0.01, bend=lambda u: u, actions=None, load=None):
    """A first-order lag of gain 2 behind a dead time, at rest under a zero action."""
    rng = np.random.default_rng(seed)
    actions = moves(rng, steps) if actions is None else actions
    pushes, y = 0.2 * bend(np.r_[np.zeros(delay), actions][:steps]) + (0.0 if load is None else load), [0.0]
    for push in pushes:
        y.append(0.9 * y[-1] + push)
    return log_of(np.array(y) + noise * rng.normal(size=steps + 1), actions)


def lag_response(steps, delay=5):
    return 2.0 * (1.0 - 0.9 ** np.maximum(np.arange(steps + 1) - delay, 0))


def pendulum(steps, seed=0):
    """A damped pendulum that goes over the top, with its angle wrapped."""
    rng = np.random.default_rng(seed)
    actions, states = 2.0 * moves(rng, steps, 4), [np.array([0.0, 0.0])]
    for action in actions:
        angle, speed = states[-1]
        speed += 0.1 * (action - 2.0 * np.sin(angle) - 0.1 * speed * abs(speed))
        states.append(np.array([(angle + 0.1 * speed + np.pi) % (2.0 * np.pi) - np.pi, speed]))
    return log_of(np.array(states), actions)


def stream(model, data, start=True):
    if start:
        model.start(data.obs[0])
    for action, obs in zip(data.actions, data.next_obs, strict=True):
        model.step(action, obs)
    return model
