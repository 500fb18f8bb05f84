"""Bring the next request within its model's limits, by the gentlest means that will do."""

import msgspec

from longwatch.context import folds
from longwatch.context.folds import NoRoom, Plan, Stale
from longwatch.context.request import Measure, measure, render
from longwatch.context.settings import Limits
from longwatch.engine.effects import Flow
from longwatch.engine.fold import count_tokens, fold
from longwatch.engine.log import Log
from longwatch.engine.setup import Setup, Stopped
from longwatch.engine.shape import choose_ttl, shape_request
from longwatch.journal.events import Counted, Folded, MediaDropped, Told, Unpinned
from longwatch.model.prices import USUAL_RATIOS
from longwatch.model.table import Spec

_ROUNDS = 6
_UNCOUNTED_MARGIN = 1.1


def state_facts(log: Log, limits: Limits) -> None:
    """Tell the model what has changed since it last saw the facts."""
    state = log.state
    if leaving := state.facts.excess(limits.facts_chars):
        log.add(Unpinned(leaving, "full"))
    if state.facts.unsaid and not state.paused:
        log.add(Told("facts", state.facts.changes()))


def fit(log: Log, setup: Setup, spec: Spec, limits: Limits) -> Flow[Stale]:
    """Returns what the next fold would take, since the request marks that place in the cache."""
    state, context = log.state, setup.context
    yield from _configure(log, setup, spec, limits)
    if state.window.starts_with_summary and (
        not spec.compaction or (context.compact_at_tokens and state.window.summary_is_signed)
    ):
        # This request cannot take the server's block, so its text moves into a carry-over.
        yield from fold(log, setup, spec, Plan("model", 1, folds.room_for(state, context, limits.budget), True), False)

    for attempt in range(_ROUNDS):
        if seqs := folds.media_to_drop(state, limits):
            log.add(MediaDropped(seqs, "The request had too many bytes, images or pages."))
            if state.prefix and state.prefix.config != setup.config:  # an agent without tools now needs `recall`
                log.add(setup.config)
        stale = folds.find_stale(state, context)
        if state.window.size.media > limits.max_media:
            yield from fold(log, setup, spec, _media_plan(log, setup, limits))
            continue
        size = yield from _size(log, setup, spec, limits)
        budget = _budget(log, limits, size)
        if size.tokens <= budget:
            now = log.clock.now()
            ttl, cold = choose_ttl(state, setup, spec, now), state.cache.is_cold(spec.id, now)
            prices = spec.prices or USUAL_RATIOS
            plan = folds.worth_folding(state, stale, context, limits, size.tokens, prices, ttl, cold)
            if attempt or not plan:
                return stale
        else:
            try:
                # The estimate fell short if there is a second round, so aim lower each time.
                plan = folds.make_room(state, stale, context, budget, squeeze=0.75**attempt)
            except NoRoom as error:
                raise Stopped("context_overflow", str(error)) from None
        yield from fold(log, setup, spec, plan, summarise=not attempt)
    raise Stopped("context_overflow", f"The request does not fit {spec.id} even with all earlier steps folded.")


def _media_plan(log: Log, setup: Setup, limits: Limits) -> Plan:
    """Files that a server tool fetched are part of a reply, which cannot be edited, so only a fold takes them."""
    state = log.state
    held = sum(part.media for part in state.current.parts) if state.current else 0
    if held > limits.max_media:
        message = f"The message has {held} images or PDF pages, and this model takes {limits.max_media}."
        raise Stopped("context_overflow", message)
    messages = state.window.messages
    fetched = [sum(m.size.media for m in messages[cut:] if m.role == "assistant") for cut in range(len(messages))]
    cut = next((cut for cut in state.window.cuts() if held + fetched[cut] <= limits.max_media // 2), len(messages))
    return Plan("media", cut, folds.room_for(state, setup.context, limits.budget), required=True)


def _budget(log: Log, limits: Limits, size: Measure) -> float:
    used = log.state.window.size
    budget = limits.budget if size.exact or size.bound <= limits.budget else limits.budget / _UNCOUNTED_MARGIN
    # Bytes that dropping media did not remove are text, which only a fold can take.
    return min(budget, size.tokens * limits.max_bytes / used.bytes) if used.bytes > limits.max_bytes else budget


def _configure(log: Log, setup: Setup, spec: Spec, limits: Limits) -> Flow[None]:
    """Adopt a new prompt or new tools. The cache and bound thinking are lost anyway, so old steps go now too."""
    state = log.state
    if state.prefix and state.prefix.config is setup.config_for(state):
        return
    if state.prefix and state.steps and not state.prefix.same_as(setup.config_for(state)):
        stale, before = folds.find_stale(state, setup.context), state.folds
        # A prompt that changes on each call must not cost a summary on each call.
        rested = not state.folds or state.steps - state.folded_at_step >= setup.context.keep_steps
        if stale.cut and stale.tokens and rested and setup.context.fold == "priced":
            plan = Plan("deploy", stale.cut, folds.room_for(state, setup.context, limits.budget), required=False)
            yield from fold(log, setup, spec, plan)
        if state.folds == before:
            tokens = measure(state, spec.id).tokens
            log.add(Folded("deploy", "none", 0, (0, 0), [], tokens, tokens))
    config = setup.config_for(state)
    # Unlike ==, this notices the order of keys, without which the journal could not give a request's exact bytes.
    if state.prefix and msgspec.json.encode(state.prefix.config) == msgspec.json.encode(config):
        state.prefix.config = config  # equal, so from now on the identity check above is enough
    else:
        log.add(config)


def _size(log: Log, setup: Setup, spec: Spec, limits: Limits) -> Flow[Measure]:
    state = log.state
    size = measure(state, spec.id)
    wanted = size.bound > limits.budget or setup.context.count == "always"
    if size.exact or not wanted or state.window.size.bytes > limits.max_bytes:
        return size
    shape = shape_request(state, setup, spec, limits.max_tokens, Stale(), log.clock.now())
    if tokens := (yield from count_tokens(log, setup, spec, render(state, shape, counting=True))):
        log.add(Counted(spec.id, tokens))
    return measure(state, spec.id)
