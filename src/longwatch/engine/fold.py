"""Carry out a fold: get a summary if one can be had, build the carry-over, and commit both as one event."""

import dataclasses
from typing import Literal

from longwatch.context import carry
from longwatch.context.folds import Plan, Stale
from longwatch.context.media import UNBOUNDED
from longwatch.context.request import Request, measure, render
from longwatch.context.summary import asking, read_summary, summary_request
from longwatch.context.window import BYTES_PER_TOKEN, Size, cites_by_index
from longwatch.engine.budget import reserve
from longwatch.engine.effects import Flow
from longwatch.engine.log import Log
from longwatch.engine.setup import Setup, Stopped
from longwatch.engine.shape import shape_request
from longwatch.journal.events import Block, Folded, Spend, SummaryFailed
from longwatch.model.faults import CALL_ERRORS, classify
from longwatch.model.stream import Accumulator
from longwatch.model.table import Spec
from longwatch.model.transport import COUNT_TOKENS, MESSAGES, Http

_SUMMARY_MAX_TOKENS = 16_000  # thinking spends it too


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
    content, carried = carry.build(state, plan.cut, plan.room, text, block["content"] if block else "")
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
    server = spec.compaction and spec.id not in setup.catalog.cannot_compact
    server = server and setup.context.summary == "auto" and not setup.context.compact_at_tokens
    server = server and state.window.starts_with_summary == state.window.summary_is_signed  # the kinds do not mix
    try:
        tokens = yield from _summary_tokens(log, setup, spec, plan.cut)
        max_tokens = yield from _output_room(log, setup, spec, tokens)
    except Stopped as stopped:
        log.add(SummaryFailed(stopped.failure.message))
        return None, None
    shape = shape_request(state, setup, spec, max_tokens, Stale(), now)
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
        unsupported = fault.reason == "invalid_request"  # this account or proxy may not have compaction
    else:
        spend = setup.catalog.bill(spec, http.result)
        try:
            return read_summary(http.result, server, int(plan.room.summary * BYTES_PER_TOKEN)), spend
        except ValueError as error:
            log.add(SummaryFailed(str(error), spend))
        # A compaction that fails has no content. A server that ignores the parameter gives an ordinary reply.
        unsupported = any(block["type"] in ("text", "tool_use") for block in http.result["content"])
    if not (server and unsupported):
        return None, None
    summary, own_spend = yield from _summarise(log, setup, dataclasses.replace(spec, compaction=False), plan)
    if summary:
        setup.catalog.cannot_compact.add(spec.id)
    return summary, own_spend


def count_tokens(log: Log, setup: Setup, spec: Spec, request: Request) -> Flow[int | None]:
    """None if the API will not say. Counting is a help, and an overflow is recovered from without it."""
    # Counting refuses a file that is only named, by URL or by id.
    if spec.id in setup.catalog.cannot_count or any(part.bound >= UNBOUNDED for part in log.state.window.parts()):
        return None
    http = Http(COUNT_TOKENS, request.body, request.betas, silence_seconds=30)
    log.commit()
    try:
        yield http
    except CALL_ERRORS as error:
        if classify(error, log.clock.now()).reason in ("not_found", "permission"):
            setup.catalog.cannot_count.add(spec.id)
        return None
    counted = http.result if isinstance(http.result, dict) else {}
    return counted.get("input_tokens") or counted.get("inputTokens")  # the second is Bedrock's


def _summary_tokens(log: Log, setup: Setup, spec: Spec, cut: int) -> Flow[int]:
    """The size of the summary call's prompt. Raises Stopped if it has too many bytes or images to be sent."""
    state, limits = log.state, setup.limits(spec)
    assert state.prefix
    messages = asking(state.window.messages[:cut])
    leaving = Size().add(part for message in messages for part in message.parts)
    if leaving.bytes > limits.max_bytes or leaving.media > limits.max_media:
        raise Stopped("context_overflow", "The steps that are leaving have too many bytes or images to summarise.")
    tokens = round((state.prefix.tokens + leaving.tokens) * state.scale)
    bound = state.prefix.bound + leaving.bound
    if "context_management" not in state.prefix.config.options:  # else the last size left out what was cleared
        bound = min(bound, measure(state, spec.id).bound + messages[-1].size.bound)
    if bound > limits.budget:
        shape = shape_request(state, setup, spec, limits.max_tokens, Stale(), log.clock.now())
        shape.markers, shape.overrides["context_management"] = [], None
        request = render(state, shape, counting=True, messages=messages)
        tokens = (yield from count_tokens(log, setup, spec, request)) or tokens
    return tokens


def _output_room(log: Log, setup: Setup, spec: Spec, tokens: int) -> Flow[int]:
    """Raises Stopped if the summary call would itself overflow, or pass the budget."""
    room = min(spec.max_output, spec.window - tokens)
    thinking = setup.thinking_budget(spec)
    if room < thinking + min(carry.SUMMARY_TOKENS, spec.window // 20):
        raise Stopped(
            "context_overflow", f"The steps that are leaving do not fit {spec.id}, so it cannot summarise them."
        )
    wanted = min(room, max(_SUMMARY_MAX_TOKENS, setup.limits(spec).max_tokens))
    return (yield from reserve(log, setup.budget, spec, tokens, "5m", wanted, thinking))
