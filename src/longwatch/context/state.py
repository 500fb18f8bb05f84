"""A session's state: a function of its events, updated one event at a time.

Everything here is bounded by the window or by a cap, never by the length of the history.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct, field

from longwatch.context.cache import CacheState
from longwatch.context.content import readable
from longwatch.context.facts import Facts
from longwatch.context.index import SAID, SEEN, USED, Index
from longwatch.context.prefix import Prefix
from longwatch.context.trim import CUT_TAG, INDEXED_CHARS
from longwatch.context.window import Message, Part, Window, cites_by_index, text_block
from longwatch.context.words import Words
from longwatch.journal import events as ev
from longwatch.journal.events import Block, Spend
from longwatch.model.stops import THINKING_TYPES, resumption_token, text_of
from longwatch.text import inert, leaves, map_strings, shorten, to_json


class Input(Struct, array_like=True):
    seq: int
    parts: list[Part]


class OpenCall(Struct):
    id: str
    name: str
    arguments: Any
    seq: int  # of the reply that made it
    started: bool = False
    failed: bool = False
    result: Part | None = None


class Turn(Struct):
    """From one input to its outcome."""

    running: bool = False
    input_id: str = ""
    tool_choice: dict[str, Any] | None = None
    steps: int = 0
    has_replied: bool = False
    spend: Spend = field(default_factory=Spend)
    answer: str = ""
    model: str | None = None
    ended: ev.Ended | None = None


class Anchor(Struct, array_like=True):
    """A size that the API reported, beside our measures of the same request."""

    model: str
    tokens: int
    guess: float
    bound: int


class State(Struct):
    seq: int = 0
    prefix: Prefix | None = None
    window: Window = field(default_factory=Window)
    facts: Facts = field(default_factory=Facts)
    words: Words = field(default_factory=Words)
    index: Index = field(default_factory=Index)
    cache: CacheState = field(default_factory=CacheState)
    turn: Turn = field(default_factory=Turn)
    task: Input | None = None
    current: Input | None = None
    calls: list[OpenCall] = []
    after_results: list[Part] = []  # user content that arrived while calls were open
    paused: list[Part] = []  # a reply that the model has yet to finish
    resumption: str | None = None
    container: str | None = None
    anchor: Anchor | None = None
    scale: float = 1.0  # real tokens for each one that we guess
    stale_thinking_seq: int = 0  # the reply whose thinking an edit has unbound, but that had to keep it
    summary: str = ""
    folds: int = 0  # dropping media counts, since it too leaves something to recall
    kept_from: int = 1  # the first event that no fold has taken
    stale_token_steps: int = 0
    failed_summaries: int = 0
    summary_after_step: int = 0
    steps: int = 0
    spend: Spend = field(default_factory=Spend)

    @property
    def status(self) -> str:
        return "running" if self.turn.running else self.turn.ended.status if self.turn.ended else "new"

    @property
    def stale_thinking(self) -> bool:
        """Whether the window holds thinking that the server must be told to drop."""
        return bool(self.stale_thinking_seq)

    def guess(self) -> tuple[float, int]:
        """Our own guess at the next request's tokens, and a bound on them."""
        tokens, bound = self.window.size.tokens, self.window.size.bound
        for part in self.paused:
            tokens, bound = tokens + part.tokens, bound + part.bound
        return (tokens + self.prefix.tokens, bound + self.prefix.bound) if self.prefix else (tokens, bound)

    def apply(self, record: ev.Record) -> None:
        self.seq, at, event = record
        match event:
            case ev.Replied():
                self._replied(event, at)
            case ev.ToolStarted():
                self.call(event.call_id).started = True
            case ev.ToolFinished():
                self._tool_finished(event)
            case ev.Received():
                self._received(event)
            case ev.Told():
                self._add_user([Part.of(text_block(event.text), self.seq)])
                if event.topic == "facts":
                    self.facts.unsaid.clear()
            case ev.Pinned():
                self.facts.pin(event.facts)
            case ev.Unpinned():
                self.facts.unpin(event.keys, event.reason)
            case ev.Configured():
                self.cache.configured(self.prefix.config if self.prefix else None, event)
                self.prefix, self.anchor = Prefix(event), None
            case ev.Counted():
                self._anchor(event.model, event.tokens)
            case ev.Folded():
                self._folded(event)
            case ev.SummaryFailed():
                self.failed_summaries += 1
                self.summary_after_step = self.steps + 5 * 2 ** min(self.failed_summaries, 5)
            case ev.MediaDropped():
                self._media_dropped(set(event.seqs))
            case ev.BlockWithdrawn():
                self._withdraw(event)
            case ev.ThinkingDropped():
                self._edit(self.window, keep_open_turn=not event.even_open_turn)
            case ev.Resumed():
                self.turn.running, self.turn.ended = True, None
            case ev.Ended():
                self.turn.running, self.turn.ended = False, event
        if spend := getattr(event, "spend", None):
            self.spend += spend
            self.turn.spend += spend

    def call(self, call_id: str) -> OpenCall:
        return next(call for call in self.calls if call.id == call_id)

    def _add_user(self, parts: list[Part]) -> None:
        # A paused reply may end in a server call with no result, which nothing but its own continuation can follow.
        self._drop_paused()
        if self.calls:
            self.after_results += parts
        else:
            self.window.add("user", parts)

    def _drop_paused(self) -> None:
        if self.paused:
            self.anchor = None
        self.paused, self.resumption = [], None

    def _received(self, event: ev.Received) -> None:
        received = Input(self.seq, [Part.of(block, self.seq) for block in event.content])
        self._add_user(received.parts)
        text = readable(event.content, self.seq)
        self.words.add(self.seq, event.priority, "user", text)
        self.index.note(text, SAID, self.steps, self.seq)
        if not self.task and event.priority < 4:  # a greeting is not the task
            self.task = received
        if not (event.steering and self.turn.running):
            self.current, self.container = received, None
            self.turn = Turn(running=True, input_id=event.input_id, tool_choice=event.tool_choice)

    def _anchor(self, model: str, tokens: int) -> None:
        guess, bound = self.guess()
        self.anchor = Anchor(model, tokens, guess, bound)
        self.scale = min(3.5, max(0.6, tokens / guess))

    def _replied(self, event: ev.Replied, at: float) -> None:
        if event.context_tokens:
            self._anchor(event.request.model, event.context_tokens)
        self.cache.replied(event, at)
        self.steps += 1
        self.turn.steps += 1
        self.turn.model = event.model
        self.stale_token_steps += event.request.stale_tokens
        if event.fate == "discarded":
            self._drop_paused()
            return
        self.container = event.container
        parts = [Part.of(block, self.seq) for block in event.content]
        if parts:  # hidden thinking takes room that its bytes may not show
            parts[0].bound += event.spend.output
        if event.fate == "paused":
            self.paused += parts
            self.resumption = resumption_token(event.stop_details)
            return
        content = [*(part.block() for part in self.paused), *event.content]
        self.window.add("assistant", self.paused + parts)
        self.paused, self.resumption = [], None
        self.calls = [OpenCall(b["id"], b["name"], b["input"], self.seq) for b in content if b["type"] == "tool_use"]
        self.turn.has_replied = True
        self.turn.answer = text_of(content)
        self.index.note(self.turn.answer, SAID, self.steps, self.seq)
        if self.calls:
            self.index.note(" ".join(leaves([call.arguments for call in self.calls])), USED, self.steps, self.seq)
        else:
            self.words.add(self.seq, 3, "you", inert(self.turn.answer))
        if any(part.type == "compaction" for part in parts):  # the server now ignores all that came before
            self.facts.unsaid.update(dict.fromkeys(self.facts.current, "set"))
            self.anchor = None

    def _tool_finished(self, event: ev.ToolFinished) -> None:
        call = self.call(event.call_id)
        result: Block = {"type": "tool_result", "tool_use_id": call.id, "content": event.content}
        call.result = Part.of(result | {"is_error": True} if event.error else result, self.seq)
        call.failed = bool(event.error)
        text = readable(event.content, self.seq)
        if event.priority < 4:
            self.index.note(text, SEEN, self.steps, self.seq)
            if isinstance(event.original, str) and CUT_TAG in text:  # not the fields that `keep` left out on purpose
                self.index.note(event.original[:INDEXED_CHARS], SEEN, self.steps)
        if not event.error:
            self.words.add(self.seq, event.priority, f"result of {call.name}", text)
        if event.effect:
            arguments = shorten(to_json(map_strings(call.arguments, lambda text: shorten(text, 80))), 240)
            outcome = shorten(" ".join(text.split()), 80) if event.effect == "done" else "OUTCOME UNKNOWN"
            self.words.add_action(self.seq, f"{call.name} {arguments} -> {outcome}")
        if all(call.result for call in self.calls):
            self.window.add("user", [call.result for call in self.calls if call.result] + self.after_results)
            self.calls, self.after_results = [], []

    def _folded(self, event: ev.Folded) -> None:
        kept = Window(self.window.messages[event.cut :])
        if event.carry:
            self.kept_from = event.left[1] + 1
            self.words.forget(self.kept_from, set(event.carried))
            carry = list(self._carry_parts(event.carry))
            if event.block:  # it must come first, so the carry-over follows the newest user turn
                kept = Window([Message("assistant", [Part.of(event.block, self.seq, True)]), *kept.messages])
                kept.add("user", carry)
            else:
                kept = Window([Message("user", carry), *kept.messages])
            self.summary = event.block["content"] if event.block else event.summary
            self.facts.unsaid.clear()
            self.folds += 1
            self.stale_token_steps = self.failed_summaries = self.summary_after_step = 0
        self._edit(kept, keep_thinking=event.keeps_thinking)
        self.cache.folded()

    def _carry_parts(self, carry: list[Block | int]) -> Iterable[Part]:
        inputs = {held.seq: held for held in (self.task, self.current) if held}
        for item in carry:
            if isinstance(item, int):
                yield from (msgspec.structs.replace(part, carried=True) for part in inputs[item].parts)
            else:
                yield Part.of(item, self.seq, carried=True)

    def _media_dropped(self, seqs: set[int]) -> None:
        for held in (self.task, self.current):
            if held and held.seq in seqs:
                held.parts = Window([Message("user", held.parts)]).without_media(seqs).messages[0].parts
        self._edit(self.window.without_media(seqs))
        self.folds += 1
        self.cache.folded()

    def _withdraw(self, event: ev.BlockWithdrawn) -> None:
        refused = self.window.messages[event.message].parts[event.block]
        note = f'{CUT_TAG}>content that the API refused; recall ref "{refused.seq}"</longwatch:cut>'
        block = refused.block() | {"content": note} if refused.type == "tool_result" else text_block(note)
        stand_in = Part.of(block, refused.seq, refused.carried)

        def without(parts: list[Part]) -> list[Part]:
            return [stand_in if part.wire == refused.wire else part for part in parts]

        if self.task:
            self.task.parts = without(self.task.parts)
        self._edit(Window([Message(message.role, without(message.parts)) for message in self.window.messages]))
        self.cache.folded()

    def _edit(self, window: Window, keep_thinking: bool = False, keep_open_turn: bool = True) -> None:
        """Replace the history, which unbinds the thinking in it unless the server vouches for the change."""
        if not keep_thinking:
            if any(map(cites_by_index, window.parts())):
                window = window.without_citations()
            window = window.without_thinking(keep=window.open_turn() if keep_open_turn else None)
            self.stale_thinking_seq = max((p.seq for p in window.parts() if p.type in THINKING_TYPES), default=0)
        elif all(part.seq != self.stale_thinking_seq for part in window.parts()):
            self.stale_thinking_seq = 0
        self._drop_paused()
        self.window, self.anchor = window, None
