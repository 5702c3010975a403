"""The closed loop on a compiled plant. `loop.ClosedLoop._interpreted` is the same in Python."""

from onlinekrl.agent.link import Link, applied_index, send, write_action
from onlinekrl.agent.protocol import ACT, NOT_APPLIED, START, STEP
from onlinekrl.native.compiler import batch, inline
from onlinekrl.native.memory import Array, copy
from onlinekrl.plants.simulation import Simulation, advance, reset
from onlinekrl.task.columns import Columns


@inline
def _ask(
    link: Link | None, request: int, obs: Array, outcome: tuple[float, bool, bool], u: Array, imposed: bool
) -> None:
    if link is not None:
        copy(obs, link.buffers.obs)
        if imposed:
            copy(u, link.buffers.applied)
        applied = applied_index(link) if imposed else NOT_APPLIED
        write_action(link, send(link, request, outcome[0], outcome[1], outcome[2], applied))
        copy(link.buffers.action, u)


@batch
def run(
    link: Link | None,
    s: Simulation,
    u: Array,
    streams: bool,
    steps: int,
    returns: Array,
    lengths: Array,
    tape: Columns,
    imposed: Array,
) -> tuple[int, int]:
    """Run for `steps` steps, or until `returns` is full. Returns the counts of steps and episodes done.

    `u` carries the pending action from one call to the next. `tape` and `imposed` are empty unless steps are recorded.
    """
    done = episodes = 0
    recording, nothing = len(imposed) > 0, (0.0, False, False)
    while done < steps and episodes < len(returns):
        if not s.info.running:
            reset(s)
            if streams:
                _ask(link, START, s.obs, nothing, u, False)
        if recording and imposed[done]:
            copy(tape.actions[done], u)
        elif not streams:
            _ask(link, ACT, s.obs, nothing, u, False)
        if recording:
            copy(s.obs, tape.obs[done])
            copy(u, tape.actions[done])
        outcome = advance(s, u)
        if recording:
            copy(s.obs, tape.next_obs[done])
            tape.rewards[done], tape.terminated[done], tape.truncated[done] = outcome
        if streams:
            _ask(link, STEP, s.obs, outcome, u, recording and imposed[done])
        done += 1
        if not s.info.running:
            returns[episodes], lengths[episodes] = s.info.total, s.info.length
            episodes += 1
    return done, episodes
