"""What a run found, in the form in which it is saved."""

import statistics
from typing import Literal

from msgspec import Struct

from longwatch.quality.golden.files import Location, read_json, write_json
from longwatch.quality.golden.intervals import rate_interval
from longwatch.traces.wording import dollars

Verdict = Literal["pass", "fail", "error"]


class Result(Struct, frozen=True):
    id: str
    verdict: Verdict
    control: bool
    problems: list[str]
    text: str | None
    cost_usd: float | None
    seconds: float
    forbidden: int = 0
    """How many of the problems are things that it must not do."""

    def __str__(self) -> str:
        return f"{self.id}: {self.verdict}" + (f": {'; '.join(self.problems)}" if self.problems else "")


class Run(Struct, frozen=True):
    model: str
    prompt_version: str | None
    set_version: int
    set_digest: str
    results: list[Result]

    def count(self, verdict: Verdict) -> int:
        return sum(result.verdict == verdict for result in self.results)

    @property
    def ok(self) -> bool:
        return self.count("pass") == len(self.results)

    @property
    def interval(self) -> tuple[float, float]:
        """Of the pass rate, in which an error is not a pass."""
        return rate_interval(self.count("pass"), len(self.results))

    @property
    def cost_usd(self) -> float | None:
        costs = [result.cost_usd for result in self.results if result.cost_usd is not None]
        return sum(costs) if len(costs) == len(self.results) else None

    def save(self, path: Location) -> None:
        write_json(path, self)

    @staticmethod
    def load(path: Location) -> "Run":
        return read_json(path, Run, "a saved run")

    def __str__(self) -> str:
        low, high = self.interval
        seconds = [result.seconds for result in self.results]
        name = self.model + (f", prompt {self.prompt_version}" if self.prompt_version else "")
        return (
            f"{name}: {self.count('pass')} of {len(self.results)} passed (95% interval {low:.0%} to {high:.0%}), "
            f"{self.count('fail')} failed, {self.count('error')} could not run; cost {dollars(self.cost_usd)}; "
            f"median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s"
        )
