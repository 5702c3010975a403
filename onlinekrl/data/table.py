"""The named columns of a CSV file, as spreadsheets and data loggers save it."""

import csv
import io
import itertools
import os
import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

HEADER_LINES = 1000  # The header is looked for this far down.
MAX_FILE_BYTES = 2**30
MAX_CELLS = 200_000_000  # Lines times the header's columns, since empty cells take memory too.
_SEPARATORS = (",", ";", "\t", "|", " ")
_NUMBER = r"[+-]?(?:\d+{0}?\d*|{0}\d+)(?:e[+-]?\d+)?"
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0", "on": "1", "off": "0"}


class Table:
    """The rows below the header, without the blank ones. Cells are judged only in the columns that are asked for.

    Attributes:
        rows: The number of each row in the file, counted from 1 as a spreadsheet shows it.
        overlong: Whether each row has more cells than the header, so that its columns cannot be trusted.
    """

    def __init__(self, path: str | os.PathLike[str], names: Sequence[str], decimal: str | None, encoding: str) -> None:
        """Read the table whose header holds `names`."""
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        self.path = os.fspath(path)
        if (size := os.path.getsize(path)) > MAX_FILE_BYTES:
            raise ValueError(
                f"{self.path} has {size / 2**30:.2f} GiB, over the limit of {MAX_FILE_BYTES // 2**30} GiB: split it"
            )
        with open(path, encoding=encoding, errors="backslashreplace") as file:
            head, rest = list(itertools.islice(file, HEADER_LINES)), file.read()
        label = encoding.removesuffix("-sig")
        top, self._separator, self.header = _find_header(head, names)
        if not self.header:
            raise ValueError(f"{self.path} is empty")
        for name in names:
            parts = [part.strip() for part in name.split(",")]
            if not self.has(name) and all(map(self.has, parts)):
                raise ValueError(f"{self.path}: there is no column {name!r}; for several columns, pass a list: {parts}")
        if not any(self.has(name) for name in names):
            if "\0" in head[0]:
                raise ValueError(
                    f"{self.path} is not {label} text: save it as CSV, or give its encoding, such as utf-16"
                )
            raise ValueError(
                f"{self.path}: no header with the columns {_listed(names)} was found. The likeliest is row {top + 1}:"
                f" {_listed(self.header)}. If that looks garbled, the file is not {label} text: give its encoding"
            )
        named = [self.position(name) for name in names]
        # A header of our own, one cell wider, gives the surplus of an overlong row a column to land in.
        width = len(self.header)
        body = "".join([self._separator.join(map(str, range(width + 1))), "\n", *head[top + 1 :], rest])
        del rest
        if width * len(body) > MAX_CELLS and (cells := width * body.count("\n")) > MAX_CELLS:
            raise ValueError(
                f"{self.path} has {cells:,} cells, over the limit of {MAX_CELLS:,}: split it, or drop unused columns"
            )
        usual = "," if self._separator == ";" else "."
        self.decimal = decimal or self._mark(body, named, usual) or self._mark(body, range(width), usual) or usual
        frame = self._parse(body, top)
        filled = np.array([frame[column].notna() for column in frame])
        kept = filled.any(axis=0)
        self._frame = frame if kept.all() else frame[kept]
        self._filled = filled.compress(kept, axis=1)
        self.rows = top + 2 + np.flatnonzero(kept)
        self.overlong = self._filled[width]

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, name: str) -> bool:
        return _key(name) in map(_key, self.header)

    def blank(self, name: str) -> NDArray[np.bool_]:
        return ~self._filled[self.position(name)]

    def cell(self, name: str, index: int) -> str:
        return str(self._cells(name).iloc[index])

    def numbers(self, name: str) -> NDArray[np.float64]:
        """The column as floats, with NaN for every cell that is not a finite number. True and false are 1 and 0."""
        return _floats(self._cells(name), self.decimal)

    def labels(self, name: str) -> NDArray[np.intp]:
        """Integers that are equal where the column's cells are."""
        cells = self._cells(name)
        return pd.factorize(cells if pd.api.types.is_numeric_dtype(cells) else _text(cells))[0]

    def seconds(self, name: str) -> NDArray[np.float64]:
        """A column of numbers as it is, or one of dates or clock times in seconds; NaN where it cannot be read."""
        cells = self._cells(name)
        if pd.api.types.is_numeric_dtype(cells) or np.isfinite(_floats(_sample(cells), self.decimal)).mean() >= 0.5:
            return self.numbers(name)
        return _clock(_text(cells))

    def _cells(self, name: str) -> pd.Series:
        return self._frame.iloc[:, self.position(name)]

    def position(self, name: str) -> int:
        """The index of the one column of this name."""
        found = [i for i, cell in enumerate(self.header) if cell == name]
        found = found or [i for i, cell in enumerate(self.header) if _key(cell) == _key(name)]
        if not found:
            raise ValueError(f"{self.path}: there is no column {name!r}; the columns are {_listed(self.header)}")
        if len(found) > 1:
            raise ValueError(f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both called {name!r}")
        return found[0]

    def _mark(self, body: str, columns: Sequence[int], usual: str) -> str | None:
        """The commoner decimal mark in `columns`, if they have any, in rows taken from all over the file."""
        starts = {body.find("\n", offset) + 1 for offset in range(0, len(body), len(body) // 1000 + 1)} - {0}
        rows = [_split(body[start : body.find("\n", start)], self._separator) for start in sorted(starts)]
        cells = [row[i].replace("\N{MINUS SIGN}", "-") for row in rows for i in columns if i < len(row)]
        other = "." if usual == "," else ","
        marked = {
            mark: [cell for cell in cells if mark in cell and re.fullmatch(_NUMBER.format(f"[{mark}]"), cell, re.I)]
            for mark in (usual, other)
        }
        if len(marked[usual]) >= len(marked[other]):
            return usual if marked[usual] else None
        if all(re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked[other]):
            raise ValueError(
                f"{self.path}: in numbers such as {marked[other][0]}, {other!r} may mark decimals or thousands."
                f" Give {other!r} as the decimal mark, or save the file without thousands separators"
            )
        return other

    def _parse(self, body: str, top: int) -> pd.DataFrame:
        width = len(self.header)
        try:
            frame = pd.read_csv(
                io.BytesIO(body.encode()),
                sep=self._separator,
                decimal=self.decimal,
                usecols=range(width + 1),
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            raise ValueError(f"{self.path}: below the header in row {top + 1}, a quote is left open: {error}") from None
        if '"' in body and len(frame) < body.count("\n", 0, -1):  # A cell spans lines: a note, or lost rows?
            whole_row = rf"\n(?:[^\n{self._separator}]*[{self._separator}]){{{max(width - 1, 1)}}}"
            for column in frame.select_dtypes(exclude="number"):
                swallowing = np.flatnonzero(_text(frame[column]).str.contains(whole_row))
                if swallowing.size:
                    raise ValueError(f"{self.path}, row {top + 2 + swallowing[0]}: a quote is left open")
        return frame


def _find_header(lines: Sequence[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The index, separator and cells of the first line that holds the most of `names`."""
    wanted = set(map(_key, names))
    best: tuple[int, str, list[str]] = (0, ",", [])
    best_score = (-1, False, False)
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = _split(line.lstrip("#% ").rstrip("\n"), separator)
            while cells and not cells[-1]:
                cells.pop()
            cells[:1] = [cell.lstrip("# ") for cell in cells[:1]]
            # A title in words may mention the columns, so spaces separate only where nothing else does.
            score = (len(wanted & set(map(_key, cells))), len(cells) > 1 and separator != " ", bool(cells))
            if score > best_score:
                best, best_score = (index, separator, cells), score
        if best_score[:2] == (len(wanted), True):
            break
    return best


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _key(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:50]) + (", ..." if len(names) > 50 else "")


def _text(cells: pd.Series) -> pd.Series:
    return cells.astype(object).where(cells.notna(), "").astype(str).str.strip()


def _sample(cells: pd.Series) -> pd.Series:
    return cells.iloc[:: len(cells) // 100 + 1]


def _floats(cells: pd.Series, decimal: str) -> NDArray[np.float64]:
    if not pd.api.types.is_numeric_dtype(cells):
        text = _text(cells).str.lower().str.replace("\N{MINUS SIGN}", "-").replace(_WORDS)
        cells = text.where(text.str.fullmatch(_NUMBER.format(re.escape(decimal))), "nan").str.replace(",", ".")
    values = cells.to_numpy(dtype=np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _clock(text: pd.Series) -> NDArray[np.float64]:
    """Dates or clock times as seconds from an arbitrary origin."""
    sample = _sample(text)
    if sample.str.contains(r":\d\d,\d").any():
        text = text.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    if sample.str.fullmatch(r"\d+:\d\d(?:[.,]\d+)?").mean() >= 0.5:
        return _short_clock(text)
    if sample.str.fullmatch(r"\d+:\d\d:\d\d(?:[.,]\d+)?").mean() >= 0.5:
        return pd.to_timedelta(text, errors="coerce").dt.total_seconds().to_numpy()
    if np.isfinite(_dates(sample, "ISO8601")).mean() >= 0.5:
        return _dates(text, "ISO8601")
    # Only steps matter, and 01/02 read the wrong way round turns a step over midnight into a month.
    readings = {dayfirst: _dates(text, None, dayfirst) for dayfirst in (False, True)}
    dayfirst = min(readings, key=lambda k: (np.isnan(readings[k]).sum(), np.nansum(np.abs(np.diff(readings[k])))))
    times, unlike_first = readings[dayfirst].copy(), np.isnan(readings[dayfirst])
    times[unlike_first] = _dates(text[unlike_first], "mixed", dayfirst)
    return times


def _short_clock(text: pd.Series) -> NDArray[np.float64]:
    """Minutes and seconds, as in a spreadsheet's mm:ss.0; or hours and minutes, if every cell can be read so."""
    large, small = text.str.extract(r"^(\d+):([0-5]\d(?:\.\d+)?)$").to_numpy(dtype=np.float64).T
    unit, turn = (1.0, 3600.0) if (large > 23).any() or text.str.contains(".", regex=False).any() else (60.0, 86400.0)
    times = unit * (60.0 * large + small)
    wraps = np.abs(np.diff(times, prepend=np.nan) + turn) < turn / 12  # The clock came round to zero.
    return times + turn * np.cumsum(wraps)


def _dates(text: pd.Series, form: str | None, dayfirst: bool = False) -> NDArray[np.float64]:
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(text, format=form, dayfirst=dayfirst, errors="coerce", utc=True)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
