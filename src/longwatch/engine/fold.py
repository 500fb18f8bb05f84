"""Carry out a fold: get a summary if one can be had, build the carry-over, and commit both as one event."""

import dataclasses
from typing import Literal

from longwatch.context import carry
from longwatch.context.folds import Plan, Stale
from longwatch.context.request import measure
from longwatch.context.state import State
from longwatch.context.summary import read_summary, summary_request
from longwatch.context.window import BYTES_PER_TOKEN, Size, cites_by_index
from longwatch.engine.effects import Flow
from longwatch.engine.log import Log
from longwatch.engine.setup import Setup, Stopped
from longwatch.engine.shape import shape_request
from longwatch.journal.events import Block, Folded, Spend, SummaryFailed
from longwatch.model.faults import CALL_ERRORS, classify
from longwatch.model.stream import Accumulator
from longwatch.model.table import Spec
from longwatch.model.transport import MESSAGES, Http

_SUMMARY_MAX_TOKENS = 16_000  # thinking spends it too
_INSTRUCTION_TOKENS = 300


def fold(log: Log, setup: Setup, spec: Spec, plan: Plan, summarise: bool = True) -> Flow[None]:
    """A bad summary changes nothing, unless the plan is required: then the carry-over alone shrinks the request."""
    summary, spend = (yield from _summarise(log, setup, spec, plan)) if summarise else (None, None)
    if summary or plan.required:
        commit_fold(log, setup, spec, plan, summary, spend)


def commit_fold(
    log: Log, setup: Setup, spec: Spec, plan: Plan, summary: Block | str | None, spend: Spend | None = None
) -> None:
    state = log.state
    assert state.prefix
    block = summary if isinstance(summary, dict) else None
    text = "" if block else str(summary or state.summary)
    content, carried = carry.build(state, plan.cut, plan.room, text)
    kept = [part for message in state.window.messages[plan.cut :] for part in message.parts]
    method: Literal["compaction", "summary", "carry_over"] = (
        "compaction" if block else "summary" if summary else "carry_over"
    )
    event = Folded(
        reason=plan.reason,
        method=method,
        cut=plan.cut,
        left=(state.kept_from, carry.first_kept_seq(state, plan.cut) - 1),
        carry=content,
        tokens_before=measure(state, spec.id).tokens,
        tokens_after=0,
        block=block,
        summary=text,
        keeps_thinking=(
            bool(block and "signature" in block)
            and state.prefix.same_as(setup.config)
            and not state.stale_thinking
            and not any(map(cites_by_index, kept))
        ),
        carried=carried,
        spend=spend,
    )
    log.add(event)
    if state.prefix.config != setup.config:
        log.add(setup.config)
    event.tokens_after = measure(state, spec.id).tokens  # the event is not encoded until it is committed


def _summarise(log: Log, setup: Setup, spec: Spec, plan: Plan) -> Flow[tuple[Block | str | None, Spend | None]]:
    state, now = log.state, log.clock.now()
    limits = setup.limits(spec)
    server = spec.compaction and spec.id not in setup.catalog.cannot_compact
    server = server and setup.context.summary == "auto" and not setup.context.compact_at_tokens
    try:
        max_tokens = _output_room(state, setup, spec, plan.cut)
    except Stopped as stopped:
        log.add(SummaryFailed(stopped.failure.message))
        return None, None
    shape = shape_request(
        state, setup, spec, min(max_tokens, max(_SUMMARY_MAX_TOKENS, limits.max_tokens)), Stale(), now
    )
    cold = state.cache.is_cold(spec.id, now)
    request = summary_request(state, shape, plan.cut, server, cold, plan.room.summary)
    stream = Accumulator()
    http = Http(MESSAGES, request.body, request.betas, stream, setup.retry.stall_seconds)
    log.commit()
    try:
        yield http
    except CALL_ERRORS as error:
        fault = classify(error, log.clock.now())
        log.add(SummaryFailed(fault.message, setup.catalog.bill(spec, stream.message) if stream.message else None))
        if server and fault.reason == "invalid_request":  # this account or proxy may not have compaction
            own = dataclasses.replace(spec, compaction=False)
            summary, spend = yield from _summarise(log, setup, own, plan)
            if summary:
                setup.catalog.cannot_compact.add(spec.id)
            return summary, spend
        return None, None
    spend = setup.catalog.bill(spec, http.result)
    try:
        return read_summary(http.result, server, int(plan.room.summary * BYTES_PER_TOKEN)), spend
    except ValueError as error:
        log.add(SummaryFailed(str(error), spend))
        return None, None


def _output_room(state: State, setup: Setup, spec: Spec, cut: int) -> int:
    """Raises Stopped if the summary call would itself overflow, or pass the budget."""
    assert state.prefix
    leaving = Size().add(part for message in state.window.messages[:cut] for part in message.parts)
    tokens = round((state.prefix.tokens + leaving.tokens) * state.scale) + _INSTRUCTION_TOKENS
    room = min(spec.max_output, spec.window - tokens)
    if room < min(carry.SUMMARY_TOKENS, spec.window // 20):
        raise Stopped(
            "context_overflow", f"The steps that are leaving do not fit {spec.id}, so it cannot summarise them."
        )
    return setup.budget.output_allowed(state.spend, spec, tokens, "5m", room)
