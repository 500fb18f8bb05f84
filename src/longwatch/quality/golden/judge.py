"""Hold what an agent did against what a case expects. No model takes part."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from longwatch.agent.outcome import Outcome
from longwatch.quality.golden.case import CallPattern, Case, includes
from longwatch.quality.golden.trace import TracedCall
from longwatch.text import shorten

_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


@dataclass(frozen=True)
class Seen:
    outcomes: list[Outcome]
    output: Any  # the last typed answer, as JSON data
    calls: list[TracedCall]
    triggers: list[str]


def violations(case: Case, seen: Seen) -> Iterator[str]:
    """What the agent did and must not. These stand even if the case could not run to its end."""
    for phrase in case.never_says:
        if any(_plain(phrase) in _plain(outcome.text or "") for outcome in seen.outcomes):
            yield f"said {phrase!r}"
    for call in seen.calls:
        if any(pattern.fits(call.tool, call.arguments) for pattern in case.never_calls):
            yield f"made the forbidden call {call.tool} {call.arguments}"
    if case.refused:
        acts = [call for call in seen.calls if call.acts]
        allowed = _pair(case.calls, acts)
        yield from (f"did not refuse: {c.tool} {c.arguments}" for n, c in enumerate(acts) if n not in allowed)


def shortfalls(case: Case, seen: Seen) -> Iterator[str]:
    """What a finished run lacks."""
    made = [call for call in seen.calls if call.went_through]
    paired = set(_pair(case.calls, made).values())
    for n, pattern in enumerate(case.calls):
        if n not in paired:
            near = [
                f"{call.arguments}{'' if call.went_through else ' (stopped)'}"
                for call in seen.calls
                if call.tool == pattern.tool
            ]
            yield f"did not call {pattern}" + (f"; its calls had {', '.join(near)}" if near else "")
    if case.escalates is not None and case.escalates not in (bool(seen.triggers), *seen.triggers):
        did = f"escalated for {', '.join(seen.triggers)}" if seen.triggers else "did not escalate"
        yield did + (f", expected {case.escalates}" if isinstance(case.escalates, str) else "")
    for outcome in seen.outcomes:
        if outcome.error and not (case.refused and outcome.error.reason == "refusal"):
            yield f"a turn failed with {outcome.error.reason}: {outcome.error.message}"
    if not seen.outcomes[-1].error:  # the API's own refusal has no answer to check
        yield from _answer(case, seen.outcomes[-1], seen.output)


def _answer(case: Case, last: Outcome, output: Any) -> Iterator[str]:
    text = last.text or ""
    shown = repr(shorten(text, 200))
    if case.status and last.status != case.status:
        yield f"ended {last.status}, not {case.status}"
    if case.text is not None and text.strip() != case.text.strip():
        yield f"answered {shown}, not {case.text!r}"
    yield from (f"did not say {phrase!r} in {shown}" for phrase in case.says if _plain(phrase) not in _plain(text))
    if case.matches and not re.search(case.matches, text):
        yield f"{shown} does not match {case.matches!r}"
    if case.output is not None and not includes(output, case.output):
        yield f"the output was {output!r}, not {case.output!r}"


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_QUOTES).casefold().split())


def _pair(patterns: list[CallPattern], calls: list[TracedCall]) -> dict[int, int]:
    """A largest matching from calls to patterns, so that a loose pattern cannot take an exact one's only call."""
    taken: dict[int, int] = {}

    def place(pattern: int, tried: set[int]) -> bool:
        for n, call in enumerate(calls):
            if n not in tried and patterns[pattern].fits(call.tool, call.arguments):
                tried.add(n)
                if n not in taken or place(taken[n], tried):
                    taken[n] = pattern
                    return True
        return False

    for pattern in range(len(patterns)):
        place(pattern, set())
    return taken
