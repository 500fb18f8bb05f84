"""Work that a workflow could let fall: on a worker with another store, or after a turn that raised."""

import asyncio
from contextlib import closing

import pytest
from batch.kit import documents, make_job
from temporal.kit import refunder, until, until_timer

import longwatch as lw


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    monkeypatch.setattr("longwatch.temporal.dropped.FIRST_LOOK_SECONDS", 0.1)
    monkeypatch.setattr("longwatch.temporal.activities._CALLBACK_RETRY_SECONDS", 0.1)


async def test_a_caller_is_told_of_workers_on_another_store(site, monkeypatch):
    monkeypatch.setattr("longwatch.temporal.activities._MISSING_ATTEMPTS", 1)
    with closing(lw.Store(site.folder / "other.db")) as other:
        async with site.working(site.agent(store=other)) as fleet:
            with pytest.raises(lw.ConfigError, match="Check that their store is"):
                await fleet.session("s").send("Hi", "1")
    async with site.working(site.agent()):
        assert (await fleet.session("s").send("Hi", "1")).text == "Re: Hi"


async def test_a_turn_passes_from_a_worker_on_another_store_to_the_right_one(site, sim, caplog):
    with closing(lw.Store(site.folder / "other.db")) as other:
        async with site.working(site.agent(store=other)) as fleet:
            await fleet.session("s").post("Hi")  # and nobody waits
            await until(lambda: "No session" in caplog.text)
    async with site.working(site.agent()):
        await until(lambda: sim.requests)


async def test_a_job_on_another_store_is_not_taken_for_finished(site, sim):
    with closing(lw.Store(site.folder / "other.db")) as other:
        async with site.working(jobs=[make_job(sim, store=other)]) as fleet:
            with pytest.raises(lw.JobStopped, match="Check that their store is"):
                await fleet.extract(make_job(sim, store=site.store), documents(1))


async def test_a_waiting_caller_starts_a_terminated_workflow_again(site):
    fleet = await site.fleet()
    await (session := fleet.session("s")).post("Hi", "1")
    await fleet.client.get_workflow_handle(await session.workflow_id()).terminate()
    async with site.working(site.agent()):
        assert (await session.outcome("1")).text == "Re: Hi"


class Breakable(lw.Store):
    """While broken, each turn raises."""

    is_broken, failures = False, 0

    def try_lease(self, session, now):
        if self.is_broken:
            self.failures += 1
            raise KeyError
        return super().try_lease(session, now)


async def test_an_approval_expires_after_a_turn_that_raised(site):
    tools, answers = [refunder(paid := [], irreversible=True, approval_seconds=2)], []
    with closing(Breakable()) as store:
        async with site.working(site.agent(tools=tools, store=store), on_outcome=answers.append) as fleet:
            await (session := fleet.session("s")).send("Refund A")
            await until_timer(fleet, await session.workflow_id())
            store.is_broken = True
            assert (await session.resume()).error.reason == "worker_error"
            store.is_broken = False
            await until(lambda: len(answers) == 3)
    assert ("Nobody approved" in answers[2].outcome.text, paid) == (True, [])


async def test_a_worker_error_reaches_a_callback_that_raised_and_the_turn_is_not_repeated(site):
    reasons = []

    def deliver(answer):
        reasons.append(answer.outcome.error.reason)
        if len(reasons) == 1:
            raise ConnectionError

    with closing(Breakable()) as store:
        store.is_broken = True
        async with site.working(site.agent(store=store), on_outcome=deliver) as fleet:
            await (session := fleet.session("s")).post("Hi")
            await fleet.client.get_workflow_handle(await session.workflow_id()).result()
    assert (reasons, store.failures) == (["worker_error"] * 2, 1)


async def test_an_answer_that_the_callback_cannot_read_holds_up_no_message(site, sim):
    def refuse(answer):
        raise ConnectionError

    sim.script = ['"one"', "2", "3"]
    async with site.working(site.agent(output=str), on_outcome=refuse) as fleet:
        await (session := fleet.session("s")).send("first")
    ids = [await session.post(text) for text in ("second", "third")]
    async with site.working(site.agent(output=int), on_outcome=refuse), asyncio.timeout(20):
        assert [(await session.outcome(id)).output for id in ids] == [2, 3]
