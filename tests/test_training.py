"""train, evaluate, for_env, plants and their Gymnasium wrappers."""

import _thread
import dataclasses
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from learners import fingerprint

import onlinekrl as krl
from onlinekrl import envs, jit


def reset(x, p, rng):
    x[0], x[1] = jit.uniform(rng, -1.0, 1.0), 0.0


def step(x, u, p, rng):
    x[0] += 0.1 * x[1]
    x[1] += 0.1 * p[0] * u[0] + 0.01 * jit.normal(rng)
    return -(x[0] ** 2), abs(x[0]) > 3


SLED = krl.Plant(reset=reset, step=step, n_states=2, action_low=-1.0, action_high=1.0, params=[1.0], max_steps=40)


class Stub(gym.Env):
    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or spaces.Box(-np.inf, np.inf, (2,))
        self.action_space, self.seen = action_space or spaces.Discrete(2), set()

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.seen.add(tuple(np.ravel(action)))
        return self.observation_space.sample(), -1.0, False, False, {}


def test_compiled_and_gymnasium_training_are_identical(controller):
    compiled, interpreted = controller(), controller()
    first, second = krl.train(compiled, SLED, 500, seed=1), krl.train(interpreted, envs.PlantEnv(SLED), 500, seed=1)
    assert fingerprint(compiled) == fingerprint(interpreted)
    assert compiled.n_steps == 500 >= first.steps[-1] > 460
    np.testing.assert_array_equal(dataclasses.astuple(first), dataclasses.astuple(second))
    scores = [krl.evaluate(compiled, env, 5, seed=2, max_steps=30) for env in (SLED, envs.PlantEnv(SLED))]
    np.testing.assert_array_equal(*scores)
    assert len(set(scores[0])) == 5
    assert fingerprint(compiled) == fingerprint(interpreted)


@pytest.mark.parametrize("name", envs.PLANTS)
def test_built_in_environments_pass_gymnasiums_check(name):
    env = gym.make(f"onlinekrl.envs:{name}").unwrapped
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    twin, action = pickle.loads(pickle.dumps(env)), env.action_space.sample()
    np.testing.assert_array_equal(twin.step(action)[0], env.step(action)[0])


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Discrete(3, start=-1), {(-1,), (0,), (1,)}),
        (spaces.Box(-2, 2, (1,)), {(-2,), (0,), (2,)}),
        (spaces.MultiDiscrete([2, 2], start=[0, 5]), {(0, 5), (0, 6), (1, 5), (1, 6)}),
        (spaces.Box(0, 2, (2,), np.float64), {(i, j) for i in range(3) for j in range(3)}),
    ],
)
def test_for_env_gives_actions_that_the_environment_accepts(space, expected):
    env = Stub(action_space=space)
    krl.train(krl.TrueOnlineSarsa.for_env(env, seed=0), env, 300)
    assert env.seen == expected


@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (spaces.Box(-2, 2, (1,)), [-2, 0, 2]),
        (spaces.Box(-2, 2, (1,), np.float64), [-2.0, 0.1]),
        (spaces.Discrete(3, start=-1), [-1.0, 1.0]),
        (spaces.Discrete(2), [[0], [1]]),
        (spaces.MultiDiscrete([3]), [0, 2]),
        (spaces.MultiDiscrete([2, 2]), [[0.0, 1.0], [1.0, 0.0]]),
    ],
)
def test_actions_reach_the_environment_in_the_form_of_its_space(space, actions):
    env, agent = Stub(action_space=space), krl.TrueOnlineSarsa(2, actions, seed=0)
    krl.train(agent, env, 300)
    krl.evaluate(agent, env, 1, max_steps=5)
    assert env.seen == {tuple(np.ravel(action)) for action in actions}


def test_for_env_declares_flat_actions_as_a_box_takes_them():
    env = Stub(action_space=spaces.Box(-2, 2, (1,)))
    agent = krl.TrueOnlineSarsa.for_env(env, actions=(-2.0, 0.0, 2.0))
    assert env.action_space.contains(agent.start([0.0, 0.0]))
    assert agent.predict(np.zeros((4, 2)))[0].shape == (4, 1)
    assert krl.TrueOnlineSarsa.for_env(SLED, actions=(-1.0, 1.0)).actions.shape == (2,)


def test_actions_outside_a_box_are_refused_unless_it_clips():
    env, agent = Stub(action_space=spaces.Box(-0.7, 0.7, (1,))), krl.TrueOnlineSarsa(2, (-0.7, 3.0), seed=0)
    for run in (krl.train, krl.evaluate):
        with pytest.raises(ValueError, match=r"\[3\.\] is outside"):
            run(agent, env, 1)
    assert not env.seen
    krl.train(krl.TrueOnlineSarsa(2, (-0.7, 0.7)), env, 50)
    for clipping in (gym.wrappers.ClipAction(env), envs.PlantEnv(SLED)):
        krl.train(agent, clipping, 50)
    assert agent.n_steps == 100


def test_labelled_states_are_learned_as_a_table():
    env = gym.make("CliffWalking-v1", max_episode_steps=200)
    agent = krl.TrueOnlineSarsa.for_env(env, seed=0)
    krl.train(agent, env, 30_000, seed=0)
    assert krl.evaluate(agent, env, 1)[0] >= -17


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.make_vec("CartPole-v1", 2), "vector"),
        (lambda: "CartPole-v1", "gym.make"),
        (lambda: Stub, "not its class"),
        (lambda: Stub(spaces.Box(0, 1, (8, 8))), "FlattenObservation"),
        (lambda: Stub(spaces.Dict(a=spaces.Discrete(2))), "observation space"),
        (lambda: Stub(action_space=spaces.Text(3)), "action space"),
        (lambda: Stub(action_space=spaces.Box(-3.4e38, 3.4e38, (1,))), "unbounded"),
        (lambda: Stub(action_space=spaces.Box(-1, 1, (40,))), "limit"),
    ],
)
def test_what_cannot_be_served_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        krl.TrueOnlineSarsa.for_env(make())


@pytest.mark.parametrize(
    ("shape", "message"), [((3, 3), "3 inputs.*2"), ((2, 4), "only"), ((2, [[0, 1]]), "2 numbers")]
)
def test_an_agent_that_does_not_fit_is_refused(shape, message):
    with pytest.raises(ValueError, match=message):
        krl.train(krl.TrueOnlineSarsa(*shape), krl.plants.mountain_car(), 10)


def test_an_endless_episode_is_reported():
    with pytest.raises(ValueError, match="max_steps"):
        krl.evaluate(krl.TrueOnlineSarsa(2, 3), krl.plants.mountain_car(max_steps=None))


def test_a_plants_mistakes_surface_as_errors():
    with pytest.raises(IndexError):
        krl.train(krl.TrueOnlineSarsa.for_env(SLED), dataclasses.replace(SLED, params=()), 10)
    with pytest.raises(ValueError, match="finite"):
        krl.train(krl.TrueOnlineSarsa.for_env(SLED), dataclasses.replace(SLED, params=[np.nan]), 10)


def test_ctrl_c_stops_a_compiled_run_and_leaves_the_agent_usable():
    agent = krl.TrueOnlineSarsa.for_env(SLED, seed=0)
    krl.train(agent, SLED, 10)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        krl.train(agent, SLED, 10**12)
    stopped = agent.n_steps
    krl.train(agent, SLED, 10)
    assert agent.n_steps == stopped + 10


def rebinding(x, u, p, rng):
    x = x + u[0]
    return -abs(x[0]), False


@pytest.mark.parametrize(
    ("wrong", "message"),
    [(rebinding, r"x\[:\]"), (lambda x, u, p, rng: (False, x[0]), "flag"), (lambda x, u, p, rng: x[0], "terminated")],
)
def test_a_step_function_of_the_wrong_form_is_named(wrong, message):
    with pytest.raises(TypeError, match=message):
        dataclasses.replace(SLED, step=wrong).simulate()


def test_a_step_function_may_add_in_place_and_return_integers():
    def counting(x, u, p, rng):
        x += 1.0
        return 1, x[1] > 2

    assert krl.evaluate(krl.TrueOnlineSarsa.for_env(SLED), dataclasses.replace(SLED, step=counting), 1) == [3.0]


def test_training_a_frozen_agent_warns():
    agent = krl.TrueOnlineSarsa.for_env(SLED)
    agent.learning = False
    with pytest.warns(UserWarning, match="frozen"):
        krl.train(agent, SLED, 10)


def test_it_regulates_a_plant_that_early_exploration_drove_far_away():
    def open_ended(x, u, p, rng):
        x[1] += 0.1 * u[0]
        x[0] += 0.1 * x[1]
        return -abs(x[0]), False

    plant, scores = dataclasses.replace(SLED, step=open_ended, max_steps=100), []
    for seed in range(5):
        agent = krl.TrueOnlineSarsa.for_env(plant, seed=seed)
        krl.train(agent, plant, seed=seed)
        scores.append(krl.evaluate(agent, plant, 20, seed).mean())
    assert np.median(scores) > -25  # Doing nothing scores -50.
