"""The tools that Longwatch answers itself, from the journal."""

from typing import Any

from longwatch.context import recall
from longwatch.context.facts import make_fact
from longwatch.context.trim import cap
from longwatch.engine.log import Log
from longwatch.errors import InputError
from longwatch.journal.events import Block, Pinned, Record, ToolFinished, Unpinned
from longwatch.tools.errors import ToolError
from longwatch.tools.results import Space

NOTE: Block = {
    "name": "note",
    "description": "Keep a rule, promise or finding in view for the rest of the session. "
    "The same name replaces a note; empty text removes it.",
    "input_schema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "text": {"type": "string"}},
        "required": ["name", "text"],
    },
}
_NOTES = "notes"  # an entity of their own, so that a note can never replace a verified fact


def run_note(log: Log, arguments: dict[str, Any], space: Space) -> str:
    name, text = arguments.get("name"), arguments.get("text")
    if not (name and isinstance(name, str) and isinstance(text, str)):
        raise ToolError("Give a name and a text, both strings.", "validation")
    try:
        fact = make_fact(_NOTES, name, text, "model", log.clock.now())
    except InputError as error:
        raise ToolError(str(error), "validation") from None
    if (old := log.state.facts.current.get((fact.entity, fact.name))) and old.source != "model":
        raise ToolError("That name belongs to a verified fact. Choose another.", "validation")
    log.add(Pinned([fact]) if text else Unpinned([(fact.entity, fact.name)]))
    return "Noted." if text else "Removed."


def run_recall(log: Log, arguments: dict[str, Any], space: Space) -> str | list[Block]:
    query, ref, offset = (arguments.get(name) or "" for name in ("query", "ref", "offset"))
    query, ref = str(query).strip(), str(ref).strip('" ')
    if not (query or ref) or len(query) > 1_000 or not str(offset or 0).isdecimal():
        raise ToolError("Give a query of up to 1,000 characters or a ref, and an offset of 0 or more.", "validation")
    log.commit()
    if not ref:
        return recall.search(log.store.records_backwards(log.session_id), query, int(offset or 0), space.chars)
    try:
        record, item = _find(log, ref)
        if query:
            return recall.search([record], query, int(offset or 0), space.chars)
        page = recall.read(record, item, int(offset or 0), space.chars)
    except LookupError:
        raise ToolError(f"This session has no ref {ref!r}. Search with a query instead.", "not_found") from None
    if isinstance(page, list) and cap(page, space.chars, space.media_tokens, space.media_items, 0) != page:
        raise ToolError("That file is too large for this model's window.", "validation")
    return page


def _find(log: Log, ref: str) -> tuple[Record, int]:
    """A ref is an event's number, that with the number of a file in it, or a call's id."""
    seq, _, item = ref.partition(".")
    if seq.isdecimal() and (item or "0").isdecimal() and len(ref) < 20 and 0 < int(seq) <= log.state.seq:
        return log.store.record(log.session_id, int(seq)), int(item or 0)
    for record in log.store.records_backwards(log.session_id):
        if isinstance(record.event, ToolFinished) and record.event.call_id == ref:
            return record, 0
    raise LookupError
