"""A column of dates or clock times, as seconds."""

import warnings

import numpy as np
import pandas as pd

from onlinekrl.logs import cells
from onlinekrl.native.memory import Array

_HOUR, _DAY = 3600.0, 86400.0


def seconds(text: pd.Series) -> Array:
    """Dates or clock times as seconds from an arbitrary origin; NaN where a cell is neither."""
    sample = cells.sample(text)
    if sample.str.contains(r":\d\d,\d").any():
        text = text.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    if sample.str.fullmatch(r"\d+:\d\d(?:[.,]\d+)?").mean() >= 0.5:
        return _short_clock(text)
    if sample.str.fullmatch(r"\d+:\d\d:\d\d(?:[.,]\d+)?").mean() >= 0.5:
        return _unwrapped(pd.to_timedelta(text, errors="coerce").dt.total_seconds().to_numpy(), _DAY)
    if np.isfinite(_dates(sample, "ISO8601")).mean() >= 0.5:
        return _dates(text, "ISO8601")
    # Only steps matter, and 01/02 read the wrong way round turns a step over midnight into a month.
    readings = {dayfirst: _dates(text, None, dayfirst) for dayfirst in (False, True)}
    dayfirst = min(readings, key=lambda k: (np.isnan(readings[k]).sum(), np.nansum(np.abs(np.diff(readings[k])))))
    times, unlike_first = readings[dayfirst].copy(), np.isnan(readings[dayfirst])
    times[unlike_first] = _dates(text[unlike_first], "mixed", dayfirst)
    return _unwrapped(times, _DAY)  # For times with no date, such as 11:59 PM.


def _short_clock(text: pd.Series) -> Array:
    """Minutes and seconds, as in a spreadsheet's mm:ss.0; or hours and minutes, if every cell can be read so."""
    large, small = text.str.extract(r"^(\d+):([0-5]\d(?:\.\d+)?)$").to_numpy(dtype=np.float64).T
    if (large > 23).any() or text.str.contains(".", regex=False).any():
        return _unwrapped(60.0 * large + small, _HOUR)
    return _unwrapped(_HOUR * large + 60.0 * small, _DAY)


def _unwrapped(times: Array, turn: float) -> Array:
    """`times` rising on where the clock came round to zero, as it does every `turn` seconds."""
    if np.fmax.reduce(times) - np.fmin.reduce(times) >= turn:  # Not such a clock.
        return times
    wraps = np.abs(np.diff(times, prepend=np.nan) + turn) < turn / 12
    return times + turn * np.cumsum(wraps)


def _dates(text: pd.Series, form: str | None, dayfirst: bool = False) -> Array:
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(text, format=form, dayfirst=dayfirst, errors="coerce", utc=True)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
