"""Putting a policy's tables and code into one header, and writing it."""

import re
import textwrap
import zipfile
from typing import Any

import numpy as np

from onlinekrl import checks
from onlinekrl.agent.base import Controller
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
/* A greedy policy, written by onlinekrl. C99; needs only math.h; no heap and no state.
 *
 *     void NAME_act(const double *obs, double *action);
 *
 * reads NAME_N_INPUTS numbers and writes NAME_ACTION_SIZE, all in the units that the agent was trained in.
 * If an input is NaN, infinite or over 1e100 in size, NAME_accepts(obs) is 0 and the action is NAME_fallback.
 */
#ifndef NAME_ONLINEKRL_H
#define NAME_ONLINEKRL_H

#include <math.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "-ffast-math would remove the test for NaN"
#endif
typedef char NAME_needs_64_bit_double[sizeof(double) >= sizeof(long long) ? 1 : -1];

DATA

static inline int NAME_accepts(const double *obs) {
    for (int i = 0; i < NAME_N_INPUTS; i++)
        if (!(fabs(obs[i]) <= 1e100)) return 0;
    return 1;
}

static inline void NAME_copy(const double *source, double *action) {
    for (int j = 0; j < NAME_ACTION_SIZE; j++) action[j] = source[j];
}
CODE
#endif
"""


def export_c(agent: Controller, path: PathLike, name: str = "policy", *, fallback: Any = None) -> int:
    """Write a header with `void <name>_act(const double *obs, double *action)`, which gives what `agent.act` does.

    Where `act` would refuse the observation, as for NaN, it gives `fallback`: by default the action nearest to 0.
    Returns the bytes of constant data in the header.
    """
    check_controller(agent)
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or re.fullmatch(_KEYWORD, name):
        raise ValueError(f"name must be a C identifier (letters, digits and _, and no keyword), not {name!r:.80}")
    if zipfile.is_zipfile(path):
        raise FileExistsError(
            f"the header would overwrite {path}, which looks like a saved agent: give it another name"
        )
    policy, safe = translate(agent), _fallback(agent.actions, fallback)
    sizes = {"N_INPUTS": agent.n_inputs, "ACTION_SIZE": len(safe)}
    sizes["N_CENTERS"], sizes["N_OUTPUTS"] = np.shape(policy.tables["weights"])
    tables = {key: np.asarray(value, float) for key, value in ({"fallback": safe} | policy.tables).items()}
    lines = [f"#define NAME_{key} {size}" for key, size in sizes.items()]
    lines += ["", *(_declaration(key, table) for key, table in tables.items())]
    text = _HEADER.replace("CODE", policy.code).replace("DATA", "\n".join(lines)).replace("NAME_", f"{name}_")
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


def _declaration(key: str, table: Array) -> str:
    if np.isnan(table).any():
        raise ValueError(f"the agent's {key} hold NaN, so it cannot be exported")
    return f"static const double NAME_{key}{''.join(f'[{n}]' for n in table.shape)} = {_initializer(table)};"


def _initializer(table: Array) -> str:
    """Python's `repr` of a double reads back in C as the same double."""
    if table.ndim == 2:
        return "{\n" + "".join(f"    {_initializer(row)},\n" for row in table) + "}"
    numbers = ", ".join(map(repr, table.ravel().tolist())).replace("inf", "HUGE_VAL")
    return "{" + textwrap.fill(numbers, 100, subsequent_indent=" " * 5) + "}" if table.ndim else numbers
