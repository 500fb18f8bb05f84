"""What `calibrate` learned, and its file."""

from bisect import bisect_right
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from longwatch.errors import InputError
from longwatch.quality.files import replacing
from longwatch.quality.values import name_key

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Accuracy(msgspec.Struct, frozen=True):
    """The share of labels that were correct, with its 95% interval."""

    labels: int
    value: Share
    low: Share
    high: Share


class Bin(msgspec.Struct, frozen=True):
    """One point of a reliability diagram. `tenth` is 0 for scores under 0.1, up to 9 for 0.9 to 1."""

    tenth: Annotated[int, msgspec.Meta(ge=0, le=9)]
    labels: int
    score: Share
    accuracy: Share


class FieldMap(msgspec.Struct, frozen=True):
    """One field of one group. From `edges[i]` up, a stated confidence means `scores[i + 1]`."""

    accuracy: Accuracy
    edges: list[Share]
    scores: list[Share]
    threshold: Share | None
    """The lowest stated confidence that is approved, if any is."""
    approved: Accuracy | None
    """The labels at or above the threshold."""
    stated: list[Bin]
    checked: list[Bin]
    """Calibrated scores of labels that the map was fitted without."""

    def __post_init__(self) -> None:
        if len(self.scores) != len(self.edges) + 1 or self.edges != sorted(self.edges):
            raise ValueError("A map needs rising edges, and one more score than edges")


class Group(msgspec.Struct, frozen=True):
    accuracy: Accuracy
    fields: dict[str, FieldMap]


class Calibration(msgspec.Struct):
    format: Literal[1]
    target: Share
    assurance: Share
    groups: dict[str, Group]
    held: list[str]
    """Groups under mandatory review."""

    def decide(self, group: str, field: str, confidence: float | None) -> tuple[float | None, str]:
        """The calibrated score, if there is one, and `auto` or `review`."""
        key = name_key(group)
        known = self.groups.get(key)
        found = known.fields.get(name_key(field)) if known else None
        if found is None or confidence is None or not 0 <= confidence <= 1:
            return None, "review"
        auto = found.threshold is not None and confidence >= found.threshold and key not in self.held
        return found.scores[bisect_right(found.edges, confidence)], "auto" if auto else "review"

    def hold(self, group: str) -> None:
        self.held = sorted({*self.held, name_key(group)})

    def release(self, group: str) -> None:
        if name_key(group) not in self.held:
            raise InputError(f"The group {group!r} is not under mandatory review.")
        self.held.remove(name_key(group))

    def save(self, path: str | Path) -> None:
        with replacing(path) as draft:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            loaded = msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=cls)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not a file from `longwatch calibrate`: {error}.") from None
        loaded.held = [name_key(group) for group in loaded.held]
        return loaded


def calibration_error(bins: list[Bin]) -> float | None:
    """The gap between score and accuracy, averaged over labels."""
    labels = sum(item.labels for item in bins)
    return sum(item.labels * abs(item.score - item.accuracy) for item in bins) / labels if labels else None
