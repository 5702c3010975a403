"""The policy in use changes only when the planner's beats it, in paired episodes on the model.

A learner that never stops learning wanders among policies, and now and then loses a solved task. So the planner pauses
for trials against the champion, a copy of itself from the last trial that it won. With the champion safe, a planner
that has stopped winning can start afresh, free of what it learned from earlier and poorer models.
"""

import math
from typing import NamedTuple

from onlinekrl.learners.dyna import rollout
from onlinekrl.learners.dyna.atlas import take_precedent
from onlinekrl.learners.dyna.ending import Ending
from onlinekrl.learners.dyna.experience import Experience
from onlinekrl.learners.dyna.planning import Dreamer, start_afresh
from onlinekrl.learners.dyna.world import World, look_up
from onlinekrl.learners.sarsa import rules as sarsa
from onlinekrl.learners.sarsa.defaults import horizon
from onlinekrl.learners.sarsa.state import Sarsa
from onlinekrl.linear.lazy import end_trace
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array, Record, copy, record, zeros
from onlinekrl.native.pointers import overwrite
from onlinekrl.native.random import uniform

FIRST = 30_000  # The planner's steps before the first trial of each life. The first of all is a walkover.
BUDGET_SHARE, LONGEST = 0.1, 60_000  # A trial's most steps: a share of those practised so far, and a cap.
PRACTICE = 2  # Steps of practice for each step of the last trial.
LOSE, WIN, EDGE = 0.8, 2.5, 0.5  # In standard errors: the leads that end a trial early, and one that wins at its end.
PATIENCE_SHARE, LEAST_PATIENCE, MOST_PATIENCE = 0.5, 170_000.0, 1.5e6  # Steps without a lead, after which a life ends.
RISK = 0.03  # The chance that leaving the data leads to the worst case. Otherwise the episode resumes at a real state.
CALM = 0.03  # In half-ranges. Every other pair leaves out residuals under this: the plant may lack that jitter.


class Trial(NamedTuple):
    """A trial runs once the planner has practised for `info.due` steps. It last led at the age `info.peak`.

    An episode from `start` is in the state `x`, with `info.left` steps to go, and its rewards count `info.stake` times.
    The planner plays first, and `info.lead` is its return less the champion's. `info.total` and `info.squares` sum the
    leads of `info.pairs` pairs, which took `info.played` steps. `info.time_limit` is that of real episodes, or 0.
    """

    info: Record
    champion: Sarsa
    start: Array
    x: Array
    scratch: Array


def new_trial(champion: Sarsa) -> Trial:
    """`champion` is a learner of the planner's shape. It is of no use until `info.crowned`."""
    n_inputs = len(champion.port.scratch.obs)
    tally = {"pairs": 0, "total": 0.0, "squares": 0.0, "played": 0}
    episode = {"left": 0, "defending": False, "stake": 1.0, "lead": 0.0}
    info = record(crowned=False, due=FIRST, peak=0, time_limit=0, **tally, **episode)
    return Trial(info, champion, zeros(n_inputs), zeros(n_inputs), zeros(n_inputs))


@inline
def _budget(d: Dreamer) -> int:
    return min(1000 + int(BUDGET_SHARE * d.info.practised), LONGEST)


@inline
def _postpone(t: Trial, due: int) -> None:
    info = t.info
    info.due, info.pairs, info.total, info.squares, info.played = due, 0, 0.0, 0.0, 0
    info.left, info.defending, info.lead = 0, False, 0.0


@outline
def new_life(t: Trial, d: Dreamer) -> None:
    """Start the planner afresh, and call off any trial until it has had some practice."""
    start_afresh(d)
    t.info.peak = 0
    _postpone(t, d.info.practised + FIRST)


@outline
def _conclude(t: Trial, d: Dreamer, won: bool) -> None:
    info, planner = t.info, d.learner
    if won:
        overwrite(planner.dictionary, t.champion.dictionary)
        overwrite(planner.table, t.champion.table)
        end_trace(t.champion.table, t.champion.dictionary)
        info.crowned, t.champion.info.steps = True, planner.info.steps
        info.peak = planner.info.steps if info.total > 0.0 else info.peak
    _postpone(t, d.info.practised + PRACTICE * info.played + _budget(d) // 10)
    if planner.info.steps - info.peak > min(max(PATIENCE_SHARE * d.info.practised, LEAST_PATIENCE), MOST_PATIENCE):
        new_life(t, d)


@inline
def _score_pair(t: Trial, d: Dreamer) -> None:
    """A sequential test of the mean lead. A dead heat goes to the older learner, whose values are the more exact."""
    info = t.info
    info.pairs, info.total, info.squares = info.pairs + 1, info.total + info.lead, info.squares + info.lead**2
    info.lead, error = 0.0, math.sqrt(info.squares)
    if not -LOSE * error <= info.total <= WIN * error or info.played >= _budget(d):
        _conclude(t, d, info.total > EDGE * error if error else d.learner.info.steps > t.champion.info.steps)


@inline
def _begin_episode(t: Trial, e: Experience, w: World, planner: Sarsa) -> None:
    """Most pairs begin where real episodes did, once there have been several. None lasts over five horizons."""
    info, rng = t.info, planner.port.rng
    if not info.defending:
        if uniform(rng) < min(e.info.starts / (e.info.starts + 2.0), 0.9):
            rollout.recall_start(e, rng, t.start)
        else:
            rollout.recall_state(e, w, rng, t.start)
    copy(t.start, t.x)
    look_up(w, t.x)
    longest = int(5.0 * horizon(planner))
    info.left, info.stake = min(info.time_limit or longest, longest), -1.0 if info.defending else 1.0


@outline
def play(t: Trial, d: Dreamer, e: Experience, w: World, c: Ending, steps: int) -> int:
    """Carry a trial that is due forward by at most `steps` imagined steps. Returns how many are left over."""
    info, planner = t.info, d.learner
    if d.info.practised >= info.due and not info.crowned:
        _conclude(t, d, True)
    look_up(w, t.x)
    while steps > 0 and d.info.practised >= info.due:
        if info.left == 0:
            _begin_episode(t, e, w, planner)
        rollout.show(e, w, planner.port.rng, t.x, t.scratch)
        action = sarsa.greedy(t.champion if info.defending else planner, t.scratch)
        reward, ended = rollout.transition(e, w, c, t.x, action, 0.0 if info.pairs % 2 else CALM)
        steps, info.played, info.left = steps - 1, info.played + 1, info.left - 1
        info.lead += info.stake * reward
        if not ended and look_up(w, t.x) > d.info.reach:
            info.lead += info.stake * RISK * min(rollout.endings(e)[0], info.left * e.info.least_reward)
            info.stake *= 1.0 - RISK
            copy(e.steps.before[take_precedent(w.atlas, action)], t.x)
            look_up(w, t.x)
        if ended or info.left == 0:
            info.left, info.defending = 0, not info.defending
            if not info.defending:
                _score_pair(t, d)
    return steps
