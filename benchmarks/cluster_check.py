"""Judge a fault run from its logs. It imports nothing of Longwatch's.

    uv run python benchmarks/cluster_check.py FOLDER

The bank, the model, the sender and the staff each wrote their own log. Only `ending`, the sessions' statuses and the
open inbox, comes from the store: it is what a person would see there.
"""

import json
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cluster_files import Entry, read

Logs = dict[str, list[Entry]]


def load(folder: Path) -> Logs:
    return {
        log: read(folder, log) for log in ("run", "bank", "model", "rejected", "sender", "staff", "faults", "ending")
    }


def _of(logs: Logs, log: str, kind: str) -> list[Entry]:
    return [entry for entry in logs[log] if entry["kind"] == kind]


def _by(field: str, entries: list[Entry]) -> dict[Any, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry[field]].append(entry)
    return groups


def _request(entry: Entry) -> tuple[str, str]:
    return entry["session"], entry["order"]


def _money(logs: Logs) -> Iterator[str]:
    asked = {_request(entry): entry for entry in _of(logs, "sender", "sent")}
    payments = _of(logs, "bank", "paid")
    times_paid = Counter(payment["order"] for payment in payments)
    approved, denied = (
        {_request(entry): entry["at"] for entry in logs["staff"] if entry["verdict"] == verdict}
        for verdict in ("approved", "denied")
    )
    waiting = set(map(_request, logs["ending"][-1]["inbox"]))
    yield from (f"repeated: {order} was paid {n} times" for order, n in times_paid.items() if n > 1)

    unapproved: Counter[int] = Counter()
    for payment in payments:
        request = _request(payment)
        if request not in asked or asked[request]["amount"] != payment["amount"]:
            yield f"unasked: {request} was paid {payment['amount']}"
        elif request in denied:
            yield f"denied: {request} was paid all the same"
        elif request not in approved or payment["at"] < approved[request]:
            unapproved[asked[request]["customer"]] += payment["amount"]
    for customer, total in unapproved.items():
        if total > logs["run"][0]["limit"]:
            yield f"limit: customer {customer} was paid {total} without approval"
    for request in asked:
        if not (times_paid[request[1]] or request in denied or request in waiting):
            yield f"lost refund: {request} is not paid, denied or in the inbox"


def _messages(logs: Logs) -> Iterator[str]:
    requests = _by("session", logs["model"])
    outcomes = {outcome["id"]: outcome for outcome in _of(logs, "sender", "outcome")}
    for session, sent in _by("session", _of(logs, "sender", "sent")).items():
        ids, views = [entry["id"] for entry in sent], [request["seen"] for request in requests[session]]
        if wrong := next((view for view in views if view != ids[: len(view)]), None):
            yield f"order: the model saw {wrong}, of {ids}"
        elif ids not in views:
            yield f"lost message: the model never saw all of {ids}"
        for id in ids:
            outcome = outcomes.get(id, {})
            if outcome.get("status") not in ("answered", "waiting") or outcome["text"] != f"Answer to {id}":
                yield f"unanswered: {id} got {outcome or 'no outcome'}"
    yield from (f"invalid request: {entry['error']}" for entry in logs["rejected"])


def _endings(logs: Logs) -> Iterator[str]:
    ending, sessions = logs["ending"][-1], _by("session", _of(logs, "sender", "sent"))
    in_inbox = {item["session"] for item in ending["inbox"]}
    if len(sessions) != logs["run"][0]["sessions"]:
        yield f"incomplete: {len(sessions)} sessions began, of {logs['run'][0]['sessions']}"
    for session in sessions:
        status, due = ending["statuses"].get(session), "waiting" if session in in_inbox else "answered"
        if status != due:
            yield f"ending: {session} is {status}, not {due}"


def interrupted(logs: Logs, fault: Entry) -> dict[str, float | None]:
    """The sessions that were in mid-turn at a fault, and when each next reached the model or the bank.

    For a worker's fault they are that worker's, and only another worker counts as going on.
    """
    found, victim = {}, fault.get("worker")
    for session, events in _by("session", sorted(logs["model"] + logs["bank"], key=lambda e: e["at"])).items():
        before = [event for event in events if event["at"] <= fault["at"]]
        if not before or victim not in (None, before[-1]["worker"]):
            continue
        after = [event for event in events[len(before) :] if event["worker"] != victim]
        # An answer ends its turn, unless it has to be asked for again.
        if not before[-1].get("last") or any(event.get("step") == before[-1]["step"] for event in after):
            found[session] = after[0]["at"] if after else None
    return found


def _faults(logs: Logs) -> Iterator[str]:
    for name in set(logs["run"][0]["faults"]) - {fault["name"] for fault in logs["faults"]}:
        yield f"incomplete: the fault {name} never happened"
    for fault in logs["faults"]:
        if not (turns := interrupted(logs, fault)):
            yield f"idle fault: {fault['name']} hit no turn"
        elif fault["kind"] == "pause" and not any(at and at < fault["until"] for at in turns.values()):
            yield f"idle fault: no turn was taken over during {fault['name']}"


def _delays(logs: Logs) -> Iterator[str]:
    target, slowest = logs["run"][0]["target_seconds"], max(recoveries(logs)["servers_up"], default=0)
    if target and slowest > target:
        yield f"slow: a turn went on {slowest:.1f} s after a kill"


def problems(logs: Logs) -> list[str]:
    return [*_money(logs), *_messages(logs), *_endings(logs), *_faults(logs), *_delays(logs)]


def recoveries(logs: Logs) -> dict[str, list[float]]:
    """Seconds from a kill until each interrupted turn went on. Nothing is subtracted for an outage."""
    outages = _of(logs, "faults", "outage")
    seconds: dict[str, list[float]] = {"servers_up": [], "across_an_outage": []}
    for kill in _of(logs, "faults", "kill"):
        for at in filter(None, interrupted(logs, kill).values()):  # one that never went on is among the problems
            overlaps = any(outage["at"] < at and kill["at"] < outage["until"] for outage in outages)
            seconds["across_an_outage" if overlaps else "servers_up"].append(at - kill["at"])
    return seconds


def _spread(seconds: list[float]) -> Entry:
    figures = {"median": statistics.median(seconds), "most": max(seconds)} if seconds else {}
    return {"count": len(seconds), **{name: round(value, 1) for name, value in figures.items()}}


def report(logs: Logs) -> Entry:
    sent, ending = {entry["id"]: entry for entry in _of(logs, "sender", "sent")}, logs["ending"][-1]
    waits = [outcome["at"] - sent[outcome["id"]]["at"] for outcome in _of(logs, "sender", "outcome")]
    return {
        "seed": logs["run"][0]["seed"],
        "seconds": round(ending["at"] - logs["run"][0]["at"]),
        "sessions": Counter(ending["statuses"].values()),
        "messages": len(sent),
        "orders_asked_for_again": sum(len(asks) > 1 for asks in _by("order", list(sent.values())).values()),
        "model_requests": len(logs["model"]),
        "payments": len(_of(logs, "bank", "paid")),
        "staff": Counter(entry["verdict"] for entry in logs["staff"]),
        "left_in_inbox": Counter(item["kind"] for item in ending["inbox"]),
        "turns_hit": [f"{fault['name']}: {len(interrupted(logs, fault))}" for fault in logs["faults"]],
        "seconds_from_kill": {name: _spread(seconds) for name, seconds in recoveries(logs).items()},
        "seconds_to_outcome": _spread(waits),
        "problems": problems(logs),
    }


if __name__ == "__main__":
    print(json.dumps(result := report(load(Path(sys.argv[1]))), indent=2))
    sys.exit(bool(result["problems"]))
