"""True online TD(lambda) for a vector: the backward view of the costate's lambda-return.

With features f, a target T = g + G b, and b = W f' taken before the update, the forward view's returns are

    R[k] = g[k] + G[k] ((1 - lam[k + 1]) b[k] + lam[k + 1] R[k + 1])

G acts on the outputs and the step on the features, so the exact trace has two output indices and one feature index.
"""

from typing import NamedTuple

from onlinekrl.learners.dhp.features import accumulate, blend
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.lanes import LANES, flush, fma, load, splat, store
from onlinekrl.native.memory import Array, zeros


class Critic(NamedTuple):
    """W, and what its next update needs from the last."""

    weights: Array  # (n, blocks, LANES)
    trace: Array  # (n n, blocks, LANES), or (1, blocks, LANES) for the paper's scalar trace.
    carry: Array  # (n, n): the last step's G; (1, 1) holding gamma for the scalar trace.
    bootstrap: Array  # (n,): the last step's b.
    scratch: Array


def new_critic(n: int, blocks: int, tensor: bool) -> Critic:
    """Zero weights."""
    rank = n if tensor else 1
    weights, trace = zeros(n, blocks, LANES), zeros(rank * rank, blocks, LANES)
    return Critic(weights, trace, zeros(rank, rank), zeros(n), zeros(rank, LANES))


@inline
def begin_episode(c: Critic) -> None:
    """Cut the trace: the next update multiplies it by `carry`."""
    c.carry.fill(0.0)
    c.bootstrap.fill(0.0)


@inline
def forget_slot(c: Critic, slot: int) -> None:
    """Make a slot a new feature, which was 0 at every earlier step. The caller sets its weights."""
    for row in range(len(c.trace)):
        c.trace[row, slot // LANES, slot % LANES] = 0.0


@outline
def decay(c: Critic, lam: float, blocks: int) -> None:
    """Multiply the trace by `lam` times the last step's G."""
    rank = len(c.carry)
    for i in range(rank):
        for block in range(blocks):
            for k in range(rank):
                store(c.scratch, k, load(c.trace, (i * rank + k, block)))
            for j in range(rank):
                decayed = splat(0.0)
                for k in range(rank):
                    decayed = fma(load(c.scratch, k), lam * c.carry[k, j], decayed)
                store(c.trace, (i * rank + j, block), flush(decayed))


@outline
def add(c: Critic, step: float, size: float, kernels: Array, blocks: int) -> None:
    """Add the Dutch term for the features `size * kernels`."""
    rank = len(c.carry)
    for i in range(rank):
        for j in range(rank):
            overlap = size * blend(c.trace, i * rank + j, kernels, blocks)
            accumulate(c.trace, i * rank + j, step * ((i == j) - overlap) * size, kernels, blocks)


@outline
def follow(c: Critic, target: Array, step: float, size: float, kernels: Array, blocks: int) -> None:
    """Move the weights along the trace by the TD error, with the true online correction along the features."""
    n, rank = len(c.weights), len(c.carry)
    for i in range(n):
        correction = step * (c.bootstrap[i] - size * blend(c.weights, i, kernels, blocks)) * size
        for block in range(blocks):
            change = load(kernels, block) * correction
            for j in range(rank):
                row, output = (i * n + j, j) if rank == n else (0, i)
                change = fma(load(c.trace, (row, block)), target[output] - c.bootstrap[output], change)
            store(c.weights, (i, block), load(c.weights, (i, block)) + change)


@inline
def keep_bootstrap(c: Critic, bootstrap: Array) -> None:
    """Make this step's b the next one's b_old."""
    for i in range(len(bootstrap)):
        c.bootstrap[i] = bootstrap[i]
