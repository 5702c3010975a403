"""The checks on options that all learners share."""

import pickle

import numpy as np
import pytest
from learners import feed, fingerprint

import onlinekrl as krl

DHP = {"action_low": -1.0, "action_high": 1.0, "cost": krl.QuadraticCost(1.0, 1.0)}


@pytest.mark.parametrize("value", ["false", None, 2, [True]])
@pytest.mark.parametrize(
    ("kind", "options", "flag"),
    [
        (krl.TrueOnlineSarsa, {"actions": 3}, "normalize"),
        (krl.KLSPI, {"actions": 3}, "extrapolate"),
        (krl.KLSTD, {}, "between_episodes"),
        (krl.ActorCritic, {"action_low": -1.0, "action_high": 1.0}, "learn_spread"),
        (krl.TrueOnlineDHP, DHP, "detect_changes"),
    ],
)
def test_a_flag_refuses_what_is_not_a_bool(kind, options, flag, value):
    with pytest.raises(TypeError, match=f"{flag} must be True or False"):
        kind(2, **options, **{flag: value})


def test_one_and_zero_are_flags():
    agents = [krl.TrueOnlineSarsa(2, 3, normalize=value) for value in (1, 0, np.False_)]
    assert [agent.options["normalize"] for agent in agents] == [True, False, False]
    with pytest.raises(TypeError, match="learning must be"):
        agents[0].learning = "false"


@pytest.mark.parametrize(("held", "meant"), [("false", True), (None, False)])
def test_a_saved_flag_of_any_type_means_what_it_did(held, meant, tmp_path):
    agent = krl.TrueOnlineSarsa(2, 3, normalize=meant, seed=0)
    feed(agent, 50)
    agent._options["normalize"] = held
    agent.save(tmp_path / "a.krl")
    for twin in (krl.load(tmp_path / "a.krl"), pickle.loads(pickle.dumps(agent))):
        assert twin.options["normalize"] is meant and fingerprint(twin) == fingerprint(agent)
