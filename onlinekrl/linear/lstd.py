"""Least-squares temporal-difference learning: KLSTD-Q (Algorithm 2 of Xu, Hu and Lu 2007), and LSTD(lambda).

Each solves A w = b, where A = sum f (f - gamma f')' + ridge and b = sum f r. Here f holds a sample's features and f'
those of its successor, or zero if that is terminal. Features are made a chunk at a time and never kept.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from onlinekrl.kernels.mercer import chunks
from onlinekrl.linear.solving import BlockSolver, solve
from onlinekrl.native.compiler import batch
from onlinekrl.native.memory import Array, zeros

MAX_WEIGHTS = 12_000  # Features times actions. The solver holds two square matrices of this size.
Features = Callable[[Array], Array]
Progress = Callable[[int], object]


class Samples(NamedTuple):
    """Transitions between points, with actions as indices. `live` is false where the successor is terminal."""

    points: Array
    actions: Array
    rewards: Array
    next_points: Array
    live: Array


class Evaluator(Protocol):
    """Policy evaluation on fixed samples."""

    def weights(self, next_actions: Array | None, stiffness: float = 1.0) -> Array:
        """The weights of the policy that takes `next_actions` (None: at random), at `stiffness` times the ridge."""


class BlockEvaluator:
    """KLSTD-Q with the same features for each action, and a block of weights for each.

    Only A's block (a, a') depends on the samples that took a and are to take a' next. So a new policy costs one
    product for the samples whose next action changed, and nothing for the rest.

    The ridge is kron(coupling, gram), for an (actions, actions) and a (features, features) matrix.
    """

    def __init__(
        self, samples: Samples, features: Features, gamma: float, coupling: Array, gram: Array, progress: Progress
    ) -> None:
        self._samples, self._features, self._gamma, self._progress = samples, features, gamma, progress
        self._coupling, self._gram = coupling, gram
        m, d = len(coupling), len(gram)
        self._b, self._own, self._ahead = zeros(m, d), zeros(m, d, d), zeros(m, d, d)  # Sums of f r, f f and f' f.
        for rows, f, successor in self._groups(np.arange(len(samples.actions)), samples.actions):
            action = samples.actions[rows[0]]
            self._b[action] += samples.rewards[rows] @ f
            self._own[action] += f.T @ f
            f[~samples.live[rows]] = 0.0
            self._ahead[action] += successor.T @ f
        self._blocks, self._product, self._solver = zeros(m, m, d, d), zeros(d, d), BlockSolver(m * d)
        self._next_actions: Array | None = None
        self._stiffness = 0.0

    def weights(self, next_actions: Array | None, stiffness: float = 1.0) -> Array:
        """See `Evaluator`. The weights have the shape (actions, features)."""
        m = len(self._b)
        if next_actions is None:
            self._restart(np.full((m, m), 1.0 / m), stiffness)
        else:
            if self._next_actions is None or stiffness != self._stiffness:
                # Start as if each action were always followed by its commonest successor: those samples are free.
                pairs = np.bincount(self._samples.actions * m + next_actions, minlength=m * m)
                commonest = pairs.reshape(m, m).argmax(axis=1)
                self._restart(np.eye(m)[commonest], stiffness)
                self._next_actions = commonest[self._samples.actions]
            self._move(self._next_actions, next_actions)
        self._next_actions = next_actions
        return self._solver.solve(self._blocks, self._b)

    def _restart(self, odds: Array, stiffness: float) -> None:
        """Set A for the policy that follows action a by action a' with `odds[a, a']`."""
        self._stiffness = stiffness
        for action, following in np.ndindex(odds.shape):
            block = self._blocks[action, following]
            np.multiply(self._gram, stiffness * self._coupling[action, following], out=block)
            if odds[action, following]:
                block -= (self._gamma * odds[action, following]) * self._ahead[action]
            if action == following:
                block += self._own[action]

    def _move(self, old: Array, new: Array) -> None:
        samples, m = self._samples, len(self._b)
        changed = np.flatnonzero((old != new) & samples.live)
        keys = (samples.actions[changed] * m + old[changed]) * m + new[changed]
        for rows, f, successor in self._groups(changed, keys):
            product, blocks = np.matmul(successor.T, f, out=self._product), self._blocks[samples.actions[rows[0]]]
            product *= self._gamma
            blocks[old[rows[0]]] += product
            blocks[new[rows[0]]] -= product

    def _groups(self, rows: Array, keys: Array) -> Iterator[tuple[Array, Array, Array]]:
        """`rows` in pieces that each have a single key, with their features and their successors'."""
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
        for part, key in zip(chunks(rows[order]), chunks(keys[order]), strict=True):
            f, successor = self._features(self._samples.points[part]), self._features(self._samples.next_points[part])
            edges = [0, *(np.flatnonzero(key[1:] != key[:-1]) + 1).tolist(), len(part)]
            for first, last in itertools.pairwise(edges):
                yield part[first:last], f[first:last], successor[first:last]
            self._progress(len(part))


class JointEvaluator:
    """KLSTD-Q as the paper has it: one set of weights, on the features of a point with its action's index appended."""

    def __init__(
        self, samples: Samples, features: Features, gamma: float, n_actions: int, ridge: Array, progress: Progress
    ) -> None:
        self._samples, self._features, self._gamma, self._progress = samples, features, gamma, progress
        self._n_actions, self._ridge = n_actions, ridge

    def weights(self, next_actions: Array | None, stiffness: float = 1.0) -> Array:
        """See `Evaluator`."""
        samples, a, b = self._samples, stiffness * self._ridge, np.zeros(len(self._ridge))
        for rows in chunks(np.arange(len(samples.actions))):
            choices = range(self._n_actions) if next_actions is None else [next_actions[rows]]
            f = self._at(samples.points[rows], samples.actions[rows])
            successor = sum(self._at(samples.next_points[rows], choice) for choice in choices) / len(choices)
            a += f.T @ (f - self._gamma * samples.live[rows, None] * successor)
            b += samples.rewards[rows] @ f
            self._progress(len(rows))
        return solve(a, b)

    def _at(self, points: Array, actions: Array | int) -> Array:
        return self._features(np.column_stack([points, np.broadcast_to(actions, len(points))]))


@batch
def trace(f: Array, decay: Array, carried: Array) -> Array:
    """Equation 19, for each row of features. `carried` comes in, and goes out, as the last trace already decayed."""
    traces = np.empty(f.shape)
    for i in range(len(f)):
        for j in range(len(carried)):
            traces[i, j] = carried[j] + f[i, j]
            carried[j] = decay[i] * traces[i, j] if abs(traces[i, j]) > 1e-100 else 0.0
    return traces


def lstd(
    samples: Samples, ends: Array, features: Features, gamma: float, lam: float, ridge: Array, progress: Progress
) -> Array:
    """The weights of LSTD(lambda), equations 19 to 23, for samples in order. Each of `ends` clears the trace."""
    a, b, carried = ridge.copy(), np.zeros(len(ridge)), np.zeros(len(ridge))
    for rows in chunks(np.arange(len(ends))):
        f = np.ascontiguousarray(features(samples.points[rows]))
        traces = trace(f, gamma * lam * ~ends[rows], carried)
        a += traces.T @ (f - gamma * samples.live[rows, None] * features(samples.next_points[rows]))
        b += samples.rewards[rows] @ traces
        progress(len(rows))
    return solve(a, b)
