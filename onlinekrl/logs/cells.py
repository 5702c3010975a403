"""A column of a CSV file as numbers, however it spells them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from onlinekrl.native.memory import Array

_MINUS = "\N{MINUS SIGN}"
_NUMBER = {mark: rf"[+-]?(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][+-]?\d+)?" for mark in ".,"}
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0", "on": "1", "off": "0"}


def text(column: pd.Series) -> pd.Series:
    """The cells as text without padding."""
    return column.astype(object).where(column.notna(), "").astype(str).str.strip()


def sample(column: pd.Series) -> pd.Series:
    """About 100 cells from all over the column."""
    return column.iloc[:: len(column) // 100 + 1]


def floats(column: pd.Series, decimal: str) -> Array:
    """The cells as floats, with NaN for each that is not a finite number. True and false are 1 and 0."""
    if not pd.api.types.is_numeric_dtype(column):
        spelled = text(column).str.lower().str.replace(_MINUS, "-").replace(_WORDS)
        column = spelled.where(spelled.str.fullmatch(_NUMBER[decimal]), "nan").str.replace(",", ".")
    values = column.to_numpy(dtype=np.float64)
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, np.nan)


def decimal_mark(cells: Sequence[str], usual: str, path: str) -> str | None:
    """The commoner decimal mark in `cells`, if they have any. A tie goes to the `usual` one."""

    def numbers_with(mark: str) -> list[str]:
        marked = [cell.replace(_MINUS, "-") for cell in cells if mark in cell]
        return list(filter(re.compile(_NUMBER[mark]).fullmatch, marked))

    other = "." if usual == "," else ","
    ordinary, unusual = numbers_with(usual), numbers_with(other)
    if len(ordinary) >= len(unusual):
        return usual if ordinary else None
    if all(map(_MAY_BE_THOUSANDS.fullmatch, unusual)):
        raise ValueError(
            f"{path}: in numbers such as {unusual[0]}, {other!r} may mark decimals or thousands."
            f" Give {other!r} as the decimal mark, or save the file without thousands separators"
        )
    return other
