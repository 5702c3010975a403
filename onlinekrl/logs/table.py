"""The named columns of a CSV file, as spreadsheets and data loggers save it."""

import csv
import io
import itertools
import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from onlinekrl.logs import cells, clock

HEADER_LINES = 1000  # The header is looked for this far down.
MAX_FILE_BYTES = 2**30
MAX_CELLS = 200_000_000  # Lines times the header's columns, since empty cells take memory too.
_SEPARATORS = (",", ";", "\t", "|", " ")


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
        top, self._separator, self.header = _find_header(head, names)
        self._check_header(names, head, top, encoding.removesuffix("-sig"))
        named = [self.position(name) for name in names]
        # A header of our own, one cell wider, gives the surplus of an overlong row a column to land in.
        width = len(self.header)
        body = "".join([self._separator.join(map(str, range(width + 1))), "\n", *head[top + 1 :], rest])
        del rest
        if width * len(body) > MAX_CELLS and (count := width * body.count("\n")) > MAX_CELLS:
            raise ValueError(
                f"{self.path} has {count:,} cells, over the limit of {MAX_CELLS:,}: split it, or drop unused columns"
            )
        self.decimal = decimal or self._decimal_mark(body, named)
        frame = self._parse(body, top)
        filled = np.array([frame[column].notna() for column in frame])
        kept = filled.any(axis=0)
        self._frame = frame if kept.all() else frame[kept]
        self._filled = filled if kept.all() else filled[:, kept]
        self.rows = top + 2 + np.flatnonzero(kept)
        self.overlong = self._filled[width]

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, name: str) -> bool:
        return _key(name) in map(_key, self.header)

    def blank(self, name: str) -> NDArray[np.bool_]:
        return ~self._filled[self.position(name)]

    def cell(self, name: str, index: int) -> str:
        return str(self._column(name).iloc[index])

    def numbers(self, name: str) -> NDArray[np.float64]:
        """The column as floats, with NaN for every cell that is not a finite number."""
        return cells.floats(self._column(name), self.decimal)

    def labels(self, name: str) -> NDArray[np.intp]:
        """Integers that are equal where the column's cells are."""
        column = self._column(name)
        return pd.factorize(column if pd.api.types.is_numeric_dtype(column) else cells.text(column))[0]

    def seconds(self, name: str) -> NDArray[np.float64]:
        """A column of numbers as it is, or one of dates or clock times in seconds; NaN where it cannot be read."""
        column = self._column(name)
        share_of_numbers = np.isfinite(cells.floats(cells.sample(column), self.decimal)).mean()
        if pd.api.types.is_numeric_dtype(column) or share_of_numbers >= 0.5:
            return self.numbers(name)
        return clock.seconds(cells.text(column))

    def position(self, name: str) -> int:
        """The index of the one column of this name."""
        found = [i for i, cell in enumerate(self.header) if cell == name]
        found = found or [i for i, cell in enumerate(self.header) if _key(cell) == _key(name)]
        if not found:
            raise ValueError(f"{self.path}: there is no column {name!r}; the columns are {_listed(self.header)}")
        if len(found) > 1:
            raise ValueError(f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both called {name!r}")
        return found[0]

    def _column(self, name: str) -> pd.Series:
        return self._frame.iloc[:, self.position(name)]

    def _check_header(self, names: Sequence[str], head: list[str], top: int, encoding: str) -> None:
        """Explain the likely mistakes behind a header that lacks `names`."""
        if not self.header:
            raise ValueError(f"{self.path} is empty")
        for name in names:
            parts = [part.strip() for part in name.split(",")]
            if not self.has(name) and all(map(self.has, parts)):
                raise ValueError(f"{self.path}: there is no column {name!r}; for several columns, pass a list: {parts}")
        if any(map(self.has, names)):
            return
        if "\0" in head[0]:
            raise ValueError(
                f"{self.path} is not {encoding} text: save it as CSV, or give its encoding, such as utf-16"
            )
        raise ValueError(
            f"{self.path}: no header with the columns {_listed(names)} was found. The likeliest is row {top + 1}:"
            f" {_listed(self.header)}. If that looks garbled, the file is not {encoding} text: give its encoding"
        )

    def _decimal_mark(self, body: str, named: Sequence[int]) -> str:
        """The mark of the `named` columns, or else of any, in rows taken from all over the file."""
        if self._separator == "," and '"' not in body:  # No cell can hold a comma.
            return "."
        starts = {body.find("\n", offset) + 1 for offset in range(0, len(body), len(body) // 1000 + 1)} - {0}
        rows = [_split(body[start : body.find("\n", start)], self._separator) for start in sorted(starts)]
        usual = "," if self._separator == ";" else "."
        for columns in (named, range(len(self.header))):
            if mark := cells.decimal_mark([row[i] for row in rows for i in columns if i < len(row)], usual, self.path):
                return mark
        return usual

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
                swallowing = np.flatnonzero(cells.text(frame[column]).str.contains(whole_row))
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
            header = _split(line.lstrip("#% ").rstrip("\n"), separator)
            while header and not header[-1]:
                header.pop()
            header[:1] = [cell.lstrip("# ") for cell in header[:1]]
            # A title in words may mention the columns, so spaces separate only where nothing else does.
            score = (len(wanted & set(map(_key, header))), len(header) > 1 and separator != " ", bool(header))
            if score > best_score:
                best, best_score = (index, separator, header), score
        if best_score[:2] == (len(wanted), True):
            break
    return best


def _split(line: str, separator: str) -> list[str]:
    row = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _key(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:50]) + (", ..." if len(names) > 50 else "")
