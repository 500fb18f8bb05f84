"""Resolve a reply's citations at once: they count documents from the start of the request, which a fold changes."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from longwatch.context.window import Window
from longwatch.journal.events import Block, Citation


def documents_in(value: Any) -> Iterator[Block]:
    if isinstance(value, list):
        for item in value:
            yield from documents_in(item)
    elif isinstance(value, dict):
        yield from [value] if value.get("type") == "document" else documents_in(value.get("content"))


def resolve(window: Window, content: list[Block]) -> list[Citation]:
    cited = [
        (block["text"], item) for block in content if block["type"] == "text" for item in block.get("citations") or ()
    ]
    places = list(_places(window)) if any("document_index" in item for _, item in cited) else []
    found = []
    for claim, item in cited:
        citation = Citation(claim.strip(), str(item.get("cited_text") or ""), page=item.get("start_page_number"))
        if item.get("type") == "search_result_location":
            citation.source_id = str(item.get("source"))
        elif isinstance(index := item.get("document_index"), int) and 0 <= index < len(places):
            citation.seq, citation.nth = places[index]
        elif url := item.get("url"):
            citation.source_id = str(url)
        found.append(citation)
    return found


def _places(window: Window) -> Iterator[tuple[int, int]]:
    for message in window.messages:
        seen: Counter[int] = Counter()
        for part in message.parts:
            for _ in documents_in(part.block()) if b'"document"' in part.wire else ():
                yield part.seq, seen[part.seq]
                seen[part.seq] += 1
