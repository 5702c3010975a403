"""Figures 3 and 4 of Zhu et al. (2017): true online Sarsa(lambda), Sarsa(lambda) and Sarsa on the mountain car.

Usage: python demos/paper_mountain_car.py [FOLDER]
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from output import figure_folder

import onlinekrl as krl
from onlinekrl import plots
from onlinekrl.native.memory import Array

EPISODES, SEEDS, STEP_SIZES, DRAWN = 50, 20, (0.1, 0.3, 0.6, 1.0), 0.3
PLAIN_FORM = dict(gamma=1.0, epsilon=0.0, optimism=0.0, width=(0.072, 0.0056), normalize=False, cutoff=0.0)
LEARNERS = {
    "true online Sarsa(0.9)": dict(lam=0.9),
    "Sarsa(0.9)": dict(lam=0.9, trace="accumulating"),
    "one-step Sarsa": dict(lam=0.0),
}


def run(seed: int, **options: Any) -> Array:
    """Each episode's steps, and the start state's value after it. After a divergence, episodes count as failed."""
    car = krl.plants.mountain_car(max_steps=1000)
    agent = krl.TrueOnlineSarsa.for_env(car, seed=seed, capacity=1024, threshold=0.8, **PLAIN_FORM, **options)
    record = np.tile([1000.0, np.nan], (EPISODES, 1))
    for episode in range(EPISODES):
        try:
            history = krl.train(agent, car, seed=seed * EPISODES + episode, episodes=1)
        except FloatingPointError:
            break
        record[episode] = history.lengths[0], agent.values([-0.5, 0.0]).max()
    return record


def main(folder: Path) -> None:
    """Print the mean steps per episode at each step size, and draw the figures."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    values, steps = figure.subplots(1, 2)
    print(f"| Step size | {' | '.join(LEARNERS)} |\n|---|---|---|---|")
    for size in STEP_SIZES:
        runs = {name: np.mean([run(s, step_size=size, **o) for s in range(SEEDS)], 0) for name, o in LEARNERS.items()}
        print(f"| {size} | {' | '.join(f'{mean[:, 0].mean():.0f}' for mean in runs.values())} |")
        if size == DRAWN:
            for name, mean in runs.items():
                steps.plot(np.arange(1, EPISODES + 1), mean[:, 0], label=name)
                values.plot(np.arange(1, EPISODES + 1), mean[:, 1], label=name)
    values.set(title="Figure 3: value of the start state", xlabel="episode", ylabel="value")
    steps.set(title="Figure 4: steps to the goal", xlabel="episode", ylabel=f"steps, mean of {SEEDS} seeds")
    steps.legend(title=f"step size {DRAWN}")
    figure.savefig(folder / "paper_mountain_car.png")

    car = krl.plants.mountain_car()
    agent = krl.TrueOnlineSarsa.for_env(car, seed=0)
    krl.train(agent, car, seed=0)
    plots.value_map(agent, labels=("position", "velocity")).savefig(folder / "mountain_car_map.png")


if __name__ == "__main__":
    main(figure_folder(__doc__))
