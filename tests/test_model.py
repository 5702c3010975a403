"""`KernelModel` as its users meet it."""

import doctest
import io
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from records import lag, lag_response, log_of, moves, pendulum, stream

import onlinekrl as krl
from onlinekrl import plots
from onlinekrl.agent import checkpoint
from onlinekrl.models import model as module
from onlinekrl.models import stream as streaming


@pytest.fixture(scope="module")
def fitted():
    return krl.KernelModel(1, 1).fit(lag(600))


def response_error(model):
    return np.abs(model.step_response(60).mean[:, 0] - lag_response(60)).max()


def test_the_docstrings_example():
    assert doctest.testmod(module) == (0, 4)


@pytest.mark.parametrize(("states", "actuators"), [(1, 1), (4, 1), (3, 2), (20, 6)])
def test_a_clean_linear_plant_is_found_exactly_from_few_steps(states, actuators):
    rng = np.random.default_rng(states)
    a, b = np.eye(states) + 0.5 * rng.normal(size=(states, states)) / states, rng.normal(size=(states, actuators))
    obs, actions = (
        rng.normal(size=(states + actuators + 3, states)),
        rng.normal(size=(states + actuators + 3, actuators)),
    )
    model = krl.KernelModel(states, actuators).fit(krl.Transitions(obs, actions, None, obs @ a.T + actions @ b.T + 1.0))
    assert not model.posterior.has_past and model.posterior is model.affine
    np.testing.assert_allclose(np.hstack(model.linearize()), np.hstack([a, b]), atol=1e-7)


@pytest.mark.parametrize("delay", [0, 5, 20])
def test_dead_time_and_gain_are_found_with_no_kernel_part(delay):
    model = krl.KernelModel(1, 1).fit(lag(1500, delay=delay))
    assert model.posterior is model.affine
    np.testing.assert_allclose(model.step_response(60).mean[:, 0], lag_response(60, delay), atol=0.07)


def test_units_do_not_matter(fitted):
    data = lag(600)
    model = krl.KernelModel(1, 1).fit(
        log_of(300.0 + 1e-3 * np.r_[data.obs, data.next_obs[-1:]], 1e4 * data.actions - 7)
    )
    np.testing.assert_allclose(1e3 * model.step_response(size=1e4).mean, fitted.step_response().mean, atol=1e-4)


def test_bands_cover_the_truth_about_as_often_as_they_say():
    inside, truth = [], lag_response(40)[10:]
    for seed in range(20):
        model, new = krl.KernelModel(1, 1, capacity=0).fit(lag(300, seed, noise=0.03)), lag(200, 99 - seed, noise=0.03)
        response, (mean, std) = model.step_response(40), model.predict_log(new)
        low, high = np.percentile(model.sample_paths(new.obs[:20], new.actions, seed=seed)[:, 20:], [5, 95], axis=0)
        path = (low < new.next_obs[19:]) & (new.next_obs[19:] < high)
        step = (response.low[10:, 0] < truth) & (truth < response.high[10:, 0])
        inside.append([step.mean(), path.mean(), (np.abs(new.next_obs - mean) < 1.645 * std).mean()])
    np.testing.assert_allclose(np.mean(inside, 0), 0.9, atol=0.08)


def test_the_kernel_part_follows_a_bent_plant_through_its_memory():
    def error(capacity):
        model = krl.KernelModel(1, 1, capacity=capacity).fit(lag(1500, bend=np.tanh))
        return model.free_run_error(lag(500, 1, bend=np.tanh))[0]

    assert error(128) < 0.15 * error(0)


def test_a_stream_learns_a_pendulum_across_its_wrap():
    model, new = stream(krl.KernelModel(2, 1, periods=[2 * np.pi, None]), pendulum(3000)), pendulum(3000, 1)
    assert np.abs(np.diff(new.obs[:, 0])).max() > 6.0
    assert max(model.free_run_error(new[first : first + 40], 1).max() for first in range(0, 1000, 100)) < 0.02


def test_the_metric_mutes_an_idle_input():
    rng = np.random.default_rng(0)
    obs, actions = rng.normal(size=(800, 1)), rng.normal(size=(800, 3))
    after = obs + np.sin(obs + actions[:, :1]) + 0.01 * rng.normal(size=(800, 1))
    model = krl.KernelModel(1, 3).fit(krl.Transitions(obs, actions, None, after))
    lengths = np.linalg.norm(model.posterior.bumps.metric[[0, -3, -2, -1]], axis=1)
    assert lengths[2:].max() < 0.05 * lengths[:2].min()


def test_a_drifting_load_neither_biases_the_gain_nor_the_predictions():
    walk, white = 0.01 * np.random.default_rng(5).normal(size=(2, 3000))
    data = lag(3000, delay=0, noise=0.0, load=0.7 * walk.cumsum() + white)
    model = stream(krl.KernelModel(1, 1), data[:-1])
    assert model.posterior.rate[0] > 0.1
    np.testing.assert_allclose(model.step_response(60).mean[:, 0], lag_response(60, 0), atol=0.06)
    assert abs(model.predict(data.actions[-1]).mean - data.next_obs[-1]) < 0.04
    assert np.std(model.predict_log(data).mean - data.next_obs) < 0.016


@pytest.mark.parametrize("size", [0.5, 30.0, 1e6])
def test_false_readings_do_no_harm(size):
    data = lag(3000)
    obs = np.r_[data.obs, data.next_obs[-1:]]
    obs[[200, 777, 1500, 1501, 2600]] += size
    assert response_error(krl.KernelModel(1, 1).fit(log_of(obs, data.actions))) < 0.04


def test_a_log_may_begin_with_a_move():
    actions = moves(np.random.default_rng(1), 400)
    actions[:10] = 3.0
    model = krl.KernelModel(1, 1).fit(lag(400, actions=actions))
    assert model.affine.settings.prelude == pytest.approx(-3.0, abs=0.1)
    assert model.posterior is model.affine and response_error(model) < 0.03


@pytest.mark.parametrize(("noise", "count"), [(0.02, 1e-9), (0.004, 0.05), (0.0, 1e-9)])
def test_a_long_hold_does_not_wash_out_the_moves(noise, count):
    data = lag(12_000, noise=noise, actions=np.r_[moves(np.random.default_rng(0), 300), np.full(11_700, 0.51)])
    obs = np.round(np.r_[data.obs, data.next_obs[-1:]] / count) * count
    model = stream(krl.KernelModel(1, 1, memory=1024), log_of(obs, data.actions))
    assert model.posterior.n_rows <= 2048 and response_error(model) < 0.06


def test_a_long_log_counts_whole_and_is_then_thinned():
    model = krl.KernelModel(1, 1, memory=256).fit(lag(5000))
    assert model.posterior.n_rows == 5000
    assert 256 + 100 <= model.fit(lag(100, 1)).posterior.n_rows < 256 + 100 + 32


def test_after_forgetting_it_learns_the_changed_plant():
    model = stream(krl.KernelModel(1, 1), lag(1500, bend=lambda u: -np.tanh(u)))
    assert model.posterior.n_centers
    model.forget()
    assert not stream(model, lag(40, 1)).posterior.n_centers
    assert response_error(stream(model, lag(400, 2))) < 0.1


def test_a_series_with_no_actions_and_a_constant_reading():
    obs = np.c_[np.sin(0.3 * np.arange(300)), np.full(300, 5.0)]
    model = krl.KernelModel(2, 0).fit(log_of(obs[:200], None))
    np.testing.assert_allclose(model.simulate(obs[:200], np.empty((299, 0))), obs, atol=0.01)


def test_simulate_returns_the_given_readings_and_changes_nothing(fitted):
    data, before = lag(80, 1), pickle.dumps(fitted)
    path = fitted.simulate(data.obs[:7], data.actions)
    assert path.shape == (81, 1) and (path[:7] == data.obs[:7]).all()
    np.testing.assert_allclose(path[7], fitted.predict_log(data).mean[6], atol=1e-12)
    assert fitted.free_run_error(data, 7) == pytest.approx(np.sqrt(np.mean((path[7:] - data.next_obs[6:]) ** 2)))
    assert fitted.simulate([1.0], []).tolist() == [[1.0]]
    assert pickle.dumps(fitted) == before


def test_an_unstable_free_run_stays_finite():
    obs = 1.5 ** np.arange(12.0)
    assert np.isfinite(krl.KernelModel(1, 0).fit(log_of(obs, None)).simulate([1.0], np.empty((5000, 0)))).all()


def test_the_python_control_system_has_the_same_step_response(fitted):
    control = pytest.importorskip("control")
    response = control.step_response(fitted.linear_system(0.5), 0.5 * np.arange(61))
    np.testing.assert_allclose(response.outputs, fitted.step_response(60).mean[:, 0], atol=1e-9)


def test_a_checkpoint_from_any_step_resumes_bit_for_bit(tmp_path):
    data, model, copies = lag(900, bend=np.tanh), krl.KernelModel(1, 1, capacity=32, memory=128), []
    model.start(data.obs[0])
    for first in range(0, 900, 53):
        model.save(tmp_path / "model.krl")
        copies.append((first, krl.load(tmp_path / "model.krl") if first % 2 else pickle.loads(pickle.dumps(model))))
        stream(model, data[first : first + 53], start=False)
    assert model.posterior.n_centers and sum(copy.arrays()["plan"]["slices"][0] > 1 for _, copy in copies) > 2
    for first, copy in copies:
        np.testing.assert_equal(stream(copy, data[first:], start=False).arrays(), model.arrays())


def test_an_interrupted_refit_leaves_the_model_whole(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = krl.KernelModel(1, 1).fit(lag(100))
    before = pickle.dumps(model)
    with monkeypatch.context() as patch:
        patch.setattr(streaming, "fit_kernels", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(lag(100, 1))
        assert pickle.dumps(model) == before
        with pytest.raises(KeyboardInterrupt):
            stream(model, lag(300, 1))
    assert response_error(stream(model, lag(300, 2))) < 0.1


@pytest.mark.parametrize("name", ["store.order", "affine.weights", "affine.axes.period", "run"])
def test_a_damaged_checkpoint_is_refused(fitted, tmp_path, name):
    arrays = fitted.arrays()
    arrays[name] = arrays[name] + 1 if name == "store.order" else arrays[name][..., :-1]
    checkpoint.write(tmp_path / "model.krl", checkpoint.Snapshot("KernelModel", fitted.options, [], arrays))
    with pytest.raises(krl.CheckpointError, match="is damaged"):
        krl.load(tmp_path / "model.krl")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: krl.KernelModel(65, 1), ValueError, "n_inputs must be from 1 to 64"),
        (lambda _: krl.KernelModel(1, 1, capacity=513), ValueError, "capacity"),
        (lambda _: krl.KernelModel(1, 1, memory=10**9), ValueError, "over the limit"),
        (lambda _: krl.KernelModel(1, 1, order=3), TypeError, "no option 'order'"),
        (lambda _: krl.KernelModel(1, 1).simulate([0.0], [1.0]), RuntimeError, "learned nothing yet"),
        (lambda _: krl.KernelModel(1, 1).fit(lag(1)), ValueError, "at least 2 steps"),
        (lambda m: m.fit(pendulum(9)), ValueError, "expected 1 numbers in an observation"),
        (lambda m: m.fit(log_of(np.zeros(4), np.zeros((3, 2)))), ValueError, "expected 1 numbers in an action"),
        (lambda m: m.fit(log_of(np.zeros(3), [0.0, 1e200])), ValueError, "actions must be finite.*row 1"),
        (lambda m: m.fit(np.zeros((5, 2))), TypeError, "must be onlinekrl.Transitions"),
        (lambda m: m.step(0.0, 0.0), RuntimeError, "call start"),
        (lambda m: m.start([np.nan]), ValueError, "must be finite"),
        (lambda m: m.simulate(np.zeros(5), np.zeros(3)), ValueError, "from 1 to 4 readings"),
        (lambda m: m.simulate([0.0], np.zeros((3, 2))), ValueError, "each row of actions"),
        (lambda m: m.step_response(actuator=1), ValueError, "actuator must be from 0 to 0"),
        (lambda m: m.sample_paths([0.0], np.zeros(1000), 10**7), ValueError, "count must be"),
        (lambda m: m.forget(-1), ValueError, "keep must be"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(fitted, call, error, message):
    before = pickle.dumps(fitted)
    with pytest.raises(error, match=message):
        call(fitted)
    assert pickle.dumps(fitted) == before


def test_the_plots_show_the_free_run_and_the_step_response(fitted):
    data = lag(120, 1)
    run, response = plots.model_fit(fitted, data.merge(lag(9, 2)), given=10), plots.step_responses(fitted, 30, size=2.0)
    np.testing.assert_array_equal(
        run.axes[0].lines[1].get_ydata()[:121], fitted.simulate(data.obs[:10], data.actions)[:, 0]
    )
    np.testing.assert_array_equal(response.axes[0].lines[0].get_ydata(), fitted.step_response(30, size=2.0).mean[:, 0])
    for figure in (run, response):
        figure.savefig(io.BytesIO())


def test_no_refit_waits_for_the_compiler():
    script = """
import numba, numpy as np, onlinekrl as krl
from records import lag, pendulum, stream
models = krl.KernelModel(1, 1, memory=512), krl.KernelModel(2, 1, periods=[2 * np.pi, None])
stream(models[0], lag(1))
numba.core.dispatcher.Dispatcher.compile = None
for model, data in zip(models, (lag(1500, bend=np.tanh), pendulum(1000))):
    assert stream(model, data).posterior.n_centers
"""
    paths = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": paths})


@pytest.mark.parametrize("noise", [0.0, 0.002])
def test_gusts_are_taken_for_loads_and_not_for_memory(noise):
    gusts = 0.5 * (np.arange(1500) % 150 >= 130)
    model = krl.KernelModel(1, 1).fit(lag(1500, delay=0, noise=noise, load=gusts))
    np.testing.assert_allclose(model.step_response(200).mean[:, 0], lag_response(200, 0), atol=0.02)
    assert abs(model.simulate([0.0], np.zeros(50))).max() < 0.02
    assert noise or not model.posterior.has_past


def test_load_steps_behind_dead_time_and_noise_do_not_bias_the_gain():
    load = 0.3 * np.repeat(np.random.default_rng(7).normal(size=8), 250)
    assert krl.KernelModel(1, 1).fit(lag(2000, load=load)).step_response(300).mean[-1] == pytest.approx(2.0, abs=0.06)
