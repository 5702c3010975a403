"""The papers' baselines: LSPI, the ship's controllers and neural DHP."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl import Transitions, plants
from onlinekrl.baselines import lspi, neural_dhp, ship
from onlinekrl.envs import PlantEnv


def test_lspi_solves_both_chains():
    for size in (4, 20):
        plant, agent = plants.chain(size), lspi.LSPI(lspi.polynomial(1, size), 2)
        assert agent.fit(Transitions.collect(plant, None, 5000, seed=0)).converged
        assert_array_equal(agent.act(np.arange(1, size + 1)[:, None]), plants.chain_values(plant).argmax(1))


def test_the_rbf_grid_has_a_gaussian_at_each_grid_point():
    features = lspi.rbf_grid([0, 0], [2, 20], 3, 0.5)(np.array([[1.0, 0.0]]))
    assert_allclose(features[0], [np.exp(-2 * ((i - 1) ** 2 + j**2)) for i in range(3) for j in range(3)])


def test_the_ship_controllers_have_the_known_rudders_and_errors():
    assert_allclose([ship.fuzzy([-0.5, 0.001]), ship.rbf_network([-0.5, 0.001])], [-0.023426688592, -0.463410931994])
    for controller, error in ((ship.pd, 136.98), (ship.fuzzy, 257.85), (ship.rbf_network, 131.02)):
        errors = plants.tanker_response(plants.tanker(gains=None), controller)[0]
        assert np.abs(errors).sum() == pytest.approx(error, abs=0.005)


def test_the_networks_derivatives_agree_with_finite_differences():
    rng = np.random.default_rng(0)
    net, x, pull = (rng.normal(size=(4, 4)), rng.normal(size=(2, 4))), rng.normal(size=3) / 3, np.array([0.3, -1.0])
    krl.check_derivatives(
        lambda x, u: neural_dhp.policy(net, x, 1.0)[0],
        lambda x, u: (neural_dhp.policy(net, x, 1.0)[1], np.zeros(2)),
        x=x,
        u=[0.0],
    )
    moved = net[0].copy(), net[1].copy()
    neural_dhp.descend(moved, x, 1.0, pull, 1.0)
    krl.check_derivatives(
        lambda first, second: pull @ neural_dhp.forward((first.reshape(4, 4), second.reshape(2, 4)), x, 1.0)[0],
        lambda *_: ((net[0] - moved[0]).ravel(), (net[1] - moved[1]).ravel()),
        x=net[0].ravel(),
        u=net[1].ravel(),
    )


def test_the_tuned_network_learns_to_balance():
    plant = plants.cart_pole(max_steps=500)
    env = PlantEnv(plant)
    agent = neural_dhp.NeuralDHP(plant, plants.CART_POLE_COST, (0.63, 2.0), biases=False, gamma=0.9, seed=0)
    for episode in range(12):
        action, fallen, survived = agent.start(env.reset(seed=episode)[0]), False, False
        while not (fallen or survived):
            obs, _, fallen, survived, _ = env.step(action)
            action = agent.step(obs)
    assert not fallen
    assert agent.act([0.1, 0.0])[0] > 0
