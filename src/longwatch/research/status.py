"""How a search went, derived from its journal. The model has no say, so it cannot report success over a failure."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from longwatch.journal import events as ev
from longwatch.journal.events import Finding, Record
from longwatch.journal.ledger import digest
from longwatch.model.stops import text_of
from longwatch.research.evidence import NOT_SOURCES, call_text
from longwatch.text import shorten

Status = Literal["found", "nothing_found", "partial", "failed"]
Kind = Literal["denied", "timed_out", "rate_limited", "unavailable", "invalid", "limit_reached", "waiting"]

WRAP_UP = "-wrap-up"  # ends the input id of a child's last turn after a limit

_OPTIONS: dict[Kind, list[str]] = {
    "denied": ["Ask for access.", "Use another source."],
    "timed_out": ["Try again later.", "Ask for less at once.", "Use another source."],
    "rate_limited": ["Try again later."],
    "unavailable": ["Try again later.", "Use another source."],
    "invalid": ["Correct the request.", "Use another source."],
    "limit_reached": ["Continue it by its handle.", "Narrow the task."],
    "waiting": ["Wait for a person to decide."],
}
_KIND_OF_REASON: dict[str, Kind] = {
    **dict.fromkeys(("step_budget", "token_budget", "dollar_budget", "no_progress", "spend_cap"), "limit_reached"),
    **dict.fromkeys(("permission", "authentication", "billing", "refusal"), "denied"),
    **dict.fromkeys(("overloaded", "server_error", "connection", "broken_reply"), "unavailable"),
    **dict.fromkeys(("stalled", "server_timeout"), "timed_out"),
    "rate_limited": "rate_limited",
}


class Setback(Struct):
    type: Kind
    tried: str
    message: str
    attempts: int
    options: list[str]


def setback(kind: Kind, tried: str, message: str, attempts: int = 1) -> Setback:
    return Setback(kind, tried, shorten(message, 300), attempts, _OPTIONS[kind])


class Course(Struct):
    """What a session tried."""

    task: str = ""
    answer: str = ""
    subagent: str | None = None
    searches: int = 0  # calls that gave an answer, even an empty one
    briefs: int = 0
    setbacks: list[Setback] = []


def read_course(records: Iterable[Record]) -> Course:
    course = Course()
    calls: dict[str, tuple[str, Any]] = {}
    retries: dict[str, int] = {}
    failed: dict[str, Setback] = {}  # by call, so that the same call succeeding later clears it
    wrapping_up = False  # which does not undo the limit that was reached
    begun: list[ev.Block] = []  # a reply that the model has paused
    for _, _, event in records:
        if isinstance(event, ev.Received | ev.Told | ev.Folded):  # after these the model starts again
            begun = []
        match event:
            case ev.Delegated():
                course.subagent = event.subagent
                course.briefs += 1
            case ev.Received():
                course.task = course.task or next((b["text"] for b in event.content if b["type"] == "text"), "")
                if not (wrapping_up := event.input_id.endswith(WRAP_UP)):
                    failed.pop("run", None)
            case ev.Resumed() if not wrapping_up:
                failed.pop("run", None)
            case ev.Replied(fate="discarded"):
                begun = []
            case ev.Replied():
                _read_reply(event, course, calls, failed)
                whole = [*begun, *event.content]
                begun = whole if event.fate == "paused" else []
                if not any(block["type"] == "tool_use" for block in whole):
                    course.answer = text_of(whole)
            case ev.ToolRetried():
                retries[event.call_id] = retries.get(event.call_id, 0) + 1
            case ev.Opened() if event.item.kind != "handoff":
                calls[event.item.id] = (event.item.tool or "", event.item.arguments)
                failed[event.item.id] = setback("waiting", call_text(*calls[event.item.id]), event.item.reason)
            case ev.Decided() if (held := failed.pop(event.item_id, None)) and event.verdict in ("denied", "expired"):
                failed[event.item_id] = setback("denied", held.tried, f"The approval was {event.verdict}.")
            case ev.ToolFinished(error="not_found") if wrapping_up:  # its tools were withdrawn, so no source failed
                pass
            case ev.ToolFinished() if event.name not in NOT_SOURCES:
                name, arguments = calls.get(event.call_id, (event.name, None))
                if not event.error:
                    course.searches += 1
                    failed.pop(digest(name, arguments), None)
                    failed.pop(f"arguments of {name}", None)
                    continue
                message = json.loads(str(event.content))["message"]
                # Arguments that never reached the source are put right by any later call that does.
                key = f"arguments of {name}" if message.startswith("Invalid arguments") else digest(name, arguments)
                attempts = 1 + retries.get(event.call_id, 0) + (failed[key].attempts if key in failed else 0)
                failed[key] = setback(_kind(event.error, message), call_text(name, arguments), message, attempts)
            case ev.Ended() if event.error:
                kind = _KIND_OF_REASON.get(event.error.reason, "invalid")
                failed.setdefault("run", setback(kind, "the task", event.error.message))
    course.setbacks = list(failed.values())
    return course


def _read_reply(
    event: ev.Replied, course: Course, calls: dict[str, tuple[str, Any]], failed: dict[str, Setback]
) -> None:
    for block in event.content:
        if "input" in block:
            calls[block["id"]] = (block["name"], block["input"])
        elif call := calls.get(block.get("tool_use_id", "")):  # a server tool's result
            content = block.get("content")
            code = content.get("error_code") if isinstance(content, dict) else None
            if code or block.get("is_error"):
                failed[digest(*call)] = setback(
                    _kind("transient", str(code)), call_text(*call), str(code or "It failed.")
                )
            else:
                course.searches += 1
                failed.pop(digest(*call), None)


def _kind(category: str, message: str) -> Kind:
    if category in ("permission", "business"):
        return "denied"
    if category in ("validation", "not_found"):
        return "invalid"
    if re.search(r"\b429\b|rate.?limit|too.many.requests", message, re.IGNORECASE):
        return "rate_limited"
    return "timed_out" if re.search(r"time(d|.)?.?out|deadline", message, re.IGNORECASE) else "unavailable"


def status_of(courses: list[Course], findings: Iterable[Finding]) -> tuple[Status, list[Setback]]:
    """For a session, first in the list, and its subagents."""
    setbacks = [item for course in courses for item in course.setbacks]
    findings = list(findings)
    supported = any(finding.support for finding in findings)
    if not (setbacks or supported):
        if findings:
            setbacks = [setback("invalid", "the task", "None of its claims is supported by a source.")]
        elif sum(c.searches for c in courses) <= sum(c.briefs for c in courses[1:]):  # delegating is no search
            setbacks = [setback("invalid", "the task", "It consulted no source.")]
    if setbacks:
        return "partial" if supported else "failed", setbacks
    return "found" if supported else "nothing_found", []
