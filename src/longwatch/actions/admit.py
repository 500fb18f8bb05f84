"""Take a call through the gates. One that passes has its intent on record and its amounts reserved."""

import copy
import dataclasses
import functools
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from longwatch.actions.record import Recorder
from longwatch.actions.refuse import awaiting, hold_again, is_same, refuse, reject_edit
from longwatch.context.facts import value_of
from longwatch.context.state import OpenCall
from longwatch.engine.effects import Flow, Job, RunJobs, Sleep
from longwatch.engine.log import Log
from longwatch.errors import StoreError
from longwatch.journal import events as ev
from longwatch.journal import ledger
from longwatch.journal.ledger import EXACT, Effect, digest
from longwatch.tools import gates
from longwatch.tools.errors import ToolError, as_tool_error
from longwatch.tools.gates import Ask, Charge, Standing, Verdict
from longwatch.tools.keys import canonical, key_of
from longwatch.tools.limits import Limit, scope_of
from longwatch.tools.schema import Arguments, name_of
from longwatch.tools.tool import Call, Tool

_HOOK_SECONDS = 30.0


@dataclass
class Admitted:
    call: OpenCall
    tool: Tool
    arguments: Arguments  # validated
    info: Call
    jobs: list[Job] = field(default_factory=list)  # one for each attempt in this run
    recovered: bool = False  # an earlier run recorded its intent
    inherited_running: bool = False  # an attempt of a cancelled run had not ended when this run began


def call_user(record: Recorder, function: Callable[..., Any], *arguments: Any) -> Flow[Job]:
    job = Job(functools.partial(function, *arguments), inspect.iscoroutinefunction(function), _HOOK_SECONDS)
    record.log.commit()
    yield RunJobs([job])
    return job


def prepare(record: Recorder, call: OpenCall, tool: Tool, deps: Any) -> Admitted:
    """Raises whatever validation raises."""
    log = record.log
    arguments = tool.check_arguments(copy.deepcopy(call.arguments))
    key = digest(log.life, call.seq, call.id)
    if call.effect and (effect := ledger.find(log.store, *call.effect)):
        key = effect.call_key
    info = Call(call.first_id, key, log.session_id, deps, tool.name, call.actor, log.state.oversight.customer, record)
    return Admitted(call, tool, arguments, info)


def admit(record: Recorder, call: OpenCall, tool: Tool, deps: Any) -> Flow[Admitted | None]:
    """None means that the call has been answered without running."""
    seen = record.log.state.oversight
    changed = bool(call.approval and call.approval.fingerprint != tool.fingerprint)
    edited = bool(call.approval and call.approval.arguments != call.arguments)
    if call.approval and call.approval.customer not in (None, seen.customer):
        refuse(record, call, tool, gates.other_customer(), [])
        return None
    try:
        admitted = prepare(record, call, tool, deps)
        field = record.box.customer_field(seen)
        verdict = gates.permission(tool, call.arguments, seen, call.actor, field, bool(call.approval))
        asks, charges = ({}, []) if verdict else (yield from _consult(record, admitted))
    except _Denied as denial:
        verdict, charges = denial.verdict, []
    except StoreError:
        raise
    except Exception as raised:  # a validator is the user's code too
        error = as_tool_error(raised)
        if changed:
            hold_again(record, call, f"{tool.name} has changed, and no longer takes these arguments. {error}")
        elif edited:
            reject_edit(record, call, str(error))
        else:
            record.fail(call, error.category, str(error), error.retryable)
        return None
    if verdict and edited and verdict.category == "validation":
        reject_edit(record, call, verdict.reason)
        return None
    if verdict:
        refuse(record, call, tool, verdict, charges)
        return None
    if changed:  # what was approved may mean something else now
        asks[f"version {tool.fingerprint}"] = f"{tool.name} has changed since this was approved. Check the arguments."
    if tool.read_only and not (asks or charges):
        return admitted

    give_up = time.monotonic() + (tool.timeout_seconds or _HOOK_SECONDS)
    while True:
        with record.log.transaction():
            verdict = _reserve(record, admitted, asks, charges, patient=time.monotonic() < give_up)
            if verdict and verdict.kind != "wait":
                refuse(record, call, tool, verdict, charges)
        if not verdict or verdict.kind != "wait":
            return None if verdict else admitted
        yield Sleep(0.02, real=True)  # the same action is under way elsewhere, and its result will be ours too


class _Denied(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


def _consult(record: Recorder, admitted: Admitted) -> Flow[tuple[dict[str, str], list[Charge]]]:
    """Run the user's own checks. They may wait on a network, so they come before the transaction."""
    tool = admitted.tool

    def ask(gate: str, function: Callable[..., Any]) -> Flow[Any]:
        # A copy, since what was checked must be what runs.
        job = yield from call_user(record, function, copy.deepcopy(admitted.arguments), admitted.info)
        if job.error is not None:
            error = as_tool_error(job.error)
            raise _Denied(gates.denied(gate, str(error), error.category if error is job.error else "permission"))
        return job.result

    if tool.owner and str((yield from ask("identity", tool.owner))) != admitted.info.customer:
        raise _Denied(gates.other_customer())
    asks = {}
    for n, hook in enumerate((*record.box.before, *tool.before_hooks), start=1):
        answer = yield from ask("hook", hook)
        if isinstance(answer, Ask):
            asks[f"hook {n} {name_of(hook)}"] = answer.reason  # named, since a deploy may put another in its place
        elif answer not in (None, True):  # a hook that returns its objection must not let the call through
            raise _Denied(gates.denied("hook", answer if isinstance(answer, str) and answer else "A check refused it."))
    charges = []
    for limit in tool.limits:
        computed = (yield from ask("limit", limit.field)) if callable(limit.field) else None
        try:
            amount = limit.checked([computed]) if callable(limit.field) else limit.measure(admitted.arguments)
        except ToolError as error:
            raise _Denied(gates.denied("limit", str(error), error.category)) from None
        charges.append(Charge(limit, amount, None if limit.total is None else _bucket(record, admitted, limit)))
    return asks, charges


def _pinned_by_code(log: Log, name: str) -> Any:
    """What code has pinned binds subagents too, whose models could otherwise choose whose total is charged."""
    if log.root == log.session_id:
        fact = log.state.facts.current.get(("", name))
    else:
        root = Log.wake(log.store, log.root, log.clock)
        fact = root.refresh().facts.current.get(("", name))
        root.rest()
    return value_of(fact) if fact and fact.source == "code" else None


def _bucket(record: Recorder, admitted: Admitted, limit: Limit) -> str:
    log, per = record.log, limit.per
    pinned = _pinned_by_code(log, "customer_id" if per == "customer" else per)
    if per in ("session", "all"):
        owner: Any = log.root if per == "session" else ""
    elif per == "customer":  # never an argument, which the model could vary
        owner = admitted.info.customer if admitted.info.customer is not None else pinned
    else:
        owner = pinned if pinned is not None else admitted.arguments.get(per)
    if owner is None:
        raise _Denied(gates.denied("limit", f"The limit is kept for each {per}, and none is known yet.", "business"))
    whose = owner if per == "session" else str(canonical(owner)).casefold()
    return digest(limit.name or [admitted.tool.name, limit.label], per, whose, limit.period_at(log.clock.now()))


def _reserve(
    record: Recorder, admitted: Admitted, asks: dict[str, str], charges: list[Charge], patient: bool
) -> Verdict | None:
    log, call, tool = record.log, admitted.call, admitted.tool
    arguments = digest(canonical(admitted.arguments))
    keyed = bool(tool.key) or (call.outside and not tool.repeatable and not tool.read_only)
    try:
        match = digest(tool.name, key_of(tool.key, admitted.arguments) if tool.key else [log.life, arguments])
    except ToolError as error:
        return gates.denied("key", str(error), error.category)
    amounts = {charge.bucket: charge.amount for charge in charges if charge.bucket}
    ledger.lock(log.store, match, amounts)
    earlier = [] if tool.read_only else ledger.matching(log.store, match)
    standing = Standing(arguments, earlier)
    standing.running = patient and any(e.state == "started" and ledger.is_running(log.store, e) for e in earlier)
    pending = log.state.oversight.pending.values()
    in_inbox = any(item.match == match for item in pending)
    # Of a repeatable tool in someone else's loop, the ledger keeps only the results that their caller never got.
    standing.unsettled = call.outside or in_inbox or log.state.settled.get(match, 0) > call.seq
    if not call.approval:
        if any(is_same(call, other.name, other.arguments) for other in log.state.deferred):
            return gates.denied("approval", "This same call has just been approved; its result follows.", "business")
        if waiting := awaiting(record, call):  # if it ran now, the approval would run it a second time
            asks = asks | {"approval": waiting.reason}
    standing.totals_after = {b: EXACT.add(ledger.total(log.store, b), amount) for b, amount in amounts.items()}
    verdict = gates.judge(tool, keyed, standing, charges, asks, _waived(call, charges))
    if not verdict or (verdict.kind == "repeat" and call.outside and not (keyed or in_inbox)):
        for effect in earlier:
            if effect.state == "done":  # unkeyed and heard of, so it must not pass for the result of a new action
                ledger.forget(log.store, match, effect.id)
    if verdict:
        return verdict

    effect_id = admitted.info.key
    # A repeat of a doubtful attempt goes out under that attempt's key, so that the backend can tell.
    doubtful = next((effect.call_key for effect in earlier if effect.state != "done"), None)
    call_key = doubtful or (digest(match, arguments) if keyed else effect_id)
    effect = Effect(match, effect_id, log.session_id, arguments, call_key)
    ledger.begin(log.store, effect, standing.totals_after, amounts)
    log.add(ev.ToolStarted(call.id, match, effect_id, keyed))
    admitted.info = dataclasses.replace(admitted.info, key=call_key)
    return None


def _waived(call: OpenCall, charges: list[Charge]) -> list[str]:
    """The gates that the approver saw. None of them if a computed amount has grown since."""
    if not (item := call.approval):
        return []
    shown = {amount.name: Decimal(amount.value) for amount in item.amounts}
    now = scope_of({}, [(charge.limit, charge.amount) for charge in charges])
    grown = any(new.name in shown and Decimal(new.value) > shown[new.name] for new in now)
    return [] if grown and call.arguments == item.arguments else item.gates
