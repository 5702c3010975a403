"""Learning a controller from the log of another."""

import dataclasses
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.kernels.periodic import wrap_columns
from onlinekrl.learners.dhp import design
from onlinekrl.learners.dhp.design import NO_BETTER, TRUSTED, Design
from onlinekrl.learners.dhp.installing import watch_by
from onlinekrl.learners.dhp.options import numbers, setpoint_of
from onlinekrl.learners.dhp.report import shown
from onlinekrl.learners.dhp.state import VISITED
from onlinekrl.learners.dhp.supervisor import Supervisor, guarded
from onlinekrl.learners.dhp.trust import Log
from onlinekrl.models.arguments import check_log
from onlinekrl.models.model import KernelModel
from onlinekrl.models.priors import LAGS
from onlinekrl.models.slices import finish
from onlinekrl.native.memory import Array
from onlinekrl.transitions import Transitions

INCREDIBLE = 0.1  # A cost ratio that a controller seldom leaves room for, if it was holding the same set point.
FEWEST = 20  # Steps of a log.
COMPARED, DRAWS = 20_000, 60  # The costs are compared on so many of the last steps, and on so many plants.
UNSEEN = 0.003, 0.04  # The deviation of a replay's log ratio: at no saving, and as a share of itself.
HELD_OUT, AHEAD, SEEN = 0.25, 100, 100  # The share of the log that is predicted, so far ahead, from so many steps.


@dataclasses.dataclass(frozen=True)
class FitResult:
    """What a log gave.

    Attributes:
        has_policy: Whether the log gave a controller, which is now in charge.
        reason: Why, or what the log lacks.
        held_out: For each reading, the share of its variation in the log's last quarter that a model of the rest
            explains, running free for up to 100 steps at a time.
        cost_ratio: The expected cost of the learned controller over the logged one's, for the same set points, noise
            and loads. NaN if no controller could be trusted.
        interval: The 90% interval of that ratio.
    """

    has_policy: bool
    reason: str
    held_out: Array
    cost_ratio: float
    interval: tuple[float, float]

    def __str__(self) -> str:
        lines = [f"{'The learned policy is in charge' if self.has_policy else 'No new policy'}: {self.reason}."]
        lines.append(f"Fit on held-out rows (1 is perfect): {shown(self.held_out)}.")
        if np.isfinite(self.cost_ratio):
            interval = "90% interval {:.2f} to {:.2f}".format(*self.interval)
            lines.append(f"Expected cost: {self.cost_ratio:.2f} of the logged controller's ({interval}).")
        return "\n".join(lines)


def fit_log(supervisor: Supervisor, data: Transitions, setpoint: Any) -> FitResult:
    """`TrueOnlineDHP.fit`."""
    core, layout, model = supervisor.core, supervisor.layout, supervisor.model
    if model is None:
        raise ValueError("fit learns a model from the log, but this learner was given one: leave out model=")
    check_log(layout, data)
    if len(data) < FEWEST:
        raise ValueError(f"fit needs a log of at least {FEWEST} steps, not {len(data)}")
    if setpoint is not None and checks.floats("setpoint", np.array(setpoint, float)).size > layout.n_inputs:
        aims = numbers("setpoint", setpoint, data.obs.shape)
    else:
        aim = core.setpoint if setpoint is None else setpoint_of(setpoint, core.law.metric > 0.0, core.setpoint)
        aims = np.tile(aim, (len(data), 1))
    with np.errstate(all="ignore"):
        held_out = _held_out(model, data)
        supervisor.cancel()
        model.fit(data)
        supervisor.brief.info["stale"] = False
        if setpoint is not None and not core.law.info["tracking"]:
            core.setpoint[:] = aims[-1]
            supervisor.track()
        found = _design(supervisor, data, aims.clip(core.law.low, core.law.high))
        if found.ratios is not None:
            found = found._replace(ratios=_widened(found.ratios))
        watch_by(core, model.fitted)
        supervisor.adopt(found)
    low, middle, high = (np.nan,) * 3 if found.ratios is None else supervisor.brief.ratios.tolist()
    reason = ". ".join([_reason(found, data), *_doubts(supervisor, data, middle)])
    return FitResult(found.verdict == TRUSTED, reason, held_out, middle, (low, high))


def _design(supervisor: Supervisor, data: Transitions, aims: Array) -> Design:
    core, layout, fits = supervisor.core, supervisor.layout, supervisor.fits()
    x, changes = layout.regressors(data)
    if core.scratch.store.info["seen"] == len(data):  # The model has estimated the action in force before the log.
        earlier = layout.rest(np.zeros(layout.n_inputs), fits[-1].settings.prelude)[: layout.n_state]
        for row in x[: min(int(np.argmax(data.terminated | data.truncated)) + 1, LAGS)]:
            row[: layout.n_state], earlier = row[: layout.n_state] + earlier, layout.F @ earlier
    x, changes = x[-COMPARED:], changes[-COMPARED:]
    starts = np.r_[True, (data.terminated | data.truncated)[:-1]]
    log = Log(x, changes, aims[-COMPARED:], starts[-COMPARED:])
    visited = aims[np.r_[(aims[1:] != aims[:-1]).any(1), True]]
    for aim in visited[:: 1 + len(visited) // VISITED]:
        core.agenda.visited[core.info["moves"] % VISITED] = aim
        core.info["moves"] += 1
    visited = np.vstack([core.agenda.visited[: core.info["moves"]], aims[-1]])
    supervisor.brief.sizes[:] = 0.5 * np.ptp(wrap_columns(data.obs - aims, layout.periods), axis=0)
    rows, seed = np.c_[x, changes][:: 1 + len(x) // 2048], int(core.port.rng[0]) >> 1
    return finish(guarded(design.design_learned(supervisor.task, fits, visited, rows, 0, seed, log, DRAWS)))


def _widened(ratios: Array) -> Array:
    """The draws' ratios, with the error of a replay that is linear and has one rate for the load."""
    errors = np.array([NormalDist().inv_cdf(share) for share in np.arange(0.01, 1.0, 0.02)])
    return np.outer(ratios, np.exp(errors * (UNSEEN[0] + UNSEEN[1] * abs(np.log(np.median(ratios)))))).ravel()


def _held_out(model: KernelModel, data: Transitions) -> Array:
    split, actions = int((1.0 - HELD_OUT) * len(data)), data.actions.reshape(len(data), -1)
    first = Transitions(
        data.obs[:split], actions[:split], None, data.next_obs[:split], truncated=data.truncated[:split]
    )
    early, errors, at = KernelModel(**model.options).fit(first), [], split
    breaks = np.flatnonzero(data.terminated | data.truncated) + 1
    while at < len(data):
        begins, ends = max(at - SEEN, breaks[breaks <= at].max(initial=0)), min(at + AHEAD, breaks[breaks > at][0])
        path = early.simulate(data.obs[begins : at + 1], actions[begins:ends])
        errors.append(path[at - begins + 1 :] - data.next_obs[at:ends])
        at = ends
    squares = (wrap_columns(np.vstack(errors), model.layout.periods) ** 2).mean(0)
    return 1.0 - squares / np.maximum(data.next_obs[split:].var(0), 1e-300)


def _doubts(supervisor: Supervisor, data: Transitions, ratio: float) -> Iterator[str]:
    """What suggests that the log was not described as it was made."""
    low, high = supervisor.core.actuator[:2]
    actions, slack = data.actions.reshape(len(data), -1), 1e-3 * (high - low)
    for j in np.flatnonzero((actions.min(0) < low - slack) | (actions.max(0) > high + slack)):
        yield (
            f"Action {j} runs from {actions[:, j].min():.4g} to {actions[:, j].max():.4g} in the log, beyond its "
            f"limits of {low[j]:.4g} to {high[j]:.4g}: check its units"
        )
    if ratio < INCREDIBLE:
        yield "The log was seldom near this set point: if it had others, pass them, or the costs compare nothing"


def _reason(found: Design, data: Transitions) -> str:
    if found.verdict == TRUSTED:
        return "it holds every plant that the log leaves plausible, and would have cost less"
    if found.verdict == NO_BETTER:
        return "a learned controller would be stable, but not surely better than the logged one"
    if len(still := np.flatnonzero(np.ptp(data.actions.reshape(len(data), -1), axis=0) == 0.0)):
        return f"action {still[0]} never moves in the log, so its effect is unknown: log some steps of it"
    return (
        "the log does not show the actions' effect clearly enough: log more or larger set-point moves, or add a probe"
    )
