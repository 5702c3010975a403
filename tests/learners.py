"""Every learner that the contract suite runs, and the stream that it runs them on."""

import dataclasses
from collections.abc import Callable

import numpy as np

import onlinekrl as krl

LEVELS = (-1.0, 0.0, 1.0)


@dataclasses.dataclass
class Case:
    name: str
    make: Callable  # Options -> a learner of two inputs, whose actions are LEVELS or lie in [-1, 1].
    learns_values: bool = True  # `values` tends to the discounted return of the rewards.
    steps: int = 300  # Enough for it to have learned something.
    settle: int = 20_000  # Enough for the value of a single state to settle.
    functions: dict = dataclasses.field(default_factory=dict)  # What `krl.load` needs again.

    def __call__(self, **options):
        return self.make(**{"seed": 0} | options)

    def __str__(self):
        return self.name


CASES = [
    Case("sarsa", lambda **o: krl.TrueOnlineSarsa(2, LEVELS, **o)),
    Case("sarsa-gibbs", lambda **o: krl.TrueOnlineSarsa(2, LEVELS, exploration="gibbs", **o)),
    Case("dhp", lambda **o: krl.TrueOnlineDHP(2, -1, 1, cost=krl.QuadraticCost(1, 0.1), **o), learns_values=False),
    Case("td", lambda **o: krl.TrueOnlineTD(2, **o)),
    Case("actor-critic", lambda **o: krl.ActorCritic(2, [-1.0], [1.0], learn_spread=True, **o)),
    Case("actor-critic-gibbs", lambda **o: krl.ActorCritic(2, LEVELS, **o)),
    Case("dyna", lambda **o: krl.KernelDyna(2, LEVELS, planning=40, **o), settle=1000),
    Case("klspi", lambda **o: krl.KLSPI(2, LEVELS, **o), steps=500, settle=100),
    Case("klstd", lambda **o: krl.KLSTD(2, **o), steps=500, settle=100),
]


def stream(steps, seed=0):
    """Observations on a noisy spiral, exact in float32, and their rewards."""
    t = np.arange(steps + 1)
    obs = np.c_[np.sin(t / 7), np.cos(t / 9)] * (0.5 + 0.4 * np.sin(t / 50))[:, None]
    obs = (obs + np.random.default_rng(seed).normal(0, 0.02, obs.shape)).astype(np.float32).astype(float)
    return obs, -(obs**2).sum(1)


def feed(agent, steps, seed=0, start=True, form=lambda x: x, between=lambda: None):
    """Run `stream` through an agent, in episodes of 70 steps, and return everything that it said."""
    obs, rewards = stream(steps, seed)
    said = [agent.start(form(obs[0]))] if start else []
    for t in range(1, steps + 1):
        between()
        said += [agent.step(form(obs[t]), rewards[t], t % 140 == 0, t % 70 == 0), agent.td_error]
        if t % 70 == 0:
            said.append(agent.start(form(obs[t])))
    return np.hstack([0.0 if item is None else item for item in [*said, estimates(agent, obs).ravel()]])


def estimates(agent, obs):
    return np.asarray(agent.costate(obs) if hasattr(agent, "costate") else agent.values(obs))


def fingerprint(agent):
    """All that a checkpoint would hold."""
    return {
        name: [array[f].tobytes() for f in array.dtype.names] if array.dtype.names else array.tobytes()
        for name, array in agent._arrays().items()
    }
