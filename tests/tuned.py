"""DHP learners that have taken over a loop from its PID, each trained once."""

import functools

import numpy as np

import onlinekrl as krl
from onlinekrl import plants
from onlinekrl.envs import PlantEnv

LOOPS = {  # The plant, its PID, the learner's options, and set points.
    "dead time": (plants.dead_time(delay=5), {"kp": 1.8, "ti": 20}, {"max_change": 4.0}, [[60], [40], [55], [45]]),
    "limit": (plants.dead_time(delay=5), {"kp": 1.8, "ti": 20}, {"obs_high": [57.0]}, [[62], [40], [55], [45]]),
    "arm": (plants.arm(), {"kp": 16, "ti": 0.64, "td": 0.16}, {"periods": [2 * np.pi]}, [[2.4], [-0.3], [1], [-1.5]]),
    "tanks": (
        plants.four_tanks(),
        {"kp": [41, 62], "ti": [95, 128], "inputs": [1, 0]},
        {"obs_high": [None, None, 0.3, None]},
        [[0.15, 0.17, 0, 0], [0.1, 0.14, 0, 0], [0.17, 0.17, 0, 0], [0.12, 0.12, 0, 0]],
    ),
}


def build(name, **options):
    plant, tuning, own, _ = LOOPS[name]
    pid = krl.PID(**tuning, dt=plant.dt, low=plant.action_low, high=plant.action_high, bias=plant.rest)
    options = {"cost": plant.cost, "setpoint": plant.start, "controller": pid, "seed": 0} | own | options
    return krl.TrueOnlineDHP.for_env(plant, **options)


@functools.cache
def trained(name):
    agent, (plant, *_, setpoints) = build(name), LOOPS[name]
    env = PlantEnv(plant)
    action = agent.start(env.reset(seed=0)[0], applied=plant.rest)
    for agent.setpoint in 4 * setpoints:
        for _ in range(plant.hold):
            action = agent.step(env.step(action)[0], 0.0)
    assert agent.has_policy
    agent.learning = False
    return agent
