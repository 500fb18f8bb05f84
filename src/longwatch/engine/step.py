"""Ask until the model has answered or called tools. Every other way that a reply can end is dealt with here."""

from longwatch.context import folds
from longwatch.context.request import measure
from longwatch.engine.ask import Reply, Wish, ask
from longwatch.engine.effects import Discarded, Flow
from longwatch.engine.fold import commit_fold
from longwatch.engine.log import Log
from longwatch.engine.setup import Setup, Stopped
from longwatch.journal.events import SummaryFailed, Told
from longwatch.model.stops import Stop, text_of

_MOST_REPEATS = 2

_FAILURES = {
    Stop.EMPTY: ("empty_answer", "The model ended its turn without an answer."),
    Stop.CUT_OFF: ("cut_off", "The reply was cut off at max_tokens each time. No call in it was run."),
    Stop.WINDOW_FULL: ("context_overflow", "The reply ran out of room in the window each time."),
    Stop.SCHEMA_FAILED: ("schema_failed", "The server could not hold the reply to its schema. No call in it was run."),
    Stop.TIMED_OUT: ("server_timeout", "The server stopped the reply at its time limit each time."),
    Stop.COMPACTED: ("context_overflow", "The server compacted again and again without answering."),
}
_NOTES = {
    Stop.EMPTY: "Your last reply was empty. Answer the user now, or call a tool.",
    Stop.CUT_OFF: "Your last reply passed the output limit, so it was discarded and none of its calls ran. "
    "Write all of it again, more briefly, or split the work into smaller calls.",
}


def step(log: Log, setup: Setup, live: bool, max_steps: int) -> Flow[Reply]:
    """Raises Stopped rather than return anything that is not whole."""
    state, wish, repeats = log.state, Wish(live), 0
    while True:
        if state.turn.steps >= max_steps:
            raise Stopped("step_budget", f"The turn has used its {max_steps:,} steps. Raise max_steps and resume.")
        reply = yield from ask(log, setup, wish)
        if reply.stop in (Stop.ANSWER, Stop.CALLS):
            return reply
        if reply.stop is Stop.PAUSE:
            continue
        failure = _failure(reply, repeats := repeats + 1)
        if not failure:
            _prepare_repeat(log, setup, wish, reply)
        yield from log.show(Discarded(reply.event.stop_reason), live)
        if failure:
            raise failure


def _failure(reply: Reply, repeats: int) -> Stopped | None:
    event = reply.event
    partial = text_of(event.content) or None
    if reply.stop is Stop.REFUSED:
        category = (event.stop_details or {}).get("category")
        return Stopped("refusal", f"The model refused{f' (category: {category})' if category else ''}.")
    if reply.stop is Stop.UNKNOWN:
        message = f"The reply stopped with {event.stop_reason!r}, which this Longwatch does not know."
        return Stopped("unknown_stop_reason", message, partial=partial)
    return Stopped(*_FAILURES[reply.stop], partial=partial) if repeats > _MOST_REPEATS else None


def _prepare_repeat(log: Log, setup: Setup, wish: Wish, reply: Reply) -> None:
    state, spec = log.state, reply.spec
    if note := _NOTES.get(reply.stop):
        log.add(Told(reply.event.stop_reason, f"<longwatch:note>{note}</longwatch:note>"))
    if reply.stop is Stop.CUT_OFF and not setup.max_tokens:  # a limit that the user chose stays
        wish.max_tokens = reply.event.request.max_tokens * 3
    elif reply.stop is Stop.WINDOW_FULL:
        wish.budget = measure(state, spec.id).tokens * 4 // 5
    elif reply.stop is Stop.COMPACTED:
        block = next((b for b in reply.event.content if b["type"] == "compaction" and b.get("content")), None)
        if not block:
            log.add(SummaryFailed("The server's compaction gave no summary."))
        # What is put back after the block must stay clear of the trigger, or the server would compact it again.
        budget = min(setup.limits(spec).budget, setup.context.compact_at_tokens or spec.window)
        try:
            plan = folds.make_room(
                state, folds.find_stale(state, setup.context), setup.context, budget, reason="threshold"
            )
        except folds.NoRoom as error:
            raise Stopped("context_overflow", str(error)) from None
        if block or state.failed_summaries > 1:
            commit_fold(log, setup, spec, plan, block)
