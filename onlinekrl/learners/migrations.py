"""Turning the arrays of an older checkpoint into today's.

A step takes one learner's arrays from one format version to the next, in place. It names all that it adds, so an array
or a field that is missing through damage stays missing, and the file is refused.
"""

from collections.abc import Callable

import numpy as np

from onlinekrl.learners.dhp.migration import dhp_from_1, dhp_from_3
from onlinekrl.learners.dyna.rules import CLUELESS, ENDED
from onlinekrl.native.lanes import LANES
from onlinekrl.native.memory import Array

Arrays = dict[str, Array]


def upgrade(stored: Arrays, version: int, kind: type, fresh: Arrays) -> Arrays:
    """The arrays `stored` in format `version`, in today's. `fresh` are those of a new learner with the same options."""
    arrays, names = dict(stored), [base.__name__ for base in kind.__mro__]
    for (start, learner), step in sorted(STEPS.items()):
        if start >= version and learner in names:
            try:
                step(arrays, fresh)
            except (KeyError, IndexError) as error:
                raise ValueError(f"an array is missing or has the wrong form ({error})") from error
    return arrays


def _add(arrays: Arrays, fresh: Arrays, *prefixes: str) -> None:
    """Start the arrays whose names have these prefixes as a new learner's."""
    arrays.update({name: array.copy() for name, array in fresh.items() if name.startswith(prefixes)})


def _refit(
    arrays: Arrays, fresh: Arrays, name: str, added: tuple[str, ...] = (), dropped: tuple[str, ...] = ()
) -> None:
    """Give a record today's fields. The `added` ones start as a new learner's."""
    old, new = arrays[name], fresh[name].copy()
    kept = [field for field in new.dtype.names or () if field not in added]
    if set(old.dtype.names or ()) != {*kept, *dropped} or old.shape != new.shape:
        raise ValueError(f"its array {name} has the wrong form")
    for field in kept:
        new[field] = old[field]
    arrays[name] = new


def _dyna_from_2(arrays: Arrays, fresh: Arrays) -> None:
    """Trials, limits and sensor noise are new. The planner stays the policy, and becomes the first champion."""
    _add(arrays, fresh, "trial.", "experience.survived.", "ending.limits", "world.blur", "fit.draft.blur")
    _refit(arrays, fresh, "ending.info", added=("method",))
    _refit(arrays, fresh, "info", added=("lasted", "stage"))
    for dreamer in "planner", "explorer":
        _refit(arrays, fresh, f"{dreamer}.info", added=("practised", "from_start", "share", "hope"))
    _refit(arrays, fresh, "experience.info")  # This checks its form.
    seen = arrays["experience.info"]
    arrays["planner.info"]["hope"] = seen["most_reward"].clip(0.0)
    arrays["info"]["stage"] = ENDED if seen["steps"] else CLUELESS  # No later stage then starts the planner afresh.


def _thresholds_from_3(arrays: Arrays, fresh: Arrays) -> None:
    """A dictionary keeps its threshold as the paper states it. The options give it."""
    for name, array in fresh.items():
        if "threshold" in (array.dtype.names or ()) and name in arrays and arrays[name].dtype != array.dtype:
            _refit(arrays, fresh, name, added=("threshold",))


def _dyna_from_3(arrays: Arrays, fresh: Arrays) -> None:
    """Recorded states leave their records for arrays of their own, and terminal ones are laid out for searching."""
    for name in "experience.steps", "experience.ends", "fit.filter.steps":
        arrays[f"{name}.info"] = steps = arrays.pop(name)
        _refit(arrays, fresh, f"{name}.info", dropped=("before", "after"))
        arrays[f"{name}.before"], arrays[f"{name}.after"] = steps["before"], steps["after"]
    _add(arrays, fresh, "experience.terminals")
    for row in np.flatnonzero(arrays["experience.ends.info"]["terminated"]):
        arrays["experience.terminals"][row // LANES, :, row % LANES] = 0.0, *arrays["experience.ends.after"][row]


STEPS: dict[tuple[int, str], Callable[[Arrays, Arrays], None]] = {
    (1, "TrueOnlineDHP"): dhp_from_1,
    (2, "KernelDyna"): _dyna_from_2,
    (3, "Learner"): _thresholds_from_3,
    (3, "KernelDyna"): _dyna_from_3,
    (3, "TrueOnlineDHP"): dhp_from_3,
}
"""By the version that a step starts from, and the learner's class or one of its bases."""
