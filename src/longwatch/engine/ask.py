"""Get one reply: fit the request, send it, and climb down the ladder while it fails."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from longwatch.context import citations
from longwatch.context.request import measure, render
from longwatch.context.settings import Limits
from longwatch.context.state import State
from longwatch.engine.budget import reserve
from longwatch.engine.effects import Discarded, Flow, Sleep
from longwatch.engine.fit import fit, state_facts
from longwatch.engine.log import Log
from longwatch.engine.setup import Setup, Stopped
from longwatch.engine.shape import shape_request
from longwatch.journal import events as ev
from longwatch.journal.cooldowns import extend_cooldown, read_cooldowns
from longwatch.model.faults import CALL_ERRORS, Fault, classify
from longwatch.model.prices import context_tokens
from longwatch.model.retry import Ladder
from longwatch.model.stops import THINKING_TYPES, Stop, read_stop, sendable
from longwatch.model.stream import Accumulator, whole
from longwatch.model.table import Spec
from longwatch.model.transport import MESSAGES, Http
from longwatch.text import clean, map_strings

logger = logging.getLogger("longwatch")

_LONGEST_UNSTREAMED_TOKENS = 21_333  # the SDK's own line: a longer reply can outlast an idle connection
_MOST_REPAIRS = 4


@dataclass
class Wish:
    """How this step differs from the usual one."""

    live: bool = False  # someone is reading the stream
    accumulator: Callable[[], Accumulator] = Accumulator
    must_continue: bool = False  # the caller holds the unfinished reply, and will join the next one to it
    max_tokens: int | None = None
    budget: int | None = None  # less than the model's, after it has run out of room
    max_bytes: int | None = None

    def narrow(self, limits: Limits) -> Limits:
        budget, max_bytes = self.budget or limits.budget, self.max_bytes or limits.max_bytes
        return replace(limits, budget=min(limits.budget, budget), max_bytes=min(limits.max_bytes, max_bytes))


@dataclass(frozen=True)
class Reply:
    stop: Stop
    event: ev.Replied
    spec: Spec
    message: dict[str, Any]  # as it came


def ask(log: Log, setup: Setup, wish: Wish) -> Flow[Reply]:
    """The reply has been added to the log, uncommitted. Raises Stopped when there is none to be had."""
    state, catalog = log.state, setup.catalog
    ladder = Ladder(setup.retry, list(catalog.models))
    repairs = 0
    begun = [part.block() for part in state.paused if part.type not in THINKING_TYPES] if wish.must_continue else []
    while True:
        rung = ladder.choose(read_cooldowns(log.store, catalog.platform.endpoint), log.clock.now())
        if isinstance(rung, ev.Failure):
            raise Stopped(rung.reason, rung.message, rung.retry_at)
        model, wait = ladder.models[rung[0]], rung[1]
        if wait or not catalog.known(model):
            log.commit()
        if wait:
            yield Sleep(wait)
        spec = yield from catalog.spec(model)
        limits = wish.narrow(setup.limits(spec, wish.max_tokens))
        state_facts(log, limits)
        stale = yield from fit(log, setup, spec, limits)
        if begun and not state.paused:  # an edit of the history has dropped it
            log.add(ev.Imported(begun, unfinished=True))

        started = log.clock.now()
        shape = shape_request(state, setup, spec, limits.max_tokens, stale, started)
        size = measure(state, model)
        prompt_tokens = min(size.bound, size.tokens * 5 // 4)
        shape.max_tokens = yield from reserve(
            log, setup.budget, spec, prompt_tokens, shape.ttl, shape.max_tokens, setup.thinking_budget(spec)
        )
        # Only a stream can tell a slow reply from a dead one, so a call that has stalled once is streamed.
        stalled = ladder.last is not None and ladder.last.reason == "stalled"
        shape.stream = wish.live or stalled or shape.max_tokens > _LONGEST_UNSTREAMED_TOKENS
        stream = wish.accumulator() if shape.stream else None
        request = render(state, shape, stream=shape.stream)
        http = Http(MESSAGES, *request, stream, setup.retry.stall_seconds if stream else None, wish.live)
        log.commit()
        try:
            yield http
            return _record(log, setup, spec, shape, whole(http.result), started)
        except CALL_ERRORS as error:
            fault = classify(error, log.clock.now())

        spend = catalog.bill(spec, stream.message) if stream and stream.message else None
        log.add(ev.AttemptFailed(model, fault.reason, fault.message, fault.status, fault.request_id, spend))
        logger.info("Session %s: %s from %s", log.session_id, fault.reason, model)
        yield from log.show(Discarded(fault.reason), wish.live and bool(spend))
        if fault.transient:
            extend_cooldown(log.store, catalog.platform.endpoint, model, ladder.failed(model, fault, log.clock.now()))
        elif (repairs := repairs + 1) > _MOST_REPAIRS or not _repair(log, setup, spec, wish, fault, len(request.body)):
            too_big = fault.reason in ("overflow", "too_large")
            raise Stopped("context_overflow" if too_big else fault.reason, fault.message)


def _repair(log: Log, setup: Setup, spec: Spec, wish: Wish, fault: Fault, sent_bytes: int) -> bool:
    """Change a request that was refused. Returns False if there is nothing to change: it is never sent again as is."""
    state = log.state
    match fault.reason:
        case "overflow":
            if fault.window and fault.window < spec.window:
                setup.catalog.learn(spec.id, window=fault.window)
            if fault.tokens:
                log.add(ev.Counted(spec.id, fault.tokens))
            wish.budget = measure(state, spec.id).tokens * 4 // 5
        case "thread_lost" if state.thread:
            log.add(ev.ThreadLost())
        case "too_large":
            wish.max_bytes = min(sent_bytes, state.window.size.bytes) * 2 // 3
        case "thinking_rejected" if any(part.type in THINKING_TYPES for part in state.window.parts()):
            log.add(ev.ThinkingDropped(fault.message, even_open_turn=state.stale_thinking))
        case "media_rejected":
            held = {part.seq for m in state.window.messages if m.role == "user" for part in m.parts if part.media}
            if not (seqs := sorted(held - {state.current.seq if state.current else 0})):
                return False
            log.add(ev.MediaDropped(seqs, fault.message))
        case "invalid_request" if state.paused and not wish.must_continue:  # such as an expired resumption token
            log.add(ev.Told("restart", "<longwatch:note>Your last reply was lost. Begin it again.</longwatch:note>"))
        case "invalid_request" if place := _refused_block(state, fault.message):
            log.add(ev.BlockWithdrawn(*place, fault.message))
        case _:
            return False
    return True


def _refused_block(state: State, message: str) -> tuple[int, int] | None:
    """The block of user content that an error names. The current input is not ours to change: its turn fails."""
    if not (path := re.match(r"messages\.(\d+)\.content\.(\d+)", message)):
        return None
    m, b, messages = int(path[1]), int(path[2]), state.window.messages
    if m >= len(messages) or messages[m].role != "user" or b >= len(messages[m].parts):
        return None
    part = messages[m].parts[b]
    is_plain = part.type == "text" or (part.type == "tool_result" and isinstance(part.block()["content"], str))
    return None if is_plain or (state.current and part.seq == state.current.seq) else (m, b)


def _record(log: Log, setup: Setup, spec: Spec, shape: ev.Shape, message: dict[str, Any], started: float) -> Reply:
    state, now = log.state, log.clock.now()
    content = sendable(message["content"], state.window.call_ids | {part.call_id for part in state.paused})
    stop = read_stop(message, [*(part.block() for part in state.paused), *content])
    event = ev.Replied(
        content=content,
        stop_reason=clean(message["stop_reason"]),
        model=clean(str(message.get("model") or spec.id)),
        request=shape,
        spend=setup.catalog.bill(spec, message),
        context_tokens=context_tokens(message),
        seconds=round(now - started, 3),
        message_id=clean(str(message.get("id") or "")),
        fate="kept" if stop in (Stop.ANSWER, Stop.CALLS) else "paused" if stop is Stop.PAUSE else "discarded",
        stop_details=map_strings(message.get("stop_details"), clean),
        container=(message.get("container") or {}).get("id"),
    )
    if miss := state.cache.diagnose(event, now, spec.prices):
        log.add(miss)
        logger.info("Session %s: cache miss of %d tokens (%s)", log.session_id, miss.tokens, miss.cause)
    cited = citations.resolve(state.window, content) if event.fate != "discarded" else []
    log.add(event)
    if cited:
        log.add(ev.Cited(cited))
    return Reply(stop, event, spec, message)
