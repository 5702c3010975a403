"""DHP learns to balance a pendulum inside one python-control simulation, with no model, while gusts push it.

Then the frozen policy is linearised, and compared with the LQR design that knows the plant.

Usage: python demos/python_control.py [FOLDER]
"""

from pathlib import Path
from typing import Any

import control as ct
import numpy as np
from matplotlib.figure import Figure
from output import figure_folder

import onlinekrl as krl
from onlinekrl.control import frozen_block, learning_block
from onlinekrl.native.memory import Array

DT, SECONDS, TORQUE = 0.02, 30.0, 15.0
Q, R, GAMMA = np.diag([10.0, 1.0]), 0.1, 0.99
STATE = ["angle", "rate"]


def swing(t: float, x: Array, u: Array, params: Any) -> Array:
    """One sample of a pendulum, with its angle measured from upright."""
    rate = x[1] + DT * (9.81 * np.sin(x[0]) - 0.2 * x[1] + u[0] + u[1])
    return np.array([x[0] + DT * rate, rate])


def main(folder: Path) -> None:
    """Run the loop, print the comparison, and draw it."""
    plant = ct.nlsys(swing, inputs=["torque", "gust"], states=STATE, dt=DT)
    agent = krl.TrueOnlineDHP(2, -TORQUE, TORQUE, cost=krl.QuadraticCost(Q, R), gamma=GAMMA, seed=0)

    def closed(block: Any) -> Any:
        return ct.interconnect([plant, block], inputs="gust", outputs=[*STATE, "torque"])

    times = np.arange(0.0, SECONDS, DT)
    gusts = np.where(times % 3.0 > 2.8, 6.0, 0.0) * np.where(times % 6.0 < 3.0, 1.0, -1.0)
    learner = learning_block(agent, DT, inputs=STATE, outputs=["torque"])
    learning = ct.input_output_response(closed(learner), times, gusts, [0.2, 0.0, 0.0, 0.0])

    linear = ct.linearize(plant, [0, 0], [0, 0])
    gain = ct.dlqr(GAMMA**0.5 * linear.A, GAMMA**0.5 * linear.B[:, :1], Q, R)[0]
    blocks = {
        "learned, frozen": frozen_block(agent, DT, inputs=STATE, outputs=["torque"]),
        "LQR on the true model": ct.ss([], [], [], -gain, DT, inputs=STATE, outputs="torque"),
    }
    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(2, 2, sharex="col").T
    for axes, signal in zip(left, ("angle", "torque"), strict=True):
        axes.plot(times, learning.outputs[signal], lw=0.8)
        axes.set(ylabel=signal)
    for (name, block), style in zip(blocks.items(), ("-", "--"), strict=True):
        poles = ct.linearize(closed(block), [0, 0], 0).poles()
        print(f"{name}: closed-loop poles {np.sort(np.real_if_close(poles)).round(4)}")
        response = ct.input_output_response(closed(block), times[:150], 0, [0.3, 0.0])
        for axes, signal in zip(right, ("angle", "torque"), strict=True):
            axes.plot(response.time, response.outputs[signal], style, label=name)
    left[0].set(title="Learning from nothing, with a gust every 3 s")
    right[0].set(title="Afterwards: released at 0.3 rad")
    right[0].legend()
    figure.supxlabel("seconds")
    figure.savefig(folder / "python_control.png")


if __name__ == "__main__":
    main(figure_folder(__doc__))
