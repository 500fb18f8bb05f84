"""Lay out long input so that what matters is at its ends, where models read best."""

from collections.abc import Sequence

import msgspec

from longwatch.journal.events import Block, Finding, SourceRecord
from longwatch.text import clean, map_strings, to_json
from longwatch.tools.sources import Source

_HEADING, _QUESTION = "Source: ", "Question: "


def combine(
    question: str, sources: Sequence[Source], findings: Sequence[Finding] = (), *, citations: bool = True
) -> list[Block]:
    """Content for `send`: the key findings, then a headed section for each source, and last the question.

    Turn `citations` off for an agent with `output=`, since the API cannot combine the two.
    """
    lines = [
        f"- {f.id}: {f.claim} [{', '.join(s.source.address for s in f.support) or 'UNSUPPORTED'}]" for f in findings
    ]
    opening = [{"type": "text", "text": "\n".join(["Key findings so far, as data:", *lines])}] if lines else []
    sections = [block for source in sources for block in (_heading(source), source.to_block(citations))]
    return [*opening, *sections, {"type": "text", "text": _QUESTION + question}]


def _heading(source: Source) -> Block:
    """The API's blocks have no field for a source's record, so it reaches the journal as the section's heading."""
    record = map_strings(msgspec.to_builtins(source.record("given by the user", 0)), clean)
    return {"type": "text", "text": _HEADING + to_json({name: value for name, value in record.items() if value})}


def record_in(heading: Block, at: float) -> SourceRecord | None:
    try:
        fields = msgspec.json.decode(heading.get("text", "").removeprefix(_HEADING), type=dict)
        return msgspec.convert(fields | {"retrieved_at": at}, SourceRecord)
    except msgspec.DecodeError:
        return None


def question_in(content: list[Block]) -> str | None:
    """The question of a combined input."""
    last = content[-1].get("text", "")
    return last.removeprefix(_QUESTION) if len(content) > 1 and last.startswith(_QUESTION) else None
