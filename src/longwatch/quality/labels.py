"""Reviewed fields: what the model stated, and whether it was right."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from longwatch.errors import ConfigError, InputError
from longwatch.quality.files import require_distinct
from longwatch.quality.values import name_key, parse_share, parse_verdict
from longwatch.tables import Table, fold, open_table


@dataclass(frozen=True)
class Columns:
    """The names of a file's columns. The signals `agreement` and `hedged` are read only when named."""

    group: str = "group"
    field: str = "field"
    confidence: str = "confidence"
    correct: str = "correct"
    agreement: str | None = None
    hedged: str | None = None


def positions(table: Table, names: list[str]) -> list[int]:
    found = [table.names.index(fold(name)) for name in names]
    if len(set(found)) < len(found):
        raise ConfigError(f"One column is named for two purposes: {', '.join(names)}.")
    return found


class Labels:
    """Stated confidences and verdicts by group and field."""

    def __init__(self) -> None:
        self.fields: dict[tuple[str, str], tuple[list[float], list[bool]]] = defaultdict(lambda: ([], []))
        self.skipped = 0

    def add(self, group: str, field: str, confidence: float | None, correct: bool | None) -> None:
        """Add one label. One without a confidence or a verdict is counted in `skipped`."""
        if confidence is None or correct is None:
            self.skipped += 1
            return
        key = name_key(group), name_key(field)
        if "" in key:
            raise InputError(f"the {'field' if key[0] else 'group'} is empty. Every label needs one.")
        if not 0 <= confidence <= 1 or correct not in (0, 1):
            raise InputError(f"A label is a confidence from 0 to 1 and a bool, not {confidence!r} and {correct!r}.")
        stated, verdicts = self.fields[key]
        stated.append(confidence)
        verdicts.append(correct)


def read_labels(*paths: str | Path, columns: Columns | None = None) -> Labels:
    columns = columns or Columns()
    require_distinct(paths)
    names = [columns.group, columns.field, columns.confidence, columns.correct]
    labels = Labels()
    for path in paths:
        with open_table(path, names) as table:
            group, field, confidence, correct = positions(table, names)
            for line, cells in table:
                try:
                    stated = parse_share(cells[confidence], columns.confidence)
                    labels.add(cells[group], cells[field], stated, parse_verdict(cells[correct], columns.correct))
                except ValueError as error:
                    raise InputError(f"{path}, line {line}: {error}") from None
    return labels
