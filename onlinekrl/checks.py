"""Checks on the options that users pass. Each returns the value in a plain form, or raises an error naming it."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinekrl.native.memory import Array

MAX_INPUTS = 256
MAX_CAPACITY = 262_144


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """A whole number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return int(value)


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, strict: bool = False) -> float:
    """A finite number in [low, high], or in (low, high) if `strict`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    value = float(value)
    if not (math.isfinite(value) and (low < value < high if strict else low <= value <= high)):
        opening, closing = "(" if strict else "[", ")" if strict or high == math.inf else "]"
        raise ValueError(f"{name} must be a finite number in {opening}{low:g}, {high:g}{closing}, not {value}")
    return value


def flag(name: str, value: Any) -> bool:
    """True or False, for which 1 and 0 may stand."""
    if not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        raise TypeError(f"{name} must be True or False, not {value!r:.80}")
    return bool(value)


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    """One of a few names."""
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def seed(value: Any) -> int | None:
    """A seed, or None."""
    return None if value is None else integer("seed", value, 0)


def floats(name: str, value: Any) -> Array:
    """Real numbers as a float64 array, which may share memory with `value`."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be numbers in rows of equal length") from None
    if array.dtype.kind not in "fiub" and not all(isinstance(item, numbers.Real) for item in array.flat):
        raise TypeError(f"{name} must be real numbers, not {value!r:.80}")
    return np.asarray(array, np.float64)


def real(name: str, value: Any) -> float:
    """One real number, of any type but text. It may be NaN or infinite."""
    number = value[()] if isinstance(value, np.ndarray) else value
    if hasattr(number, "__float__") and not isinstance(number, np.flexible | np.complexfloating):
        try:
            return float(number)
        except OverflowError:
            return math.inf
        except TypeError:
            pass
    raise TypeError(f"{name} must be one real number, not {value!r:.80}")


def widths(value: Any, n_inputs: int) -> Array | None:
    """The `width` option: None, or one positive number for each input."""
    if value is None:
        return None
    array = floats("width", value)
    if array.shape not in ((), (n_inputs,)):
        raise ValueError(f"width must be one number, or one for each of the {n_inputs} inputs, not {array.size}")
    if not ((array > 1e-150) & (array < 1e150)).all():
        raise ValueError(f"width must be positive and finite, not {value}")
    return np.full(n_inputs, array)


def periods(value: Any, n_inputs: int) -> Array | None:
    """The `periods` option: None, or for each input its period, with None or 0 for one that does not wrap."""
    if value is None:
        return None
    if np.ndim(value) != 1 or len(value) != n_inputs:
        raise ValueError(f"periods must list a period, or None, for each of the {n_inputs} inputs, not {value!r}")
    return np.array([0.0 if period is None else number("a period", period) for period in value])
