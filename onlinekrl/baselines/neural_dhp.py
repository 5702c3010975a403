"""The conventional DHP that Zhu et al. (2017) compare with: a three-layer network for the critic and for the actor."""

from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.native.compiler import batch
from onlinekrl.native.memory import Array
from onlinekrl.native.random import new_stream, normal
from onlinekrl.plants.plant import Plant
from onlinekrl.task.actions import Bounds
from onlinekrl.task.costs import QuadraticCost

Network = tuple[Array, Array]  # (hidden, inputs + 1) with the biases last, and (outputs, hidden).


@batch
def forward(net: Network, x: Array, bias: float) -> tuple[Array, Array, Array]:
    """The outputs, the hidden layer and the input layer."""
    inputs = np.append(x, bias)
    hidden = np.tanh(net[0] @ inputs)
    return net[1] @ hidden, hidden, inputs


@batch
def descend(net: Network, x: Array, bias: float, gradient: Array, step: float) -> None:
    """One step down a loss whose derivative by the outputs is `gradient`."""
    _, hidden, inputs = forward(net, x, bias)
    back = (gradient @ net[1]) * (1.0 - hidden**2)
    for h in range(len(hidden)):
        for i in range(len(gradient)):
            net[1][i, h] -= step * gradient[i] * hidden[h]
        for j in range(len(inputs)):
            net[0][h, j] -= step * back[h] * inputs[j]


@batch
def policy(actor: Network, x: Array, bias: float) -> tuple[Array, Array]:
    """The action in [-1, 1], and its derivative by x."""
    output, hidden, _ = forward(actor, x, bias)
    action = np.tanh(output)
    return action, ((actor[1] * (1.0 - hidden**2)) @ actor[0])[:, :-1] * (1.0 - action**2)[:, None]


@batch
def _learn(nets: Any, x: Array, u: Array, after: Array, a: Array, b: Array, hessian: Array, rates: Any) -> None:
    (critic, actor), (gamma, step, bias), n = nets, rates, len(x)
    action, gain = policy(actor, x, bias)
    slopes, future = hessian @ np.append(x, u), gamma * forward(critic, after, bias)[0]
    by_action = slopes[n:] + future @ b
    target = slopes[:n] + future @ a + by_action @ gain
    descend(critic, x, bias, forward(critic, x, bias)[0] - target, step)
    descend(actor, x, bias, by_action * (1.0 - action**2), step)


@batch
def _explore(actor: Network, x: Array, bias: float, noise: float, rng: Array) -> Array:
    action = np.tanh(forward(actor, x, bias)[0])
    for j in range(len(action)):
        action[j] = np.minimum(np.maximum(action[j] + noise * normal(rng), -1.0), 1.0)
    return action


class NeuralDHP:
    """One-step DHP by plain gradient descent, on two tanh networks whose weights start within 0.5 of 0.

    Args:
        plant: Gives the Jacobians and the action limits, which must be finite and symmetric.
        cost: The cost of a step.
        scale: For each input, the size that the networks see as 1.
        step_size: For both networks. The paper's is 0.1.
        hidden: The count of hidden units in each network.
        biases: Whether hidden units have biases. Without them the action at x = 0 is 0, which helps a regulator.
        gamma: The discount.
        noise: The standard deviation of the exploration, as a share of the action limit.
        seed: For the starting weights and the exploration.
    """

    def __init__(
        self,
        plant: Plant,
        cost: QuadraticCost,
        scale: Any,
        *,
        step_size: float = 0.1,
        hidden: int = 8,
        biases: bool = True,
        gamma: float = 0.99,
        noise: float = 0.1,
        seed: int | None = None,
    ) -> None:
        bounds, n = plant.declared, plant.n_states
        if plant.jacobians is None or not isinstance(bounds, Bounds) or not (np.abs(bounds) < np.inf).all():
            raise ValueError("NeuralDHP needs a plant with jacobians and finite action limits")
        if not np.array_equal(bounds.low, -bounds.high):
            raise ValueError("NeuralDHP needs action limits that are symmetric about 0")
        self._jacobians, self._params = plant.jacobians, np.array(plant.params, float)
        self._scale, self._limit = checks.floats("scale", scale).copy(), bounds.high.astype(float)
        if self._scale.shape != (n,) or not ((self._scale > 0.0) & (self._scale < np.inf)).all():
            raise ValueError(f"scale must be {n} positive numbers, not {scale}")
        units, m, rng = np.r_[self._scale, self._limit], len(self._limit), np.random.default_rng(checks.seed(seed))
        self._hessian, self._factors = cost.hessian(n, m) * np.outer(units, units), units / self._scale[:, None]
        hidden = checks.integer("hidden", hidden, 1, 4096)
        self.critic, self.actor = (
            (rng.uniform(-0.5, 0.5, (hidden, n + 1)), rng.uniform(-0.5, 0.5, (outputs, hidden))) for outputs in (n, m)
        )
        self._bias, self._noise, self._rng = float(biases), checks.number("noise", noise), new_stream(seed)
        self._rates = checks.number("gamma", gamma, 0.0, 1.0), checks.number("step_size", step_size), self._bias
        self._pending: tuple[Array, Array] | None = None

    def start(self, obs: Any) -> Array:
        """Begin an episode, and return its first action."""
        x = self._scaled(obs)
        self._pending = x, _explore(self.actor, x, self._bias, self._noise, self._rng)
        if np.isnan(self._pending[1][0]):
            raise FloatingPointError("the networks diverged: lower step_size")
        return self._pending[1] * self._limit

    def step(self, obs: Any, reward: float = 0.0, terminated: bool = False, truncated: bool = False) -> Array:
        """Learn from the last action's result, and return the next action. The reward and flags are ignored."""
        if self._pending is None:
            raise RuntimeError("no episode is under way: call start(obs) first")
        (x, u), after = self._pending, self._scaled(obs)
        a, b = np.zeros((len(x), len(x))), np.zeros((len(x), len(u)))
        self._jacobians(x * self._scale, u * self._limit, self._params, a, b)
        a, b = a * self._factors[:, : len(x)], b * self._factors[:, len(x) :]
        _learn((self.critic, self.actor), x, u, after, a, b, self._hessian, self._rates)
        return self.start(obs)

    def act(self, obs: Any) -> Array:
        """The greedy action for one observation."""
        return policy(self.actor, self._scaled(obs), self._bias)[0] * self._limit

    def _scaled(self, obs: Any) -> Array:
        x = np.asarray(obs, float)
        if x.shape != self._scale.shape or not np.isfinite(x).all():
            raise ValueError(f"expected {len(self._scale)} finite numbers in an observation, but got {obs!r:.80}")
        return x / self._scale
