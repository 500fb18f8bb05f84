"""CSV files as people save them, read one row at a time, and CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO

from longwatch.errors import InputError

_SEPARATORS = ",;\t"
_HEADER_WITHIN = 50
_LONGEST_CELL = 2**31 - 1
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_SPLIT_NUMBER = re.compile(r"\W*(?:\d+|[1-9]\d*(?:[. ]\d{3})+),\d+(?: ?%)?")
_FORMULA_START = frozenset("=+-@\t\r\n ")
# After a minus sign, an amount or only more dashes can call nothing, so such a cell stays as it is.
_AMOUNT = r"[$€£¥]?[\d.,][\d.,\s]*(?:[eE][+-]?\d+|(?<=\s)[A-Z]{3})?[%$€£¥]?"
_FORMULA = re.compile(rf"[\t\r]|\s*(?:[=+@]|-(?!(?:{_AMOUNT}|-*) *\Z))")


def fold(name: str) -> str:
    """The form in which names are compared: without letter case or surrounding space."""
    return name.strip().casefold()


class Table:
    """The header of an open file. Iterating gives each row's first line number and one cell for each column."""

    def __init__(self, path: Path, file: IO[str], required: Sequence[str]) -> None:
        self.path = path
        head = list(islice(file, _HEADER_WITHIN))
        self._skipped, separator, self.header = _find_header(path, head, [fold(name) for name in required])
        self.names = [fold(name) for name in self.header]
        for name in self.names:
            if name and self.names.count(name) > 1:
                raise InputError(f"{path}, line {self._skipped}: two columns are named {name!r}. Rename one.")
        # A table that is copied from a chat comes in a Markdown code block.
        self._closing_fence = ["```"] if any(text.startswith("```") for text in head[: self._skipped]) else None
        self._padded_widths: set[int] = set()
        # The header shows whether a space belongs to the separator. Otherwise it is part of the cell.
        spaced = head[self._skipped - 1].count(f"{separator} ") >= sum(map(bool, self.names)) - 1 > 0
        lines = chain(head[self._skipped :], file)
        self._reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        reader, width, first = self._reader, len(self.header), self._skipped + 1
        line = first
        try:
            for cells in reader:
                if ((cells and cells[0].strip()) or "".join(cells).strip()) and cells != self._closing_fence:
                    yield line, cells if len(cells) == width else self._fit(line, cells)
                line = first + reader.line_num
        except csv.Error as error:
            raise InputError(f"{self.path}, line {line}: a quote is not closed or is misplaced ({error}).") from None

    def _fit(self, line: int, cells: list[str]) -> list[str]:
        width = len(self.header)
        if len(cells) > width and ("".join(cells[width:]).strip() or self._may_be_shifted(cells)):
            raise InputError(
                f"{self.path}, line {line}: {len(cells)} cells under a header of {width}. "
                "Put quotes around a cell that holds the separator, such as a decimal comma."
            )
        return cells[:width] + [""] * (width - len(cells))

    def _may_be_shifted(self, cells: list[str]) -> bool:
        """A bare decimal comma pushes an empty last cell past the header, which looks like a trailing separator."""
        if self._reader.dialect.delimiter != "," or len(cells) in self._padded_widths:
            return False
        if any(_SPLIT_NUMBER.fullmatch(f"{left},{right}") for left, right in pairwise(cells)):
            return True
        self._padded_widths.add(len(cells))
        return False


@contextmanager
def open_table(path: str | Path, required: Sequence[str]) -> Iterator[Table]:
    """Open a CSV file whose header is the first row that has all the `required` columns."""
    path = Path(path)
    csv.field_size_limit(_LONGEST_CELL)  # A cell may hold a whole document.
    try:
        file = path.open(encoding="utf-8-sig", newline="")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    with file:
        try:
            yield Table(path, file, required)
        except UnicodeDecodeError:
            raise InputError(f"{path}{_undecodable_line(path)}: not UTF-8 text. Save it as CSV UTF-8.") from None


def read_rows(path: str | Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's first line number, and its cells by folded column name."""
    with open_table(path, required) as table:
        for line, cells in table:
            yield line, dict(zip(table.names, cells, strict=True))


def write_rows(file: IO[str], header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write CSV to a file opened with `newline=""`. Text that a spreadsheet would run gets a leading apostrophe."""
    csv.writer(_PlainLines(file)).writerows(
        [
            f"'{cell}" if isinstance(cell, str) and cell[:1] in _FORMULA_START and _FORMULA.match(cell) else cell
            for cell in row
        ]
        for row in chain([header], rows)
    )


class _PlainLines:
    """Ends rows with LF, for shell tools. The writer keeps CRLF, which is what makes it quote a cell with a CR."""

    def __init__(self, file: IO[str]) -> None:
        self._write = file.write

    def write(self, row: str) -> int:
        return self._write(row[:-2] + "\n")


def _find_header(path: Path, head: list[str], required: list[str]) -> tuple[int, str, list[str]]:
    """The number of lines up to the header's end, the separator, and the header."""
    separators = _SEPARATORS
    nearest: list[str] = []
    nearest_rank = (0, 0)
    for index, text in enumerate(head):
        if declared := _SEP_LINE.fullmatch(text.rstrip("\r\n")):
            separators = declared[1]
            continue
        readers = {mark: csv.reader(head[index:], delimiter=mark, skipinitialspace=True) for mark in separators}
        splits = {separator: next(reader) for separator, reader in readers.items()}
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            names = {fold(cell) for cell in cells} - {""}
            if names.issuperset(required) and (required or len(names) >= min(2, len(cells)) > 0):
                return index + readers[separator].line_num, separator, cells
            if (rank := (len(names.intersection(required)), len(names))) > nearest_rank:
                nearest, nearest_rank = cells, rank
            if not required:
                break  # With one filled cell among several, the row is a title.
    if not nearest:
        raise InputError(f"{path} has no header row.")
    missing = ", ".join(repr(name) for name in required if name not in map(fold, nearest))
    found = ", ".join(repr(cell[:40]) for cell in nearest[:20])
    raise InputError(f"{path} has no {f'column {missing}' if missing else 'header row'}. Found: {found}.")


def _undecodable_line(path: Path) -> str:
    # Text is decoded in blocks, so the error itself does not know its line.
    if path.is_file():
        with path.open(encoding="utf-8", errors="replace") as file:
            for number, text in enumerate(file, 1):
                if "\ufffd" in text:
                    return f", line {number}"
    return ""
