import json
import os
import sqlite3
from contextlib import closing

import pytest

import longwatch as lw
from longwatch.testing import FakeClock, Simulator


@pytest.fixture
def store():
    clock = FakeClock()
    with (
        Simulator(lambda _: "Hello", clock=clock) as simulator,
        lw.Agent(model="claude-sonnet-4-6", client=simulator.client(), clock=clock) as agent,
    ):
        for name in ("old", "[bold]new"):
            agent.session(name).send(f"This is {name}")
            clock.advance(60)
    return os.environ["LONGWATCH_STORE"]


def ids(longwatch):
    return [row["id"] for row in json.loads(longwatch("sessions", "list", "--json").out)]


def test_list_is_newest_first(longwatch, store):
    assert ids(longwatch) == ["[bold]new", "old"]
    assert longwatch("sessions", "list").out.splitlines()[1].startswith("[bold]new")


def test_export_is_jsonl(longwatch, store):
    out = longwatch("sessions", "export", "old", "--store", store).out
    assert [json.loads(line)["seq"] for line in out.splitlines()][:2] == [1, 2]
    assert "This is old" in out


def test_erase_asks_first(longwatch, store):
    assert [longwatch("sessions", "erase", "old", stdin=answer).code for answer in ("n\n", "")] == [1, 1]
    assert ids(longwatch) == ["[bold]new", "old"]
    assert longwatch("sessions", "erase", "old", stdin="y\n").code == 0
    assert longwatch("sessions", "erase", "[bold]new", "--yes").code == 0
    assert ids(longwatch) == []


@pytest.mark.parametrize("command", ["export", "erase"])
def test_an_unknown_session_is_an_error(longwatch, store, command):
    code, out, err = longwatch("sessions", command, "absent")
    assert (code, out) == (1, "")
    assert "no session 'absent'" in err


def test_check_names_damage(longwatch, store):
    assert "no damage" in longwatch("sessions", "check").out
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("DELETE FROM events WHERE session = 'old' AND seq = 2")
    code, _, err = longwatch("sessions", "check")
    assert code == 1
    assert "'old', event 2" in err


@pytest.mark.parametrize("command", [["list"], ["check"], ["export", "a"], ["erase", "a", "--yes"]])
def test_a_missing_store_is_not_created(longwatch, tmp_path, command):
    code, _, err = longwatch("sessions", *command, "--store", "typo/agent.db")
    assert (code, len(err.splitlines())) == (1, 1)
    assert list(tmp_path.iterdir()) == []
