import subprocess
import sys

import control as ct
import numpy as np
import pytest
import scipy.linalg
from gymnasium.utils.env_checker import check_env
from learners import fingerprint
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl.control import SystemEnv, frozen_block, learning_block

DT = 0.1
SPRING = ct.ss([[0, 1], [-1, -0.3]], [[0], [1]], np.eye(2), 0, name="plant")
SAMPLED = SPRING.sample(DT, name="plant")
A, B = SAMPLED.A, SAMPLED.B
START = [0.8, -0.2]


def reward(y, u):
    return -(y[0] ** 2) - 0.1 * u[0] ** 2


def static(function, inputs, outputs):
    return ct.nlsys(None, lambda t, x, u, p: function(t, u), inputs=inputs, outputs=outputs, dt=DT)


def simulate(blocks, samples):
    loop = ct.interconnect([SAMPLED, *blocks], inputs=[], outlist=["y", "u"], check_unused=False)
    times = DT * np.arange(samples)
    outputs = ct.input_output_response(loop, times, 0, np.r_[START, np.zeros(loop.nstates - 2)]).outputs
    return outputs[:2].T, outputs[2]


@pytest.mark.parametrize("form", ["function", "signal"])
def test_a_block_learns_exactly_as_start_and_step_do(controller, form):
    agent, twin = controller(), controller()
    scorer = static(lambda t, v: reward(v[:2], v[2:]), ["y[0]", "y[1]", "u[0]"], ["reward"])
    blocks = [learning_block(agent, DT, reward=reward)] if form == "function" else [learning_block(agent), scorer]
    for _ in range(2):
        obs, actions = simulate(blocks, 130)
        expected = [twin.start(obs[0])]
        expected += [twin.step(obs[k], reward(obs[k - 1], actions[k - 1 :])) for k in range(1, 130)]
        assert_array_equal(actions, np.ravel(expected))
        assert_allclose(obs[1:], obs[:-1] @ A.T + actions[:-1, None] @ B.T, atol=1e-14)
    assert agent.n_steps == 2 * 129
    assert fingerprint(agent) == fingerprint(twin)


def test_overrides_and_terminal_states_reach_the_learner(controller):
    agent, twin = controller(), controller()
    block = learning_block(agent, outputs=["wish"], reward=reward, applied="u", terminated="over")
    operator = static(lambda t, v: [1.0 if 1.05 < t < 2.05 else v[0], 2.95 < t < 3.25], ["wish"], ["u[0]", "over"])
    obs, actions = simulate([block, operator], 60)
    for first, last in (0, 30), (33, 59):
        twin.start(obs[first])
        for k in range(first + 1, last + 1):
            twin.step(obs[k], reward(obs[k - 1], actions[k - 1 :]), k == 30, applied=actions[k - 1])
    assert (actions[11:21] == 1.0).all()
    assert fingerprint(agent) == fingerprint(twin)


@pytest.mark.parametrize(("setpoint", "signals"), [("r", ["r[0]", "r[1]"]), (["goal", None], ["goal"])])
def test_a_block_tracks_its_set_point_input_exactly_as_assigning_it_does(setpoint, signals):
    agent, twin = (krl.TrueOnlineDHP(2, -5, 5, cost=krl.QuadraticCost([1, 0.1], 0.01), seed=0) for _ in range(2))

    def target(t):
        return [0.5 if t < 19.95 else -1.0, 0.0]

    source = ct.nlsys(None, lambda t, x, u, p: target(t)[: len(signals)], inputs=0, outputs=signals, dt=DT)
    obs, actions = simulate([learning_block(agent, setpoint=setpoint), source], 400)
    for k in range(400):
        twin.setpoint = target(k * DT)
        assert actions[k] == (twin.step(obs[k], 0.0) if k else twin.start(obs[0]))
    assert fingerprint(agent) == fingerprint(twin)
    assert_allclose(obs[[199, 399], 0], [0.5, -1.0], atol=0.02)

    frozen = frozen_block(agent, setpoint=setpoint)
    assert_allclose(simulate([frozen, source], 400)[0][[199, 399], 0], [0.5, -1.0], atol=0.02)
    loop = ct.interconnect([SAMPLED, frozen], inputs=signals[:1], outputs=["y[0]"], check_unused=False)
    assert ct.linearize(loop, [-1, 0], [-1]).dcgain() == pytest.approx(1.0, abs=0.02)
    assert fingerprint(agent) == fingerprint(twin)


@pytest.mark.parametrize("setpoint", [["r"], [1.0, 0.0], ["y[0]", None], 1.0])
def test_a_bad_set_point_is_refused(setpoint):
    with pytest.raises(ValueError, match="different names"):
        learning_block(krl.TrueOnlineDHP(2, -1, 1, cost=krl.QuadraticCost(1, 1)), setpoint=setpoint)


class Integrator:
    """A controller with state, which notes its readings."""

    def __init__(self):
        self.seen = []

    def __call__(self, obs):
        self.seen.append(obs.copy())
        return -0.2 * sum(obs[0] for obs in self.seen)


def apprentice(n_inputs=2):
    return krl.KLSPI(n_inputs, np.linspace(-1, 1, 21), controller=Integrator(), epsilon=0.0, seed=0)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("learns", [False, True])
def test_a_controller_gets_each_real_reading_once_through_a_chain_of_static_blocks(learns, nested):
    agent, twin = apprentice(), apprentice()
    block = learning_block(agent, inputs="e", reward=reward) if learns else frozen_block(agent, inputs="e")
    names = {signal: [f"{signal}[0]", f"{signal}[1]"] for signal in "yze"}
    blocks = [block, static(lambda t, v: v - 0.25, names["z"], names["e"])]
    if nested:
        blocks = [ct.interconnect(blocks, inplist=names["z"], inputs=names["z"], outlist=["u[0]"], outputs=["u[0]"])]
    obs, actions = simulate([*blocks, static(lambda t, v: 2 * v, names["y"], names["z"])], 30)
    errors = 2 * obs - 0.25
    assert_array_equal(agent.options["controller"].seen, errors)
    expected = [twin.start(errors[0])]
    expected += [twin.step(errors[k], reward(errors[k - 1], actions[k - 1 :])) for k in range(1, 30)]
    assert_array_equal(actions, expected)
    assert not learns or fingerprint(agent) == fingerprint(twin)


def test_a_controller_is_asked_at_every_sample_of_a_plant_at_rest():
    agent = apprentice()
    loop = ct.interconnect([SAMPLED, learning_block(agent, reward=reward)], inputs=[], outlist=["y"])
    for _ in range(2):
        ct.input_output_response(loop, DT * np.arange(5), 0, 0)
    assert_array_equal(agent.options["controller"].seen, np.zeros((10, 2)))


def test_the_inner_block_of_a_cascade_waits_for_the_outer():
    outer, inner = apprentice(), apprentice(1)
    blocks = [learning_block(inner, inputs="v", reward=reward), learning_block(outer, outputs="v", reward=reward)]
    obs, _ = simulate(blocks, 20)
    assert_array_equal(outer.options["controller"].seen, obs)
    assert_allclose(np.ravel(inner.options["controller"].seen), np.clip(-0.2 * obs[:, 0].cumsum(), -1, 1), atol=0.05)


def test_a_frozen_block_serves_in_two_places_and_in_an_algebraic_loop():
    block = frozen_block(krl.KLSPI(1, (-1.0, 1.0), controller=lambda obs: np.sign(obs[0] - 0.5)), DT)
    both = ct.interconnect([block, block.copy("other")], False, inplist=[0, 1], outlist=[0, 1])
    assert_array_equal(both.output(0, [], [2.0, -2.0]), [1, -1])
    loop = ct.interconnect(
        [block, static(lambda t, v: v[:1] + 0.1 * v[1], ["r", "u[0]"], ["y[0]"])], inputs="r", outputs="u"
    )
    assert loop.output(0, [], [-3.0]) == -1


def test_a_cost_and_a_model_see_no_invented_reading():
    def model(x, u):
        assert x[0] > 4
        return 5 + 0.9 * (x - 5) + 0.1 * u

    def cost(x, u):
        assert x[0] > -1
        return x[0] ** 2 + u[0] ** 2

    agent = krl.TrueOnlineDHP(1, -1, 1, cost=cost, model=model, setpoint=5, seed=0)
    plant = ct.nlsys(lambda t, x, u, p: model(x, u), None, inputs=1, outputs=1, states=1, dt=DT)
    for block in learning_block(agent), frozen_block(agent):
        loop = ct.interconnect([plant, block], inputs=[], outlist=["y"])
        ct.input_output_response(loop, DT * np.arange(30), 0, [5.5, 0, 0][: loop.nstates])
    assert agent.n_steps == 29


def test_linearising_a_learning_block_is_refused_and_changes_nothing(controller):
    agent = controller()
    loop = ct.interconnect([SAMPLED, learning_block(agent, reward=reward)], inputs=[], outlist=["y"])
    before = fingerprint(agent)
    with pytest.raises(ValueError, match="frozen_block"):
        ct.linearize(loop, np.zeros(loop.nstates), [])
    assert fingerprint(agent) == before


def test_a_frozen_block_keeps_the_policy_it_was_given(controller):
    agent = controller()
    learner = learning_block(agent, reward=reward)
    simulate([learner], 150)
    frozen = frozen_block(agent)
    obs, actions = simulate([frozen], 50)
    assert_array_equal(actions, agent.act(obs).ravel())
    simulate([learner], 150)
    assert_array_equal(simulate([frozen], 50)[1], actions)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_linearised_loop_has_the_optimal_poles(dtype):
    limit = np.array([50], dtype)
    cost = krl.QuadraticCost(1.0, 0.1)
    agent = krl.TrueOnlineDHP(2, -limit, limit, cost=cost, gamma=0.99, seed=0)
    env = SystemEnv(SPRING, -limit, limit, reward=reward, start=lambda rng: rng.uniform(-1, 1, 2), dt=DT, max_steps=50)
    krl.train(agent, env, 3000, seed=0)
    gain = ct.dlqr(0.99**0.5 * A, 0.99**0.5 * B, np.eye(2), 0.1)[0]
    assert_allclose(-ct.linearize(frozen_block(agent), [], [0.3, 0.3]).D, gain, rtol=0.02)
    loop = ct.interconnect([SAMPLED, frozen_block(agent)], inputs=[], outlist=["y"])
    poles = ct.linearize(loop, [0, 0], []).poles()
    assert_allclose(np.sort_complex(poles), np.sort_complex(scipy.linalg.eigvals(A - B @ gain)), atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": 0}, "dt must be"),
        ({"inputs": ["a"]}, "2 different names"),
        ({"reward": "y[0]"}, "different names"),
        ({"setpoint": "r"}, "has no set point"),
        ({"reward": None}, "reward must be"),
    ],
)
def test_a_bad_block_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        learning_block(krl.TrueOnlineSarsa(2, 3), **options)


def test_a_predictor_is_no_block():
    with pytest.raises(TypeError, match="chooses actions"):
        frozen_block(krl.TrueOnlineTD(2))


@pytest.mark.parametrize(
    ("system", "dt"),
    [
        (SPRING, DT),
        (SAMPLED, None),
        (ct.nlsys(lambda t, x, u, p: SPRING.A @ x + SPRING.B @ u, states=2, inputs=1), DT),
        (ct.nlsys(lambda t, x, u, p: A @ x + B @ u, states=2, inputs=1, dt=True), None),
    ],
)
def test_a_system_moves_as_python_control_simulates_it(system, dt):
    env = SystemEnv(system, -1, 1, reward=reward, start=START, dt=dt, max_steps=30)
    check_env(env, skip_render_check=True)
    actions = 1.5 * np.sin(np.arange(31.0))
    held = actions.clip(-1, 1)
    expected = ct.forced_response(SAMPLED, DT * np.arange(31), held, START).outputs.T
    assert_array_equal(env.reset()[0], START)
    for k in range(30):
        obs, earned, terminated, truncated, _ = env.step(actions[k])
        assert_allclose([*obs, earned], [*expected[k + 1], reward(expected[k], held[k:])], atol=1e-5)
        assert (terminated, truncated) == (False, k == 29)


def test_a_transfer_function_is_a_plant():
    lag = ct.tf(2, [1, 1])
    env = SystemEnv(lag, -1, 1, reward=reward, start=0, terminated=lambda y: y[0] > 1, dt=0.5)
    env.reset()
    (first, _, early, _, _), (second, _, late, _, _) = env.step(1.0), env.step(1.0)
    assert_allclose([first[0], second[0]], 2 * (1 - np.exp([-0.5, -1.0])))
    assert (early, late) == (False, True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": None}, "continuous time"),
        ({"system": SAMPLED, "dt": 0.2}, "already sampled"),
        ({"start": [1.0]}, "2 finite numbers"),
        ({"action_low": [-1, -1], "action_high": [1, 1]}, "1 input"),
        ({"system": np.eye(2)}, "python-control system"),
    ],
)
def test_a_bad_plant_is_refused(changes, message):
    options = {"system": SPRING, "action_low": -1, "action_high": 1, "reward": reward, "start": START, "dt": DT}
    with pytest.raises((ValueError, TypeError), match=message):
        SystemEnv(**options | changes)


def test_a_missing_library_names_its_extra():
    code = "import sys; sys.modules['control'] = None; import onlinekrl.control"
    assert "onlinekrl[control]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
