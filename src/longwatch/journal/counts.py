"""What a session's events add to the metrics. Counts outlive erasure, so they hold no text from a conversation."""

import math
from collections import defaultdict

from msgspec import Struct

from longwatch.journal import events as ev

HOUR = 3_600
BOOKKEEPING = frozenset({"recall", "note", "escalate_to_human"})  # calls that are no attempt at the case
_LATENCY_RATIO = 1.04  # between neighbouring buckets, so a percentile is within 2%

Key = tuple[int, str, str]  # hour, model, prompt version
Counts = dict[str, float]

# Results, the largest events by far, are not among them.
KINDS = (
    *("configured", "received", "resumed", "replied", "attempt_failed", "called", "gated", "clauses_found"),
    *("opened", "decided", "consulted", "folded", "summary_failed", "delegated", "branched", "ended"),
)


class Position(Struct, omit_defaults=True):
    """What counting must remember of a session's earlier events."""

    model: str = ""
    version: str = ""
    is_child: bool = False
    has_gates: bool = False  # the middleware's conversations have none: their calls are counted where they are guarded
    began: float | None = None  # the run under way
    called_in: list[str] = []  # the kinds of item that it has opened
    open_items: list[str] = []


def latency_of(bucket: int) -> float:
    return _LATENCY_RATIO**bucket


class Counter:
    def __init__(self, position: Position) -> None:
        self.position = position
        self.counts: defaultdict[Key, Counts] = defaultdict(dict)
        self.silences: list[tuple[int, Key, str]] = []  # a topic may be the customer's words, so these are erased

    def key(self, at: float) -> Key:
        return int(at // HOUR), self.position.model, self.position.version

    def add(self, at: float, name: str, amount: float = 1) -> None:
        if amount:
            counts = self.counts[self.key(at)]
            counts[name] = counts.get(name, 0) + amount

    def apply(self, record: ev.Record) -> None:
        (seq, at, event), here = record, self.position
        match event:
            case ev.Configured():
                here.version = event.prompt_version or ""
            case ev.Received() if here.began is None or not event.steering:
                here.began, here.called_in, here.has_gates = at, [], bool(event.input_id)
            case ev.Resumed() if here.began is None:
                here.began, here.called_in = at, []
            case ev.Replied():
                here.model = event.request.model
                self.add(at, "steps")
                if here.has_gates and event.fate != "discarded":
                    names = [block["name"] for block in event.content if block["type"] == "tool_use"]
                    self.add(at, "calls", sum(name not in BOOKKEEPING for name in names))
            case ev.AttemptFailed():
                here.model = event.model
            case ev.Called():
                self.add(at, "calls")
            case ev.Gated() if event.verdict == "repeat":
                self.add(at, "repeats")
            case ev.Gated() if event.name not in BOOKKEEPING:
                self.add(at, "blocked")
            case ev.ClausesFound():
                silent = {clause.id[:200] for clause in event.clauses if clause.ruling == "silent"}
                self.silences += [(seq, self.key(at), clause) for clause in sorted(silent)]
            case ev.Opened() if event.item.id not in here.open_items:  # otherwise it replaces one
                item = event.item
                here.open_items.append(item.id)
                if item.handoff:
                    self.add(at, f"trigger:{item.handoff.trigger}")
                here.called_in.append(item.kind)
            case ev.Decided() if event.item_id in here.open_items:
                here.open_items.remove(event.item_id)
            case ev.Delegated():
                here.is_child = True
            case ev.Branched():  # all before it was counted in the session that it is a copy of
                self.counts.clear()
                self.silences.clear()
                here.began = None
            case ev.Ended():
                self._ended(at, event)
        if spend := getattr(event, "spend", None):
            self.add(at, "prompt_tokens", spend.prompt_tokens)
            self.add(at, "cached_tokens", spend.cache_read)
            self.add(at, "output_tokens", spend.output)
            self.add(at, *(("unpriced", 1) if spend.usd is None else ("usd", spend.usd)))

    def _ended(self, at: float, event: ev.Ended) -> None:
        here = self.position
        began, called_in = here.began, here.called_in
        here.began, here.called_in = None, []
        # A subagent's run is a part of its parent's, and a message to the person who holds the case is no run.
        if here.is_child or (event.status == "handed_off" and "handoff" not in called_in):
            return
        outcome: str = event.status
        if event.degraded_text:
            outcome = "degraded"
        elif outcome == "answered" and {"approval", "unknown_effect"} & set(called_in):
            outcome = "waiting"
        self.add(at, f"outcome:{outcome}")
        if event.error:
            self.add(at, f"failure:{event.error.reason}")
        if began is not None:
            self.add(at, f"latency:{round(math.log(max(at - began, 0.001), _LATENCY_RATIO))}")


def merge(into: Counts, more: Counts) -> None:
    for name, amount in more.items():
        into[name] = into.get(name, 0) + amount
