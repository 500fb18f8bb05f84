"""What only a server can do to a store: restart, cut a connection, and outlive a paused worker."""

import contextlib
import itertools
import multiprocessing
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support import make_agent

import longwatch as lw
from longwatch.engine import jobs
from longwatch.journal.migrations import MIGRATIONS
from longwatch.journal.postgres.copy import copy_store
from longwatch.testing import Simulator, call
from longwatch.testing.servers import PostgresServer

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def url(postgres):
    return f"{postgres.url}?schema=s{uuid.uuid4().hex[:12]}"


@pytest.fixture
def sim():
    """Refunds 100 on the order that the user names."""

    def script(request):
        return "Done." if request.tool_results else call("refund", order=request.last_user_text[-20:], amount=100)

    with Simulator(script) as simulator:
        yield simulator
    assert not simulator.rejected


def shop(sim, store, pay, total=10**9, **options):
    @lw.tool(key=["order"], limit=lw.Limit("amount", total=total, per="all"), **options)
    def refund(order: str, amount: int):
        pay(order)
        return {"z": 1, "a": "2\0"}

    return make_agent(sim, tools=[refund], store=store)


def total_of(store):
    return sum(int(amount) for (amount,) in store.db.run("SELECT amount FROM totals"))


class Cutter:
    """A proxy that cuts one connection, at a client's nth message: before the server has it, or before its answer."""

    def __init__(self, port):
        self.target, self.listener, self.cut_at = port, socket.create_server(("127.0.0.1", 0)), None
        self.port, self.messages = self.listener.getsockname()[1], itertools.count()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=(self.listener.accept()[0],), daemon=True).start()

    def relay(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self.target)) as server:
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if ready is client and self.cut_at and self.cut_at[0] == next(self.messages):
                    is_sent, self.cut_at = self.cut_at[1], None
                    if is_sent:
                        server.sendall(data)
                        server.recv(1 << 16)
                    break
                (server if ready is client else client).sendall(data)


@pytest.mark.parametrize("is_sent", [False, True])
def test_a_connection_cut_at_any_message_goes_unnoticed(sim, postgres, url, is_sent):
    proxy, paid, shapes = Cutter(postgres.port), [], set()
    agent = shop(sim, url.replace(str(postgres.port), str(proxy.port)), paid.append)
    with proxy.listener:
        for point in itertools.count():
            proxy.messages, proxy.cut_at = itertools.count(), (point, is_sent)
            session = agent.session()
            assert session.send(f"order {point}").text == "Done."
            was_cut, proxy.cut_at = not proxy.cut_at, None
            shapes.add(tuple(type(event).__name__ for _, _, event in session.events()))
            if not was_cut:
                break
        assert point > 40 and len(shapes) == 1
        assert paid == [f"order {n}" for n in range(point + 1)] and total_of(agent.store) == 100 * len(paid)
        assert lw.stats(agent.store).total.runs == len(paid)


def test_an_outage_is_one_warning_and_its_error_names_the_cause(postgres, caplog, monkeypatch):
    monkeypatch.setattr("longwatch.journal.postgres.server.WAIT_SECONDS", 2.5)
    with PostgresServer(["fsync=off"]) as server:
        store = lw.Store(server.url)
        store.db.run("SELECT 1")
        server.stop()
        with pytest.raises(lw.StoreError, match="connection failed"):
            store.db.run("SELECT 1")
        store.close()
    assert [(record.name, "tried again" in record.message) for record in caplog.records] == [("longwatch", True)]


def test_a_transaction_survives_the_closing_of_its_store_by_another_user(url, monkeypatch):
    monkeypatch.setattr("longwatch.journal.postgres.server.WAIT_SECONDS", 2.5)
    store = lw.Store(url)
    with store.db.transaction():
        store.close()
        assert store.db.run("SELECT 1") == [(1,)]
    store.close()


@pytest.mark.parametrize("crash", [False, True])
def test_a_restart_is_waited_out(sim, postgres, crash):
    with PostgresServer(["fsync=off"]) as server:

        def pay(order):
            server.stop(crash)
            threading.Timer(0.5, server.start).start()

        agent = shop(sim, server.url, pay)
        assert agent.session("s").send("order 1").status == "answered"
        assert agent.store.check() and total_of(agent.store) == 100
        agent.close()


@pytest.mark.parametrize("pause", ["before the intent", "before the tool", "in the tool"])
def test_a_paused_worker_is_replaced_and_cannot_write_or_start_an_effect(sim, url, tmp_path, monkeypatch, pause):
    monkeypatch.setattr("longwatch.journal.postgres.locks.LAPSE_SECONDS", 4)
    log = tmp_path / "paid"
    log.touch()

    def stop(where):
        if where == pause and multiprocessing.parent_process():
            signal.raise_signal(signal.SIGSTOP)

    def pay(order):
        stop("in the tool")
        with log.open("a") as file:
            print(os.getpid(), file=file)

    def make():
        return shop(
            sim, url, pay, before=lambda *_: stop("before the intent"), reconcile=lambda *_: log.read_text().split()
        )

    def work():
        agent, call_job = make(), jobs._call
        # The last moment of the runtime's own: the intent is committed, and the tool's thread has been given the job.
        jobs._call = lambda job: (job.runs_on and stop("before the tool"), call_job(job))[1]
        with pytest.raises(lw.WriterReplaced):
            agent.session("s").send("order 1")

    worker = FORK.Process(target=work)
    worker.start()
    try:
        os.waitid(os.P_PID, worker.pid, os.WSTOPPED)
        session = make().session("s")
        outcome = session.resume()
        written = list(session.events())
    finally:
        os.kill(worker.pid, signal.SIGCONT)
        worker.join(60)
    assert worker.exitcode == 0 and list(session.events()) == written
    payers = {"before the intent": [os.getpid()], "before the tool": [], "in the tool": [worker.pid]}[pause]
    assert list(map(int, log.read_text().split())) == payers and total_of(session.store) == 100 * len(payers)
    if pause == "before the intent":
        assert outcome.status == "answered"
    else:  # "not found" from reconcile proved nothing while the worker could wake, and now it has said what it did
        assert [item.kind for item in outcome.pending] == ["unknown_effect"]
        assert session.inbox.get(outcome.pending[0].id).state == ("done" if payers else "not_done")


def test_racing_sessions_never_pass_a_limit_or_repeat_a_key(sim, url):
    paid = []
    agents = [shop(sim, url, paid.append, total=1_000) for _ in range(3)]
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(lambda n: agents[n % 3].session().send(f"order {n // 3}"), range(60)))
    assert len(paid) == len(set(paid)) == 10 and total_of(agents[0].store) == 1_000


def test_many_open_a_new_or_older_store_at_once(url, monkeypatch):
    def open_all():
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda _: lw.Store(url).check(), range(8)))

    assert open_all() == [0] * 8
    step = ["ALTER TABLE sessions ADD COLUMN later TEXT", "not SQL"]
    with monkeypatch.context() as patch:
        patch.setattr("longwatch.journal.postgres.schema.MIGRATIONS", [*MIGRATIONS, step])
        with pytest.raises(lw.StoreError):
            lw.Store(url)
        step.pop()
        assert open_all() == [0] * 8
    with pytest.raises(lw.StoreError, match="Upgrade Longwatch"):
        lw.Store(url)


def test_a_killed_parent_leaves_no_lock_with_its_child(url):
    reading, writing = os.pipe()

    def parent():
        lw.Store(url).try_lease("s", 0)
        if not os.fork():
            os.close(writing)
            os.read(reading, 1)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)

    process = FORK.Process(target=parent)
    process.start()
    os.waitpid(process.pid, 0)
    with psycopg.connect(url.partition("?")[0], autocommit=True) as connection:
        store = lw.Store(url)
        connection.execute("SET lock_timeout = '5s'")  # less than a silent holder's lapse
        connection.execute("SELECT pg_advisory_lock(%s)", (store.db._key("process", "s"),))
    os.close(writing)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("postgresql://postgres:swordfish@{}/absent", 'database "absent" does not exist'),
        ("postgres://nobody:swordfish@{}/postgres", 'role "nobody" does not exist'),
        ("postgresql+psycopg://postgres:swordfish@{}/postgres?schema=typo", "There is no store at"),
        ("postgresql://postgres:swordfish@{}/postgres?schema=pg_catalog", "another program's"),
        ("postgresql://postgres:sword%fish@{}/postgres", "cannot be read"),
        ("postgresql://postgres:my@swordfish@{}/postgres", "cannot be read"),
        ("postgresql://postgres:swordfish/1@{}/postgres", "cannot be read"),
        ("mysql://root:swordfish@{}/db", "starts with postgresql://"),
    ],
)
def test_a_wrong_url_names_its_cause_and_never_its_password(postgres, location, cause):
    with pytest.raises(lw.LongwatchError, match=cause) as raised:
        lw.Store(location.format(f"127.0.0.1:{postgres.port}"), create=False)
    assert "fish" not in str(raised.value)


def test_a_copied_store_is_the_same_and_goes_on(sim, url, tmp_path):
    paid = []
    old = shop(sim, tmp_path / "old.db", paid.append, total=100)
    old.session("s").send("NUL \0, \ud800 and ü, order 1")
    [held] = old.session("held").send("order 2").pending
    old.session("s").pin(amount=247.8)
    old.store.memories.write("user:1", "/memories/a", "Kept.")
    command = [sys.executable, "-m", "longwatch.cli", "sessions", "copy", "--store", old.store.db.name, "--to", url]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert "Copied and verified 2 sessions" in ran.stdout and not ran.stderr
    assert "is not empty" in subprocess.run(command, capture_output=True, text=True).stderr

    new, now = shop(sim, url, paid.append, total=100), time.time()
    assert list(new.store.export("s")) == list(old.store.export("s"))
    assert lw.Trace(new.store, "s").request(2) == lw.Trace(old.store, "s").request(2)
    assert lw.stats(new.store, until=now) == lw.stats(old.store, until=now)
    assert new.store.memories.read("user:1", "/memories/a") == "Kept."
    assert new.session("s").send("order 3").status == "waiting"  # the total came along
    new.inbox.approve(held.id, by="lead")
    assert new.inbox.get(held.id).state == "approved" and len(paid) == 1


def test_a_store_in_use_is_not_copied(sim, url, tmp_path):
    agent, target = shop(sim, tmp_path / "old.db", print), lw.Store(url)
    with contextlib.closing(agent.session("s").stream("order 1")) as events:
        next(events)
        with pytest.raises(lw.StoreError, match="in use"):
            copy_store(agent.store, target)
    assert not list(target.sessions())


def test_a_death_cannot_be_proved_just_after_a_restart_and_the_refusal_says_so(sim, postgres):
    with PostgresServer(["fsync=off"]) as server:
        dies = FORK.Process(target=lambda: shop(sim, server.url, lambda _: os._exit(1)).session("s").send("order 1"))
        dies.start()
        dies.join()
        server.stop()
        server.start()
        with contextlib.closing(shop(sim, server.url, pytest.fail)) as agent:
            [item] = agent.session("s").resume().pending
            with pytest.raises(lw.DecisionError, match="from before the database's restart"):
                agent.session("s").settle(item.id, happened=False)
