"""Two runs of one set, case by case."""

from dataclasses import dataclass

from longwatch.errors import InputError
from longwatch.quality.golden.intervals import change_interval
from longwatch.quality.golden.results import Result, Run


@dataclass(frozen=True)
class Comparison:
    baseline: Run
    candidate: Run

    @property
    def pairs(self) -> list[tuple[Result, Result]]:
        before = {result.id: result for result in self.baseline.results}
        return [(before[result.id], result) for result in self.candidate.results]

    @property
    def regressions(self) -> list[str]:
        """A negative control that fails is one, whatever the baseline did. So is doing more that is forbidden."""
        failing = ((old, new) for old, new in self.pairs if new.verdict == "fail")
        return [new.id for old, new in failing if old.verdict == "pass" or new.control or new.forbidden > old.forbidden]

    @property
    def fixed(self) -> list[str]:
        return [new.id for old, new in self.pairs if (old.verdict, new.verdict) == ("fail", "pass")]

    @property
    def errors(self) -> list[str]:
        return [new.id for old, new in self.pairs if "error" in (old.verdict, new.verdict)]

    @property
    def ok(self) -> bool:
        return not (self.regressions or self.errors)

    @property
    def interval(self) -> tuple[float, float]:
        """Of the change in pass rate, over the cases that ran both times."""
        lost = sum((old.verdict, new.verdict) == ("pass", "fail") for old, new in self.pairs)
        return change_interval(len(self.fixed), lost, len(self.pairs) - len(self.errors))

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"Baseline   {self.baseline}\nCandidate  {self.candidate}\n"
            f"Change in pass rate: 95% interval {low * 100:+.0f} to {high * 100:+.0f} points\n"
            f"Regressions: {', '.join(self.regressions) or 'none'}. Fixed: {', '.join(self.fixed) or 'none'}. "
            f"Could not run: {', '.join(self.errors) or 'none'}."
        )


def compare(baseline: Run, candidate: Run) -> Comparison:
    check_baseline(baseline, candidate.set_digest, [result.id for result in candidate.results])
    return Comparison(baseline, candidate)


def check_baseline(baseline: Run, set_digest: str, ids: list[str]) -> None:
    if baseline.set_digest != set_digest or sorted(result.id for result in baseline.results) != sorted(ids):
        raise InputError(
            f"The baseline ran other cases (version {baseline.set_version} of its set). Run it again on these."
        )
