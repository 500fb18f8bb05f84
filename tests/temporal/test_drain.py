"""Stopping a worker whose turn Temporal has already given up on, and so will not cancel again."""

import asyncio

import pytest
from temporal.kit import until
from temporalio import activity

import longwatch as lw
from longwatch.temporal import run_worker


@pytest.mark.parametrize(("drain_seconds", "finishes"), [(30, True), (0, False)])
async def test_it_gets_the_drain_like_any_other_and_no_more(site, drain_seconds, finishes):
    stages = []

    @lw.tool(key=["order"])
    async def refund(order: str) -> str:
        """Refund an order."""
        stages.append("started")
        await until(activity.cancellation_details)
        stages.append("given up")
        await activity.wait_for_worker_shutdown()
        await asyncio.sleep(3 if finishes else 60)
        stages.append("paid")
        return "Paid."

    fleet, stop = await site.fleet(), asyncio.Event()
    options = {"task_queue": site.task_queue, "concurrency": 1, "drain_seconds": drain_seconds, "stop": stop}
    worker = asyncio.create_task(run_worker(fleet.client, site.agent(tools=[refund]), **options))
    session = fleet.session("s")
    await session.post("Refund A")
    await until(lambda: stages)
    await fleet.client.get_workflow_handle(await session.workflow_id()).terminate()
    await until(lambda: "given up" in stages)
    stop.set()
    await worker
    assert ("paid" in stages) == finishes
