"""Golden sets: versioned cases that an agent must keep passing. See docs/golden-sets.md."""

from longwatch.quality.golden.case import Case
from longwatch.quality.golden.compare import Comparison, compare
from longwatch.quality.golden.draft import add_draft
from longwatch.quality.golden.results import Result, Run
from longwatch.quality.golden.runner import acheck, aevaluate, check, evaluate
from longwatch.quality.golden.sets import GoldenSet, SetChanged, load, new_version

__all__ = [
    "Case",
    "Comparison",
    "GoldenSet",
    "Result",
    "Run",
    "SetChanged",
    "acheck",
    "add_draft",
    "aevaluate",
    "check",
    "compare",
    "evaluate",
    "load",
    "new_version",
]
