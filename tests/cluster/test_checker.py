"""The fault run means something only if its checker can fail."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def checker(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("cluster_check")


def sent(id, order, amount):
    about = {"at": 0, "session": id[0], "id": id}
    return [
        about | {"kind": "sent", "customer": 1, "order": order, "amount": amount},
        about | {"kind": "outcome", "status": "answered", "text": f"Answer to {id}"},
    ]


def paid(at, session, order, amount, worker="w2"):
    return {"at": at, "kind": "paid", "worker": worker, "session": session, "order": order, "amount": amount}


def asked(at, seen, step, last=True, worker="w2"):
    return {"at": at, "worker": worker, "session": seen[0][0], "seen": seen, "step": step, "last": last}


@pytest.fixture
def logs():
    """X is asked for twice, Y is approved, Z is denied and W waits. The worker w1 dies just after it has paid X."""
    first = [*sent("a1", "X", 60), *sent("a2", "Y", 70)]
    return {
        "run": [{"at": 0, "seed": 1, "sessions": 2, "limit": 100, "target_seconds": 30, "faults": ["kill"]}],
        "sender": [*first, *sent("b1", "X", 60), *sent("b2", "Z", 80), *sent("b3", "W", 90)],
        "model": [
            asked(1, ["a1"], 1, last=False, worker="w1"),
            asked(15, ["a1"], 3),
            asked(16, ["a1", "a2"], 5),
            asked(1, ["b1"], 1, worker="w1"),
            asked(40, ["b1", "b2", "b3"], 3),
        ],
        "bank": [paid(2, "a", "X", 60, "w1"), paid(17, "a", "Y", 70)],
        "staff": [
            {"at": 16, "verdict": "approved", "session": "a", "order": "Y"},
            {"at": 41, "verdict": "denied", "session": "b", "order": "Z"},
        ],
        "rejected": [],
        "faults": [{"name": "kill", "kind": "kill", "worker": "w1", "at": 3, "until": 3}],
        "ending": [{"statuses": {"a": "answered", "b": "waiting"}, "inbox": [{"session": "b", "order": "W"}]}],
    }


def test_a_sound_run_passes(checker, logs):
    assert checker.problems(logs) == []


DOCTORED = [
    ("repeated", lambda logs: logs["bank"].append(paid(20, "a", "Y", 70))),
    ("repeated", lambda logs: logs["bank"].append(paid(20, "b", "X", 60))),
    ("limit", lambda logs: logs["staff"].pop(0)),
    ("limit", lambda logs: logs["bank"].append(paid(20, "b", "W", 90))),
    ("limit", lambda logs: logs["staff"][0].update(at=18)),
    ("denied", lambda logs: logs["bank"].append(paid(20, "b", "Z", 80))),
    ("unasked", lambda logs: logs["bank"][1].update(amount=700)),
    ("unasked", lambda logs: logs["bank"].append(paid(20, "a", "V", 1))),
    ("lost refund", lambda logs: logs["bank"].pop(0)),
    ("lost refund", lambda logs: logs["bank"].pop(1)),
    ("lost refund", lambda logs: logs["ending"][0]["inbox"].clear()),
    ("order", lambda logs: logs["model"][4].update(seen=["b1", "b3", "b2"])),
    ("order", lambda logs: logs["model"][4].update(seen=["b1", "b3"])),
    ("order", lambda logs: logs["model"][1].update(seen=["a1", "a1"])),
    ("lost message", lambda logs: logs["model"].pop(2)),
    ("unanswered", lambda logs: logs["sender"].pop()),
    ("unanswered", lambda logs: logs["sender"][1].update(status="failed")),
    ("unanswered", lambda logs: logs["sender"][1].update(text="Answer to a2")),
    ("invalid request", lambda logs: logs["rejected"].append({"error": "A call has no result."})),
    ("ending", lambda logs: logs["ending"][0]["statuses"].update(a="running")),
    ("ending", lambda logs: logs["ending"][0]["statuses"].update(a="waiting")),
    ("ending", lambda logs: logs["ending"][0]["statuses"].update(b="answered")),
    ("incomplete", lambda logs: logs["run"][0].update(sessions=3)),
    ("incomplete", lambda logs: logs["faults"].clear()),
    ("slow", lambda logs: logs["model"].append(asked(34, ["b1"], 1))),
    ("idle fault", lambda logs: logs["faults"][0].update(at=0.5)),
    ("idle fault", lambda logs: logs["faults"][0].update(worker="w3")),
    ("idle fault", lambda logs: logs["faults"][0].update(kind="pause", until=14)),
]


@pytest.mark.parametrize(("problem", "doctor"), DOCTORED)
def test_a_doctored_log_fails(checker, logs, problem, doctor):
    doctor(logs)
    assert problem in [found.partition(":")[0] for found in checker.problems(logs)]


def test_only_interrupted_turns_are_timed(checker, logs):
    assert checker.recoveries(logs) == {"servers_up": [12], "across_an_outage": []}
    logs["model"].append(asked(25, ["b1"], 1))  # so the first answer was never recorded
    assert checker.recoveries(logs) == {"servers_up": [12, 22], "across_an_outage": []}
    logs["faults"].append({"name": "crash", "kind": "outage", "at": 20, "until": 23})
    assert checker.recoveries(logs) == {"servers_up": [12], "across_an_outage": [22]}
