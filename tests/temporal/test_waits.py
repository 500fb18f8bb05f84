"""What wakes a session or a job: people's decisions, and timers."""

import asyncio
import time
from contextlib import closing

import httpx
import pytest
from batch.kit import assert_each_paid_once, documents, echo, make_job
from temporal.kit import COMMAND, count, finished_history, refunder, until, until_timer

import longwatch as lw
from longwatch.console import create_app
from longwatch.testing import Fault, call


async def test_decisions_from_the_inbox_the_console_and_the_command_wake_their_sessions(site):
    agent, answers = site.agent(tools=[refunder(paid := [], irreversible=True)]), []
    async with site.working(agent, on_outcome=answers.append) as fleet:
        held = {name: (await fleet.session(name).send(f"Refund {name}")).pending[0].id for name in "ABCD"}
        assert paid == []
        with closing(lw.Store()) as store:
            lw.Inbox(store).approve(held["A"], by="ann")
            lw.Inbox(store).deny(held["D"], by="ann")
            transport = httpx.ASGITransport(create_app(store, user="ann", token="a-token-for-the-tests"))
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as console:
                headers = {"Authorization": "Bearer a-token-for-the-tests"}
                (await console.post(f"/api/inbox/{held['B']}/approve", json={}, headers=headers)).raise_for_status()
        command = await asyncio.create_subprocess_exec(*COMMAND, "inbox", "approve", held["C"], "--by", "ann")
        assert await command.wait() == 0
        assert [(await fleet.session(name).wait()).status for name in held] == ["answered"] * 4
        await until(lambda: len(answers) == 8)
        own = [answer for answer in answers if answer.session_id == "D"]
        assert await anext(fleet.session("D").answers(after=own[0].number)) == own[1]
    assert sorted(paid) == ["A", "B", "C"]
    assert [(answer.outcome.status, answer.asked) for answer in own] == [("waiting", True), ("answered", False)]
    assert "denied" in own[1].outcome.text


async def test_a_subagents_approval_wakes_its_root(site, sim):
    def script(request):
        if len(request.messages) > 1:
            return "Done."
        is_root = any(tool["name"] == "clerk" for tool in request.body["tools"])
        return call("clerk", task="Refund it.") if is_root else call("refund", order="A")

    sim.script = script
    clerk = lw.Subagent("clerk", "Does refunds.", tools=[refunder(paid := [], irreversible=True)])
    async with site.working(site.agent(tools=[clerk])) as fleet:
        [item] = (await fleet.session("s").send("Go")).pending
        lw.Inbox(site.store).approve(item.id, by="ann")
        assert (await fleet.session("s").wait()).status == "answered"
    assert paid == ["A"]


async def test_a_handoff_keeps_the_agent_silent_until_it_is_handed_back(site, sim):
    async with site.working(site.agent(escalation=lw.Escalation())) as fleet:
        session = fleet.session("s")
        [item] = (await session.send("I want to speak to a human.")).pending
        silent = await session.send("Hello?")
        assert (silent.status, silent.text) == ("handed_off", None)
        lw.Inbox(site.store).hand_back(item.id, by="ann")
        await session.wait()
        assert (await session.send("Thanks")).text.endswith("Thanks")


async def test_an_approval_expires_on_a_timer_that_outlasts_its_worker(site):
    agent = site.agent(tools=[refunder(paid := [], irreversible=True, approval_seconds=3)])
    async with site.working(agent) as fleet:
        session = fleet.session("s")
        [item] = (await session.send("Refund A")).pending
        await until_timer(fleet, id := await session.workflow_id())
    async with site.working(agent):
        assert "Nobody approved" in (await session.wait()).text
        assert count(await finished_history(fleet, id), "TIMER_FIRED")
    assert (agent.inbox.get(item.id).state, paid) == ("expired", [])


async def test_a_long_retry_after_is_a_timer_and_holds_back_another_worker(site, sim):
    sim.inject(Fault.rate_limited(retry_after=3))
    retry = lw.Retry(longest_retry_after_seconds=0.2)
    async with site.working(site.agent(retry=retry)) as fleet:
        first = fleet.session("first")
        await first.post("one", "1")
        await until_timer(fleet, id := await first.workflow_id())
        await first.post("two", "2")
    with closing(lw.Store()) as store:
        async with site.working(site.agent(retry=retry, store=store)):
            outcomes = await asyncio.gather(fleet.session("other").send("three"), *map(first.outcome, "12"))
            assert count(await finished_history(fleet, id), "TIMER_FIRED")
    assert [outcome.text for outcome in outcomes] == ["Re: three", "Re: one", "Re: two"]
    refused, *later = sim.attempts
    assert len(later) == 3 and all(request.at >= refused.at + 3 for request in later)


async def test_a_batch_is_polled_on_timers_and_outlasts_its_caller_and_worker(site, sim):
    sim.script, sim.batch_seconds = echo, 2
    job = make_job(sim, poll_seconds=1, store=site.store, clock=None)
    async with site.working(jobs=[job]) as fleet:
        caller = asyncio.create_task(fleet.extract(job, documents(5)))
        await until(lambda: sim.batches)
        caller.cancel()
        await until_timer(fleet, id := fleet.workflow_id(job))
    async with site.working(jobs=[job]):
        assert count(await finished_history(fleet, id), "TIMER_FIRED")
        assert job.report().states == (await fleet.extract(job, documents(5))).states == {"valid": 5}
    assert len(sim.batches) == 1
    assert_each_paid_once(sim, job, 5)


async def test_a_job_with_a_near_deadline_goes_live_and_an_unknown_one_stops(site, sim):
    sim.script = echo
    job = make_job(sim, store=site.store, clock=None)
    other = lw.Extraction("other", {"type": "object"}, model="claude-sonnet-5-6", client=sim.client(), store=site.store)
    async with site.working(jobs=[job]) as fleet:
        report = await fleet.extract(job, documents(2), deadline=time.time() + 300)
        with pytest.raises(lw.JobStopped, match="--job"):
            await fleet.extract(other, documents(1))
    assert (report.states, sim.batches) == ({"valid": 2}, [])


async def test_a_message_waits_out_a_worker_that_has_no_agent(site, sim):
    async with site.working(jobs=[make_job(sim, store=site.store)]) as fleet:
        session = fleet.session("s")
        await session.post("Hi", "1")
        handle = fleet.client.get_workflow_handle(await session.workflow_id())
        while not any(a.attempt > 1 for a in (await handle.describe()).raw_description.pending_activities):
            await asyncio.sleep(0.05)
    async with site.working(site.agent()):
        assert (await session.outcome("1")).text == "Re: Hi"


async def test_a_callback_that_raised_gets_its_answer_again_before_the_next(site):
    texts = []

    async def deliver(answer):
        texts.append(answer.outcome.text)
        if len(texts) == 1:
            raise ConnectionError

    async with site.working(site.agent(), on_outcome=deliver) as fleet:
        session = fleet.session("s")
        await session.send("one")
        await until_timer(fleet, await session.workflow_id())
        await session.send("two")
        await until(lambda: "Re: two" in texts)
    assert texts == ["Re: one", "Re: one", "Re: two"]
