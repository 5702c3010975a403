"""TrueOnlineDHP on control loops: hidden state, dead time, rounded sensors, loads, limits, and handovers."""

import copy
import pickle

import numpy as np
import pytest
import trials
from learners import fingerprint
from numpy.testing import assert_allclose, assert_array_equal

import onlinekrl as krl
from onlinekrl.plants import simulation
from onlinekrl.plants.processes import linear_loop
from onlinekrl.plants.rigs import MACHINES

MOVES = (60.0, 42.0, 55.0, 38.0, 63.0, 47.0, 58.0, 40.0)
LAG = krl.plants.dead_time(delay=5)


def pi(plant=LAG, kp=1.8, ti=20.0, **options):
    return krl.PID(kp, ti=ti, dt=plant.dt, low=plant.action_low, high=plant.action_high, bias=plant.rest, **options)


def learner(plant=LAG, **options):
    options = {"cost": plant.cost, "setpoint": plant.start, "seed": 0} | options
    return krl.TrueOnlineDHP(plant.observed, plant.action_low, plant.action_high, **options)


class Run:
    """A learner or a PID on a loop, which it takes over at rest."""

    def __init__(self, controller, plant=LAG, seed=0):
        self.controller, self.plant, self.rig = controller, plant, plant.simulate(seed)
        simulation.reset(self.rig)
        is_pid = isinstance(controller, krl.PID)
        self.u = plant.rest if is_pid else controller.start(self.rig.obs, applied=plant.rest)
        self.step = controller if is_pid else lambda obs: controller.step(obs, 0.0)

    def follow(self, *setpoints, steps=None):
        """Rows of (set point, first reading, first action, true first reading)."""
        rows = []
        for setpoint in setpoints:
            self.controller.setpoint[0] = setpoint
            for _ in range(steps or self.plant.hold):
                simulation.advance(self.rig, self.u)
                self.u = self.step(self.rig.obs)
                rows.append((setpoint, self.rig.obs[0], self.u[0], self.rig.x[0]))
        return np.array(rows)

    def change(self, **options):
        self.plant.change(self.rig, **options)


def cost(rows):
    """On `LAG` and its kin, whose steady gain is 1."""
    return ((rows[:, 3] - rows[:, 0]) ** 2 + 0.1 * (rows[:, 2] - rows[:, 0]) ** 2).sum()


def trained(plant=LAG, **options):
    run = Run(learner(plant, **options), plant)
    run.follow(*MOVES)
    return run


def logged(moves=MOVES[:4], seed=0):
    rows = Run(pi(), seed=seed).follow(*moves)
    return krl.Transitions(rows[:-1, 1], rows[:-1, 2], None, rows[1:, 1]), rows[:-1, :1], rows


@pytest.mark.parametrize(("delay", "kp", "share"), [(5, 1.8, 0.97), (10, 0.95, 0.87), (20, 0.49, 0.77)])
@pytest.mark.parametrize("is_cold", [True, False], ids=["cold", "from the PI"])
def test_it_beats_a_pi_through_dead_time(delay, kp, share, is_cold):
    plant = krl.plants.dead_time(delay=delay)
    ours, theirs = trained(plant, controller=None if is_cold else pi(plant, kp)), Run(pi(plant, kp), plant)
    theirs.follow(MOVES[-1])
    assert cost(ours.follow(*MOVES)) < share * cost(theirs.follow(*MOVES))
    assert ours.controller.n_changes == 0
    assert f"dead time {delay}" in ours.controller.report() or f"dead time {delay - 1}.9" in ours.controller.report()


def test_a_servo_is_held_by_its_encoder_alone():
    run = Run(learner(plant := krl.plants.encoder_servo()), plant)
    rows = run.follow(1.0, -0.5, 1.2, 0.0, -1.0, 0.7, -0.3, 1.0).reshape(8, -1, 4)
    assert np.abs(rows[4:, 25:, 3] - rows[4:, 25:, 0]).max() < 0.02


@pytest.mark.parametrize("measured", [1, 2])
def test_a_reactor_that_can_ignite_does_not(measured):
    plant = krl.plants.reactor(coolant=(290.0, 310.0), measured=measured)
    rows = Run(learner(plant), plant).follow(0.9, 0.86, 0.89, 0.85, 0.91, 0.87, 0.9, 0.88, 0.86, 0.9)
    assert rows[:, 3].min() > 0.8
    assert rows[-10:, 3] == pytest.approx(0.9, abs=0.002)


def test_a_good_starting_gain_does_not_overflow_four_tanks():
    plant, gain = krl.plants.four_tanks(), [[28.0, 88.0, -20.0, 55.0], [72.0, 57.0, 38.0, -3.0]]
    agent = learner(plant, gain=gain, exploration="gentle", setpoint=[*plant.setpoint[:2], None, None])
    agent.setpoint = plant.setpoint
    run, highest = Run(agent, plant), 0.0
    for _ in range(600):
        run.follow(plant.setpoint[0], steps=1)
        highest = max(highest, run.rig.x[:4].max())
    assert highest < 0.4
    assert_allclose(run.rig.x[:2], plant.setpoint[:2], rtol=0.05)


@pytest.mark.parametrize("is_function", [True, False])
def test_the_kernels_do_not_diverge_on_an_unstable_plant_with_noisy_sensors(is_function):
    machine, rng = MACHINES["balancer"], np.random.default_rng(0)
    (a, b), quadratic, x = trials.sampled(machine), krl.QuadraticCost(machine.q, machine.r), np.zeros(2)
    own = (lambda x, u: (2 * np.multiply(machine.q, x), 2 * machine.r * u)) if is_function else quadratic
    agent = krl.TrueOnlineDHP(2, -20, 20, cost=own, setpoint=[0, 0], gain=[[30, 4]], seed=0)
    u = agent.start(x)
    for agent.setpoint[0] in np.repeat(rng.uniform(-0.2, 0.2, 50), 150):
        x = a @ x + b @ u
        u = agent.step(x + machine.noise * rng.normal(size=2), 0.0)
    assert agent.has_policy and np.abs(agent._core.actor).max() < 0.1


def test_a_rounded_sensor_does_not_detune_a_long_hold():
    agent = krl.TrueOnlineDHP(1, 0.0, 2000.0, cost=krl.QuadraticCost(1.0, 1e-4), setpoint=107.0, seed=0)
    x, u, path = 0.0, agent.start([0.0]), []
    for _ in range(40_000):
        x += 2e-5 * u[0] - 2e-4 * x
        u = agent.step([round(4 * x) / 4], 0.0)
        path.append(x)
    assert path[15_000:] == pytest.approx(np.full(25_000, 107.0), abs=0.5)
    assert agent.n_changes == 0


def test_act_is_the_lqr_where_noisy_readings_are_the_whole_state():
    trials.run(agent := trials.learner(stage := MACHINES["stage"], 0, gamma=0.99), stage, 5000, 0, noisy=True)
    assert_allclose(agent.gain, trials.best_gain(stage), rtol=0.2)
    assert trials.move_cost(agent, stage, steps=500) < 1.05


@pytest.mark.parametrize("late", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("name", ["stage", "motor", "balancer"])
def test_a_late_actuator_is_found_and_the_loop_stays_damped(name, late):
    (a, b), agent = trials.sampled(MACHINES[name]), trials.learner(MACHINES[name], 0)
    trials.run(agent, MACHINES[name], 1000, 0, late=late)
    assert_allclose([agent.jacobians[1], agent.late_effect], [b, late * b], atol=0.02 * np.abs(b).max())
    assert_allclose(agent.jacobians[0], a, atol=0.02)
    assert trials.move_cost(agent, MACHINES[name], late, 500) < 1.3


@pytest.mark.parametrize("learning", [True, False])
def test_a_load_is_removed_faster_than_by_the_pi_and_is_no_change(learning):
    errors = []
    for run in (ours := trained(controller=pi()), Run(pi())):
        run.follow(50.0, 50.0)
        ours.controller.learning = learning
        run.change(load=10.0)
        errors.append(run.follow(50.0, 50.0)[:, 3] - 50.0)
    assert np.abs(errors[0]).sum() < np.abs(errors[1]).sum()
    assert abs(errors[0][-100:].mean()) < 0.1
    assert ours.controller.has_policy and ours.controller.n_changes == 0


def test_a_reading_that_only_wanders_does_not_upset_the_loop():
    rng, agent = np.random.default_rng(0), krl.TrueOnlineDHP(2, -9, 9, cost=krl.QuadraticCost([1, 0], 0.1), seed=0)
    x, agent.setpoint, errors = np.zeros(2), (1.0, None), []
    u = agent.start(x)
    for t in range(3000):
        agent.setpoint[0] = (-1) ** (t // 100)
        x = np.array([0.9 * x[0] + 0.1 * (u[0] + x[1]), x[1] + 0.03 * rng.normal()])
        u = agent.step(x + 0.01 * rng.normal(size=2), 0.0)
        errors.append(x[0] - agent.setpoint[0])
    assert np.abs(np.reshape(errors, (-1, 100))[10:, 50:]).max() < 0.15


@pytest.mark.parametrize("change", [{"gain": 2.0}, {"gain": 0.5}, {"delay": 10}], ids=str)
def test_the_pi_takes_over_after_a_change_until_the_plant_is_known_again(change):
    run, in_charge = trained(controller=pi()), []
    run.follow(*MOVES[:4], 50.0)
    run.change(**change)
    for setpoint in np.repeat([56.0, 44.0, 55.0, 46.0, 54.0], 15):
        run.follow(setpoint, steps=10)
        in_charge.append(run.controller.has_policy)
    assert run.controller.n_changes == 1 and not all(in_charge) and in_charge[-1]
    step = run.controller.model.step_response(100).mean[:, 0]
    assert step[-1] == pytest.approx(change.get("gain", 1.0), rel=0.1)
    assert abs(step[change.get("delay", 5)]) < 0.05 * step[-1]


def test_detection_can_be_switched_off():
    run = trained(detect_changes=False)
    run.change(gain=0.5)
    run.follow(*MOVES[:3])
    assert run.controller.n_changes == 0


class Recorder:
    """A PI that notes what it is told."""

    def __init__(self):
        self.pid, self.calls, self.tracked = pi(setpoint=60.0), [], []

    def __call__(self, obs):
        self.calls.append((obs[0], *(action := self.pid(obs))))
        return action

    def track(self, applied):
        self.tracked.append(applied[0])
        self.pid.track(applied)


def test_a_controller_is_called_once_a_sample_and_hands_over_without_a_bump():
    run, in_charge = Run(agent := learner(controller=(own := Recorder()), probe=1.0, setpoint=60.0)), []
    assert "your controller" in agent.report()
    rows = []
    for _ in range(400):
        rows.append(run.follow(60.0, steps=1)[0])
        agent.act(rows[-1][1:2])
        in_charge.append(agent.has_policy)
    rows, calls, first = np.array(rows), np.array(own.calls)[1:], in_charge.index(True)
    assert_array_equal(calls[:, 0], rows[:, 1])
    assert np.abs(rows[:first, 2] - calls[:first, 1]).max() == pytest.approx(1.0)
    assert rows[first, 2] == pytest.approx(rows[first - 1, 2])
    assert_allclose(own.tracked[-50:], rows[-51:-1, 2])
    assert all(words in agent.report() for words in ("learned policy", "dead time", "Margins", "Expected cost"))


@pytest.mark.parametrize("standby", [{}, {"gain": 2.0}, {"controller": pi()}], ids=["none", "gain", "PID"])
def test_the_first_action_continues_the_one_in_force(standby):
    agent = learner(**copy.deepcopy(standby))
    assert agent.start([47.0], applied=33.0) == pytest.approx(33.0)
    Run(agent).follow(*MOVES)
    assert agent.has_policy and agent.start([47.0], applied=33.0) == pytest.approx(33.0)


def test_a_gain_takes_over_smoothly_from_an_operator():
    plant = krl.plants.dead_time(delay=0, noise=0.02)
    run = Run(agent := learner(plant, gain=5.0, exploration="gentle"), plant)
    run.u = agent.start(run.rig.obs)
    for _ in range(300):
        simulation.advance(run.rig, plant.rest)
        run.u = agent.step(run.rig.obs, 0.0, applied=plant.rest)
    assert np.abs(run.follow(50.0, steps=600)[:, 3] - 50.0).max() < 0.5


def test_without_a_probe_or_a_move_the_controller_stays_in_charge():
    ours, theirs = Run(learner(controller=pi(), exploration="none")), Run(pi())
    theirs.controller.track(LAG.rest), theirs.controller.setpoint.fill(50.0), theirs.step(theirs.rig.obs)
    assert_allclose(ours.follow(50.0, 50.0), theirs.follow(50.0, 50.0))
    assert not ours.controller.has_policy and "your PID, because" in ours.controller.report()


def test_a_controller_that_fails_changes_nothing():
    answers = [50.0, np.nan, [1.0, 2.0]]
    agent = learner(controller=lambda obs: answers.pop(0))
    agent.start([50.0])
    before = fingerprint(agent)
    for error, message in (ValueError, "controller.*finite"), (ValueError, "controller.*shape"), (IndexError, "pop"):
        with pytest.raises(error, match=message):
            agent.step([51.0], 0.0)
    assert fingerprint(agent) == before


@pytest.mark.parametrize("learning", [True, False])
def test_limits_hold_though_the_set_point_is_beyond_them(learning):
    run = trained(plant := krl.plants.dead_time(delay=10), controller=pi(plant, 0.95), obs_low=43.0, obs_high=[57.0])
    run.controller.learning = learning
    path = run.follow(65.0, 35.0, 56.5, 44.0, 80.0)[:, 3]
    assert 43.0 - 0.4 < path.min() < 43.5 and 56.5 < path.max() < 57.0 + 0.4


def test_a_plant_that_first_goes_the_wrong_way_is_not_misjudged_and_keeps_its_limit():
    task = {"weights": ([1.0], 0.1), "setpoint": [0.0], "span": (-10.0, 10.0), "settling": 150.0, "noise": 0.05}
    a, b = [[-0.05, 0.2], [0.0, -0.25]], [-0.15, 0.25]  # 2 / (20 s + 1) - 1 / (4 s + 1)
    plant = linear_loop(a, b, 1.0, state=[0.0, 0.0], rest=0.0, limits=(-50.0, 50.0), **task)
    for seed in range(3):
        run = Run(agent := learner(plant, controller=pi(plant, 0.4), obs_high=8.0, seed=seed), plant, seed)
        assert run.follow(7.0)[:, 3].min() > -3.0
        run.follow(-5.0, 3.0, -10.0, 5.0)
        path = run.follow(15.0, -10.0, 15.0, 0.0)[:, 3]
        assert agent.has_policy and path.max() < 8.3 and path.min() < -9.5


def test_a_model_in_which_the_action_does_nothing_never_takes_charge():
    (run := Run(learner(probe=0.0), krl.plants.dead_time(noise=0.0))).follow(60.0, 40.0)
    assert not run.controller.has_policy


def test_a_limit_on_a_reading_with_no_cost_holds():
    a, b = np.array([[1.0, 0.01], [0.0, 0.95]]), np.array([[0.0], [0.5]])
    agent = krl.TrueOnlineDHP(2, -20, 20, cost=krl.QuadraticCost([1, 0], 1e-3), model=(a, b), obs_high=[None, 3.0])
    x, agent.setpoint, speeds = np.zeros(2), (5.0, None), []
    u = agent.start(x)
    for _ in range(400):
        u = agent.step(x := a @ x + b @ u, 0.0)
        speeds.append(x[1])
    assert 2.8 < max(speeds) < 3.0 + 1e-6 and x[0] == pytest.approx(5.0, abs=0.01)


@pytest.mark.parametrize("kernels", [True, False])
def test_the_kernels_give_each_set_point_of_a_bent_plant_its_own_controller(kernels):
    agent = krl.TrueOnlineDHP(1, -4, 4, cost=krl.QuadraticCost(1, 0.1), setpoint=0, kernels=kernels, seed=1)
    rng, x, effects = np.random.default_rng(1), 0.0, []
    u = agent.start([x])
    for agent.setpoint in np.repeat(rng.uniform(-1, 1, 80), 30):
        x += 0.1 * (np.exp(x) * u[0] - x)
        u = agent.step([x + 0.001 * rng.normal()], 0.0)
    agent.learning = False
    for agent.setpoint in (-0.8, 0.0, 0.8):
        effects.append(agent.jacobians[1].item())
    assert_allclose(effects, 0.1 * np.exp([-0.8, 0.0, 0.8]) if kernels else effects[0], rtol=0.2)
    assert (agent.model.posterior.n_centers > 0) == kernels and not (kernels and agent.n_changes)


def test_a_log_gives_a_controller_and_its_saving():
    (data, setpoints, rows), agent = logged(), learner(controller=pi())
    result = agent.fit(data, setpoints)
    assert result.has_policy and agent.has_policy and result.held_out[0] > 0.95
    agent.learning = False
    assert result.interval[0] < cost(Run(agent).follow(*MOVES[:4])) / cost(rows) < result.interval[1] < 1.0
    assert f"{result.cost_ratio:.2f}" in str(result) and f"{result.cost_ratio:.2f}" in agent.report()


def test_a_log_that_shows_too_little_says_so_and_leaves_the_pi_in_charge():
    data = logged([50.0])[0]
    still = krl.Transitions(data.obs, np.full(len(data), 50.0), None, data.next_obs)
    for log, words in (data, "set-point moves"), (still, "never moves"):
        result = (agent := learner(controller=pi())).fit(log)
        assert not result.has_policy and not agent.has_policy and words in result.reason


def test_a_bad_log_is_refused_and_changes_nothing():
    (data, setpoints, _), agent = logged(MOVES[:1]), learner()
    before, short = fingerprint(agent), krl.Transitions(data.obs[:5], data.actions[:5], None, data.next_obs[:5])
    for arguments, message in ((short,), "at least"), ((data, setpoints[1:]), "setpoint"), ((data, np.nan), "setpoint"):
        with pytest.raises(ValueError, match=message):
            agent.fit(*arguments)
    assert fingerprint(agent) == before
    with pytest.raises(ValueError, match="model="):
        learner(model=([[0.9]], [[0.1]])).fit(data)


def test_a_copy_made_at_any_step_continues_identically_with_its_pid(tmp_path):
    run = Run(agent := learner(controller=pi(), obs_high=62.0, max_change=8.0))
    twins = []
    for t in range(260):
        if t % 11 == 0:
            agent.save(tmp_path / "agent.krl")
            twins.append(krl.load(tmp_path / "agent.krl") if t % 2 else pickle.loads(pickle.dumps(agent)))
        run.follow(setpoint := MOVES[t // 60], steps=1)
        for twin in twins[-4:]:
            twin.setpoint = setpoint
            assert twin.step(run.rig.obs, 0.0) == run.u
    assert agent.has_policy


def test_predict_and_evaluate_are_frozen_runs_that_change_nothing():
    agent = trained(controller=pi(), max_change=2.0).controller
    before, frozen, readings = fingerprint(agent), copy.deepcopy(agent), 40.0 + np.sin(np.arange(30.0))[:, None]
    frozen.learning, state, predicted = False, None, []
    for t, obs in enumerate(readings):
        actions, state = agent.predict([obs, obs + 5.0], state, [t == 0, t % 7 == 0])
        predicted.append(actions[0])
    assert_array_equal(predicted, [frozen.start(readings[0]), *(frozen.step(obs, 0.0) for obs in readings[1:])])
    assert agent.predict([70.0])[0] == agent.act([70.0])
    assert np.isfinite(krl.evaluate(agent, krl.plants.dead_time(delay=5, max_steps=50), 2, seed=0)).all()
    assert fingerprint(agent) == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"controller": 3}, TypeError, "controller"),
        ({"controller": pi(), "gain": 1.0}, ValueError, "not both"),
        ({"controller": pi(inputs=1)}, ValueError, "controller.*1 input"),
        ({"probe": -1.0}, ValueError, "probe"),
        ({"obs_low": 5.0, "obs_high": 5.0}, ValueError, "obs_low.*below"),
        ({"obs_high": [1.0, 2.0]}, ValueError, "obs_high"),
        ({"obs_high": 1.0, "periods": [6.0]}, ValueError, "period"),
        ({"setpoint": [None]}, ValueError, "setpoint.*cost"),
        ({"affine": False, "kernels": False}, ValueError, "nothing"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        learner(**options)
