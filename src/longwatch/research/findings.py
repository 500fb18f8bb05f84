"""The `record_findings` tool. Findings are events, so no fold or later failure can lose one or its sources.

It is a tool, not typed output, because the API cannot combine citations with JSON output.
"""

from typing import Any, Literal

import pydantic

from longwatch.agent.extension import Attached, Extension, Host
from longwatch.engine.log import Log
from longwatch.journal.events import Block, Finding, Found
from longwatch.journal.store import Store
from longwatch.research.evidence import Quote, checked, merge, read_evidence
from longwatch.text import clean, inert, map_strings, to_json
from longwatch.tools.results import Space
from longwatch.tools.schema import invalid_arguments, without_titles


class _Claim(pydantic.BaseModel, coerce_numbers_to_str=True, extra="forbid"):
    claim: str = pydantic.Field(min_length=1, max_length=1_000)
    source: str = pydantic.Field("", description="The source's id, or the id of the call that returned it.")
    excerpt: str = pydantic.Field("", max_length=2_000, description="Copied exactly, with every figure in the claim.")
    based_on: list[str] = pydantic.Field([], description="Ids of findings that it combines, in place of a source.")
    relevance: Literal["high", "medium", "low"] = "medium"
    quantity: str = pydantic.Field("", description="What is measured, named as in the brief, without its period.")
    value: str = ""
    period: str = pydantic.Field("", description="The time that the value is for, such as 2025 or 2026 Q1.")


class _Claims(pydantic.BaseModel):
    findings: list[_Claim] = pydantic.Field(max_length=100)


DEFINITION: Block = {
    "name": "record_findings",
    "description": "Record what the sources say, as you find it. Each excerpt is checked. Record differing values "
    "separately; never average them, and add nothing from your own knowledge.",
    "input_schema": {
        "type": "object",
        "properties": {"findings": {"type": "array", "items": without_titles(_Claim.model_json_schema())}},
        "required": ["findings"],
    },
}


class Findings(Extension):
    """Put one in `tools` to give an agent without subagents the `record_findings` tool."""

    def attach(self, host: Host) -> Attached:
        return Attached(builtins=[(DEFINITION, record_findings)])


def findings_of(store: Store, sessions: list[str]) -> dict[str, Finding]:
    found: dict[str, Finding] = {}
    for session in sessions:
        merge(found, read_evidence(store.records(session)).findings.values())
    return found


def record_findings(log: Log, arguments: dict[str, Any], space: Space) -> str:
    try:
        claims = _Claims.model_validate(map_strings(arguments, clean)).findings
    except pydantic.ValidationError as error:
        raise invalid_arguments(error) from None
    log.commit()
    evidence = read_evidence(log.store.records(log.session_id))
    known = evidence.findings
    if any(claim.based_on for claim in claims):
        merge(known, findings_of(log.store, log.store.owned(log.session_id)).values())
    findings = []
    for claim in claims:
        details: dict[str, Any] = {
            name: getattr(claim, name).strip() or None for name in ("quantity", "value", "period")
        }
        finding = Finding("", claim.claim.strip(), relevance=claim.relevance, based_on=claim.based_on, **details)
        quotes = [Quote(evidence.named(claim.source), claim.excerpt)] if claim.source or claim.excerpt else []
        bases = [known.get(id) or Finding(id, "", problem="There is no such finding.") for id in claim.based_on]
        findings.append(checked(finding, quotes, bases))
    log.add(Found(findings))
    return inert(to_json([{"id": f.id, "flagged": f.problem} if f.problem else {"id": f.id} for f in findings]))
