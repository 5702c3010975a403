"""Figures 3 to 8 of Xu, Hu and Lu (2007): each iteration's policy and values on the 20-state chain, beside exact ones.

Usage: python demos/klspi_chain.py [FOLDER]
"""

import numpy as np
from matplotlib.figure import Figure
from output import figure_folder

from onlinekrl import KLSPI, Transitions, plants
from onlinekrl.baselines import lspi

ACTIONS, STATES = (0.1, 0.2), np.arange(1, 21)  # The paper's codes for left and right; it divides states by 20.


def draw(name: str, agent: KLSPI | lspi.LSPI, data: Transitions) -> Figure:
    """Iterate from "always left", a policy whose exact values can be drawn."""
    history = []

    def record(learner: KLSPI | lspi.LSPI) -> float:
        history.append(learner.values(STATES[:, None] / 20))
        return 0.0

    result = agent.fit(data, 10, score=record, first_action=ACTIONS[0])
    figure = Figure(figsize=(2.9 * len(history), 6), layout="constrained")
    figure.suptitle(f"{name} {result}. Solid lines are estimates; dotted lines are exact.")
    panels = figure.subplots(3, len(history), sharex=True, squeeze=False, height_ratios=(1, 3, 3))
    policy = np.zeros(20, int)
    for iteration, (q, (stripes, by_action, by_state)) in enumerate(zip(history, panels.T, strict=True), 1):
        exact = plants.chain_values(plants.chain(), policy=policy)
        # Where the exact values tie, neither action is an improvement.
        right = np.where(np.isclose(*exact.T, rtol=0, atol=1e-9), 0.5, exact.argmax(1))
        stripes.imshow([q.argmax(1), right], "Blues", vmin=-0.3, vmax=1, aspect="auto", extent=(0.5, 20.5, 0, 2))
        stripes.set(title=f"iteration {iteration}", yticks=(1.5, 0.5), yticklabels=("improved", "exact"))
        for action, side in enumerate(("left", "right")):
            by_action.plot(STATES, q[:, action], f"C{action}", label=side)
            by_action.plot(STATES, exact[:, action], f"C{action}:")
        by_state.plot(STATES, q[STATES - 1, policy], "k", STATES, exact[STATES - 1, policy], "k:")
        by_state.set_xlabel("state (dark stripes go right)")
        policy = q.argmax(1)
    panels[1, 0].set_ylabel("Q of the policy evaluated")
    panels[2, 0].set_ylabel("V of the policy evaluated")
    panels[1, 0].legend()
    print(f"{name} {result}; optimal: {(policy == (STATES > 10)).all()}")
    return figure


if __name__ == "__main__":
    folder = figure_folder(__doc__)
    walk = Transitions.collect(plants.chain(), None, 5000, seed=0)
    data = Transitions(walk.obs / 20, np.take(ACTIONS, walk.actions.astype(int)), walk.rewards, walk.next_obs / 20)
    draw("KLSPI", KLSPI(1, ACTIONS, gamma=0.9, **KLSPI.paper_options(0.4)), data).savefig(folder / "chain_klspi.png")
    draw("LSPI", lspi.LSPI(lspi.polynomial(0.05, 1.0), ACTIONS), data).savefig(folder / "chain_lspi.png")
