"""The borders with Numba and CPython."""

import copy
import gc
import inspect
import pickle
import sys
import weakref
from decimal import Decimal

import numba
import numpy as np
import pytest
from learners import fingerprint

import onlinekrl as krl
from onlinekrl.agent.protocol import serve


def test_a_users_type_error_is_not_blamed_on_the_reward():
    setting = [0.5]
    agent = krl.KLSPI(1, (0.0, 0.5), controller=lambda obs: setting[0] + 0.0, epsilon=0)
    agent.start([1.0])
    setting[0] = None
    with pytest.raises(TypeError, match="NoneType"):
        agent.step([1.0], -1.0)


@pytest.mark.parametrize("reward", ["1.5", b"1.5", np.str_("1.5"), np.array("1.5"), None, 1j, np.complex64(1), [1.0]])
def test_only_a_real_number_is_a_reward(case, reward):
    agent = case()
    agent.start([0.0, 0.0])
    before = fingerprint(agent)
    with pytest.raises(TypeError, match="the reward must be one real number"):
        agent.step([0.1, 0.1], reward)
    assert fingerprint(agent) == before


@pytest.mark.parametrize("kind", [int, np.float32, np.float16, np.int8, np.array, Decimal])
def test_any_kind_of_real_number_is_one(kind):
    agent = krl.TrueOnlineTD(1)
    agent.start([0])
    agent.step([kind(1)] if kind is not Decimal else [1], kind(-1), np.True_)
    assert agent.td_error == -1.0


def test_a_reward_too_large_for_a_float_is_refused_as_any_large_one_is():
    agent = krl.TrueOnlineTD(1)
    agent.start([0.0])
    with pytest.raises(ValueError, match="at most 1e100"):
        agent.step([0.0], 10**400)


def test_step_is_an_ordinary_method_that_keeps_nothing():
    class Counting(krl.TrueOnlineSarsa):
        def step(self, obs, reward, *flags, **named):
            return super().step(obs, 2 * reward, *flags, **named)

    agent, obs = Counting(1, [1000.5, 2000.5], seed=0), [0.5]
    action = agent.start(obs)
    counts = sys.getrefcount(action), sys.getrefcount(obs), sys.getrefcount(agent)
    for _ in range(100):
        agent.step(obs, 1.0), agent.step(obs, 1.0, truncated=False), krl.TrueOnlineSarsa.step(agent, obs, 1.0, 0, 0)
    assert (sys.getrefcount(action), sys.getrefcount(obs), sys.getrefcount(agent)) == counts and agent.n_steps == 300
    step = krl.TrueOnlineTD(1).step
    assert list(inspect.signature(step).parameters) == ["obs", "reward", "terminated", "truncated", "applied"]
    with pytest.raises(TypeError, match="reward"):
        step(obs)
    for stranger in (object.__new__(krl.TrueOnlineTD), 5):
        with pytest.raises(AttributeError):
            krl.TrueOnlineTD.step(stranger, obs, 0.0)
    gc.disable()
    try:
        dropped, agent = weakref.ref(agent), None
        assert dropped() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_bound_step_teaches_the_copy(duplicate):
    agent = krl.TrueOnlineSarsa(1, 2)
    agent.start([0.0])
    twin, step = duplicate((agent, agent.step))
    weakref.WeakMethod(step)()([0.0], 1.0)
    assert (agent.n_steps, twin.n_steps) == (0, 1)


def rest(x, p, rng):
    x[0] = 0.0


@pytest.mark.parametrize("signature", [(), ("Tuple((f8, b1))(f8[:], f8[:], f8[:], u8[:])",)])
def test_a_jitted_plant_keeps_its_flags_whatever_it_returns(signature):
    @numba.njit(*signature, error_model="numpy")
    def step(x, u, p, rng):
        x[0] = min(1.0, 1.0 / x[0]) - 1.0
        return -1, False

    plant = krl.Plant(reset=rest, step=step, n_states=1, actions=2, max_steps=5)
    assert krl.train(krl.TrueOnlineSarsa.for_env(plant), plant, 10, 0).returns.tolist() == [-5, -5]


def unpacks(x, u, p, rng):
    x, v = x[0], x[1]
    return x + v, False


def replaces(x, u, p, rng):
    x = x + u[0]
    return -x[0], False


def adds(x, u, p, rng):
    x += 1.0
    if x[0] > 9.0:
        x *= 0.0
    return x[0], False


@pytest.mark.parametrize("step", [unpacks, replaces, numba.njit(replaces)])
def test_a_plant_that_gives_x_a_new_value_is_refused(step):
    with pytest.raises(TypeError, match=r"assigns to the name x: use x\[:\]"):
        krl.Plant(reset=rest, step=step, n_states=2, actions=2).simulate()


def test_a_plant_may_change_x_in_place():
    plant = krl.Plant(reset=rest, step=adds, n_states=1, actions=2)
    assert krl.Transitions.collect(plant, steps=3).rewards.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "build",
    [
        lambda n: krl.TrueOnlineSarsa(n, n),
        lambda n: krl.ActorCritic(n, -np.ones(n), np.ones(n)),
        lambda n: krl.KLSPI(n, n),
        lambda n: krl.KernelDyna(n, n),
        lambda n: krl.TrueOnlineDHP(n, -np.ones(n), np.ones(n), cost=krl.QuadraticCost(1, 1)),
    ],
)
def test_one_compilation_serves_every_size(build):
    build(2)
    compiled = len(serve.overloads)
    for n in (1, 3, 7):
        build(n).start(np.zeros(n))
    assert len(serve.overloads) == compiled
