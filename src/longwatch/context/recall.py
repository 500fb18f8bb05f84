"""The `recall` tool: page through or search everything that a session has held."""

import re
from collections.abc import Iterable, Iterator

from longwatch.context import media
from longwatch.context.content import readable
from longwatch.context.trim import CUT_TAG
from longwatch.journal import events as ev
from longwatch.journal.events import Block, Record
from longwatch.text import inert, map_strings

# Every token here is paid for by every session, so it says no more than it must.
DEFINITION: Block = {
    "name": "recall",
    "description": "Find earlier or cut text by query, or read it by ref.",
    "input_schema": {
        "type": "object",
        "properties": {"query": {"type": "string"}, "ref": {"type": "string"}, "offset": {"type": "integer"}},
    },
}

_SNIPPET_CHARS = 400
_MOST_MATCHES = 12
_MOST_TERMS = 12


def _held(record: Record) -> tuple[str, str | list[Block]] | None:
    match event := record.event:
        case ev.Received():
            return "user", event.content
        case ev.Replied() if event.fate != "discarded":
            # The model may have repeated a forged tag.
            return "you", map_strings([b for b in event.content if b.get("name") != DEFINITION["name"]], inert)
        case ev.Imported():
            return "you", map_strings(event.content, inert)
        case ev.ToolFinished() if event.name != DEFINITION["name"]:
            return f"result of {event.name}", event.original or event.content
        case ev.Pinned():
            return "facts", "\n".join(f"{f.entity} {f.name}={f.json} [{f.source}]".strip() for f in event.facts)
        case ev.Decided() if event.result:
            return "late result", event.result
        case ev.Told() if event.topic != "facts":
            return "runtime", event.text
    return None


def read(record: Record, item: int, offset: int, limit_chars: int) -> str | list[Block]:
    """A page of one event, or its `item`th image or document. Raises LookupError if there is none."""
    event = record.event
    held = ("summary", inert(event.summary)) if isinstance(event, ev.Folded) else _held(record)
    if held is None:
        raise LookupError
    if item:
        return [list(media.media_in(held[1]))[item - 1]]
    text = readable(held[1], record.seq)
    end = offset + max(100, limit_chars - 150)
    if offset >= len(text):
        return f"Ref {record.seq} has only {len(text):,} characters."
    if end >= len(text):
        return text[offset:]
    return f'{text[offset:end]}\n{CUT_TAG}>{len(text) - end:,} more; ref "{record.seq}" offset {end}</longwatch:cut>'


def search(newest_first: Iterable[Record], query: str, skip: int, limit_chars: int) -> str:
    """Passages with the whole phrase, or failing that with the most of its words."""
    terms = list(dict.fromkeys(query.split()))[:_MOST_TERMS]
    phrase = re.compile(r"\s+".join(map(re.escape, query.split())), re.IGNORECASE)
    patterns = [re.compile(re.escape(term), re.IGNORECASE) for term in terms]
    wanted = skip + max(1, min(_MOST_MATCHES, limit_chars // (_SNIPPET_CHARS + 100)))
    exact: list[str] = []
    near: list[tuple[int, str]] = []
    for record in newest_first:
        if not (held := _held(record)):
            continue
        text = readable(held[1], record.seq)
        for at in _spread(phrase, text):
            exact.append(_passage(record.seq, held[0], text, at))
            if len(exact) > wanted:
                return "\n".join([*exact[skip:wanted], f"More matches: repeat with offset {wanted}."])
        if not exact and len(terms) > 1 and (found := [match for p in patterns if (match := p.search(text))]):
            longest = max(found, key=lambda match: len(match[0]))
            near.append((len(found), _passage(record.seq, held[0], text, longest.start())))
            near = sorted(near, key=lambda hit: -hit[0])[:wanted]
    if exact[skip:]:
        return "\n".join(exact[skip:])
    if not exact and near[skip:]:
        return "\n".join(["No exact match. These have some of the words:", *(text for _, text in near[skip:])])
    return "No match in this session."


def _spread(pattern: re.Pattern[str], text: str) -> Iterator[int]:
    """Matches far enough apart to need a passage each."""
    at = 0
    while match := pattern.search(text, at):
        yield match.start()
        at = match.end() + _SNIPPET_CHARS // 2


def _passage(seq: int, speaker: str, text: str, at: int) -> str:
    start = max(0, at - _SNIPPET_CHARS // 3)
    return f'[ref "{seq}" offset {start}, {speaker}] {text[start : start + _SNIPPET_CHARS]}'
