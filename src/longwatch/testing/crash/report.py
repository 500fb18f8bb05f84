"""What a crash test found."""

from dataclasses import dataclass
from typing import Any

from .writes import Side


@dataclass(frozen=True)
class KillPoint:
    write: int
    """Counted from 1."""
    side: Side
    what: str
    """The events or tables of that write."""
    extra: list[Any]
    """Effects that the undisturbed run had less often, or never."""
    missing: list[Any]
    waiting: list[str]
    """What is left for a person, beyond what the undisturbed run left."""
    error: str | None

    @property
    def ok(self) -> bool:
        """An effect may be missing only if a person has been asked."""
        return not (self.extra or self.error or (self.missing and not self.waiting))

    def __str__(self) -> str:
        verdict = "FAILED" if not self.ok else "waits" if self.waiting else "same"
        lines = [f"{verdict}: killed {self.side} write {self.write} ({self.what})"]
        lines += [f"  extra effect: {effect}" for effect in self.extra]
        lines += [f"  missing effect: {effect}" for effect in self.missing]
        lines += [f"  left for a person: {item}" for item in self.waiting]
        lines += [f"  {line}" for line in (self.error or "").splitlines()]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class CrashReport:
    effects: list[Any]
    """Those of the undisturbed run."""
    points: list[KillPoint]

    @property
    def failures(self) -> list[KillPoint]:
        return [point for point in self.points if not point.ok]

    @property
    def waiting(self) -> list[KillPoint]:
        return [point for point in self.points if point.ok and point.waiting]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok  # or `assert crash_test(...)` could never fail

    def __repr__(self) -> str:
        failed, waiting = self.failures, self.waiting
        same = len(self.points) - len(failed) - len(waiting)
        counts = f"{same} ended as the undisturbed run did, {len(waiting)} wait for a person, {len(failed)} failed"
        return "\n".join([f"{len(self.points)} kill points: {counts}.", *map(str, [*failed, *waiting])])
