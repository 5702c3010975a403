"""What every learner promises. To enrol a learner, add it to tests/learners.py."""

import copy
import pickle

import numba
import numpy as np
import pytest
from learners import CASES, LEVELS, estimates, feed, fingerprint, stream
from numpy.testing import assert_array_equal

import onlinekrl as krl
from onlinekrl import jit
from onlinekrl.agent.base import Controller, Learner
from onlinekrl.learners.dhp.learner import REMEMBERED
from onlinekrl.learners.dhp.tables import has_past

HERE = np.array([0.3, -0.2])
valued = pytest.mark.parametrize("case", [case for case in CASES if case.learns_values], ids=str)


def trained(case, **options):
    agent = case(**options)
    feed(agent, case.steps)
    return agent


def is_discrete(agent):
    return isinstance(agent, Controller) and isinstance(agent.actions, np.ndarray)


def test_every_public_learner_is_enrolled():
    public = {kind for kind in vars(krl).values() if isinstance(kind, type) and issubclass(kind, Learner)}
    assert public == {type(case()) for case in CASES}


@valued
@pytest.mark.parametrize(("terminated", "value"), [(False, 10.0), (True, 1.0)])
def test_a_time_limit_bootstraps_but_termination_wins(case, terminated, value):
    agent, length = case(gamma=0.9), 1 if terminated else 5
    for _ in range(case.settle // length):
        agent.start(HERE)
        for t in range(1, length + 1):
            agent.step(HERE, 1.0, terminated, t == length)
    assert np.max(agent.values(HERE)) == pytest.approx(value, rel=0.03)


def test_nothing_is_learned_across_a_gap(case):
    agent, obs = trained(case, width=0.3), stream(100)[0]
    before = estimates(agent, obs)
    agent.start(agent.centers[0])
    assert_array_equal(estimates(agent, obs), before)
    assert agent.n_steps == case.steps


def test_step_needs_start(case):
    agent = case()
    for flags in ((True, False), (False, True), None):
        with pytest.raises(RuntimeError, match="start"):
            agent.step(HERE, 0.0)
        if flags:
            agent.start(HERE)
            agent.step(HERE, 0.0, *flags)


def test_the_agent_keeps_no_reference_to_what_it_was_given_or_gave(case):
    buffer, agent = np.zeros(2), case()

    def reuse(x):
        buffer[:] = x
        return buffer

    def step(*arguments, real=agent.step):
        action = real(*arguments)
        kept = copy.copy(action)
        buffer[:] = 99.0
        if isinstance(action, np.ndarray):
            action[:] = 99.0
        return kept

    agent.step = step
    assert_array_equal(feed(agent, case.steps, form=reuse), feed(case(), case.steps))


def read_only(x):
    return np.frombuffer(x.tobytes())


FORMS = {
    "list": list,
    "tuple": tuple,
    "Python floats": lambda x: x.tolist(),
    "mixed numbers": lambda x: [float(x[0]), np.float32(x[1])],
    "float32": lambda x: x.astype(np.float32),
    "strided": lambda x: np.repeat(x, 2)[::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f8"),
    "read-only": read_only,
}


def test_any_form_of_observation_gives_the_same_run_with_no_compilation(case):
    expected, agents = feed(case(), case.steps), [case() for _ in range(len(FORMS) + 2)]
    with numba.core.event.install_recorder("numba:compile") as compiled:
        for name, form in FORMS.items():
            assert_array_equal(feed(agents.pop(), case.steps, form=form), expected, name)
        whole = [
            feed(agents.pop(), 50, form=lambda x, kind=kind: (x * 9).round().astype(kind)) for kind in (int, float)
        ]
    assert_array_equal(*whole)
    assert not compiled.buffer


@pytest.mark.parametrize(
    ("obs", "reward", "error", "message"),
    [
        (np.zeros(1), 0.0, ValueError, r"2\b.*\b1"),
        (np.zeros(3), 0.0, ValueError, r"2\b.*\b3"),
        ([0.0], 0.0, ValueError, r"2\b.*\b1"),
        ((0.0, 0.0, 0.0), 0.0, ValueError, r"2\b.*\b3"),
        (0.5, 0.0, ValueError, r"2\b.*\b1"),
        (np.zeros((2, 2)), 0.0, ValueError, "one observation"),
        (np.array([0.0, np.nan]), 0.0, ValueError, "observation.*finite"),
        ([np.inf, 0.0], 0.0, ValueError, "observation.*finite"),
        (["1", "2"], 0.0, TypeError, "observation"),
        ([None, 1.0], 0.0, TypeError, "observation"),
        (HERE, np.nan, ValueError, "reward.*finite"),
        (HERE, -np.inf, ValueError, "reward.*finite"),
        (HERE, 1e300, ValueError, "reward"),
        (HERE, None, TypeError, "reward"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(case, obs, reward, error, message):
    agent = case()
    feed(agent, 20)
    before = fingerprint(agent)
    with pytest.raises(error, match=message):
        agent.step(obs, reward)
    if "reward" not in message:
        with pytest.raises(error, match=message):
            agent.start(obs)
    assert fingerprint(agent) == before
    agent.step(HERE, 0.0)


def test_a_misplaced_argument_or_an_assigned_option_is_refused(case):
    agent = case()
    agent.start(HERE)
    for flags in ((3.0, False), (False, {}), ("False", False)):
        with pytest.raises(TypeError, match="True or False"):
            agent.step(HERE, 0.0, *flags)
    for name in ("gamma", "learn", "set_point"):
        with pytest.raises(AttributeError):
            setattr(agent, name, 0.5)
    agent.step(HERE, 0.0, np.False_, 0)


def test_a_bad_applied_action_is_named_and_changes_nothing(controller):
    agent = trained(controller)
    before = fingerprint(agent)
    for applied in (np.nan, [0.0, 1.0], *([0.5] if is_discrete(agent) else [])):
        with pytest.raises(ValueError, match="applied"):
            agent.step(HERE, 0.0, applied=applied)
    assert fingerprint(agent) == before


def test_divergence_is_bounded_or_named(case):
    try:
        agent = case(step_size=5.0)
    except TypeError:
        pytest.skip("it has no step size")
    try:
        assert np.isfinite(feed(agent, min(3000, case.settle))).all()
    except FloatingPointError as error:
        assert "step_size" in str(error)
    if isinstance(agent, Controller):
        assert np.isfinite(agent.act(HERE)).all()


def test_the_applied_action_is_credited_and_bootstrapped_from(controller):
    agent = controller(gamma=0.99)
    if not (is_discrete(agent) and controller.learns_values and np.size(agent.values(HERE)) == len(LEVELS)):
        pytest.skip("it has no action values")
    agent.start(HERE)
    for _ in range(5 * controller.settle):
        agent.step(HERE, -1.0, applied=LEVELS[2])
    assert agent.values(HERE)[2] == pytest.approx(-100.0, rel=0.03)


def test_ties_are_even_while_learning_and_fixed_in_act(controller):
    if not is_discrete(controller()):
        pytest.skip("its actions are continuous")
    agents = [controller(seed=seed) for seed in range(150)]
    assert len({agent.act(HERE) for agent in agents}) == 1
    first = [agent.start(HERE) for agent in agents]
    assert all(28 <= first.count(level) <= 72 for level in LEVELS)


def test_questions_do_not_disturb_learning(case):
    agent = case()

    def ask():
        for obs in (HERE, [1e6, -1e6], np.ones((3, 2))):
            assert np.isfinite(estimates(agent, obs)).all()
            agent.novelty(obs)
            if isinstance(agent, Controller):
                assert np.isfinite(agent.act(obs)).all()

    assert_array_equal(feed(agent, case.steps, between=ask), feed(case(), case.steps))


def test_a_batch_gives_what_its_rows_give(case):
    agent, batch = trained(case), stream(20)[0]
    calls = [lambda obs: estimates(agent, obs), agent.novelty, *([agent.act] if isinstance(agent, Controller) else [])]
    for call in calls:
        assert_array_equal(call(batch), [call(row) for row in batch])
        assert len(call(batch[:0])) == 0


def test_novelty_tells_new_ground_from_old(case):
    agent = trained(case)
    assert np.median(agent.novelty(stream(case.steps)[0])) < 2 < 5 < agent.novelty([50.0, 50.0])


def test_one_seed_gives_one_run_whatever_else_draws_numbers(case):
    other = case()
    other.start(HERE)

    def disturb():
        np.random.seed(1)
        other.step(HERE, 1.0)

    assert_array_equal(feed(case(), case.steps, between=disturb), feed(case(), case.steps))


def test_a_frozen_agent_acts_greedily_and_does_not_change(case):
    agent, obs = trained(case), stream(40, seed=1)[0] * 3
    agent.learning = False
    agent.start(obs[0])
    memory = (*REMEMBERED, "model.memory.") if isinstance(agent, krl.TrueOnlineDHP) else ()
    before, uses_past = fingerprint(agent), bool(memory) and has_past(agent._core.law)
    for x in obs:
        action = agent.step(x, 1.0)
        assert action is None or uses_past or np.array_equal(action, agent.act(x))
    assert all(array == before[name] for name, array in fingerprint(agent).items() if not name.startswith(memory))
    agent.learning = True
    agent.step(HERE, 1e6)  # This reward followed a frozen action.
    assert agent.n_steps == case.steps
    agent.step(HERE, 0.0)
    assert agent.n_steps == case.steps + 1


def through_file(agent, case, folder):
    agent.save(folder / "agent.krl")
    return krl.load(folder / "agent.krl", **case.functions)


def through_read_only_buffers(agent, *_):
    buffers = []
    data = pickle.dumps(agent, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(buffer.raw()) for buffer in buffers])


@pytest.mark.parametrize(
    "clone",
    [
        through_file,
        lambda a, *_: pickle.loads(pickle.dumps(a)),
        lambda a, *_: copy.deepcopy(a),
        through_read_only_buffers,
    ],
    ids=["file", "pickle", "deepcopy", "read-only"],
)
def test_a_copy_made_in_mid_episode_continues_identically_and_apart(case, clone, tmp_path):
    agent = trained(case)
    twin, before = clone(agent, case, tmp_path), fingerprint(agent)
    continued = feed(twin, case.steps, seed=1, start=False)
    assert fingerprint(agent) == before
    assert_array_equal(feed(agent, case.steps, seed=1, start=False), continued)
    assert repr(twin) == repr(agent)


def test_learning_goes_on_in_the_same_memory_when_full(case):
    agent = trained(case, capacity=5, width=0.1)
    sizes, before = {name: a.shape for name, a in agent._arrays().items()}, estimates(agent, HERE)
    assert np.isfinite(feed(agent, case.steps, seed=1)).all()
    assert agent.n_centers == 5
    assert not np.array_equal(estimates(agent, HERE), before)
    assert {name: a.shape for name, a in agent._arrays().items()} == sizes


@numba.njit
def rest(state, obs, steps):
    jit.start(state, obs)
    for _ in range(steps):
        jit.step(state, obs, 0.0, False, False)


def test_a_long_rest_leaves_it_finite_and_able_to_react(case):
    agent = trained(case)
    rest(agent.state, np.zeros(2), 10 * case.settle)
    before = estimates(agent, HERE)
    assert np.isfinite(feed(agent, case.steps, form=lambda x: x + HERE)).all()
    assert not np.array_equal(estimates(agent, HERE), before)


def test_an_input_that_never_varies_is_harmless(case):
    assert np.isfinite(feed(case(), case.steps, form=lambda x: [x[0], 300.0])).all()


def test_states_that_differ_by_rounding_share_one_centre(case):
    agent = case()
    assert np.isfinite(feed(agent, 1000, form=lambda x: HERE + 1e-12 * x)).all()
    assert agent.n_centers == 1


@numba.njit
def compiled_feed(state, obs, rewards):
    last = jit.start(state, obs[0])
    for t in range(1, len(obs)):
        last = jit.step(state, obs[t], rewards[t], t % 140 == 0, t % 70 == 0)
        if t % 70 == 0:
            last = jit.start(state, obs[t])
    return last


def test_a_compiled_loop_learns_exactly_as_python_does(case):
    by_python, by_numba = case(), case()
    feed(by_python, 100)
    compiled_feed(by_numba.state, *stream(100))
    assert fingerprint(by_numba) == fingerprint(by_python)


def test_a_compiled_loop_refuses_bad_input(case):
    agent = trained(case)
    before = fingerprint(agent)
    with pytest.raises(ValueError, match=r"2\b.*\b3"):
        rest(agent.state, np.zeros(3), 1)
    with pytest.raises(ValueError, match="finite"):
        rest(agent.state, np.array([0.0, np.nan]), 1)
    assert fingerprint(agent) == before


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 1.5},
        {"gamma": np.nan},
        {"capacity": 0},
        {"capacity": 10**12},
        {"width": -1.0},
        {"width": [1.0] * 3},
        {"seed": -1},
    ],
)
def test_a_bad_option_is_named(case, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        case(**options)
