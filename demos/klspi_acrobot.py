"""Figures 10 to 13 of Xu, Hu and Lu (2007): the acrobot's swing-up after each iteration of KLSPI and of LSPI.

The plant is integrated by explicit Euler, on which alone the paper's step counts can be reached.

Usage: python demos/klspi_acrobot.py [FOLDER]
"""

import numpy as np
from matplotlib.figure import Figure
from output import figure_folder

from onlinekrl import KLSPI, Transitions, plants
from onlinekrl.baselines import lspi

ITERATIONS, LIMIT = 8, 250


def swings(agent: KLSPI | lspi.LSPI, data: Transitions, m1: float) -> list[Transitions]:
    """One episode from rest with each iteration's policy."""
    plant, episodes = plants.acrobot(integrator="euler", m1=m1), []

    def record(learner: KLSPI | lspi.LSPI) -> float:
        episodes.append(Transitions.collect(plant, learner.act, LIMIT, episodes=1))
        return -len(episodes[-1])

    agent.fit(data, ITERATIONS, score=record)
    return episodes


def draw(m1: float) -> Figure:
    """Three learners on the paper's 12 random episodes."""
    plant = plants.acrobot(integrator="euler", m1=m1, max_steps=LIMIT)
    data = Transitions.collect(plant, None, seed=0, episodes=12)
    reach = np.abs(data.obs).max(0) / 2
    learners: dict[str, KLSPI | lspi.LSPI] = {
        "KLSPI, paper's form": KLSPI(4, plant.actions, gamma=0.9, **KLSPI.paper_options(10.0)),
        "KLSPI, optimistic": KLSPI(4, plant.actions, prior="optimistic"),
        "LSPI, 243 Gaussians": lspi.LSPI(lspi.rbf_grid(-reach, reach), plant.actions),
    }
    figure = Figure(figsize=(18, 7), layout="constrained")
    figure.suptitle(f"Acrobot, m1 = {m1:g} kg: angles in rad against steps. A row ends where its policy converged.")
    panels = figure.subplots(len(learners), ITERATIONS, sharey=True)
    for (name, agent), row in zip(learners.items(), panels, strict=True):
        episodes = swings(agent, data, m1)
        for iteration, (axes, episode) in enumerate(zip(row, episodes, strict=False), 1):
            axes.plot(episode.next_obs[:, :2], label=("upper link", "lower link"), linewidth=1)
            axes.set_title(f"{iteration}: " + (f"{len(episode)} steps" if episode.terminated[-1] else "failed"))
        for axes in row[len(episodes) :]:
            axes.set_visible(False)
        row[0].set_ylabel(name)
        print(f"m1 = {m1:g}, {name}: steps {[len(episode) for episode in episodes]}")
    panels[0, 0].legend(fontsize="small")
    return figure


if __name__ == "__main__":
    folder = figure_folder(__doc__)
    for mass in (1.0, 1.5):
        draw(mass).savefig(folder / f"acrobot_m1_{mass:g}.png")
