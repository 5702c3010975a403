"""DHP's checkpoints of earlier formats. `dhp.json` holds what release 0.2.0 answered for those of format 3."""

import json
from pathlib import Path

import numpy as np
import pytest
import trials
from learners import feed
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl.agent import checkpoint
from onlinekrl.plants import rigs

FOLDER = Path(__file__).parent / "checkpoints"
ANSWERS = json.loads((FOLDER / "3" / "dhp.json").read_text())


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/dhp*.krl")), ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_the_policy_and_the_kernels_are_kept_and_the_episode_goes_on(file):
    agent, stored = krl.load(file), checkpoint.read(file).arrays
    for name in "actor", "critic.weights", "dictionary.centers", "setpoint":
        assert_array_equal(agent._arrays()[name], stored[name])
    assert_array_equal(agent.gain, -stored["affine.policy"][:, :-1])
    assert_allclose(np.hstack(agent.jacobians), stored["affine.jacobian"], atol=1e-12)
    assert np.isfinite(feed(agent, 50, seed=1, start=False)).all()


@pytest.mark.parametrize("name", ["dhp-pendulum", "dhp-servo"])
def test_it_answers_as_it_did(name):
    agent, readings = krl.load(FOLDER / "3" / f"{name}.krl"), ANSWERS["readings"]
    assert_allclose(agent.act(readings)[:, 0], ANSWERS[name]["act"], atol=1e-9)
    assert_allclose(agent.costate(readings)[:, 0], ANSWERS[name]["costate"], atol=1e-9)


def test_a_pendulum_keeps_its_swing_while_a_new_model_is_learned():
    agent, plant = krl.load(FOLDER / "3" / "dhp-pendulum.krl"), rigs.pendulum()
    for seed in range(4):
        krl.train(agent, plant, 600, seed=seed)
        assert krl.evaluate(agent, plant, 30, seed=0).mean() > -200
    assert "since step 3" in agent.report()


def test_a_servo_goes_on_tracking_and_meets_a_new_load():
    rig = trials.Rig(krl.plants.servo(max_steps=None), krl.plants.SERVO_COST, False, 0)
    rig.agent = krl.load(FOLDER / "3" / "dhp-servo.krl")
    for move, angle in enumerate((1.0, -0.5, 2.0, 0.0, 1.5, -1.0, 0.5)):
        rig.agent.setpoint = angle, 0.0
        rig.plant.params[2] += 0.5 * (move == 1)
        assert rig.run(200)[-1, 0] == pytest.approx(angle, abs=0.005)


def test_damage_to_what_is_used_is_not_migrated_away(tmp_path):
    snapshot, path = checkpoint.read(FOLDER / "1" / "dhp.krl"), tmp_path / "agent"
    for name, array in snapshot.arrays.items():
        if name.startswith(("affine.", "critic.", "actor", "port.", "dictionary.")):
            rest = {other: value for other, value in snapshot.arrays.items() if other != name}
            for damage in ({}, {name: np.repeat(array, 2, axis=0)}, {name: np.zeros(array.shape, "i2")}):
                checkpoint.write(path, snapshot._replace(arrays=rest | damage))
                with pytest.raises(krl.CheckpointError, match="damaged"):
                    krl.load(path)
