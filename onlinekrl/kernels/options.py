"""The options of an online dictionary, which all streaming learners share."""

from typing import Any

from onlinekrl import checks
from onlinekrl.kernels.dictionary import Dictionary, new_dictionary
from onlinekrl.kernels.scale import new_scale

WIDTH_SHARE = 0.032  # Of an input's range, until the dictionary is full.
THRESHOLD, CUTOFF, CAPACITY = 0.9, 1e-4, 512  # Of any learner that does not set its own.


def build_dictionary(
    options: dict[str, Any],
    share: float = WIDTH_SHARE,
    packed: bool = False,
    widening: tuple[float, float] = (0.25, 0.0),
) -> Dictionary:
    """Check the options `n_inputs`, `width`, `periods`, `capacity`, `threshold`, `cutoff` and `normalize`."""
    n_inputs = checks.integer("n_inputs", options["n_inputs"], 1, checks.MAX_INPUTS)
    width, periods = checks.widths(options["width"], n_inputs), checks.periods(options["periods"], n_inputs)
    return new_dictionary(
        new_scale(n_inputs, width, share, periods),
        checks.integer("capacity", options["capacity"], 1, checks.MAX_CAPACITY),
        checks.number("threshold", options.get("threshold", THRESHOLD), 0.0, 2.0, strict=True),
        checks.number("cutoff", options.get("cutoff", CUTOFF), 0.0, 1.0),
        bool(options.get("normalize", True)),
        packed,
        widening,
    )
