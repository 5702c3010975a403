import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onlinekrl as krl
from onlinekrl import KLSPI, KLSTD, Transitions

CLEAN = "pos,vel,u,r\n0.5,-1.25,1,-0.5\n0.25,2,0,-0.25\n-0.001,1500.5,-1,-0.75\n3,4,1,-3\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, state=("pos", "vel"), action="u", reward="r", saved_as="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(saved_as))
        return Transitions.from_csv(tmp_path / "log.csv", state, action, reward, **options)

    return read


def counted(n, **columns):
    """A log whose row i has the state i, the action 10 + i and the reward 20 + i."""
    columns = {"pos": range(n), "vel": [0] * n, "u": range(10, 10 + n), "r": range(20, 20 + n)} | columns
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


def steps(data):
    return list(zip(data.obs[:, 0], data.next_obs[:, 0], strict=True))


def each_line(text, change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(text.splitlines()))


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": each_line(EUROPEAN, lambda _, line: '"' + line.replace(";", '","') + '"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "title": 'Rig 7, 5" valve: pos vel u r\n\nr,reward\n' + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "hash": "# " + CLEAN,
    "savetxt": "# " + CLEAN.replace(",", " "),
    "aligned": each_line(CLEAN, lambda _, line: "  " + line.replace(",", "    ") + "  "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "letter case": CLEAN.upper(),
    "padding": CLEAN.replace(",", " , "),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": each_line(CLEAN, lambda i, line: line + "," * (i > 0)),
    "unnamed index": each_line(CLEAN, lambda i, line: f"{i or ''},{line}"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "text and time": each_line(EUROPEAN, lambda i, line: f"1.2.2024 9:00:0{i};{line};ok, 1.5" if i else f"t;{line};n"),
    "note of two lines": each_line(CLEAN, lambda i, line: f'"a, b\nc",{line}' if i else f"note,{line}"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form):
    data = read(SAVED[form])
    assert data.obs.tolist() == [[0.5, -1.25], [0.25, 2], [-0.001, 1500.5]]
    assert data.next_obs.tolist() == [[0.25, 2], [-0.001, 1500.5], [3, 4]]
    assert data.actions.tolist() == [1, 0, -1]
    assert data.rewards.tolist() == [-0.5, -0.25, -0.75]
    assert not data.terminated.any()


def test_numbers_are_read_exactly(read):
    pos = (np.random.default_rng(0).normal(size=100) * np.logspace(-20, 20, 100)).tolist()
    data = read(counted(100, pos=pos))
    assert data.obs[:, 0].tolist() == pos[:-1]
    assert (len(data), data.n_episodes) == (99, 1)


def test_the_decimal_mark_may_first_appear_late(read):
    assert read("pos\tvel\tu\tr\n" + "0\t0\t0\t0\n" * 5000 + "0,5\t0\t0\t0\n" * 50).obs[-1, 0] == 0.5


@pytest.mark.parametrize("form", ["semicolons and decimal points", "tabs and decimal commas"])
def test_the_decimal_mark_is_found_in_columns_that_only_functions_read(read, form):
    data = read(SAVED[form], state=lambda c: c["pos"], reward=lambda c: c["r"])
    assert data.rewards.tolist() == [-0.5, -0.25, -0.75]


def test_commas_that_may_be_thousands_are_not_guessed(read):
    text = "pos\tvel\tu\tr\n1,250\t0\t0\t0\n12,500\t0\t0\t0\n"
    with pytest.raises(ValueError, match="decimals or thousands"):
        read(text)
    assert steps(read(text, decimal=",")) == [(1.25, 12.5)]


def test_encodings(read):
    assert len(read(counted(3, note=["é"] * 3), saved_as="cp1252")) == 2
    assert len(read(CLEAN, saved_as="utf-16", encoding="utf-16")) == 3
    with pytest.raises(ValueError, match=r"csv is not utf-8 text: [ -~]*give its encoding, such as utf-16$"):
        read(CLEAN, saved_as="utf-16")


def test_exact_case_picks_between_like_names(read):
    assert read(counted(2, R=[7, 8]), reward="R").rewards.tolist() == [7]


def test_the_reward_is_beside_the_action_or_a_row_later(read):
    assert read(counted(3, u=[1, 2, ""], r=[5, 6, ""])).rewards.tolist() == [5, 6]
    assert read(counted(3, u=[1, 2, ""], r=["", 5, 6]), reward_row="next").rewards.tolist() == [5, 6]


def test_a_terminal_flag_stands_in_the_row_of_the_reward(read):
    text = counted(5, end=["no", "", "TRUE", 0, 0])
    same = read(text, terminated="end")
    assert (same.rewards.tolist(), same.terminated.tolist()) == ([20, 21, 22, 23], [False, False, True, False])
    late = read(text, terminated="end", reward_row="next")
    assert steps(late) == [(0, 1), (1, 2), (3, 4)]
    assert (late.rewards.tolist(), late.terminated.tolist()) == ([21, 22, 24], [False, True, False])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"run": "aaabb"}, {"episode": "run"}),
        ({"Episode": [1, 1, 1, 2, 2]}, {}),
        ({"truncated": [0, 0, 1, 0, 0]}, {}),
        ({"done": [False, False, True, False, True]}, {"truncated": "done"}),
        ({}, {"truncated": lambda c: c["pos"] == 2}),
        ({"t": [0, 0.1, 0.21, 0.41, 0.5]}, {"time": "t"}),
        ({"t": [0, 1, 2, 0, 1]}, {"time": "t"}),
        *(({name: [0, 1, 2, 9, 10]}, {}) for name in ("t", "T", "Time (s)", "timestamp", "time_ms")),
        ({"t": ["00:00.0", "00:00.1", "00:00.2", "00:05.0", "00:05.1"]}, {"max_gap": 0.15}),
        ({"t": ["59:59.8", "59:59.9", "00:00.0", "00:05.0", "00:05.1"]}, {}),
        ({"t": ["59:58", "59:59", "00:00", "00:05", "00:06"]}, {"max_gap": 1}),
        ({"t": ["23:58", "23:59", "00:00", "00:05", "00:06"]}, {"max_gap": 60}),
        ({"t": ["23:59:58", "23:59:59", "00:00:00", "00:00:05", "00:00:06"]}, {}),
        ({"t": ["11:59:58 PM", "11:59:59 PM", "12:00:00 AM", "12:00:05 AM", "12:00:06 AM"]}, {}),
        ({"t": [0, 0, 0, 5, 6]}, {"time": "t", "max_gap": 1}),
        ({"t": [f"9:00:{s}" for s in ("00", "00.5", "01", "03", "03.5")]}, {"time": "t"}),
        ({"t": [f"2024-02-01T09:00:{s}Z" for s in ("00", "00.5", "01", "03", "03.5")]}, {"time": "t"}),
        ({"t": ["01/02/2024 23:59", *(f"02/02/2024 00:0{m}" for m in (0, 1, 5, 6))]}, {"time": "t"}),
        ({"t": ["01/02/2024 23:59", *(f"01/03/2024 00:0{m}" for m in (0, 1, 5, 6))]}, {"time": "t"}),
    ],
)
def test_episodes_are_not_joined(read, columns, options):
    data = read(counted(5, **columns), **options)
    assert steps(data) == [(0, 1), (1, 2), (3, 4)]
    assert data.truncated.tolist() == [False, True, True]
    assert not data.terminated.any()


def test_an_end_column_can_be_ignored(read):
    assert len(read(counted(4, episode=range(4), done=[1] * 4), episode=False, terminated=False)) == 3


def test_a_temperature_is_not_a_time_and_a_time_can_be_ignored(read):
    assert len(read(counted(5, T=[20.0, 20.3, 20.1, 21.9, 21.8]))) == 4
    assert len(read(counted(5, t=[0, 1, 2, 9, 10]), time=False)) == 4


def test_jitter_does_not_end_episodes_and_wilder_stamps_are_reported(read):
    ticks, late = 0.1 * np.arange(1000) + 5.0 * (np.arange(1000) // 100), np.random.default_rng(0).random(1000)
    assert read(counted(1000, t=ticks + 0.07 * late)).n_episodes == 10
    with pytest.warns(UserWarning) as caught:
        read(counted(1000, t=ticks + 0.15 * late))
    assert "column 't' is uneven" in str(caught[0].message)


def test_runs_that_nothing_marks_are_reported(read):
    with pytest.warns(UserWarning, match="one run, but the state jumps at 2 rows: 32, 62"):
        read(counted(90, pos=np.arange(90) % 30))


def test_prediction_needs_no_actions(read):
    data = read(counted(9), action=None)
    for batch in (data[:5].merge(data[5:]), Transitions(data.obs, None, data.rewards, data.next_obs)):
        critic = KLSTD(2, gamma=0.0)
        critic.fit(batch)
        assert critic.values([3, 0]) == pytest.approx(23, abs=0.01)
        with pytest.raises(ValueError, match="has no actions"):
            KLSPI(2, 3).fit(batch)


def test_whole_transitions_in_each_row(read):
    data = read(counted(3, to=[1, 7, 8], terminated=[0, 0, 1]), state="pos", next_state="to")
    assert steps(data) == [(0, 1), (1, 7), (2, 8)]
    assert (data.truncated.tolist(), data.terminated.tolist()) == ([False, True, False], [False, False, True])


def test_functions_of_the_columns(read):
    data = read(counted(3), state=["vel", lambda c: (c["POS"] + 1, 2 * c["pos"])], reward=lambda c: -(c["u"] ** 2))
    assert data.obs.tolist() == [[0, 1, 0], [0, 2, 2]]
    assert data.rewards.tolist() == [-100, -121]


def test_actions_are_rounded_only_on_request(read):
    text = counted(4, u=[0.333333, 0.9, -5, 0])
    with pytest.raises(ValueError, match=r"row 3: the action 0\.9 is not one of the levels"):
        read(text, levels=[1, 1 / 3, 0])
    assert read(text, levels=[1, 1 / 3, 0], nearest=True).actions.tolist() == [1 / 3, 1, 0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"reward": "cost"}, "no column 'cost'; the columns are 'pos', 'vel', 'u', 'r'"),
        (CLEAN, {"reward": lambda c: c["cost"]}, "no column 'cost'"),
        (CLEAN, {"reward": lambda c: 1.0}, "a value for each of the 4 rows"),
        (CLEAN, {"reward": lambda c: np.log(c["pos"])}, "row 4: the reward function's result is not finite"),
        ("Title\n\n" + CLEAN.replace("\n0.25", "\n\nERR"), {}, "row 6: column 'pos' holds 'ERR'"),
        (counted(3, vel=[0, "inf", "NaN"]), {}, r"row 3: column 'vel' holds 'inf'.* 2 rows are bad"),
        (counted(3, u=[0, "", 0]), {}, "row 3: column 'u' is empty"),
        (counted(3, x=[0, "?", 0]), {"reward": lambda c: c["x"] > 0}, "row 3: column 'x' holds"),
        (counted(3, pos=[0, "1,5", 2]), {}, "row 3: it has more cells than the header's 4"),
        ("t,pos,vel,u,r\n0,0,0,0,0\n1,,,,\n2,0,0,0,0", {}, "row 3: column 'pos' is empty"),
        (counted(5, note=["", '"', "", '"', ""]), {}, "row 3: a quote is left open"),
        (counted(3, note=["", '"', ""]), {}, "a quote is left open"),
        (counted(3, terminated=[0, 2, 0]), {}, "row 3: column 'terminated' holds 2"),
        (counted(3, done=[0, 1, 0]), {}, "column 'done' may mark terminal states"),
        (counted(3, t=[3, 2, 1]), {"time": "t"}, "runs backwards"),
        (counted(3, t=["3/14/2024", "3/13/2024", "3/12/2024"]), {"max_gap": 86400}, "runs backwards"),
        (counted(4, t=[0, 0, 0, 1]), {"time": "t"}, "sample time is unknown"),
        (counted(3, t=["9:00:00", "soon", "9:00:02"]), {"time": "t"}, "row 3: column 't' holds 'soon'"),
        ("pos,vel,u,r,pos\n0,0,0,0,0", {}, "columns 1 and 5 are both called 'pos'"),
        (counted(1), {}, "holds no transition"),
        (counted(0), {}, "no rows below its header"),
        ("\n", {}, "is empty"),
        (CLEAN, {"state": "pos, vel"}, r"pass a list: \['pos', 'vel'\]"),
        (CLEAN, {"state": ["pos", "U"]}, "column 'u' is the action"),
        (CLEAN, {"max_gap": 1}, "needs a time column"),
        (CLEAN, {"nearest": True}, "needs the levels"),
        (CLEAN, {"reward_row": "last"}, "reward_row must be"),
    ],
)
def test_errors_name_the_cause(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_no_row_is_dropped_silently(read):
    with pytest.warns(UserWarning, match="split at row 4") as caught:
        assert steps(read(counted(5, r=[0, 0, "#N/A", 0, 0]), split=True)) == [(0, 1), (3, 4)]
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="nothing was taken from row 4"):
        assert steps(read(counted(5, episode="aabcc"))) == [(0, 1), (3, 4)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["on", "on", "terminal", "limit", "bad"]), max_size=12), st.booleans())
def test_pairing_equals_a_row_by_row_reading(tmp_path_factory, kinds, late):
    kinds = ["on", "on", *kinds]
    flags = {"terminated": [k == "terminal" for k in kinds], "truncated": [k == "limit" for k in kinds]}
    path = tmp_path_factory.mktemp("log") / "log.csv"
    path.write_text(counted(len(kinds), vel=["x" if k == "bad" else 0 for k in kinds], **flags))
    expected = []
    for i, (kind, following) in enumerate(zip(kinds, [*kinds[1:], "bad"], strict=True)):
        if kind == "on" and following != "bad":
            expected.append((i, 10 + i, 20 + i + late, i + 1, late and following == "terminal"))
        elif kind == "terminal" and not late:
            expected.append((i, 10 + i, 20 + i, i, True))
    data = Transitions.from_csv(path, ["pos", "vel"], "u", "r", reward_row="next" if late else "same", split=True)
    columns = data.obs[:, 0], data.actions, data.rewards, data.next_obs[:, 0], data.terminated
    assert list(zip(*columns, strict=True)) == expected


def test_pandas_is_imported_only_to_read():
    code = "import sys, onlinekrl; onlinekrl.Transitions([0], [0], [0], [0]); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_log_needs_no_reward_but_a_learner_of_rewards_does(read):
    data, rewarded = read(CLEAN, reward=None), read(CLEAN)
    assert data.rewards is None and data[1:].merge(data).rewards is None
    assert (data.obs.tolist(), data.actions.tolist()) == (rewarded.obs.tolist(), rewarded.actions.tolist())
    with pytest.raises(ValueError, match="have rewards with ones that have none"):
        data.merge(rewarded)
    for learner in (krl.KLSPI, krl.KernelDyna):
        with pytest.raises(ValueError, match="the data has no rewards"):
            learner(2, np.unique(data.actions)).fit(data)
