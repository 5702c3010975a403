"""Pictures of a run and of what it learned. Each function returns a Matplotlib figure, and opens no window."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from onlinekrl import checks
from onlinekrl.agent.base import Controller, Learner
from onlinekrl.learners.dyna.learner import KernelDyna
from onlinekrl.models.arguments import check_log
from onlinekrl.models.model import KernelModel
from onlinekrl.models.paths import band, runs
from onlinekrl.native.memory import Array
from onlinekrl.running.training import History
from onlinekrl.transitions import Transitions, check_transitions

_MOST_POINTS, _MOST_PANELS = 5000, 12


def literal(text: object) -> str:
    """Text that Matplotlib shows as it is, not as mathematics."""
    return str(text).replace("$", r"\$")


def learning_curve(history: History, title: str = "", score: float | None = None) -> Figure:
    """Each training episode's return against steps, with a running mean, and a line at the greedy `score` if given."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="steps", ylabel="return", title=literal(title))
    if len(history):
        window, every = max(1, len(history) // 25), -(-len(history) // _MOST_POINTS)
        sums, steps = np.cumsum(np.r_[0.0, history.returns]), history.steps
        means = (sums[window:] - sums[:-window]) / window
        axes.plot(steps[::every], history.returns[::every], ".", alpha=0.3, ms=4, label="episode, exploring")
        axes.plot(steps[window - 1 :: every], means[::every], color="C0", label=f"mean of {window}")
    else:
        axes.text(0.5, 0.6, "no episode ended", ha="center", transform=axes.transAxes)
    if score is not None:
        axes.axhline(score, color="C1", linestyle="--", label=f"final greedy score, {score:.4g}")
    if axes.lines:
        axes.legend()
    return figure


def value_map(
    agent: Learner, inputs: tuple[int, int] = (0, 1), at: Any = None, labels: Sequence[str] | None = None
) -> Figure:
    """The value and the greedy action over two inputs, with the centres.

    The other inputs are held at their values in the observation `at`, by default the centres' median. `labels` names
    the two inputs. A learner of one input gets curves. Far from the centres, the map is extrapolation.
    """
    centers = agent.centers
    if not len(centers):
        raise ValueError("the agent has no centres yet: there is nothing to draw")
    shown = [checks.integer("inputs", i, 0, agent.n_inputs - 1) for i in inputs[: agent.n_inputs]]
    names = [literal(label) for label in labels or [f"input {i}" for i in shown]]
    low, high = centers.min(0), centers.max(0)
    margin = np.where(high > low, 0.03 * (high - low), 1.0)
    mesh = np.meshgrid(*(np.linspace(low[i] - margin[i], high[i] + margin[i], 150) for i in shown))
    batch = np.tile(np.median(centers, 0) if at is None else agent._single(at), (mesh[0].size, 1))
    batch[:, shown] = np.reshape(mesh, (len(shown), -1)).T
    panels = _panels(agent, batch)
    figure = Figure(figsize=(5.5 * len(panels), 4), layout="constrained")
    for axes, (title, field) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        if len(shown) == 1:
            axes.plot(mesh[0], field)
            axes.plot(centers[:, 0], np.full(len(centers), field.min()), "k|")
        else:
            colours = "coolwarm" if "action" in title else "viridis"
            image = axes.pcolormesh(*mesh, field.reshape(mesh[0].shape), cmap=colours, rasterized=True)
            levels = np.unique(field)
            figure.colorbar(image, ticks=levels if len(levels) < 10 else None)
            axes.plot(*centers[:, shown].T, "k.", ms=2)
            axes.set_ylabel(names[1])
        axes.set(title=f"{title}, and the {len(centers)} centres", xlabel=names[0])
    return figure


def model_trajectories(
    agent: KernelDyna, data: Transitions, horizon: int = 50, labels: Sequence[str] | None = None
) -> Figure:
    """The first 5,000 recorded steps, a panel for each of the first 12 inputs, against what the model predicts.

    Each prediction is given only a real state and the next `horizon` actions. `labels` names the inputs.
    """
    if not isinstance(agent, KernelDyna):
        raise TypeError(f"expected a KernelDyna, not {agent!r:.80}")
    check_transitions(data, agent.n_inputs, needs_rewards=False)
    horizon, data = checks.integer("horizon", horizon, 1), data[:_MOST_POINTS]
    names = _names(labels, agent.n_inputs)
    ends: list[int] = (np.flatnonzero(data.terminated | data.truncated) + 1).tolist()
    pieces = []  # Rows of the step, the real state and the predicted one. A row of NaN lifts the pen.
    for first, end in zip([0, *ends[:-1]], ends, strict=True):
        for start in range(first, end, horizon):
            stop = min(start + horizon, end)
            real = np.vstack([data.obs[start], data.next_obs[start:stop]])
            piece = np.c_[np.arange(start, stop + 1), real, agent.simulate(real[0], data.actions[start:stop])]
            pieces += [piece, np.full_like(piece[:1], np.nan)]
    steps, real, predicted = np.hsplit(np.vstack(pieces), [1, 1 + agent.n_inputs])
    return _against_real(steps[:, 0], real, predicted, f"predicted, up to {horizon} steps ahead", names)


def model_fit(model: KernelModel, data: Transitions, given: int = 50, labels: Sequence[str] | None = None) -> Figure:
    """The first 5,000 steps of a log, best one held out, against the model's free run and its 90% band.

    Each episode's run is given its first `given` readings, but at most half of them. `labels` names the inputs.
    """
    _check_model(model)
    check_log(model.layout, data)
    names, pieces, first = _names(labels, model.n_inputs), [], 0
    for real, obs, actions in runs(data[:_MOST_POINTS], checks.integer("given", given, 1)):
        path = band(model.simulate(obs, actions), model.sample_paths(obs, actions, seed=0))
        piece = np.c_[first + np.arange(len(real)), real, *path]
        pieces += [piece, np.full_like(piece[:1], np.nan)]
        first += len(actions)
    table = np.vstack(pieces)
    real, mean, low, high = np.hsplit(table[:, 1:], 4)
    figure = _against_real(table[:, 0], real, mean, "free run, with its 90% band", names)
    for i, axes in enumerate(figure.axes):
        axes.fill_between(table[:, 0], low[:, i], high[:, i], color="C1", alpha=0.2, linewidth=0)
    return figure


def step_responses(model: KernelModel, steps: int = 100, labels: Sequence[str] | None = None, **point: Any) -> Figure:
    """`model.step_response` with its band: a row for each of the first 12 inputs, a column for each of 6 actuators.

    `labels` names the inputs. `size`, `obs` and `action` go to `step_response`.
    """
    _check_model(model)
    responses = [model.step_response(steps, j, **point) for j in range(min(max(model.n_actuators, 1), 6))]
    names = _names(labels, model.n_inputs)[:_MOST_PANELS]
    figure = Figure(figsize=(1 + 4 * len(responses), 1 + 1.8 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), len(responses), sharex=True, squeeze=False)
    for (i, j), axes in np.ndenumerate(panels):
        mean, low, high = (path[:, i] for path in responses[j])
        axes.plot(mean)
        axes.fill_between(np.arange(len(mean)), low, high, alpha=0.2, linewidth=0)
        panels[i, 0].set_ylabel(f"change of {names[i]}")
        panels[0, j].set_title(f"a step of action {j}, with a 90% band")
        panels[-1, j].set_xlabel("steps")
    return figure


def _check_model(model: KernelModel) -> None:
    if not isinstance(model, KernelModel):
        raise TypeError(f"expected a KernelModel, not {model!r:.80}")


def _names(labels: Sequence[str] | None, n_inputs: int) -> list[str]:
    names = [f"input {i}" for i in range(n_inputs)] if labels is None else [literal(label) for label in labels]
    if len(names) != n_inputs:
        raise ValueError(f"labels must name each of the {n_inputs} inputs, not {len(names)}")
    return names


def _against_real(steps: Array, real: Array, predicted: Array, label: str, names: list[str]) -> Figure:
    shown = min(len(names), _MOST_PANELS)
    figure = Figure(figsize=(7, 1.2 + 1.4 * shown), layout="constrained")
    panels = figure.subplots(shown, sharex=True, squeeze=False)[:, 0]
    for i, axes in enumerate(panels):
        axes.plot(steps, real[:, i], label="real")
        low, high = axes.get_ylim()  # A prediction that runs away must not flatten the real curve.
        axes.plot(steps, predicted[:, i], "--", label=label)
        axes.set(ylabel=names[i], ylim=(low - 0.2 * (high - low), high + 0.2 * (high - low)))
    panels[-1].set_xlabel("steps")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _panels(agent: Learner, batch: Array) -> dict[str, Array]:
    if hasattr(agent, "costate"):
        panels = {"size of the costate": np.linalg.norm(agent.costate(batch), axis=1)}
    else:
        panels = {"value": np.reshape(agent.values(batch), (len(batch), -1)).max(1)}
    if isinstance(agent, Controller):
        actions = agent.act(batch).reshape(len(batch), -1).T
        for j, row in enumerate(actions[:3]):
            panels["greedy action" if len(actions) == 1 else f"greedy action {j}"] = row
    return panels
