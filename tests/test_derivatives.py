"""The derivative checker, and the analytic derivatives of the plants and the cost."""

import numpy as np
import pytest
from learners import fingerprint
from numpy.testing import assert_allclose

import onlinekrl as krl
from onlinekrl.learners.dhp.derivatives import expansion

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(3, 3)), RNG.normal(size=(3, 2))
PLANTS = {
    "cart-pole": krl.plants.cart_pole(noise=0.0),
    "light cart-pole": krl.plants.cart_pole(pole_mass=0.1, cart_mass=1.0, length=0.5, gain=-0.7, noise=0.0),
    "servo": krl.plants.servo(),
    "linear": krl.plants.linear(A, B),
}


@pytest.mark.parametrize("name", PLANTS)
def test_a_plants_jacobians_agree_with_finite_differences(name):
    plant, rng = PLANTS[name], np.random.default_rng(1)
    x, u = rng.uniform(-2, 2, (10, plant.n_states)), rng.uniform(-5, 5, (10, len(plant.action_low)))
    assert krl.check_derivatives(plant, x=x, u=u) < 1e-4


def test_a_quadratic_costs_hessian_is_that_of_its_value():
    cost = krl.QuadraticCost([[2.0, 1.0], [0.0, 3.0]], 0.5)
    assert cost([1, 2], [3]) == pytest.approx(2 + 2 + 12 + 4.5)
    krl.check_derivatives(cost, lambda x, u: tuple(np.split(cost.hessian(2, 1) @ np.r_[x, u], [2])), x=[1, 2], u=[3])


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_the_checker_passes_right_derivatives_and_names_a_wrong_one_in_any_units(unit):
    def cost(x, u):
        return np.sin(x[0] / unit) * x[1] + u[0] ** 2

    def gradient(x, u, slip=1.0):
        return [slip * np.cos(x[0] / unit) * x[1] / unit, np.sin(x[0] / unit)], 2 * u

    points = {"x": [[0.7 * unit, 2.0], [0.0, -1.0]], "u": [0.0]}
    assert krl.check_derivatives(cost, gradient, **points) < 1e-4
    for slip in (1.01, 0.0, np.nan):
        with pytest.raises(ValueError, match=r"output 0 by x\[0\]"):
            krl.check_derivatives(cost, lambda x, u, slip=slip: gradient(x, u, slip), **points)


@pytest.mark.parametrize("step", [1e-12, 1e-12 / np.e, 1e-11, 1e-10])
def test_rounding_is_not_taken_for_a_settled_derivative(step):
    """These slopes move the function by nearly a whole number of rounding units, over one of the smallest steps."""
    for slope in (np.arange(10, 1000, 10) + 0.04) * np.spacing(1.0) / (2 * step):
        krl.check_derivatives(lambda x, u, a=slope: 1.5 + a * x[0], lambda x, u, a=slope: (a, 0.0), x=[0.0], u=[0.0])


def test_the_checker_passes_exact_linear_maps():
    for seed in range(900, 1000):
        rng = np.random.default_rng(seed)
        a, b, x, u = (rng.normal(size=shape) for shape in ((3, 3), (3, 2), 3, 2))
        krl.check_derivatives(lambda x, u, a=a, b=b: a @ x + b @ u, lambda x, u, a=a, b=b: (a, b), x=x, u=u)


def test_the_checker_names_a_transposed_jacobian():
    with pytest.raises(ValueError, match=r"by x\["):
        krl.check_derivatives(lambda x, u: A @ x + B @ u, lambda x, u: (A.T, B), x=np.ones(3), u=np.ones(2))
    with pytest.raises(ValueError, match="shape"):
        krl.check_derivatives(lambda x, u: A @ x + B @ u, lambda x, u: (A, B.T), x=np.ones(3), u=np.ones(2))


SHAPES = {  # Each with its second derivative at 0.
    "square": (lambda z: z**2, 2),
    "offset": (lambda z: 1 + z**2, 2),
    "cosine": (lambda z: 1 - np.cos(z), 1),
    "sloping": (lambda z: np.exp(z), 1),
    "cosine and quartic": (lambda z: 1 - np.cos(z) + z**4, 1),
    "square and penalty": (lambda z: 1 + z**2 + 1e3 * max(z - 0.5, 0) ** 2, 2),
    "flat": (lambda z: 1.0, 0),
    "straight": (lambda z: 0.3 + 0.7 * z, 0),
    "quartic": (lambda z: z**4, 0),
    "penalty": (lambda z: 1e3 * max(z - 0.5, 0) ** 2, 0),
    "sloping penalty": (lambda z: 0.3 + 0.7 * z + 1e3 * max(z - 0.5, 0) ** 2, 0),
    "dead band": (lambda z: max(abs(z) - 0.5, 0) ** 2, 0),
    "fine": (lambda z: 100.0 * (z > 0.5), 0),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_expansion_is_right_in_any_units_and_stays_near(shape):
    function, curvature = SHAPES[shape]
    for unit in np.geomspace(1e-6, 1e6, 200):
        seen = []
        hessian = expansion(lambda z, unit=unit, seen=seen: seen.append(z[0]) or [function(z[0] / unit)], 1, False)[1]
        assert hessian.item() * unit**2 == pytest.approx(curvature, rel=1e-3), unit
        assert np.abs(seen).max() < (0.01 * unit if curvature else max(1.1, 1e-5 * unit)), unit


@pytest.mark.parametrize("edge", [1e-4, 0.05, 3.0])
@pytest.mark.parametrize("form", ["value", "gradient"])
def test_a_penalty_that_is_never_reached_changes_nothing(form, edge):
    def cost(x, u, weight):
        assert np.abs(x).max() < 0.11
        over = max(x[1] - edge, 0.0)
        return x[0] ** 2 + u[0] ** 2 + weight * over**2 if form == "value" else ([2 * x[0], 2 * weight * over], 2 * u)

    plain, penalised = (krl.TrueOnlineDHP(2, -1, 1, cost=lambda x, u, w=w: cost(x, u, w), seed=0) for w in (0.0, 1e3))
    assert fingerprint(plain) == fingerprint(penalised)


def test_an_expansion_finds_its_own_steps():
    gradient, hessian = expansion(lambda z: [1 - np.cos(1e3 * z[0]) + (z[1] - 300) ** 2 + z[0] * z[1] + z[2]], 3, False)
    assert_allclose(gradient, [0, -600, 1], atol=1e-3)
    assert_allclose(hessian, [[1e6, 1, 0], [1, 2, 0], [0, 0, 0]], rtol=0.02)
