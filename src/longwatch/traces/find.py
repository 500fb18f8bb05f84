"""Whether a value was in view at each step, and if not, why not. Each block is searched once."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from longwatch.context.state import State
from longwatch.context.window import Part, Window, text_block
from longwatch.errors import InputError
from longwatch.journal import codec
from longwatch.journal import events as ev
from longwatch.text import clean, inert, to_json
from longwatch.traces.layers import layer_of
from longwatch.traces.outline import Outline
from longwatch.traces.requests import replay_state

MOST_VALUE_CHARS = 10_000
_MOST_PLACES = 3
_EXCERPT_CHARS = 30
_MOST_NESTING = 4  # JSON inside a string inside JSON ...
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_NOT_READ = {"type", "signature", "cache_control", "encrypted_content", "encrypted_index", "id", "tool_use_id"}
# Only these fields of an event are content. The others are names, counts and hashes, which could match by chance.
_CONTENT = ("content", "original", "text", "arguments", "result", "note", "summary", "system", "tools", "message")

View = Literal["in_view", "left", "trimmed", "held", "absent"]
Conclusion = Literal["used", "ignored", "unprompted", "never_sent", "unknown"]


class Place(Struct, frozen=True):
    layer: str  # for a value that is not in view, the kind of the event that holds it
    seq: int
    excerpt: str


class Sighting(Struct):
    session: str
    step: int
    seq: int
    view: View
    places: list[Place]  # the newest few, in the request if it is in view and otherwise in the journal
    count: int  # of the blocks in the request that have it
    used: bool  # the reply has it, in its text or a call's arguments
    server_may_clear: bool  # it was sent, but only in blocks that the request lets the server clear


class Search:
    """Iterate it for a `Sighting` at each step. `conclusion` and `held` then cover all that was read."""

    def __init__(self, outlines: Iterator[tuple[Outline, int]], value: str, partial: bool = False) -> None:
        if not isinstance(value, str) or not value.strip() or len(value) > MOST_VALUE_CHARS:
            raise InputError(f"The value to find is text of 1 to {MOST_VALUE_CHARS:,} characters, and not blank.")
        # A-17 is not in A-170, and 500 is not in 1500.
        pattern = "|".join(
            re.escape(form)
            + (rf"(?<!\d.{{{len(form)}}})" if form[0].isdigit() and not partial else "")
            + (r"(?!\d)" if form[-1].isdigit() and not partial else "")
            for form in {clean(value), inert(value)}
        )
        self._pattern, self._outlines = re.compile(pattern, re.DOTALL), outlines
        self.steps = self.steps_in_view = self.steps_used = self._unprompted = 0
        self.held: tuple[str, Place] | None = None  # the session and place where the journal first has it

    @property
    def conclusion(self) -> Conclusion:
        if self.steps_used:
            return "used"
        if self._unprompted:  # the model wrote it first, so any later sight of it is an echo
            return "unprompted"
        return "ignored" if self.steps_in_view else "never_sent" if self.held else "unknown"

    def __iter__(self) -> Iterator[Sighting]:
        for outline, after in self._outlines:
            for sighting in self._search(outline):
                if sighting.seq > after:
                    seen = sighting.view == "in_view"
                    self.steps += 1
                    self.steps_in_view += seen
                    self._unprompted += sighting.used and not self.steps_in_view
                    self.steps_used += sighting.used and seen and not self._unprompted
                    yield sighting

    def _search(self, outline: Outline) -> Iterator[Sighting]:
        state, watch = replay_state(), _Watch(self, outline)
        prefix: list[Place] = []
        view: View = "absent"
        held: list[Place] = []
        for record in outline.store.records(outline.session, 0, outline.events):
            seq, _, event = record
            if isinstance(event, ev.Replied):
                watch.follow(state.window)
                others = [*prefix, *filter(None, map(watch.place, state.paused))]
                count, places = len(others) + len(watch.places), (others + watch.places[-_MOST_PLACES:])[-_MOST_PLACES:]
                used = bool(self.excerpt([block for block in event.content if block["type"] in ("text", "tool_use")]))
                cleared = bool(count and not others) and watch.layers <= _clearable(state, event.request)
                now: View = "in_view" if count else view
                yield Sighting(outline.session, outline.step_at(seq), seq, now, places or held, count, used, cleared)
                if count:
                    view, held = "left", places[-1:]
            elif isinstance(event, ev.Configured):
                found = {"system": self.excerpt(event.system), "tools": self.excerpt(event.tools)}
                prefix = [Place(layer, seq, excerpt) for layer, excerpt in found.items() if excerpt]
            if view != "left" and (excerpt := self.excerpt(_content(event))):
                held = [Place(codec.kind_of(event), seq, excerpt)]
                view = "trimmed" if isinstance(event, ev.ToolFinished) and not self.excerpt(event.content) else "held"
                self.held = self.held or (outline.session, held[0])
            state.apply(record)

    def excerpt(self, content: Any) -> str:
        """The value with the text around it, or "" if the content does not have it."""
        for text in _texts(content):
            for _ in range(_MOST_NESTING):
                if match := self._pattern.search(text):
                    return text[max(0, match.start() - _EXCERPT_CHARS) : match.end() + _EXCERPT_CHARS]
                if "\\" not in text:
                    break
                text = _ESCAPES.sub(lambda escapes: clean(json.loads(f'"{escapes[0]}"')), text)
        return ""


class _Watch:
    """Follows a window. Between edits it only grows, so only its new parts are read."""

    def __init__(self, search: Search, outline: Outline) -> None:
        self._search, self._outline = search, outline
        self._window: Window | None = None
        self._message = self._part = 0
        self._seen: dict[tuple[int, bytes], Place | None] = {}
        self._before: dict[tuple[int, bytes], Place | None] = {}
        self.places: list[Place] = []
        self.layers: set[str] = set()

    def follow(self, window: Window) -> None:
        if window is not self._window:
            self._window, self._message, self._part = window, 0, 0
            self._before, self._seen, self.places, self.layers = self._seen, {}, [], set()
        for n in range(self._message, len(window.messages)):
            parts = window.messages[n].parts
            for part in parts[self._part if n == self._message else 0 :]:
                if part.type == "compaction" and part.block().get("content"):  # the server ignores all before it
                    self.places, self.layers = [], set()
                if place := self.place(part):
                    self.places.append(place)
                    self.layers.add(place.layer)
        if window.messages:
            self._message, self._part = len(window.messages) - 1, len(window.messages[-1].parts)

    def place(self, part: Part) -> Place | None:
        key = (part.seq, part.wire)
        if key not in self._seen:
            self._seen[key] = self._before[key] if key in self._before else self._read(part)
        return self._seen[key]

    def _read(self, part: Part) -> Place | None:
        block = text_block("") | part.block()  # a caller's system message has no type
        excerpt = self._search.excerpt(block)
        return Place(layer_of(self._outline.event(part.seq), block), part.seq, excerpt) if excerpt else None


def _clearable(state: State, shape: ev.Shape) -> set[str]:
    assert state.prefix
    management = (state.prefix.config.options | shape.overrides).get("context_management") or {}
    kinds = [str(edit.get("type")) for edit in management.get("edits") or ()]
    layers = {"clear_tool_uses": "tool_results", "clear_thinking": "thinking"}
    return {layer for start, layer in layers.items() if any(kind.startswith(start) for kind in kinds)}


def _content(event: ev.Event) -> Any:
    match event:
        case ev.Pinned():
            return [f"{fact.entity} {fact.name}={fact.json}" for fact in event.facts]
        case ev.Opened() | ev.Found() | ev.Sourced() | ev.ClausesFound() | ev.Identified():
            return msgspec.to_builtins(event) | {"kind": None}
    return {name: getattr(event, name) for name in _CONTENT if hasattr(event, name)}


def _texts(value: Any) -> Iterator[str]:
    """What a model can read in content: no signatures, ids or encoded files."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict) and value.get("type") not in ("base64", "redacted_thinking"):
        for name, item in value.items():
            if name in ("input", "input_schema", "arguments"):
                yield to_json(item)
            elif name not in _NOT_READ:
                yield from _texts(item)
