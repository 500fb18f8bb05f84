"""Events as a trace shows them: each with its step, and with what only earlier events know."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from longwatch.journal import codec
from longwatch.journal import events as ev
from longwatch.journal.store import among
from longwatch.traces.outline import Outline
from longwatch.traces.wording import Tone, describe

_LONGEST_STEP_EVENTS = 300
_LOOK_BACK_EVENTS = 30  # where no reply is near, as among guarded calls


class Entry(Struct):
    correlation_id: str
    session: str
    seq: int
    at: float
    step: int  # the last step at or before it
    kind: str
    tone: Tone
    title: str
    text: str
    data: dict[str, Any]  # every field of the event, and those that `Reader.note` adds


class Reader:
    """Reads one session's entries forwards, from anywhere in it."""

    def __init__(self, outline: Outline, correlation_id: str) -> None:
        self._outline, self._correlation_id = outline, correlation_id
        self._seq = self._failures = self._config_seq = 0
        self._config = ev.Configured([], [])
        self._model: str | None = None
        self._calls: dict[str, dict[str, Any]] = {}
        self._open: dict[str, ev.Item] = {}
        self._item_seqs = sorted(outline.seqs["opened"] + outline.seqs["decided"], reverse=True)

    def read(self, after: int = 0, through: int | None = None) -> Iterator[Entry]:
        outline = self._outline
        self._move_to(after)
        for seq, at, event in outline.store.records(outline.session, after, through or outline.events):
            known, step = self.note(seq, event), outline.step_at(seq)
            words = describe(event, seq, known | {"step": step})
            kind, data = codec.kind_of(event), _fields(event) | known
            yield Entry(self._correlation_id, outline.session, seq, at, step, kind, *words, data)

    def page(self, after: int, limit: int, kinds: Iterable[str] = (), before: int | None = None) -> list[Entry]:
        return [entry for seq in self.seqs(after, limit, kinds, before) for entry in self.read(seq - 1, seq)]

    def seqs(self, after: int, limit: int, kinds: Iterable[str] = (), before: int | None = None) -> list[int]:
        """The first `limit` events after one or, given `before`, the last ones before that. Oldest first."""
        outline, kinds = self._outline, tuple(kinds)
        only = f"AND {among(kinds)}" if kinds else ""
        order = "" if before is None else "DESC"
        sql = f"SELECT seq FROM events WHERE session = ? AND seq > ? AND seq < ? {only} ORDER BY seq {order} LIMIT ?"
        end = outline.events + 1 if before is None else min(before, outline.events + 1)
        return sorted(seq for (seq,) in outline.store.db.run(sql, (outline.session, after, end, *kinds, limit)))

    def _move_to(self, seq: int) -> None:
        """Learn what the events after `seq` refer to, from the step that they are in."""
        if seq == self._seq:
            return
        outline = self._outline
        reply = outline.seq_of(step) if (step := outline.step_at(seq)) else 0
        start = max(0, reply - 1 if seq - reply <= _LONGEST_STEP_EVENTS else seq - _LOOK_BACK_EVENTS)
        if start <= self._seq < seq:
            start = self._seq
        else:
            self._failures, self._model, self._calls = 0, None, {}
            if (configs := outline.through("configured", start)) and configs[-1] != self._config_seq:
                self.note(configs[-1], outline.event(configs[-1]))
        for record in outline.store.records(outline.session, start, seq):
            self.note(record.seq, record.event)

    def note(self, seq: int, event: ev.Event) -> dict[str, Any]:
        """Take in an event. Returns what earlier events say about it."""
        self._seq = seq
        match event:
            case ev.Replied():
                self._note_calls(event.content)
                shape, before = event.request, self._model
                options = {"max_tokens": shape.max_tokens} | self._config.options | shape.overrides
                known = {
                    "prompt_version": self._config.prompt_version,
                    "parameters": {name: value for name, value in options.items() if value is not None},
                    "attempt": self._failures + 1,
                    "moved_from": None if before == shape.model else before,
                }
                self._failures, self._model = 0, shape.model
                return known
            case ev.AttemptFailed():
                self._failures, self._model = self._failures + 1, event.model
                return {"attempt": self._failures}
            case ev.Ended():
                self._failures = 0
                return {"waits_for": [id for id, item in self._items(seq).items() if item.tool]}
            case ev.Gated() if event.call_id in self._calls:
                self._calls[event.call_id]["gated"] = True
            case ev.Configured():
                self._config, self._config_seq = event, seq
            case ev.Imported():
                self._note_calls(event.content)
            case ev.Called():
                self._calls[event.call_id] = {"tool": event.name, "arguments": event.arguments}
            case ev.Decided(verdict="approved"):  # the held call now runs under its item's id
                if item := self._items(seq - 1).get(event.item_id):
                    arguments = item.arguments if event.arguments is None else event.arguments
                    self._calls[event.item_id] = {"tool": item.tool, "arguments": arguments}
            case ev.ToolFinished():
                return self._calls.pop(event.call_id, {})
        return self._calls.get(getattr(event, "call_id", ""), {})

    def _items(self, seq: int) -> dict[str, ev.Item]:
        """The inbox items that were open at an event."""
        while self._item_seqs and self._item_seqs[-1] <= seq:
            event = self._outline.event(self._item_seqs.pop())
            if isinstance(event, ev.Opened):
                self._open[event.item.id] = event.item
            else:
                self._open.pop(event.item_id, None)
        return self._open

    def _note_calls(self, content: list[ev.Block]) -> None:
        for block in content:
            if block["type"] == "tool_use":
                self._calls[block["id"]] = {"tool": block["name"], "arguments": block["input"]}


def _fields(value: Any) -> Any:
    """Unlike the stored form, this keeps the fields that have their default, so a reader need not know them."""
    if isinstance(value, Struct):
        return {name: _fields(item) for name, item in msgspec.structs.asdict(value).items()}
    return list(map(_fields, value)) if isinstance(value, list) and value and isinstance(value[0], Struct) else value
