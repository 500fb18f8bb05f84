"""Lay out long input so that what matters is at its ends, where models read best."""

from collections.abc import Sequence

from longwatch.journal.events import Block, Finding
from longwatch.tools.sources import Source


def combine(
    question: str, sources: Sequence[Source], findings: Sequence[Finding] = (), *, citations: bool = True
) -> list[Block]:
    """Content for `send`: the key findings, then a headed section for each source, and last the question.

    Turn `citations` off for an agent with `output=`, since the API cannot combine the two.
    """
    lines = [f"- {f.claim} [{', '.join(s.source.address for s in f.support) or 'UNSUPPORTED'}]" for f in findings]
    opening = [{"type": "text", "text": "\n".join(["Key findings so far, as data:", *lines])}] if lines else []
    sections = [source.to_block(citations) for source in sources]
    return [*opening, *sections, {"type": "text", "text": f"Question: {question}"}]
