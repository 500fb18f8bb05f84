"""Answer a call that the gates have stopped: deny it, repeat its result, hand it off or hold it for approval."""

from decimal import Decimal
from typing import Any

import msgspec

from longwatch.actions.record import Recorder
from longwatch.context.state import OpenCall
from longwatch.journal import events as ev
from longwatch.text import shorten, to_json
from longwatch.tools.gates import Charge, Verdict
from longwatch.tools.keys import canonical
from longwatch.tools.limits import Limit, scope_of
from longwatch.tools.tool import Tool


def is_same(call: OpenCall, tool: str | None, arguments: Any) -> bool:
    return tool == call.name and canonical(arguments) == canonical(call.arguments)


def awaiting(record: Recorder, call: OpenCall) -> ev.Item | None:
    items = record.log.state.oversight.pending.values()
    return next((i for i in items if i.kind == "approval" and is_same(call, i.tool, i.arguments)), None)


def refuse(record: Recorder, call: OpenCall, tool: Tool, verdict: Verdict, charges: list[Charge]) -> None:
    log = record.log
    assert verdict.kind != "wait"
    reason = record.safe(verdict.reason)
    log.add(ev.Gated(call.id, call.name, verdict.kind, list(verdict.reasons), reason))
    if verdict.kind == "denied":
        record.fail(call, verdict.category, f"Not run. {reason}")
    elif verdict.kind == "repeat":
        record.succeed(call, tool, verdict.result or "(The result is no longer on record.)", repeat=True)
    elif verdict.kind == "handoff":
        record.fail(call, "permission", f"Not run, and passed to a person. {reason}")
        log.add(ev.EscalationAsked(reason, "policy_gap", "hand_off", enforced_by="limit"))
    else:
        _say_held(record, call, _hold(record, call, tool, verdict, charges))


def _say_held(record: Recorder, call: OpenCall, item: ev.Item) -> None:
    said = {"status": "not run, awaiting approval", "reason": item.reason, "next": "Tell the user. Do not retry it."}
    record.finish(call, ev.ToolFinished(call.id, call.name, to_json(said)))


def reject_edit(record: Recorder, call: OpenCall, problem: str) -> None:
    assert call.approval
    reason = f"The approver's edit to {shorten(record.safe(to_json(call.arguments)), 300)} was refused. {problem}"
    hold_again(record, msgspec.structs.replace(call, arguments=call.approval.arguments), reason, "invalid_edit")


def hold_again(record: Recorder, call: OpenCall, reason: str, gate: str = "tool_changed") -> None:
    """An approved call cannot run as it is. A new item keeps both a rollback and an edit open."""
    old = call.approval
    assert old and old.deadline
    deadline = record.log.clock.now() + old.deadline - old.created_at
    kept = {"amounts": old.amounts, "gates": old.gates, "fingerprint": old.fingerprint}
    item = record.open_item(call, "approval", f"{reason} It was held because: {old.reason}", deadline=deadline, **kept)
    record.log.add(ev.Gated(call.id, call.name, "held", [gate], item.reason))
    _say_held(record, call, item)


def _hold(record: Recorder, call: OpenCall, tool: Tool, verdict: Verdict, charges: list[Charge]) -> ev.Item:
    if item := awaiting(record, call):
        return item  # asking twice must not make it possible to approve twice
    measured: list[tuple[Limit, Decimal]] = [(charge.limit, charge.amount) for charge in charges]
    return record.open_item(
        call,
        "approval",
        verdict.reason,
        deadline=record.log.clock.now() + tool.approval_seconds,
        amounts=scope_of(call.arguments, measured),
        gates=list(verdict.reasons),
        fingerprint=tool.fingerprint,
    )
