"""A session's state: a function of its events, updated one event at a time.

Everything here is bounded by the window or by a cap, never by the length of the history.
"""

import zlib
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct, field

from longwatch.context.cache import CacheState
from longwatch.context.content import readable
from longwatch.context.facts import Facts
from longwatch.context.index import SAID, SEEN, USED, Index
from longwatch.context.oversight import Oversight
from longwatch.context.prefix import Prefix
from longwatch.context.trim import CUT_TAG, INDEXED_CHARS
from longwatch.context.window import SYSTEM_MESSAGE, Message, Part, Window, cites_by_index, text_block
from longwatch.context.words import Words
from longwatch.journal import events as ev
from longwatch.journal.events import Block, Spend
from longwatch.model.stops import THINKING_TYPES, resumption_token, text_of
from longwatch.text import inert, leaves, map_strings, shorten, to_json

_MOST_INSTRUCTIONS = 50


class Input(Struct, array_like=True):
    seq: int
    parts: list[Part]


class OpenCall(Struct):
    id: str
    name: str
    arguments: Any
    seq: int  # of the event that made it
    actor: ev.Actor | None = None
    approval: ev.Item | None = None  # for a call that was held, and now runs apart from its tool_use
    outside: bool = False  # made by someone else's loop
    effect: tuple[str, str] | None = None  # its row in the ledger, once the intent is on record
    keyed: bool = False
    retries: int = 0
    in_doubt: bool = False  # an earlier attempt may have run
    finished: bool = False
    failed: bool = False
    result: Part | None = None

    @property
    def first_id(self) -> str:
        return (self.approval and self.approval.call_id) or self.id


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
    at: float = 0.0  # when that event was written
    prefix: Prefix | None = None
    window: Window = field(default_factory=Window)
    facts: Facts = field(default_factory=Facts)
    words: Words = field(default_factory=Words)
    index: Index = field(default_factory=Index)
    cache: CacheState = field(default_factory=CacheState)
    turn: Turn = field(default_factory=Turn)
    task: Input | None = None
    current: Input | None = None
    oversight: Oversight = field(default_factory=Oversight)
    calls: list[OpenCall] = []
    outside: list[OpenCall] = []  # of guarded tools
    thread: tuple[str, int] | None = None  # the reply up to which the server holds the window, and its length then
    folded_at_step: int = 0
    deferred: list[OpenCall] = []  # approved, and yet to be run
    settled: dict[str, int] = {}  # effects found to have happened since the last reply, and at which event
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
        if self.turn.running:
            return "running"
        if self.oversight.holder:
            return "handed_off"
        if any(item.kind != "handoff" for item in self.oversight.pending.values()):
            return "waiting"
        if self.turn.ended and self.turn.ended.status == "handed_off":  # and handed back since
            return "answered"
        return self.turn.ended.status if self.turn.ended else "new"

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
        self.seq, self.at, event = record
        match event:
            case ev.Replied():
                self._replied(event, self.at)
            case ev.ToolStarted():
                call = self.call(event.call_id)
                call.effect, call.keyed = (event.match, event.effect_id), event.keyed
            case ev.ToolRetried():
                call = self.call(event.call_id)
                call.retries, call.in_doubt = call.retries + 1, event.may_have_run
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
                same = self.prefix and self.prefix.same_as(event)
                self.cache.configured(self.prefix.config if self.prefix else None, event)
                self.prefix, self.anchor = Prefix(event), None
                self.thread = self.thread if same else None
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
            case ev.Identified():
                self.oversight.identified(event)
            case ev.ClausesFound():
                self.oversight.found(event.clauses, self.steps)
            case ev.EscalationAsked():
                self.oversight.asked = None if self.oversight.holder else event
            case ev.Opened():
                self.oversight.opened(event.item)
            case ev.Decided():
                self._decided(event)
            case ev.Called():
                self._called(event)
            case ev.Imported():
                self._imported(event)
            case ev.Instructed():
                self._add_user([Part.of_system(event.message, self.seq)])
            case ev.Branched():
                self.spend, self.turn.spend, self.thread = Spend(), Spend(), None
            case ev.ThreadLost():
                self.thread = None
            case ev.Delegated():
                self.oversight.delegated(event)
            case ev.Resumed():
                self.turn.running, self.turn.ended = True, None
            case ev.Ended():
                self.turn.running, self.turn.ended = False, event
        if spend := getattr(event, "spend", None):
            self.spend += spend
            self.turn.spend += spend

    def call(self, call_id: str) -> OpenCall:
        return next(call for call in (*self.calls, *self.deferred, *self.outside) if call.id == call_id)

    def _decided(self, event: ev.Decided) -> None:
        item = self.oversight.decided(event)
        if item.tool and event.verdict == "approved":
            arguments = item.arguments if event.arguments is None else event.arguments
            self.deferred.append(OpenCall(item.id, item.tool, arguments, self.seq, item.actor, approval=item))
        elif item.tool:
            if item.match and event.verdict == "done":
                self.settled[item.match] = self.seq
            self.words.add_action(self.seq, f"{_brief(item.tool, item.arguments)} -> settled: {event.verdict}")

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
        self.oversight.heard(event.content)
        if not (event.steering and self.turn.running):
            self.current, self.container = received, None
            self.oversight.new_turn(event.actor, mid_step=bool(self.calls))
            self.turn = Turn(running=True, input_id=event.input_id, tool_choice=event.tool_choice)

    def _anchor(self, model: str, tokens: int) -> None:
        guess, bound = self.guess()
        self.anchor = Anchor(model, tokens, guess, bound)
        self.scale = min(3.5, max(0.6, tokens / guess))

    def _replied(self, event: ev.Replied, at: float) -> None:
        if event.context_tokens:
            self._anchor(event.request.model, event.context_tokens)
        self.cache.replied(event, at)
        self.oversight.unanswered, self.oversight.news = [], False
        self.settled.clear()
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
            self.resumption, self.thread = resumption_token(event.stop_details), None
            return
        self._add_reply(event.content, parts)
        self.thread = (event.message_id, len(self.window.messages))

    def _imported(self, event: ev.Imported) -> None:
        self._drop_paused()
        self.thread = None
        if event.replaces:
            self.window, self.calls = Window(self.window.messages[:-1]), []
        content = event.content
        if not self.window.messages and content and content[0]["type"] == "compaction":  # the caller's own summary
            self.window = Window([Message("assistant", [Part.of(content[0], self.seq, True)])])
            self.summary, content = content[0].get("content") or "", content[1:]
        parts = [Part.of(block, self.seq) for block in content]
        if event.unfinished:
            self.paused = parts
        elif parts:
            self.steps += not event.replaces
            self._add_reply(content, parts)

    def _called(self, event: ev.Called) -> None:
        self.oversight.signed_in(event.actor)
        if approved := next((call for call in self.deferred if call.id == event.call_id), None):
            approved.outside = True
            return
        # A read-only call whose process died is never answered, and must not stay for good.
        self.outside = [call for n, call in enumerate(self.outside) if call.effect or n >= len(self.outside) - 1_000]
        self.outside.append(OpenCall(event.call_id, event.name, event.arguments, self.seq, event.actor, outside=True))

    def _add_reply(self, blocks: list[Block], parts: list[Part]) -> None:
        content = [*(part.block() for part in self.paused), *blocks]
        self.window.add("assistant", self.paused + parts)
        self.paused, self.resumption = [], None
        self.calls = [
            OpenCall(b["id"], b["name"], b["input"], self.seq, self.oversight.actor)
            for b in content
            if b["type"] == "tool_use"
        ]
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
        call.finished, call.failed = True, bool(event.error)
        content = msgspec.json.encode([call.name, call.arguments, event.original or event.content])
        self.oversight.tool_finished(event, zlib.crc32(content))
        if call.outside:  # the caller's own history has the result
            (self.deferred if call.approval else self.outside).remove(call)
            return
        text = readable(event.content, self.seq)
        if event.priority < 4:
            self.index.note(text, SEEN, self.steps, self.seq)
            if isinstance(event.original, str) and CUT_TAG in text:  # not the fields that `keep` left out on purpose
                self.index.note(event.original[:INDEXED_CHARS], SEEN, self.steps)
        if not event.error:
            self.words.add(self.seq, event.priority, f"result of {call.name}", text)
        if event.effect:
            done = "done, once approved" if call.approval else shorten(" ".join(text.split()), 80)
            outcome = done if event.effect == "done" else "OUTCOME UNKNOWN"
            self.words.add_action(self.seq, f"{_brief(call.name, call.arguments)} -> {outcome}")
        if call.approval:
            self.deferred.remove(call)
            blocks = [text_block(event.content)] if isinstance(event.content, str) else event.content
            self._add_user([Part.of(block, self.seq) for block in blocks])
            return
        result: Block = {"type": "tool_result", "tool_use_id": call.id, "content": event.content, **event.fields}
        call.result = Part.of(result | {"is_error": True} if event.error else result, self.seq)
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
            # A summary has no operator's authority, so the caller's standing instructions are said again.
            left = (part for message in self.window.messages[: event.cut] for part in message.parts)
            standing = {p.wire: p for p in left if p.type == SYSTEM_MESSAGE and "clear_at" not in p.block()}
            kept.add("user", list(standing.values())[-_MOST_INSTRUCTIONS:])
            self.folded_at_step = self.steps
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
        self.window, self.anchor, self.thread = window, None, None


def _brief(tool: str, arguments: Any) -> str:
    return f"{tool} {shorten(to_json(map_strings(arguments, lambda text: shorten(text, 80))), 240)}"
