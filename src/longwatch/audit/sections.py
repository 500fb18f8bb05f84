"""An audit as tables and notes, which the terminal and the page both show."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from longwatch.audit.auditor import Audit
from longwatch.audit.report import percent

_ROWS = 12
_PAIRS = {"no_result": "a call has no result", "no_call": "a result has no call", "id_reused": "a call's id is reused"}


@dataclass(frozen=True)
class Section:
    title: str
    headers: list[str]  # a leading ">" marks a column of figures
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def headline(audit: Audit) -> str:
    formats = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in audit.conversations.items())
    return f"Requests: {audit.requests:,}. Conversations: {formats}."


def sections(audit: Audit) -> Iterator[Section]:
    yield _cost(audit)
    total = sum(audit.layers.values()) or 1
    rows = [[name.replace("_", " "), f"{tokens:,}", f"{tokens / total:.1%}"] for name, tokens in audit.layers.items()]
    notes = ["Summed over requests, so what is sent again counts again."]
    if "not_in_the_file" in audit.layers:
        notes.append("Not in the file: recorded tokens beyond the estimate, such as an unlogged system prompt.")
    yield Section("Tokens by layer (estimated)", ["Layer", ">Tokens", ">Share"], rows, notes)
    layers = ("tool_definitions", "tool_calls", "tool_results")
    rows = [
        [name, *(f"{parts.get(layer, 0):,}" for layer in layers), f"{sum(parts.values()) / total:.1%}"]
        for name, parts in audit.tools.items()
    ]
    yield _first("Tokens by tool (estimated)", ["Tool", ">Definition", ">Calls", ">Results", ">Share"], rows)
    rows = [
        [
            found.tool,
            f"{found.results:,}",
            f"{found.unused_tokens:,}",
            ", ".join(found.unused),
            f"keep={json.dumps(found.keep, ensure_ascii=False)}",
        ]
        for found in audit.keep
    ]
    headers = ["Tool", ">Results", ">Tokens", "Never repeated", "Suggestion"]
    note = "A model can act on a field without repeating it. Check each list before you use it."
    yield _first("Fields never used again (estimated)", headers, rows, [note] if rows else [])
    yield _breaks(audit)
    rows = [
        [f"{pair['file']}, line {pair['line']}", _PAIRS[pair["kind"]], pair["call_id"], pair["tool"] or "-"]
        for pair in audit.broken_pairs
    ]
    yield _first(
        "Broken call and result pairs", ["Place", "Fault", "Call", "Tool"], rows, count=audit.broken_pair_count
    )
    yield _longwatch(audit)
    if audit.problems or audit.passed_over:
        rows = [[str(problem)] for problem in audit.problems]
        notes = [f"Passed over {name}: {count:,}." for name, count in audit.passed_over.items()]
        yield _first("Left out of these figures", ["Could not be read"], rows, notes, audit.problem_count)


def _first(
    title: str, headers: list[str], rows: list[list[str]], notes: list[str] | None = None, count: int = 0
) -> Section:
    more = (count or len(rows)) - _ROWS
    notes = [*([f"And {more:,} more; see --json."] if more > 0 else []), *(notes or [])]
    return Section(title, headers, rows[:_ROWS], notes or ([] if rows else ["None found."]))


def _usd(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"


def _cost(audit: Audit) -> Section:
    rows = [
        [
            name,
            f"{usage.requests:,}",
            f"{usage.input_tokens:,}",
            f"{usage.cache_read_tokens / (usage.input_tokens or 1):.0%}",
            _usd(usage.input_usd),
            _usd(usage.output_usd) if usage is audit.recorded else "-",
        ]
        for name, usage in (("Recorded", audit.recorded), ("Estimated", audit.estimated))
        if usage.requests
    ]
    notes = ["Recorded: the file's own token counts, at list prices."] if audit.recorded.requests else []
    if audit.estimated.requests:
        notes.append("Estimated: 3.5 bytes a token, with caching unless a request shows otherwise.")
    if audit.default_priced_requests and audit.longwatch:
        count = audit.default_priced_requests
        notes.append(f"Requests that name no model with a known price: {count:,}, priced as {audit.longwatch.model}.")
    headers = ["Basis", ">Requests", ">Input tokens", ">From cache", ">Input cost", ">Output cost"]
    return Section("Cost", headers, rows, notes)


def _breaks(audit: Audit) -> Section:
    rows = [
        [
            name.replace("_", " "),
            f"{cause.breaks:,}",
            f"{cause.tokens:,}",
            _usd(cause.usd),
            "recorded" if cause.recorded == cause.breaks else "mixed" if cause.recorded else "estimated",
            cause.example,
        ]
        for name, cause in sorted(audit.cache_causes.items(), key=lambda item: -item[1].usd)
    ]
    blind = audit.conversations.keys() - {"request_log", "claude_code"}
    notes = ["A list of messages does not show what was cached. A request log does."] if blind else []
    return _first("Cache breaks", ["Cause", ">Breaks", ">Tokens", ">Extra cost", "Basis", "First"], rows, notes)


def _longwatch(audit: Audit) -> Section:
    found, total = audit.longwatch, audit.conversations.total()
    rows, notes = [], []
    if found and found.bill is not None and found.cost_usd is not None:
        rows = [
            ["Plain loop", "1.00", _usd(found.plain_usd), percent(None if found.in_view is None else 1)],
            ["Longwatch", f"{found.bill:.2f}", _usd(found.cost_usd), percent(found.in_view)],
        ]
        notes = [
            f"Both on {found.model}, with a cache that never expires. Compare them with each other, not with Cost.",
            f"Replayed {found.steps:,} steps in {found.conversations:,} of {total:,} conversations."
            + (" This is a sample, scaled up; --replay-steps 0 replays all." if found.sampled else ""),
        ]
    if found and found.failures:
        notes.append(f"Replays that failed and are left out: {len(found.failures):,}. The first: {found.failures[0]}")
    headers = ["", ">Bill", ">Input cost", ">In view"]
    return Section("The bill under Longwatch (simulated)", headers, rows, notes or ["No reply to replay."])
