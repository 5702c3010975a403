"""From the log of a PI loop with dead time to a C header, and the two controllers on new set points and a load.

python demos/pid_to_c.py [FOLDER]

It writes loop.csv, loop.h and pid_to_c.png.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from output import figure_folder

import onlinekrl as krl
from onlinekrl.envs import PlantEnv
from onlinekrl.native.memory import Array

PLANT = krl.plants.dead_time(delay=10)
LOGGED, NEW = [50.0, 60.0, 40.0, 55.0, 45.0, 62.0, 50.0], [50.0, 62.0, 42.0, 42.0]
LOAD, LOAD_FROM = 10.0, 3 * PLANT.hold
Control = Callable[[int, Array, float], Array]  # From the sample's number, its reading and its set point to the action.


def pi() -> Control:
    """Tuned by SIMC."""
    pid = krl.PID(0.95, ti=20.0, low=0.0, high=100.0, bias=50.0)

    def control(t: int, obs: Array, setpoint: float) -> Array:
        pid.setpoint = setpoint
        return pid(obs)

    return control


def frozen(agent: krl.TrueOnlineDHP) -> Control:
    """What the header computes."""
    agent.learning = False

    def control(t: int, obs: Array, setpoint: float) -> Array:
        agent.setpoint = [setpoint]
        return agent.step(obs, 0.0) if t else agent.start(obs, applied=PLANT.rest)

    return control


def run(control: Control, setpoints: list[float], load: float = 0.0) -> Array:
    """Rows of the time, the set point, the reading and the action."""
    env, rows = PlantEnv(PLANT), []
    obs = env.reset(seed=0)[0]
    for t, setpoint in enumerate(np.repeat(setpoints, PLANT.hold)):
        action = control(t, obs, setpoint)
        rows.append((t, setpoint, obs[0], action[0]))
        obs = env.step(action + load * (t >= LOAD_FROM))[0]
    return np.array(rows)


def fitted(path: Path) -> krl.TrueOnlineDHP:
    """As `onlinekrl fit loop.csv --agent dhp --state PV --action OP --setpoint SP` does."""
    data = krl.Transitions.from_csv(path, state="PV", action="OP")
    setpoints = krl.Transitions.from_csv(path, state="SP").obs
    agent = krl.TrueOnlineDHP(1, 0.0, 100.0, cost=PLANT.cost, setpoint=[50.0], seed=0)
    result = agent.fit(data, setpoint=setpoints)
    if not result.has_policy:
        raise SystemExit(result)
    print(result)
    return agent


def drawn(logs: dict[str, Array]) -> Figure:
    """The readings above, and the actions below."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    reading, action = figure.subplots(2, sharex=True)
    reading.plot(np.repeat(NEW, PLANT.hold), color="gray", drawstyle="steps-post", label="set point")
    for name, log in logs.items():
        reading.plot(log[:, 2], label=name)
        action.plot(log[:, 3], drawstyle="steps-post")
    for axes in (reading, action):
        axes.axvline(LOAD_FROM, color="black", linestyle=":")
    reading.set(ylabel="reading (%)", title="10 samples of dead time; a load arrives at the dotted line")
    action.set(xlabel="sample", ylabel="valve (%)")
    reading.legend()
    return figure


if __name__ == "__main__":
    folder = figure_folder(__doc__)
    np.savetxt(folder / "loop.csv", run(pi(), LOGGED), "%.6g", ",", header="time,SP,PV,OP", comments="")
    agent = fitted(folder / "loop.csv")
    size = krl.export_c(agent, folder / "loop.h", "loop", dtype="float32")
    print(f"Wrote {folder / 'loop.h'}, with {size:,} bytes of constants.")
    logs = {"PI": run(pi(), NEW, LOAD), "fitted to its log": run(frozen(agent), NEW, LOAD)}
    for name, log in logs.items():
        moves, load = np.split(np.abs(log[:, 1] - log[:, 2]), [LOAD_FROM])
        print(f"{name}: integral absolute error {moves.sum():.0f} for the moves, {load.sum():.0f} for the load")
    drawn(logs).savefig(folder / "pid_to_c.png")
