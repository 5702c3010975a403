"""Figure 6 of Zhu et al. (2017): steps balanced in each episode, for kernel and neural DHP.

python demos/dhp_cart_pole.py [FOLDER]
"""

from pathlib import Path
from typing import Any

import numpy as np
from dhp_trials import SEEDS, SUCCESS, balancer, first_lasting, until_lasting
from matplotlib.figure import Figure
from output import figure_folder

import onlinekrl as krl
from onlinekrl.baselines.neural_dhp import NeuralDHP
from onlinekrl.envs import PlantEnv
from onlinekrl.native.memory import Array
from onlinekrl.plants.cart_pole import FALLEN

EPISODES = 300
PLANT = krl.plants.cart_pole()


class Neural:
    """The neural baseline on the cart-pole."""

    def __init__(self, seed: int, **options: Any) -> None:
        self.agent = NeuralDHP(PLANT, krl.plants.CART_POLE_COST, (FALLEN, 2.0), seed=seed, **options)
        self.env = PlantEnv(PLANT)
        self.env.reset(seed=seed)

    def run(self, steps: int) -> range:
        """One episode, of which only the length matters. Networks that have diverged balance for no steps."""
        try:
            action = self.agent.start(self.env.reset()[0])
            for done in range(1, steps + 1):
                obs, _, fallen, _, _ = self.env.step(action)
                action = self.agent.step(obs)
                if fallen:
                    return range(done)
        except FloatingPointError:
            return range(0)
        return range(steps)


LEARNERS = {
    "TrueOnlineDHP, given Jacobians": lambda seed: balancer(PLANT, True, seed),
    "TrueOnlineDHP, learned Jacobians": lambda seed: balancer(PLANT, False, seed),
    "kernels alone, step 0.1": lambda seed: balancer(PLANT, True, seed, affine=False, step_size=0.1),
    "neural, step 0.1 (the paper's)": lambda seed: Neural(seed),
    "neural, tuned": lambda seed: Neural(seed, biases=False, gamma=0.9),
}


def lengths(rig: Any) -> Array:
    """Each episode's steps. Once success has lasted, the rest count as successes."""
    found = [len(log) for log in until_lasting(rig, EPISODES)]
    return np.array(found + [SUCCESS] * (EPISODES - len(found)))


def main(folder: Path) -> None:
    """Print when success lasts, and draw the mean learning curves."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    print("| Learner | Seeds that succeed | Lasting success from episode: median | Worst |\n|---|---|---|---|")
    for name, make in LEARNERS.items():
        runs = np.array([lengths(make(seed)) for seed in SEEDS])
        first = np.array([first_lasting(run) for run in runs])
        print(f"| {name} | {np.isfinite(first).sum()} of {len(SEEDS)} | {np.median(first):g} | {first.max():g} |")
        axes.plot(np.arange(1, EPISODES + 1), runs.mean(0), label=name)
    axes.set(xscale="log", xlabel="episode", ylabel=f"steps balanced, mean of {len(SEEDS)} seeds", title="Figure 6")
    axes.legend(loc="center right")
    figure.savefig(folder / "dhp_cart_pole.png")


if __name__ == "__main__":
    main(figure_folder(__doc__))
