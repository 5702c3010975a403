"""What a controller that knows the model can work out: steady states, Jacobians, and the best moves."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

from onlinekrl.native.memory import Array
from onlinekrl.plants import loop
from onlinekrl.plants.loop import Loop

SHAKE = 1e-4  # The noise that the Kalman filter expects in an action, as a share of its range. There is none.


class Target(NamedTuple):
    """A steady state, without the past actions, and the action that holds it."""

    x: Array
    u: Array


class Known:
    """A loop's own equations, without noise and without limits on the action."""

    def __init__(self, plant: Loop) -> None:
        self.plant, self.p, self.m = plant, np.array(plant.params), len(plant.rest)
        actuators = self.p[loop.HEADER : int(self.p[loop.SENSORS])].reshape(self.m, -1)
        actuators[:, loop.LOW], actuators[:, loop.HIGH] = -np.inf, np.inf
        self.sensors = self.p[int(self.p[loop.SENSORS]) : int(self.p[loop.START])].reshape(plant.observed, -1)
        self.delay, self.rng = int(self.p[loop.DELAY]), np.zeros(1, np.uint64)
        self.rest = Target(self.p[int(self.p[loop.START]) :][: plant.order].copy(), plant.rest)
        self.q, self.r = np.zeros(len(self.full(self.rest))), np.full(self.m, plant.cost.R)
        self.q[: plant.observed] = plant.cost.Q

    def full(self, target: Target) -> Array:
        return np.concatenate([target.x, *[target.u] * self.delay])

    def next(self, x: Array, u: Array) -> Array:
        x = x.copy()
        self.plant.step(x, u, self.p, self.rng)
        return x

    def steady(self, readings: Array) -> Target:
        """The rest at which the first readings, one for each actuator, are these."""
        n, m = self.plant.order, self.m

        def drift(free: Array, fixed: Array) -> Array:
            x, u = np.concatenate([fixed, free[m:]]), free[:m].copy()
            return self.next(self.full(Target(x, u)), u)[:n] - x

        free = np.r_[self.rest.u, self.rest.x[m:]]
        for fixed in np.linspace(self.rest.x[:m], readings, 5)[1:]:
            free = scipy.optimize.root(lambda d, z=free, r=fixed: drift(z + d, r), 0 * free, method="lm").x + free
        assert np.abs(drift(free, fixed)).max() < 1e-6, f"no steady state at {readings}"
        return Target(np.r_[readings, free[m:]], free[:m])

    def jacobians(self, x: Array, u: Array) -> tuple[Array, Array]:
        n = len(x)
        steps = 1e-5 * np.eye(n + len(u))
        both = np.array([self.next(x + h[:n], u + h[n:]) - self.next(x - h[:n], u - h[n:]) for h in steps]).T / 2e-5
        return both[:, :n], both[:, n:]


class LQG:
    """The LQR of the plant at each set point, on a Kalman filter that predicts with the plant's own equations.

    It knows the starting state and the load. The gains come from `design`, which may leave out friction.
    """

    def __init__(self, plant: Loop, design: Loop) -> None:
        self.learn(plant, design)

    def learn(self, plant: Loop, design: Loop, x: Array | None = None) -> None:
        self.known, self.design, self.designed = Known(plant), Known(design), None
        self.x = self.known.full(self.known.rest) if x is None else x[: len(self.known.q)].copy()

    def aim(self, target: Target) -> None:
        known, plant = self.known, self.known.plant
        self.goal, self.hold, n = known.full(target), target.u, plant.order
        a, b = self.design.jacobians(self.goal, target.u)
        if self.designed is not None and np.allclose(np.c_[a, b], self.designed, rtol=1e-5, atol=1e-8):
            return
        self.designed, r, seen = np.c_[a, b], np.diag(known.r), plant.observed
        s = scipy.linalg.solve_discrete_are(a, b, np.diag(known.q), r)
        self.k = np.linalg.solve(r + b.T @ s @ b, b.T @ s @ a)
        shaken = (a[:n, -known.m :] if known.delay else b) * SHAKE * (plant.action_high - plant.action_low)
        noise = np.diag(known.sensors[:, loop.NOISE] ** 2 + known.sensors[:, loop.RESOLUTION] ** 2 / 12)
        s = scipy.linalg.solve_discrete_are(a[:n, :n].T, np.eye(n, seen), shaken @ shaken.T, noise)
        self.correction = np.zeros((len(a), seen))
        self.correction[:n] = s[:, :seen] @ np.linalg.inv(s[:seen, :seen] + noise)

    def step(self, obs: Array) -> Array:
        plant = self.known.plant
        x = self.x + self.correction @ (obs - self.x[: len(obs)])
        u = np.minimum(np.maximum(self.hold - self.k @ (x - self.goal), plant.action_low), plant.action_high)
        self.x = self.known.next(x, u)
        return u


def _least_squares_within(e: Array, f: Array, g: Array, h: Array) -> Array:
    """The least |e x - f| with g x <= h, by Lawson and Hanson's reduction to non-negative least squares."""
    q, r = np.linalg.qr(e)
    free = scipy.linalg.solve_triangular(r, q.T @ f)
    rows = scipy.linalg.solve_triangular(r, g.T, trans="T")
    size = np.linalg.norm(rows, axis=0)
    used = size > 1e-9 * size.max()
    system = np.vstack([-rows, g @ free - h])[:, used] / size[used]
    scale = max(system[-1].max(), 1e-12)
    system[-1] /= scale
    last = np.eye(len(system))[-1]
    residual = system @ scipy.optimize.nnls(system, last, maxiter=50 * len(system))[0] - last
    return free + scipy.linalg.solve_triangular(r, -scale * residual[:-1] / residual[-1])


class MPC:
    """The best actions that keep one reading under a limit, given the plant's equations and its true state.

    Nothing disturbs the plant, so a plan for the whole move, and half as far again, is what replanning would give.
    """

    def __init__(self, plant: Loop, design: Loop, reading: int, limit: float) -> None:
        self.known, self.design, self.reading, self.limit = Known(plant), Known(design), reading, limit
        self.x, self.u = self.known.full(self.known.rest), plant.rest

    def aim(self, target: Target) -> None:
        known, plant = self.known, self.known.plant
        steps, costly = plant.hold * 3 // 2, np.flatnonzero(known.q)
        plan, eye = np.tile(self.u, (steps, 1)), np.eye(steps * known.m)
        root_q, root_r = np.sqrt(known.q[costly]), np.tile(np.sqrt(known.r), steps)
        for turn in range(12):  # Gauss-Newton, at first without the friction.
            x, effect, path, effects = self.x, np.zeros((len(self.x), plan.size)), [], []
            for t, u in enumerate(plan):
                a, b = (self.design if turn < 2 else known).jacobians(x, u)
                x, effect = known.next(x, u), a @ effect
                effect[:, t * known.m : (t + 1) * known.m] += b
                path.append(x), effects.append(effect)
            states, by_plan = np.array(path), np.array(effects)
            change = _least_squares_within(
                np.vstack([(by_plan[:, costly] * root_q[:, None]).reshape(-1, plan.size), eye * root_r]),
                np.r_[((target.x[costly] - states[:, costly]) * root_q).ravel(), (target.u - plan).ravel() * root_r],
                np.vstack([by_plan[:, self.reading], eye, -eye]),
                np.r_[
                    self.limit - states[:, self.reading],
                    (plant.action_high - plan).ravel(),
                    (plan - plant.action_low).ravel(),
                ],
            )
            plan = plan + change.reshape(plan.shape)
            if np.abs(change).max() < 1e-4 * np.max(plant.action_high - plant.action_low):
                break
        self.plan = iter(plan)

    def step(self, obs: Array) -> Array:
        self.u = next(self.plan)
        self.x = self.known.next(self.x, self.u)
        return self.u
