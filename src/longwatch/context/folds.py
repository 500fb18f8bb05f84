"""When to fold, and where to cut.

Tokens before the floor of recent steps cost a cache read on every step. A fold costs one summary and one rewrite
of what stays. Folding when the first has added up to the second is never worse than twice the best choice made
with hindsight, whenever the session ends.
"""

from dataclasses import dataclass
from itertools import accumulate

from longwatch.context.cache import write_price
from longwatch.context.carry import SUMMARY_TOKENS, Room, first_kept_seq, tokens_of
from longwatch.context.settings import Context, Limits
from longwatch.context.state import State
from longwatch.context.window import BYTES_PER_TOKEN
from longwatch.model.prices import Prices

_CARRY_FRAME_TOKENS = 200


class NoRoom(Exception):
    """What may never leave the window is already too much for it."""


@dataclass(frozen=True)
class Plan:
    reason: str
    cut: int
    room: Room
    required: bool  # goes ahead even without a summary


@dataclass(frozen=True)
class Stale:
    """What lies before the floor of recent steps."""

    cut: int | None = None
    leaving: float = 0.0
    kept: float = 0.0
    carry: float = 0.0  # what we expect to replace it

    @property
    def tokens(self) -> int:
        return max(0, round(self.leaving - self.carry))


def find_stale(state: State, context: Context) -> Stale:
    messages, steps, kept, carried = state.window.messages, 0, 0.0, 0.0
    floor = context.keep_tokens / state.scale
    if state.window.size.tokens < floor:
        return Stale()
    for cut in range(len(messages) - 1, 0, -1):
        size = (message := messages[cut]).size
        kept += size.tokens
        carried += size.carried
        if message.role == "assistant" and messages[cut - 1].role == "user":
            steps += 1
            if kept - carried >= floor and steps >= context.keep_steps:
                kept *= state.scale
                leaving = state.window.size.tokens * state.scale - kept
                index = min(context.index_tokens, state.index.chars / BYTES_PER_TOKEN * state.scale)
                capped = index + context.actions_tokens + context.words_tokens // 4
                task = 0.0 if state.task == state.current else min(tokens_of(state.task), context.task_tokens)
                return Stale(cut, leaving, kept, _held(state, cut) + SUMMARY_TOKENS + task + capped)
    return Stale()


def _held(state: State, cut: int) -> float:
    """What a carry-over has to repeat in full."""
    current = state.current if state.current and state.current.seq < first_kept_seq(state, cut) else None
    return (tokens_of(current) + state.facts.chars / BYTES_PER_TOKEN + _CARRY_FRAME_TOKENS) * state.scale


def _prefix_tokens(state: State) -> float:
    return state.prefix.tokens * state.scale if state.prefix else 0.0


def room_for(state: State, context: Context, budget: float) -> Room:
    free = budget - _prefix_tokens(state) - _held(state, len(state.window.messages))
    return Room.within(context, free * 0.3)


def worth_folding(
    state: State,
    stale: Stale,
    context: Context,
    limits: Limits,
    tokens: int,
    prices: Prices,
    ttl: str | None,
    cold: bool,
) -> Plan | None:
    """A fold that the request does not need in order to fit."""
    if context.fold != "priced" or context.compact_at_tokens or not stale.cut or not stale.tokens or state.paused:
        return None
    room = room_for(state, context, limits.budget)
    # A floor that is itself above the ceiling must not cause a fold on every step.
    least = limits.ceiling // 10 if tokens - stale.tokens <= limits.ceiling else tokens // 4
    if tokens > limits.ceiling and stale.tokens > least:
        return Plan("ceiling", stale.cut, room, required=state.failed_summaries > 0)
    if state.steps < state.summary_after_step:
        return None
    rate = prices.at(tokens)
    write = write_price(rate, ttl)
    read = rate.cache_read if ttl else rate.input
    cost = SUMMARY_TOKENS * rate.output + stale.carry * write
    if cold:  # all of it would be written again; the summary call reads the old part once instead
        cost += (stale.leaving + _prefix_tokens(state)) * rate.input - stale.leaving * write
    else:
        cost += _prefix_tokens(state) * read + stale.kept * (write - read)
    if (state.stale_token_steps + stale.tokens) * read < cost:
        return None
    return Plan("cold_cache" if cold else "priced", stale.cut, room, required=False)


def make_room(
    state: State, stale: Stale, context: Context, budget: float, squeeze: float = 1.0, reason: str = "full"
) -> Plan:
    """The fold that brings a request under `budget`, giving up the floor only if the window forbids it."""
    messages = state.window.messages
    prefix = _prefix_tokens(state)
    if (least := prefix + _held(state, len(messages))) > budget:
        raise NoRoom(
            f"The system prompt and tools (about {prefix:,.0f} tokens), with the current message and the facts "
            f"(about {least - prefix:,.0f}), exceed the {budget:,.0f} tokens that this model has room for."
        )
    budget = least + (budget - least) * squeeze
    room = room_for(state, context, budget)
    before = [0.0, *accumulate(message.size.tokens * state.scale for message in messages)]

    def size_after(cut: int) -> float:
        return prefix + _held(state, cut) + min(room.total, before[cut] + SUMMARY_TOKENS) + before[-1] - before[cut]

    if stale.cut and size_after(stale.cut) <= budget * 0.9:
        return Plan(reason, stale.cut, room, required=True)
    # Go well below the limit, or the next step would fold again.
    cuts = [cut for cut in state.window.cuts() if cut > (stale.cut or 0)]
    target = least + (budget - least) * 0.65
    cut = next((cut for cut in cuts if size_after(cut) <= target), None)
    if cut is None:
        cut = cuts[-1] if cuts and size_after(cuts[-1]) <= budget else len(messages)
    return Plan(reason, cut, room, required=True)


def media_to_drop(state: State, limits: Limits) -> list[int]:
    """The oldest events with media, enough to be well inside the byte and image limits. Never the current input."""
    size = state.window.size
    if size.bytes <= limits.max_bytes and size.media <= limits.max_media:
        return []
    spare_bytes, spare_media = size.bytes - limits.max_bytes // 2, size.media - limits.max_media // 2
    newest = state.window.messages[-1]
    seqs: dict[int, None] = {}
    for message in state.window.messages:
        if message is newest:  # the model has yet to see these, so only the limit itself takes them
            spare_bytes, spare_media = spare_bytes - limits.max_bytes // 2, spare_media - limits.max_media // 2
        for part in message.parts if message.role == "user" else ():
            if (
                part.media
                and max(spare_bytes, spare_media) > 0
                and not (state.current and part.seq == state.current.seq)
            ):
                seqs[part.seq] = None
                spare_bytes, spare_media = spare_bytes - len(part.wire), spare_media - part.media
    return list(seqs)
