"""From labels to a calibration."""

from itertools import groupby

from longwatch.errors import InputError
from longwatch.quality.calibration import Calibration, Group
from longwatch.quality.extra import require_extra
from longwatch.quality.labels import Labels
from longwatch.quality.values import require_between


def calibrate(
    labels: Labels, *, target: float | None = None, assurance: float | None = None, previous: Calibration | None = None
) -> Calibration:
    """Fit a map and a threshold for each group and field. Groups held in `previous` stay held.

    The target and assurance default to those of `previous`, or else to 0.9 and 0.95.
    """
    if target is None:
        target = previous.target if previous else 0.9
    if assurance is None:
        assurance = previous.assurance if previous else 0.95
    require_between("target", target)
    require_between("assurance", assurance, 0.5)
    require_extra("Calibration")
    from longwatch.quality.statistics import accuracy, fit_field

    if not labels.fields:
        raise InputError("There are no labels: no row has both a confidence and a verdict.")
    groups = {}
    for group, keys in groupby(sorted(labels.fields), key=lambda key: key[0]):
        fields = {key[1]: labels.fields[key] for key in keys}
        verdicts = [verdict for _, some in fields.values() for verdict in some]
        groups[group] = Group(
            accuracy(int(sum(verdicts)), len(verdicts)),
            {field: fit_field(*found, target, assurance) for field, found in fields.items()},
        )
    return Calibration(1, target, assurance, groups, list(previous.held) if previous else [])
