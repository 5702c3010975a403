"""Find the rare wild readings in a log, such as a sensor's 999.9, which would otherwise set a fit's scales."""

import numpy as np

from onlinekrl.native.memory import Array

RARE = 0.005  # The largest share of values, at each end of their range, that can be wild.
_GAP = 1.0  # Wild values lie beyond an empty stretch this many times the range of all the rest.


def wild_states(obs: Array, next_obs: Array, live: Array, period: Array) -> Array:
    """Whether each transition starts or ends at a wild reading.

    A real excursion passes through the values on its way, or stays a while. A glitch leaps out and straight back.
    """
    wild = np.zeros(len(obs), np.bool_)
    for i in np.flatnonzero(period == 0.0):
        for sign in (1.0, -1.0):
            here, there = sign * obs[:, i], sign * np.where(live, next_obs[:, i], obs[:, i])
            for edge in _edges(np.concatenate([here, there])):
                touching, leaping = (here > edge) | (there > edge), (here > edge) != (there > edge)
                if 3 * leaping.sum() >= touching.sum():  # Visits of up to five samples.
                    wild |= touching
                    break
    return wild


def wild_rewards(rewards: Array) -> Array:
    """Whether each reward is far from all the usual ones. It may still be real: a rare penalty, or a prize."""
    wild = np.zeros(len(rewards), np.bool_)
    for values in (rewards, -rewards):
        wild |= values > _edges(values).min(initial=np.inf)
    return wild


def _edges(values: Array) -> Array:
    """The values, in rising order, above which comes a wide empty stretch and then only a rare few."""
    rare, ordered = int(RARE * len(values)), np.sort(values)
    top = ordered[-rare - 1 :]
    spans = top[:-1] - ordered[rare]
    return top[:-1][(np.diff(top) > _GAP * spans) & (spans > 0.0)][:16]
