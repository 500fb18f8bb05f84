import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import make_agent

import longwatch as lw
from longwatch.journal.migrations import MIGRATIONS
from longwatch.testing import Simulator

pytestmark = pytest.mark.sqlite


@pytest.fixture
def sim():
    with Simulator(lambda request: "Done.") as simulator:
        yield simulator


@pytest.fixture
def path(tmp_path, sim):
    path = tmp_path / "store" / "journal.db"
    with make_agent(sim, store=path) as agent:
        agent.session("kept").send("Hello")
        agent.session("case").send("My secret is swordfish")
        agent.session("case").pin(word="swordfish")
    return path


def change(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql)


def test_list_and_export(path):
    store = lw.Store(path)
    assert [(row.id, row.status) for row in store.sessions()] == [("case", "answered"), ("kept", "answered")]
    lines = [json.loads(line) for line in store.export("case")]
    assert [line["kind"] for line in lines] == ["received", "configured", "replied", "ended", "pinned"]
    assert lines[-1]["queued"]
    with pytest.raises(lw.UnknownSession):
        list(store.export("absent"))


def test_erase_leaves_no_bytes_and_an_open_session_starts_afresh(sim, path):
    agent = make_agent(sim, store=path)
    session = agent.session("case")
    session.send("Again: swordfish")
    lw.Store(path).erase("case")
    assert [row.id for row in agent.store.sessions()] == ["kept"]
    assert not any(b"swordfish" in file.read_bytes() for file in path.parent.rglob("*") if file.is_file())
    session.send("Who am I?")
    assert "swordfish" not in sim.requests[-1].text


def test_a_running_session_cannot_be_erased(sim, path):
    with closing(make_agent(sim, store=path).session("case").stream("More")) as events:
        next(events)
        with pytest.raises(lw.StoreError, match="running"):
            lw.Store(path).erase("case")


def test_a_replaced_writer_cannot_write(sim, path):
    events = make_agent(sim, store=path).session("case").stream("First")
    next(events)
    shutil.rmtree(f"{path}-locks")  # as a cleaner of temporary files might
    session = make_agent(sim, store=path).session("case")
    session.send("Second")
    written = list(session.events())
    with pytest.raises(lw.WriterReplaced):
        list(events)
    assert list(session.events()) == written


@pytest.mark.parametrize(
    ("sql", "place"),
    [
        ("UPDATE events SET data = x'7b7d' WHERE session = 'case' AND seq = 3", "'case', event 3"),
        ("UPDATE events SET data = 'text' WHERE session = 'case' AND seq = 2", "'case', event 2"),
        ("DELETE FROM events WHERE session = 'case' AND seq = 4", "'case', event 4"),
        ("UPDATE mail SET checksum = 0", "'case', queued input"),
    ],
)
def test_damage_is_named_and_spares_other_sessions(sim, path, sql, place):
    change(path, sql)
    agent = make_agent(sim, store=path)
    for read in (agent.store.check, lambda: agent.session("case").send("More")):
        with pytest.raises(lw.StoreDamaged, match=place):
            read()
    assert agent.session("kept").send("More").text == "Done."


@pytest.mark.parametrize("damage", [lambda data: data[:6_000], lambda data: b"junk" * 2_000])
def test_a_torn_file_is_named(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(lw.StoreDamaged, match=r"journal\.db"):
        lw.Store(path).check()


def test_newer_and_foreign_databases_are_refused(path, tmp_path):
    change(path, "PRAGMA user_version = 99")
    change(tmp_path / "other.db", "CREATE TABLE theirs (id)")
    for file, cause in [(path, "format 99"), (tmp_path / "other.db", "another program"), (tmp_path, "")]:
        with pytest.raises(lw.StoreError, match=cause or tmp_path.name):
            lw.Store(file)


def test_a_migration_applies_whole_or_not_at_all(path, monkeypatch):
    step = ["ALTER TABLE sessions ADD COLUMN later TEXT", "not SQL"]
    monkeypatch.setattr("longwatch.journal.sqlite.MIGRATIONS", [*MIGRATIONS, step])
    with pytest.raises(lw.StoreError):
        lw.Store(path)
    step.pop()
    assert lw.Store(path).check() == lw.Store(path).check() == 8


def test_the_default_store_is_private_and_ignored_by_git(tmp_path, monkeypatch):
    monkeypatch.delenv("LONGWATCH_STORE")
    monkeypatch.chdir(tmp_path)
    lw.Store()
    assert (tmp_path / ".longwatch/journal.db").stat().st_mode & 0o077 == 0
    assert (tmp_path / ".longwatch/.gitignore").read_text() == "*\n"


def test_the_store_grows_with_the_content_and_not_with_the_history(sim, path):
    sizes = [path.stat().st_size]
    for _ in range(2):
        with make_agent(sim, store=path) as agent:
            for n in range(20):
                agent.session("long").send(f"{n} " + "word " * 400)
        sizes.append(path.stat().st_size)
    assert sizes[2] - sizes[1] < 2 * 20 * 2_000
