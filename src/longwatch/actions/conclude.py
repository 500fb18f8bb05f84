"""What an attempt came to: done, certainly not done, worth another try, or unknown."""

import contextlib
import functools
import logging
from typing import Any

from longwatch.actions.admit import Admitted, call_user
from longwatch.actions.record import Recorder
from longwatch.context.content import readable
from longwatch.context.state import OpenCall
from longwatch.engine.effects import Flow, Job, Sleep
from longwatch.errors import DecisionError
from longwatch.journal import events as ev
from longwatch.journal import ledger
from longwatch.journal.inbox import Inbox
from longwatch.text import shorten
from longwatch.tools.errors import DeadlinePassed, ToolError, as_tool_error
from longwatch.tools.limits import scope_of

logger = logging.getLogger("longwatch")

STOPPED = ToolError("The process stopped while this call was running.", "transient")
DID_NOTHING = "The call was interrupted, and did nothing."
_UNKNOWN = "It may or may not have taken effect, and a person has been asked to check. Do not repeat it; tell the user."


def conclude(record: Recorder, admitted: Admitted, job: Job) -> Flow[bool]:
    """Returns True if the tool should be run again."""
    call, tool = admitted.call, admitted.tool
    if job.error is None:
        yield from _done(record, admitted, job.result, job.seconds)
        return False
    error = as_tool_error(job.error)
    logger.info("Session %s: tool %s raised %s", record.log.session_id, call.name, type(job.error).__name__)
    timed_out = isinstance(job.error, DeadlinePassed)
    # "I did nothing" speaks for this attempt only, not for a doubtful one before it.
    if not tool.read_only and (call.in_doubt or not isinstance(job.error, ToolError)):
        return (yield from doubt(record, admitted, error, job.seconds, timed_out))
    if error.category == "transient" and error.retryable and not timed_out and call.retries < tool.retries:
        return _again(record, call, error, may_have_run=False)
    _not_done(record, call, error, job.seconds)
    return False


def doubt(
    record: Recorder, admitted: Admitted, error: ToolError, seconds: float = 0, timed_out: bool = False
) -> Flow[bool]:
    """The tool may have taken effect. Find out, or run it again if that is safe, or leave it to a person."""
    call, tool, store = admitted.call, admitted.tool, record.log.store
    # A second deadline would double a wait that is already long.
    may_retry = error.category in ("transient", "internal") and call.retries < min(tool.retries, 1 if timed_out else 99)
    if tool.reconcile:
        assert call.effect
        effect = ledger.find(store, *call.effect)
        # Before asking, since an attempt that ends in between could act just after the answer "no".
        if not admitted.jobs:
            admitted.inherited_running = yield from still_running(record, effect)
        ended = _all_ended(admitted.jobs) and not admitted.inherited_running
        asked = yield from call_user(record, tool.reconcile, admitted.arguments, admitted.info)
        if asked.error is None and happened(asked.result):
            yield from _done(record, admitted, asked.result, seconds)
            return False
        if asked.error is None and ended:
            if may_retry:
                return _again(record, call, error, may_have_run=False)
            _not_done(
                record, call, ToolError(f"{error} It has been checked, and did nothing.", error.category), seconds
            )
            return False
    if tool.idempotent and may_retry:
        return _again(record, call, error, may_have_run=True)
    unknown(record, call, f"{error} ({error.category})", admitted, seconds)
    return False


def still_running(record: Recorder, effect: ledger.Effect | None) -> Flow[bool]:
    store = record.log.store
    if effect and effect.runner and store.db.reconnect_seconds and not ledger.is_running(store, effect):
        record.log.commit()
        yield Sleep(store.db.reconnect_seconds, real=True)  # its process may only have lost a connection
    return bool(effect and ledger.is_running(store, effect))


def happened(found: Any) -> bool:
    """What `reconcile` returns for an action that it cannot find: None, False or an empty collection."""
    return not (found is None or found is False or (isinstance(found, list | dict | tuple) and not found))


def _again(record: Recorder, call: OpenCall, error: ToolError, may_have_run: bool) -> bool:
    with record.log.transaction():
        if call.effect:
            ledger.lock(record.log.store, call.effect[0])
            if not ledger.find(record.log.store, *call.effect):  # freed meanwhile, so a rerun would pass no gate
                record.fail(call, "transient", DID_NOTHING, retryable=True)
                return False
            ledger.set_running(record.log.store, *call.effect, running=True)
        record.log.add(ev.ToolRetried(call.id, shorten(record.safe(str(error)), 500), may_have_run))
    return True


def _done(record: Recorder, admitted: Admitted, result: Any, seconds: float) -> Flow[None]:
    call, tool, log = admitted.call, admitted.tool, record.log
    problem = None
    for hook in (*tool.after_hooks, *record.box.after):
        job = yield from call_user(record, hook, result, admitted.info)
        if job.error is not None:
            problem = str(as_tool_error(job.error))
            break
        result = result if job.result is None else job.result
    with log.transaction() if call.effect else contextlib.nullcontext():
        whole = None
        if problem is None:
            whole = record.succeed(call, tool, result, seconds)
        else:
            record.withhold(call, tool, problem, "permission")
        # Someone else's loop has yet to get a recovered result, and will ask for it by making the call again.
        if call.effect and (call.keyed or (call.outside and admitted.recovered)):
            ledger.done(log.store, *call.effect, whole and readable(whole, log.state.seq))
        elif call.effect:
            ledger.forget(log.store, *call.effect)


def _not_done(record: Recorder, call: OpenCall, error: ToolError, seconds: float) -> None:
    tries = f" It was tried {call.retries + 1} times." if call.retries else ""
    with record.log.transaction():
        if call.effect:
            ledger.free(record.log.store, *call.effect)
        record.fail(call, error.category, f"{error}{tries}", error.retryable, seconds)


def unknown(record: Recorder, call: OpenCall, cause: str, admitted: Admitted | None = None, seconds: float = 0) -> None:
    assert call.effect
    match, effect_id = call.effect
    with record.log.transaction():
        ledger.mark_unknown(record.log.store, match, effect_id)
        reason = f"{call.name} may or may not have taken effect. {shorten(record.safe(cause), 1_000)}"
        amounts = scope_of(call.arguments, [])
        item = record.open_item(
            call, "unknown_effect", reason, urgency="high", amounts=amounts, match=match, effect_id=effect_id
        )
        record.fail(call, "outcome_unknown", f"{cause} {_UNKNOWN}", False, seconds)
    if admitted:
        watch(record, admitted, item.id)


def _all_ended(jobs: list[Job]) -> bool:
    return all(job.ended.done() for job in jobs)


def watch(record: Recorder, admitted: Admitted, item_id: str | None) -> None:
    """Record how attempts that the run has stopped waiting for come to their end."""
    jobs, admitted.jobs = admitted.jobs, []
    for job in jobs:
        if not job.began:
            job.end(None, ToolError("The run was cancelled before the tool started.", "transient"))
        job.ended.add_done_callback(functools.partial(_ended_late, record, admitted, item_id, jobs, job))


def _ended_late(
    record: Recorder, admitted: Admitted, item_id: str | None, jobs: list[Job], job: Job, _: object
) -> None:
    """Runs on the tool's own thread, with no lease, so it may touch only the ledger and the inbox."""
    store, effect, inbox = record.log.store, admitted.call.effect, Inbox(record.log.store, record.log.clock)
    result, error = job.ended.result()
    if not effect:
        return
    text = None
    if error is None:
        with contextlib.suppress(Exception):  # it took effect, whether or not its result can be read
            text = record.late_result(admitted.tool, result)
    with store.db.transaction():
        ledger.lock(store, effect[0])
        row = ledger.find(store, *effect)
        is_ours = bool(row and row.runner == store.presence.name)  # otherwise another writer has run it again
        if is_ours and _all_ended(jobs):
            ledger.set_running(store, *effect, running=False)
        did_nothing = is_ours and isinstance(error, ToolError) and len(jobs) == 1 and not admitted.call.in_doubt
        if not item_id:  # the writer after us may have opened one
            item_id = inbox.item_of_effect(record.log.session_id, *effect)
        if error is None:
            ledger.done(store, *effect, text)
        elif did_nothing and not item_id:
            ledger.free(store, *effect)
        if item_id and (error is None or did_nothing):
            decision = ev.Decided(item_id, "done" if error is None else "not_done", "the tool, late", result=text)
            with contextlib.suppress(DecisionError):  # a person got there first
                inbox.decide(decision, despite_claim=True)
