"""Model-free DHP: recovery from a reversed actuator, the costate against Riccati's, and a servo's set points.

python demos/dhp_adaptation.py [FOLDER]
"""

import numpy as np
from dhp_trials import CHANGES, SEEDS, random_regulator, recovery, regulate, riccati_errors, track, track_with_lqr
from matplotlib.figure import Figure
from output import figure_folder

import onlinekrl as krl

SHOWN = 40  # Steps drawn before the reversal; twice as many after.


def reversal(seed: int) -> Figure:
    """The pole and the force around the step at which the actuator is reversed."""
    before, after, falls = recovery(CHANGES["actuator reversed"], False, seed)
    figure = Figure(figsize=(8, 5), layout="constrained")
    angle, force = figure.subplots(2, sharex=True)
    first = -SHOWN
    for log in (np.r_[before[-SHOWN:], after[0]], *after[1:]):
        seconds = 0.1 * (first + np.arange(len(log)))
        angle.plot(seconds, np.degrees(log[:, 0]), "C0")
        force.step(seconds, log[:, 2], "C1", where="post")
        first += len(log)
    for axes in (angle, force):
        axes.axvline(0.0, color="black", linestyle="--")
    angle.set(ylabel="angle (degrees)", title=f"Actuator reversed at 0 s, without notice: {falls:g} fall(s)")
    force.set(xlabel="seconds (a gap is a new episode)", ylabel="action (N)", xlim=(-0.1 * SHOWN, 0.2 * SHOWN))
    return figure


def riccati(seed: int) -> Figure:
    """The learned costate against 2 S x, and its error as learning goes on."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    scatter, curve = figure.subplots(1, 2)
    steps = np.geomspace(2, 20_000, 17).astype(int)
    for noise, given in (0.0, True), (0.0, False), (0.02, False):
        problem = random_regulator(seed, noise)
        errors = [riccati_errors(regulate(problem, given, seed, count), problem)[0] for count in steps]
        curve.loglog(steps, errors, label=f"{'given' if given else 'learned'} Jacobians{', 2% noise' if noise else ''}")
    problem = random_regulator(seed)
    x = np.random.default_rng(0).uniform(-1, 1, (50, len(problem.units))) * problem.units
    true, learned = 2 * x @ problem.riccati * problem.units, regulate(problem, False, seed).costate(x) * problem.units
    scatter.axline((0, 0), slope=1, color="gray")
    scatter.plot(true, learned, ".")
    scatter.set(xlabel="2 S x, from SciPy", ylabel="learned costate", title=f"{len(x.T)} states, one colour each")
    curve.set(xlabel="steps", ylabel="relative error of the costate")
    curve.legend(loc="center right")
    return figure


def servo(seed: int) -> Figure:
    """The first and last ten seconds of five minutes of tracking."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    targets, log = track(seed, 150)
    for axes, first in zip(figure.subplots(1, 2, sharey=True), (0, 145), strict=True):
        part, seconds = slice(first, first + 5), 2.0 * first + 0.01 * np.arange(1000)
        ideal = track_with_lqr(targets[part], log[first, 0, :2], krl.plants.servo(max_steps=None))
        axes.plot(seconds, np.repeat(targets[part], 200), color="gray", label="set point")
        axes.plot(seconds, log[part, :, 0].ravel(), label="DHP, no model")
        axes.plot(seconds, ideal[:, :, 0].ravel(), "--", label="LQR that knows the load")
        axes.set(xlabel="seconds", ylabel="angle (rad)")
    axes.legend()
    return figure


if __name__ == "__main__":
    folder = figure_folder(__doc__)
    for draw in (reversal, riccati, servo):
        draw(SEEDS[0]).savefig(folder / f"dhp_{draw.__name__}.png")
