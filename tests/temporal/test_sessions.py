import asyncio
import threading
from contextlib import closing

import pydantic
import pytest
from temporal.kit import COMMAND, count, finished_history, history, refunder, until, until_timer

import longwatch as lw
from longwatch.errors import UnknownSession
from longwatch.testing import Fault


async def test_an_agent_does_on_a_worker_what_it_does_alone(site, sim):
    agent = site.agent(tools=[refunder(paid := [])])
    alone = await agent.session("alone").asend("Refund A")
    async with site.working(agent) as fleet:
        outcome = await fleet.session("fleet").send("Refund B")
        events = [event async for event in fleet.session("streamed").stream("Refund C")]
    assert paid == ["A", "B", "C"]
    assert (alone.status, alone.text) == ("answered", "Done.")
    assert outcome == events[-1] == alone
    assert [type(event) for event in events] == [lw.ToolCalled, lw.ToolReturned, lw.TextDelta, lw.Outcome]
    assert (events[0].arguments, events[2].text) == ({"order": "C"}, "Done.")
    kinds = {id: [type(record.event) for record in site.store.records(id)] for id in ("alone", "fleet")}
    assert kinds["fleet"] == kinds["alone"]


async def test_a_stream_shows_a_call_while_it_runs_and_the_turn_heartbeats(site):
    release = threading.Event()

    @lw.tool(read_only=True)
    def refund(order: str) -> bool:
        """Wait."""
        return release.wait(60)

    async with site.working(site.agent(tools=[refund], client=site.sim.async_client())) as fleet:
        session = fleet.session("s")
        events = session.stream("Refund A")
        assert (await anext(events)).name == "refund"
        handle, beats = fleet.client.get_workflow_handle(await session.workflow_id()), set()
        while len(beats - {0}) < 2:
            [activity] = (await handle.describe()).raw_description.pending_activities
            beats.add(activity.last_heartbeat_time.ToMilliseconds())
            await asyncio.sleep(0.1)
        release.set()
        assert [event async for event in events][-1].text == "Done."


async def test_a_backlog_keeps_its_order_with_an_activity_a_turn_and_continues_as_new(site, sim):
    fleet = await site.fleet()
    session, texts = fleet.session("s"), [f"m{n}" for n in range(22)]
    for text in texts:
        await session.post(text, text)
        await session.post(text, text)
    id = await session.workflow_id()
    run = (await fleet.client.get_workflow_handle(id).describe()).run_id
    async with site.working(site.agent()):
        assert [(await session.outcome(text)).text for text in texts] == [f"Re: {text}" for text in texts]
        await fleet.client.get_workflow_handle(id).result()
    runs = []
    while run:
        runs.append(await history(fleet, id, run))
        run = runs[-1][-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    assert [request.last_user_text for request in sim.requests] == texts
    assert len(runs) > 1
    assert sum(count(events, "ACTIVITY_TASK_COMPLETED") for events in runs) == len(texts)


async def test_senders_racing_on_two_workers_each_get_their_own_answer(site, sim):
    async def talk(fleet, name):
        session, texts = fleet.session("shared"), [f"{name}{n}" for n in range(4)]
        ids = [await session.post(text) for text in texts]
        assert [(await session.outcome(id)).text for id in ids] == [f"Re: {text}" for text in texts]

    async with site.working(site.agent()) as one, site.working(site.agent()) as two:
        await asyncio.gather(talk(one, "a"), talk(two, "b"), talk(two, "c"))
    seen = [request.last_user_text for request in sim.requests]
    assert sorted(seen, key=lambda text: text[0]) == [f"{name}{n}" for name in "abc" for n in range(4)]


async def test_temporal_learns_no_text_and_resume_mends_a_turn_that_raised(site, sim):
    class Broken(lw.Extraction):
        def advance(self, due, live):
            raise ValueError("secret-job-error")

    class Note(pydantic.BaseModel):
        text: str

        @pydantic.field_validator("text")
        @classmethod
        def check(cls, text):
            if is_broken:
                raise KeyError(f"secret-error about {text}")
            return text

    is_broken = True
    script = sim.script
    sim.script = lambda request: '{"text": "secret-answer"}' if request.tool_results else script(request)
    job = Broken("secret-job", Note, model="claude-sonnet-5-6", client=sim.client(), store=site.store)
    async with site.working(site.agent(tools=[refunder(paid := [])], output=Note), jobs=[job]):
        fleet = await site.fleet(output=Note)
        session = fleet.session("secret-session", lw.Actor("secret-actor"))
        failed = await session.send("Refund secret-order", "secret-message")
        assert (failed.status, failed.error.reason) == ("failed", "worker_error")
        events = await finished_history(fleet, await session.workflow_id())
        is_broken = False
        assert (await session.resume()).output == Note(text="secret-answer")
        events += await finished_history(fleet, await session.workflow_id())
        with pytest.raises(lw.JobStopped, match="ValueError"):
            await fleet.extract(job, [lw.Document("secret-id", "secret-document")])
        events += await finished_history(fleet, fleet.workflow_id(job))
    stored = b"".join(event.SerializeToString() for event in events)
    assert b"KeyError" in stored and b"ValueError" in stored and b'"key"' in stored  # so payloads are searchable
    assert b"secret" not in stored
    assert paid == ["secret-order"]


async def test_a_failed_turn_is_reported_and_resumed(site, sim):
    sim.inject(Fault.spend_cap())
    async with site.working(site.agent()) as fleet:
        session = fleet.session("s")
        assert (await session.send("Hi")).status == "failed"
        assert (await session.resume()).text == (await session.resume()).text == "Re: Hi"
    assert len(sim.requests) == 1


async def test_erasure_leaves_no_row_and_ends_a_wait(site, monkeypatch):
    monkeypatch.setattr("longwatch.temporal.activities._MISSING_ATTEMPTS", 1)

    def rows():
        return [site.store.db.run(f"SELECT COUNT(*) FROM {t}")[0][0] for t in ("requests", "outcomes", "wakes")]

    async with site.working(site.agent(tools=[refunder(paid := [], irreversible=True)])) as fleet:
        session = fleet.session("s")
        [item] = (await session.send("Refund A", "first")).pending
        await until_timer(fleet, id := await session.workflow_id())
    waiting = asyncio.create_task(session.wait())
    lw.Inbox(site.store).approve(item.id, by="ann")
    assert rows() == [1, 1, 1]
    site.store.erase("s")
    assert rows() == [0, 0, 0]
    with pytest.raises(UnknownSession):
        await waiting
    async with site.working(site.agent()):
        await fleet.client.get_workflow_handle(id).signal("wake")  # as its timer would
        await fleet.client.get_workflow_handle(id).result()
        assert (list(site.store.sessions()), paid) == ([], [])
        assert (await session.send("Hi", "first")).text == "Re: Hi"


async def test_a_fleet_on_sqlite_goes_on_from_its_copy(site, sim, new_store):
    tools, url = [refunder(paid := [], irreversible=True)], new_store("copy")
    with closing(lw.Store(file := site.folder / "agent.db")) as site.store:
        async with site.working(site.agent(tools=tools)) as fleet:
            first = await fleet.session("s").send("Refund A", "first")
            await until_timer(fleet, await fleet.session("s").workflow_id())
        lw.Inbox(site.store).approve(first.pending[0].id, by="ann")
    copy = await asyncio.create_subprocess_exec(*COMMAND, "sessions", "copy", "--store", file, "--to", url)
    assert await copy.wait() == 0
    with closing(lw.Store(url)) as site.store:
        async with site.working(site.agent(tools=tools)) as fleet:
            assert await fleet.session("s").send("Refund A", "first") == first
            assert (await fleet.session("s").wait()).status == "answered"
            await until(lambda: not site.store.db.run("SELECT 1 FROM wakes"))
    assert (paid, len(sim.requests)) == (["A"], 3)


async def test_bad_requests_are_refused_by_name(site):
    session = (await site.fleet()).session("s")
    with pytest.raises(UnknownSession):
        await session.resume()
    await session.post("Hi", "1")
    with pytest.raises(lw.InputError, match="another message with this id"):
        await session.post("Bye", "1")
    with pytest.raises(lw.InputError, match="no message with this id"):
        await session.outcome("2")
    with pytest.raises(lw.InputError, match="message id"):
        await session.post("Hi", "")
    for empty in ("", []):
        with pytest.raises(lw.InputError):
            await session.post(empty)
    with pytest.raises(lw.ConfigError, match="belongs to the task queue"):
        await (await site.fleet(task_queue="other")).session("s").post("Hi")
    with pytest.raises(lw.ConfigError, match="nowhere"):
        await (await site.fleet(namespace="nowhere")).session("t").post("Hi")
    assert len(site.store.mail("s")) == 1
