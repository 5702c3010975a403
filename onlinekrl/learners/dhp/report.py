"""A DHP learner's account of itself, in words."""

import numpy as np

from onlinekrl.learners.dhp import analysis
from onlinekrl.learners.dhp.design import DEARER, NO_BETTER, TRUSTED, UNSURE
from onlinekrl.learners.dhp.state import FUNCTION, GAIN, LOOPS, NOBODY
from onlinekrl.learners.dhp.supervisor import CHANGED, NO_MODEL, Supervisor
from onlinekrl.native.memory import Array

STANDBYS = {NOBODY: "a probe about a fixed action", GAIN: "your gain", LOOPS: "your PID", FUNCTION: "your controller"}
REASONS = {
    NO_MODEL: "there are too few steps for a model",
    UNSURE: "the data leave the plant so uncertain that no controller is sure to hold it",
    NO_BETTER: "the learned policy would be stable, but is not surely better",
    CHANGED: "the plant stopped behaving as predicted, and is being learned again",
}


def shown(values: Array) -> str:
    """Numbers in three figures, with rows apart."""
    return "; ".join(" ".join(f"{value:.3g}" for value in row) for row in np.atleast_2d(values))


def describe(supervisor: Supervisor) -> str:
    """One fact a line."""
    core, brief, model = supervisor.core, supervisor.brief, supervisor.model
    standby, verdict = STANDBYS[int(core.info["standby"])], int(brief.info["verdict"])
    if not core.info["has_policy"]:
        lines = [f"In charge: {standby}, because {REASONS.get(verdict, REASONS[UNSURE])}."]
    elif core.info["doubted"]:
        lines = [f"In charge, for want of another controller: the learned policy, though {REASONS[verdict]}."]
    else:
        reason = "the model was given" if model is None else "it holds every plant that the data leave plausible"
        lines = [f"In charge: the learned policy, since step {brief.info['since']:,}, because {reason}."]
    if model is not None and model.posterior is not None:
        lines.append(f"Model: {model.posterior.summary}. One-step noise: {shown(model.posterior.noise)}.")
    if plants := supervisor.plants():
        plant = plants[analysis.point_of(supervisor)]
        gains, (rise, growth) = analysis.steady_gains(plant), analysis.impulse_response(plant, 2048)
        settles = growth == 1.0 and np.abs(rise[-1]).max() < 0.9 * np.abs(rise).max()
        steady = (
            f"steady gain {shown(gains)}"
            if settles
            else "no steady gain (it integrates, is unstable, or is not yet known to settle)"
        )
        lines.append(f"Plant at the set point: {steady}, dead time {shown(analysis.dead_times(plant).round(1))} steps.")
    if core.info["has_policy"] and core.info["use_affine"]:
        dearer = f", with actions {DEARER ** brief.info['level']:g} times dearer for safety" * bool(brief.info["level"])
        varies = ", which varies with the set point" * (len(plants) > 1)
        lines.append(f"Policy: a gain of {shown(analysis.gain(supervisor))} on a steady error{varies}{dearer}.")
        for j, (gain, phase, delay) in enumerate(analysis.margins(supervisor)):
            lines.append(
                f"Margins of action {j}: gain {gain:.3g} times, phase {phase:.0f} degrees, delay {delay:.3g} steps."
            )
    if np.isfinite(brief.ratios).all() and verdict in (TRUSTED, NO_BETTER):
        share = "{1:.2f} of the other controller's (90% interval {0:.2f} to {2:.2f})".format(*brief.ratios)
        when = "that it ran before the handover" if core.info["has_policy"] else "that it has just run"
        lines.append(f"Expected cost: {share}, on the steps {when}.")
    if changes := core.watch.info["changes"]:
        lines.append(f"Changes of the plant found: {changes}.")
    return "\n".join(lines)
