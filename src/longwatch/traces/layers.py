"""The window by layer over a range of steps, read from the fold before that range and not from the session's start.

A step's total is the API's own count. The API does not say how it divides, so the split is estimated from bytes.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from longwatch.context.prefix import Prefix
from longwatch.context.window import SYSTEM_MESSAGE, Part, text_block
from longwatch.journal import events as ev
from longwatch.model.stops import THINKING_TYPES
from longwatch.traces.outline import Outline
from longwatch.traces.wording import describe

LAYERS = ("system", "tools", "facts", "carry_over", "user", "notes", "replies", "thinking", "tool_results")

_SAMPLES = 200


class Point(Struct):
    step: int
    seq: int
    tokens: int
    counted: bool  # False: the usage did not show the total, so that is an estimate too
    layers: dict[str, int]
    spend: ev.Spend
    marks: list[tuple[str, str]]  # the kind and title of each fold and cache miss since the step before


class _Piece(NamedTuple):
    seq: int  # it leaves with the fold that takes this event
    layer: str
    tokens: float
    has_media: bool


def layer_of(event: ev.Event, block: ev.Block) -> str:
    """The layer of a block that an event put into the window."""
    match event:
        case ev.Replied() | ev.Imported() if block["type"] != "compaction":
            return "thinking" if block["type"] in THINKING_TYPES else "replies"
        case ev.ToolFinished():
            return "tool_results"
        case ev.Received():
            return "user"
        case ev.Instructed():
            return "system"
        case ev.Told() | ev.Folded() if str(block.get("text")).startswith("<longwatch:facts>"):
            return "facts"
        case ev.Told():
            return "notes"
    return "carry_over"


def sizes(outline: Outline) -> list[tuple[int, int]]:
    """(step, tokens) at a sample of steps. While folds are few, it has both sides of each, so no peak is missed."""
    steps = {*range(1, outline.steps, outline.steps // _SAMPLES + 1), outline.steps}
    if len(outline.seqs["folded"]) <= _SAMPLES:
        steps |= {outline.step_at(seq) + side for seq in outline.seqs["folded"] for side in (0, 1)}
    replies = ((step, outline.event(outline.seq_of(step))) for step in sorted(steps) if 1 <= step <= outline.steps)
    return [(step, reply.context_tokens or reply.spend.prompt_tokens) for step, reply in replies]


def points(outline: Outline, first: int, last: int) -> Iterator[Point]:
    start, end = outline.seq_of(first), outline.seq_of(last)
    earlier = outline.seq_of(first - 1) if first > 1 else 0
    folds = (outline.event(seq) for seq in reversed(outline.through("folded", start)))
    after = min(earlier, next((fold.left[1] for fold in folds if fold.carry), 0))
    window = _Window(outline)
    for seq in outline.through("configured", after)[-1:]:
        window.apply(seq, outline.event(seq))
    marks = []
    for seq, _, event in outline.store.records(outline.session, after, end):
        if seq > earlier and isinstance(event, ev.Folded | ev.CacheMissed):
            marks.append(("fold" if isinstance(event, ev.Folded) else "cache_miss", describe(event, seq, {}).title))
        elif seq >= start and isinstance(event, ev.Replied):
            guesses = {layer: max(0.0, window.tokens[layer] + window.prefix.get(layer, 0)) for layer in LAYERS}
            guess = sum(guesses.values()) or 1
            tokens = event.context_tokens or round(guess)
            layers = {layer: round(size * tokens / guess) for layer, size in guesses.items()}
            yield Point(outline.step_at(seq), seq, tokens, bool(event.context_tokens), layers, event.spend, marks)
            marks = []
        window.apply(seq, event)


class _Window:
    """Only sizes, which unlike the state can be followed from the middle of a session."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._pieces: list[_Piece] = []
        self._outside: set[str] = set()
        self.tokens: dict[str, float] = defaultdict(float)
        self.prefix: dict[str, float] = {}

    def apply(self, seq: int, event: ev.Event) -> None:
        match event:
            case ev.Replied(fate="discarded"):
                pass
            case ev.Replied() | ev.Received():
                self._add(seq, event, event.content)
            case ev.ToolFinished() if event.call_id not in self._outside:
                self._add(seq, event, [{"type": "tool_result", "tool_use_id": event.call_id, "content": event.content}])
            case ev.Called():
                self._outside.add(event.call_id)
            case ev.Imported():
                if event.replaces:
                    last = max((piece.seq for piece in self._pieces if piece.layer == "replies"), default=0)
                    self._keep([piece for piece in self._pieces if piece.seq != last])
                self._add(seq, event, event.content)
            case ev.Told():
                self._add(seq, event, [text_block(event.text)])
            case ev.Instructed():
                self._add(seq, event, [event.message | {"type": SYSTEM_MESSAGE}])
            case ev.Configured():
                system = Prefix(ev.Configured(event.system, [])).tokens
                self.prefix = {"system": system * bool(event.system), "tools": Prefix(event).tokens - system}
            case ev.Folded():
                self._fold(seq, event)
            case ev.ThinkingDropped():
                self._drop_thinking()
            case ev.MediaDropped():
                self._keep([piece for piece in self._pieces if not (piece.has_media and piece.seq in event.seqs)])

    def _fold(self, seq: int, fold: ev.Folded) -> None:
        if not fold.keeps_thinking:
            self._drop_thinking()
        if not fold.carry:
            return
        self._keep([piece for piece in self._pieces if piece.seq > fold.left[1]])
        self._add(0, fold, [fold.block] if fold.block else [])
        place = seq if fold.block else 0  # after a server's summary, the carry-over follows the newest turn
        for item in fold.carry:
            source: Any = self._outline.event(item) if isinstance(item, int) else fold
            self._add(place, source, source.content if isinstance(item, int) else [item])

    def _add(self, seq: int, event: ev.Event, blocks: list[ev.Block]) -> None:
        for block in blocks:
            part = Part.of(block, seq)
            piece = _Piece(seq, layer_of(event, block), part.tokens, bool(part.media))
            self._pieces.append(piece)
            self.tokens[piece.layer] += piece.tokens

    def _drop_thinking(self) -> None:
        self._keep([piece for piece in self._pieces if piece.layer != "thinking"])

    def _keep(self, pieces: list[_Piece]) -> None:
        self._pieces = pieces
        self.tokens.clear()
        for piece in pieces:
            self.tokens[piece.layer] += piece.tokens
