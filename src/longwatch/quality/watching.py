"""The true error rate of approved fields, from a reviewed sample of them."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from longwatch.errors import InputError
from longwatch.quality.calibration import Calibration
from longwatch.quality.extra import require_extra
from longwatch.quality.labels import Columns, positions
from longwatch.quality.routing import WEIGHT
from longwatch.quality.values import name_key, parse_verdict
from longwatch.tables import open_table


@dataclass(frozen=True)
class Estimate:
    """A weighted error rate and its 95% interval. `effective` is the size of an unweighted sample as precise."""

    reviewed: int
    effective: float
    error: float
    low: float
    high: float


@dataclass(frozen=True)
class Watch:
    overall: Estimate
    groups: dict[str, Estimate]
    drifted: list[str]
    unreviewed: dict[str, int]
    """Rows without a verdict, by group. A group with no verdict at all is in no estimate."""


def watch(calibration: Calibration, path: str | Path, *, columns: Columns | None = None, strict: bool = False) -> Watch:
    """Estimate the error rate, and hold the groups that have drifted. Saving the calibration is the caller's part.

    A group has drifted when its sample shows, with the calibration's assurance, that it is below the target.
    With `strict`, an estimate below the target is enough.
    """
    require_extra("Watching")
    from longwatch.quality.statistics import chance_of_at_least

    columns = columns or Columns()
    reviewed, unreviewed = {}, {}
    for group, rows in sorted(_read_sample(calibration, path, columns).items()):
        done = [(weight, correct) for weight, correct in rows if correct is not None]
        if len(done) < len(rows):
            unreviewed[group] = len(rows) - len(done)
        if done:
            # A half-reviewed group still stands for all of its approved rows.
            scale = sum(weight for weight, _ in rows) / sum(weight for weight, _ in done)
            reviewed[group] = [(weight * scale, correct) for weight, correct in done]
    if not reviewed and not unreviewed:
        raise InputError(f"{path} has no reviewed rows from a sample of approved fields.")
    if not reviewed:
        raise InputError(f"{path} has no reviewed rows. Fill in its {columns.correct!r} column.")
    groups = {group: _estimate(rows) for group, rows in reviewed.items()}
    allowed = round(1 - calibration.target, 9)
    drifted = []
    for group, found in groups.items():
        chance = chance_of_at_least(found.error * found.effective, found.effective, allowed)
        if found.error > allowed and (strict or chance <= 1 - calibration.assurance):
            drifted.append(group)
            calibration.hold(group)
    return Watch(_estimate([row for rows in reviewed.values() for row in rows]), groups, drifted, unreviewed)


def _estimate(rows: list[tuple[float, bool]]) -> Estimate:
    from longwatch.quality.statistics import interval

    total = math.fsum(weight for weight, _ in rows)
    error = round(math.fsum(weight for weight, correct in rows if not correct) / total, 9)
    effective = total**2 / math.fsum(weight**2 for weight, _ in rows)
    # Errors that gather in the heavy rows make the estimate less precise than the weights alone suggest.
    variance = math.fsum((weight * ((not correct) - error)) ** 2 for weight, correct in rows) / total**2
    if variance:
        effective = min(effective, error * (1 - error) / variance)
    return Estimate(len(rows), effective, error, *interval(error * effective, effective))


def _read_sample(
    calibration: Calibration, path: str | Path, columns: Columns
) -> dict[str, list[tuple[float, bool | None]]]:
    names = [columns.group, WEIGHT, columns.correct]
    sample = defaultdict(list)
    with open_table(path, names) as table:
        group, weight, correct = positions(table, names)
        way = table.names.index("route") if "route" in table.names else None
        for line, cells in table:
            if way is not None and cells[way] == "review" and not cells[weight].strip():
                continue  # exported labels also hold the uncertain fields, which are no part of the sample
            try:
                if (key := name_key(cells[group])) not in calibration.groups:
                    raise ValueError(f"the group {cells[group][:40]!r} is not in the calibration.")
                sample[key].append((_parse_weight(cells[weight]), parse_verdict(cells[correct], columns.correct)))
            except ValueError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
    return sample


def _parse_weight(text: str) -> float:
    try:
        weight = float(text.replace(",", "."))
    except ValueError:
        weight = math.nan
    if not 1 <= weight < 1e15:
        raise ValueError(f"{WEIGHT} is {text[:40]!r}. Keep the number that `longwatch route` wrote.")
    return weight
