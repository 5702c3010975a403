"""Figures 15 to 17 of Xu, Hu and Lu (2007): KLSPI picks a PD gain to turn a tanker by 45 degrees.

Usage: python demos/klspi_tanker.py [FOLDER]
"""

import numpy as np
from matplotlib.figure import Figure
from output import figure_folder

from onlinekrl import KLSPI, Transitions, plants
from onlinekrl.baselines import ship

BY_GAIN, BY_RUDDER = plants.tanker(), plants.tanker(gains=None)


def by_iteration(agent: KLSPI, data: Transitions) -> Figure:
    """Fit the agent, drawing the turn that each iteration's policy makes."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    heading, rate = figure.subplots(1, 2)

    def record(learner: KLSPI) -> float:
        error = plants.tanker_response(BY_GAIN, learner.act)[0]
        heading.plot(np.degrees(error), label=f"iteration {len(heading.lines) + 1}: {np.abs(error).sum():.1f} rad s")
        rate.plot(np.degrees(np.gradient(error)))
        return 0.0

    figure.suptitle(f"KLSPI in the paper's form {agent.fit(data, 8, score=record)}")
    heading.set(xlabel="seconds", ylabel="heading error, degrees")
    rate.set(xlabel="seconds", ylabel="its rate, degrees a second")
    heading.legend(title="integral absolute error")
    return figure


def comparison(agents: dict[str, KLSPI]) -> Figure:
    """The learned policies beside the fixed controllers."""
    fixed = {"PD, z = 1": ship.pd, "PD, z = 2": lambda obs: ship.pd(obs, 2.0), "fuzzy": ship.fuzzy}
    turns = [(name, BY_RUDDER, policy, "--") for name, policy in (fixed | {"RBF network": ship.rbf_network}).items()]
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for name, plant, policy, style in turns + [(name, BY_GAIN, agent.act, "-") for name, agent in agents.items()]:
        error = plants.tanker_response(plant, policy)[0]
        label = f"{name}: {np.abs(error).sum():.1f} rad s"
        axes.plot(np.degrees(error), style, label=label)
        print(label)
    axes.set(xlabel="seconds", ylabel="heading error, degrees")
    axes.legend(title="integral absolute error")
    return figure


if __name__ == "__main__":
    folder = figure_folder(__doc__)
    data = Transitions.collect(BY_GAIN, None, seed=0, episodes=5)
    paper, default = KLSPI.for_env(BY_GAIN, gamma=0.95, **KLSPI.paper_options(0.25)), KLSPI.for_env(BY_GAIN)
    by_iteration(paper, data).savefig(folder / "tanker_iterations.png")
    default.fit(data)
    comparison({"KLSPI, paper's form": paper, "KLSPI, defaults": default}).savefig(folder / "tanker_controllers.png")
