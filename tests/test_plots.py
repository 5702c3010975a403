"""The plots show the numbers that they claim to."""

import io

import numpy as np
from learners import feed

import onlinekrl as krl
from onlinekrl import plots


def test_the_learning_curve_shows_each_episode_and_keeps_its_title_as_text():
    history = krl.History(np.array([-9.0, -5.0, -4.0]), np.array([9, 5, 4]))
    figure = plots.learning_curve(history, r"$\oops$", score=-3.0)
    figure.savefig(io.BytesIO())
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_xydata(), [[9, -9], [14, -5], [18, -4]])


def test_the_map_shows_the_centres_of_any_learner(case):
    agent = case()
    feed(agent, case.steps)
    figure = plots.value_map(agent, inputs=(1, 0))
    figure.savefig(io.BytesIO())
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_xydata(), agent.centers[:, ::-1])


def test_one_input_gives_a_curve():
    agent = krl.TrueOnlineTD(1)
    for x in np.sin(np.arange(50)):
        agent.start(x)
        agent.step(x, x, True)
    x, value = plots.value_map(agent).axes[0].lines[0].get_data()
    np.testing.assert_array_equal(value, agent.values(x[:, None]))
