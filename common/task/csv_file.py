"""A CSV file as spreadsheets and scripts save it."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from common.config.data_schema import loose_text, plain_text
from common.config.errors import InputError
from common.config.section import suggest

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_SAMPLE_CHARACTERS = 1 << 20
_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class CsvFile:
    path: Path
    cells: pd.DataFrame
    """Indexed by the row number that a spreadsheet shows, with loose column names."""
    titles: dict[str, str]
    """Each column's name as it was written."""
    decimal: str

    def __len__(self) -> int:
        return len(self.cells)

    def _column(self, name: str) -> "pd.Series":
        if (key := loose_text(name)) not in self.titles:
            raise InputError(
                f"{self.path} has no column {name!r}. {suggest(name, self.titles.values())}"
            )
        return self.cells[key]

    def place(self, name: str, position: int) -> str:
        return f"{self.path}, row {self.cells.index[position]}, column {name!r}"

    def texts(self, name: str) -> tuple[NDArray[np.intp], list[str]]:
        """The distinct texts of a column, and which one each row holds."""
        codes, values = pd.factorize(self._column(name), use_na_sentinel=False)
        return codes, ["" if pd.isna(value) else plain_text(str(value)) for value in values]

    def parse(self, text: str) -> float | None:
        """NaN for a missing value, and None for text."""
        if is_missing(text):
            return np.nan
        text = text.replace("\N{MINUS SIGN}", "-")
        group = rf"[{_OTHER_MARK[self.decimal]} '\u2019]"
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{self.decimal}]\d*)?", text):
            text = re.sub(group, "", text)
        mark = re.escape(self.decimal)
        if re.fullmatch(rf"[-+]?(\d+({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?", text):
            return float(text.replace(",", "."))
        return None

    def is_numeric(self, name: str) -> bool:
        """Most of its values are numbers, so any text among them is a mistake."""
        if self._column(name).dtype.kind in "iuf":
            return True
        codes, texts = self.texts(name)
        parsed = [self.parse(text) for text in texts]
        votes = [-1 if number is None else 0 if np.isnan(number) else 1 for number in parsed]
        return bool(np.array(votes)[codes].sum() >= 0)

    def numbers(self, name: str) -> NDArray[np.float64]:
        column = self._column(name)
        if column.dtype.kind in "iuf":
            values: NDArray[np.float64] = column.to_numpy(np.float64)
        else:
            codes, texts = self.texts(name)
            parsed = [self.parse(text) for text in texts]
            values = np.array([np.inf if number is None else number for number in parsed])[codes]
        if (bad := np.abs(values) > np.finfo(np.float32).max).any():
            raise InputError(
                f"{self.place(name, int(bad.argmax()))}: {str(column.iloc[bad.argmax()])!r:.40} "
                f"is not a number like 1234{self.decimal}5. Correct the cell, or leave it empty."
            )
        return values


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def read_csv(path: Path, known: Sequence[str], as_text: Collection[str]) -> CsvFile:
    """The header is the first row with a `known` name. Columns in `as_text` stay as written."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text[:_SAMPLE_CHARACTERS]:
            raise UnicodeError
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Correct the path.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    delimiter, header_row, header, start = _find_header(path, text[:_SAMPLE_CHARACTERS], known)
    keys = [loose_text(title) for title in header]
    if twice := next((key for key in keys if key and keys.count(key) > 1), None):
        raise InputError(f"{path} has two columns named {twice!r}. Rename one.")
    decimal = _decimal_mark(path, text[start : start + _SAMPLE_CHARACTERS], delimiter)
    texts = {loose_text(name) for name in as_text}
    # One column more than the header has catches a row that a stray delimiter has shifted.
    spare = len(keys)
    too_wide = InputError(
        f"{path} has a row with more cells than its header. "
        f"Put quotes around any value that holds {delimiter!r}."
    )
    try:
        cells = pd.read_csv(
            io.BytesIO(text[start:].encode()),
            sep=delimiter,
            decimal=decimal,
            names=range(spare + 1),
            dtype={place: str for place, key in enumerate(keys) if key in texts},
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if "Expected" in str(error):
            raise too_wide from None
        raise InputError(f"{path} has a quote that is never closed. Close it.") from None
    if not isinstance(cells.index, pd.RangeIndex):
        raise too_wide
    cells.index += header_row + 1
    cells = cells.dropna(how="all")
    # Only the first column may lack a name: it is the row index that pandas and R write.
    for place, key in [*enumerate(keys), (spare, "")][1:]:
        if not key and (row := cells[place].first_valid_index()) is not None:
            raise InputError(
                f"{path}, row {row}: cell {place + 1} stands under no column name. Name the "
                f"column, or put quotes around any value that holds {delimiter!r}."
            )
    if cells.empty:
        raise InputError(f"{path} has no rows under its header. Add some.")
    named = {place: key for place, key in enumerate(keys) if key}
    titles = {key: plain_text(header[place]) for place, key in named.items()}
    return CsvFile(path, cells[list(named)].rename(columns=named), titles, decimal)


def _find_header(path: Path, sample: str, known: Sequence[str]) -> tuple[str, int, list[str], int]:
    """The delimiter, the header's row number and cells, and the offset of the row after it."""
    wanted = {loose_text(name) for name in known}
    candidates = []
    for delimiter in _DELIMITERS:
        stream = io.StringIO(sample)
        rows = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        try:
            for number, row in enumerate(islice(rows, _HEADER_WITHIN_ROWS), 1):
                filled = [loose_text(cell) for cell in row if cell.strip()]
                is_header = not wanted.isdisjoint(filled) and (len(filled) > 1 or len(row) == 1)
                rank = (is_header, len(filled) > 1, 0 if is_header else len(row), -number, len(row))
                candidates.append((rank, (delimiter, number, row, stream.tell())))
        except csv.Error:
            continue
    if not candidates:
        raise InputError(f"{path} holds no table. Give it a row of column names, and data.")
    rank, found = max(candidates, key=lambda candidate: candidate[0])
    if not rank[0]:
        seen = ", ".join(repr(cell[:30]) for cell in found[2][:12])
        raise InputError(
            f"{path} has no header with the column {known[0]!r}; row {found[1]} starts {seen}. "
            "Name the columns in a first row, and the one to predict in task.label."
        )
    return found


def _decimal_mark(path: Path, sample: str, delimiter: str) -> str:
    """By the numbers that can be read in one way only. 1,234 and 1.234 can be read in two."""
    votes = {".": 0, ",": 0}
    doubtful = None
    rows = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
    try:
        cells = [cell.strip() for row in rows for cell in row if "." in cell or "," in cell]
    except csv.Error:
        cells = []
    for cell in cells[:5000]:
        if match := re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", cell):
            if (match[1], delimiter) != (".", ","):
                doubtful = cell
        elif match := re.fullmatch(r"[-+]?(?:\d[\d., ]*)?([.,])\d+(?:[eE][-+]?\d+)?", cell):
            votes[match[1] if cell.count(match[1]) == 1 else _OTHER_MARK[match[1]]] += 1
    if doubtful and not any(votes.values()):
        raise InputError(
            f"{path}: {doubtful} may hold a decimal mark or a thousands separator. Save the file "
            "with commas between cells, points in decimals and no thousands separators."
        )
    return max(votes, key=votes.__getitem__)
