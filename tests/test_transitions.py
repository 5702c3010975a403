import numpy as np
import pytest

from onlinekrl import Transitions


def walk(n=5, start=0.0, **changes):
    x = start + np.arange(n + 1.0)
    states = np.column_stack([x, -x])
    arrays = {"obs": states[:-1], "actions": np.arange(n) % 2, "rewards": -x[1:], "next_obs": states[1:]}
    return Transitions(**arrays | changes)


def test_arrays_are_copied_as_floats():
    obs = np.array([[0.0], [1.0]])
    data = Transitions(obs, [[1], [2]], (3, 4), np.float32([1, 2]), [0, 1])
    obs[:] = 9
    assert data.obs.tolist() == [[0], [1]]
    assert data.next_obs.tolist() == [[1], [2]]
    assert data.actions.tolist() == [1, 2]
    assert data.terminated.tolist() == [False, True]
    assert {a.dtype for a in (data.obs, data.actions, data.rewards, data.next_obs)} == {np.dtype(float)}


def test_a_break_in_the_record_is_a_truncation():
    data = walk(6)[[0, 1, 3, 4]]
    assert data.truncated.tolist() == [False, True, False, True]
    assert repr(data) == "Transitions(4 steps, 2 episodes, 2 inputs)"


def test_termination_wins():
    data = walk(3, terminated=[0, 1, 1], truncated=[1, 1, 0])
    assert data.terminated.tolist() == [False, True, True]
    assert data.truncated.tolist() == [True, False, False]


def test_merging_never_joins_episodes():
    first, second = walk(2), walk(3, start=2.0)
    data = Transitions.merge(first, second)
    assert data.obs[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert data.truncated.tolist() == [False, True, False, False, True]
    assert len(first) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, 1]}, "rewards has 2 rows, but obs has 5"),
        ({"rewards": [0, 1, np.nan, 0, 0]}, "rewards must be finite, but row 2 holds nan"),
        ({"next_obs": np.zeros((5, 3))}, "next_obs has 3 numbers in each row, but must have 2"),
        ({"terminated": [0, 0, 0, 0.5, 0]}, "terminated must be true or false, but row 3"),
        ({"actions": list("abcde")}, "actions must be an array of numbers"),
        ({"obs": []}, "at least one"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        walk(**changes)


def test_unlike_parts_are_not_merged():
    with pytest.raises(ValueError, match="2 inputs with ones of 1"):
        walk().merge(Transitions([0], [0], [0], [1]))
    with pytest.raises(ValueError, match="1 numbers with ones of 2"):
        walk().merge(walk(actions=np.zeros((5, 2))))
