"""Putting a policy's tables and code into one header, and writing it."""

import re
import zipfile
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller
from onlinekrl.export import pieces
from onlinekrl.export.dialects import dialect
from onlinekrl.export.policies import translate
from onlinekrl.files import PathLike, replacing
from onlinekrl.native.memory import Array
from onlinekrl.running.matching import check_controller
from onlinekrl.task.actions import Bounds, level_indices

_KEYWORD = (
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|inline|int|long|register|"
    "restrict|return|short|signed|sizeof|static|struct|switch|typedef|union|unsigned|void|volatile|while|_Bool|_Complex|"
    "_Imaginary"
)

_HEADER = """\
/* A controller, written by onlinekrl. C99; needs only math.h; no heap, and no memory outside NAME_state.
 *
 *     int NAME_start(NAME_state *s, obs, setpoint, applied, action);    for the first sample
 *     int NAME_step(NAME_state *s, obs, setpoint, applied, action);     for each later one
 *     void NAME_act(obs, action);                                       the policy without its memory
 *
 * The arrays are of NAME_real, in the units that the agent was trained in. obs and setpoint have NAME_N_INPUTS
 * numbers; applied (the action in force) and action have NAME_ACTION_SIZE. setpoint and applied may be NULL.
 * A number that is NaN, infinite or over NAME_largest in size is refused: start and step then return 0 and hold
 * the last action, and act gives NAME_fallback.
 */
#ifndef NAME_ONLINEKRL_H
#define NAME_ONLINEKRL_H

#include <math.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "-ffast-math would remove the test for NaN"
#endif
{preamble}
{data}
{code}
#endif
"""


def export_c(
    agent: Controller, path: PathLike, name: str = "policy", *, fallback: Any = None, dtype: Any = "float64"
) -> int:
    """Write a header whose `<name>_start`, `<name>_step` and `<name>_act` give what the frozen agent's methods do.

    Args:
        agent: Any learner that chooses actions.
        path: The file to write.
        name: The prefix of every identifier.
        fallback: The action for a reading that is refused, as NaN is, when there is no last action to hold. By default
            it is the action nearest to 0.
        dtype: "float64", or "float32" for a header with no double in it.

    Returns:
        The bytes of constant data in the header.
    """
    check_controller(agent)
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or re.fullmatch(_KEYWORD, name):
        raise ValueError(f"name must be a C identifier (letters, digits and _, and no keyword), not {name!r:.80}")
    if zipfile.is_zipfile(path):
        raise FileExistsError(
            f"the header would overwrite {path}, which looks like a saved agent: give it another name"
        )
    c, policy, safe = dialect(dtype), translate(agent), _fallback(agent.actions, fallback)
    sizes = {"N_INPUTS": agent.n_inputs, "ACTION_SIZE": len(safe)} | policy.sizes
    given = {"largest": c.largest_input, "fallback": safe} | policy.tables
    tables = {key: c.table(key, np.asarray(value, float)) for key, value in given.items()}
    lines = [f"#define NAME_{key} {size}" for key, size in sizes.items()]
    lines += ["", *(c.declaration(key, table) for key, table in tables.items())]
    code = c.code(pieces.CHECKS + policy.code + pieces.STEP, tables)
    text = _HEADER.format(preamble=c.preamble, data="\n".join(lines), code=code).replace("NAME_", f"{name}_")
    with replacing(path) as file:
        file.write(text.encode())
    return sum(table.nbytes for table in tables.values())


def _fallback(declared: Array | Bounds, given: Any) -> Array:
    if not isinstance(declared, Bounds):
        levels = declared.reshape(len(declared), -1).astype(float)
        if given is None:
            return levels[np.linalg.norm(levels, axis=1).argmin()]
        try:
            return levels[level_indices(levels, [given])[0]]
        except ValueError:
            raise ValueError(f"fallback must be one of the declared actions, not {given!r:.80}") from None
    if given is None:
        return np.clip(0.0, *declared)
    action = checks.floats("fallback", given).ravel().astype(declared.low.dtype)
    if action.shape != declared.low.shape or not (np.isfinite(action) & (action == action.clip(*declared))).all():
        raise ValueError(f"fallback must be an action from {declared.low} to {declared.high}, not {given!r:.80}")
    return action
