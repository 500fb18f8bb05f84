"""Which rows of a file are approved, which go to review, and which approved ones are checked anyway."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from longwatch.errors import ConfigError, InputError
from longwatch.journal.reviews import draw
from longwatch.quality.calibration import Calibration
from longwatch.quality.files import replacing
from longwatch.quality.labels import Columns, positions
from longwatch.quality.values import name_key, parse_share, parse_verdict
from longwatch.tables import fold, open_table, read_rows, write_rows

WEIGHT = "sample_weight"
_ADDED = ["calibrated", "route"]


@dataclass(frozen=True)
class Routing:
    """Each row is its own cells, then the calibrated score or None, then `auto` or `review`."""

    header: list[str]
    rows: list[tuple[Any, ...]]
    columns: Columns

    def write(self, file: IO[str]) -> None:
        write_rows(file, self.header, self.rows)

    def queue(self) -> "Routing":
        """The rows for review: those without a score, then the least likely to be right."""
        rows = [row for row in self.rows if row[-1] == "review"]
        rows.sort(key=lambda row: -1 if row[-2] is None else row[-2])
        return Routing(self.header, rows, self.columns)

    def save_queue(self, path: str | Path) -> None:
        self._save_for_review(path, self.header, self.queue().rows)

    def save_sample(self, path: str | Path, *, size: int = 100, seed: int = 0) -> None:
        """Draw up to `size` approved rows from every group. A weight is the number of rows that one stands for."""
        if size < 1:
            raise ConfigError(f"The sample size must be at least 1. It is {size}.")
        position = [fold(name) for name in self.header].index(fold(self.columns.group))
        approved = defaultdict(list)
        for row in self.rows:
            if row[-1] == "auto":
                approved[name_key(row[position])].append(row)
        sample = [(*row, weight) for row, weight in draw(approved, size, seed)]
        self._save_for_review(path, [*self.header, WEIGHT], sample)

    def check_destination(self, path: str | Path) -> None:
        """Refuse to replace reviewers' verdicts. Rows that have verdicts of their own may replace an earlier copy."""
        column, names = fold(self.columns.correct), [fold(name) for name in self.header]
        if column in names:
            position = names.index(column)
            if all(row[position].strip() for row in self.rows) and self.rows:
                return
        if not Path(path).is_file():
            return
        try:
            reviewed = any(row[column].strip() for _, row in read_rows(path, [column]))
        except InputError:
            if Path(path).stat().st_size:
                raise InputError(f"{path} exists and is not readable as a file for review. Move it first.") from None
            return
        if reviewed:
            raise InputError(f"{path} holds reviewers' verdicts, which would be lost. Move it or use another name.")

    def _save_for_review(self, path: str | Path, header: list[str], rows: list[tuple[Any, ...]]) -> None:
        added = [] if fold(self.columns.correct) in map(fold, header) else [self.columns.correct]
        self.check_destination(path)
        blank = (None,) * len(added)
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            write_rows(file, header + added, (row + blank for row in rows))


def route(
    calibration: Calibration, path: str | Path, *, columns: Columns | None = None, min_agreement: float = 1.0
) -> Routing:
    """Route every row of a CSV file. A signal can send a row to review, and never approves one."""
    if not 0 <= min_agreement <= 1:
        raise ConfigError(f"The least agreement must be from 0 to 1. It is {min_agreement}.")
    columns = columns or Columns()
    signals = [name for name in (columns.agreement, columns.hedged) if name]
    names = [columns.group, columns.field, columns.confidence, *signals]

    @lru_cache(maxsize=65536)  # Models state few distinct confidences.
    def decide(group: str, field: str, confidence: str) -> tuple[float | None, str]:
        if not name_key(field):
            raise ValueError(f"{columns.field} is empty. Name the field, or remove the row if it is a note or units.")
        return calibration.decide(group, field, parse_share(confidence, columns.confidence))

    rows = []
    with open_table(path, names) as table:
        for name in (*_ADDED, WEIGHT):
            if name in table.names:
                raise InputError(f"{path} already has a column {name!r}, which routing adds. Rename or remove it.")
        group, field, confidence, *signal_at = positions(table, names)
        for line, cells in table:
            try:
                score, way = decide(cells[group], cells[field], cells[confidence])
                if columns.agreement:
                    agreement = parse_share(cells[signal_at[0]], columns.agreement)
                    if agreement is not None and agreement < min_agreement:
                        score, way = None if score is None else min(score, agreement), "review"
                if columns.hedged and parse_verdict(cells[signal_at[-1]], columns.hedged):
                    way = "review"
            except ValueError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
            rows.append((*cells, score, way))
    return Routing(table.header + _ADDED, rows, columns)
