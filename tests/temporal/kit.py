"""A task queue with its store and workers, and a model that refunds what it is asked to."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

from temporalio.api.enums.v1 import EventType

import longwatch as lw
from longwatch.temporal import Fleet, run_worker
from longwatch.testing import call

COMMAND = [sys.executable, "-m", "longwatch.cli"]


def model(request):
    if asked := re.fullmatch(r"Refund (\S+)", request.last_user_text):
        return call("refund", order=asked[1])
    return "Done." if request.tool_results else f"Re: {request.last_user_text}"


def refunder(paid, **options):
    @lw.tool(key=["order"], **options)
    def refund(order: str) -> str:
        """Refund an order."""
        paid.append(order)
        return f"Paid {order}."

    return refund


async def until(look):
    while not (found := look()):
        await asyncio.sleep(0.02)
    return found


def count(events, kind):
    return sum(event.event_type == EventType.Value(f"EVENT_TYPE_{kind}") for event in events)


class Site:
    def __init__(self, address, store, sim, folder, processes):
        self.address, self.store, self.sim, self.folder = address, store, sim, folder
        self.task_queue, self._processes = uuid.uuid4().hex, processes

    def agent(self, **options):
        return lw.Agent("claude-sonnet-5-6", **{"client": self.sim.client(), "store": self.store, **options})

    async def fleet(self, **options):
        return await Fleet.connect(self.address, **{"store": self.store, "task_queue": self.task_queue, **options})

    @contextlib.asynccontextmanager
    async def working(self, agent=None, **options):
        """A worker in this process. Gives a client."""
        fleet, stop = await self.fleet(), asyncio.Event()
        options = {"task_queue": self.task_queue, "stop": stop, "drain_seconds": 5, **options}
        worker = asyncio.create_task(run_worker(fleet.client, agent, **options))
        try:
            yield fleet
        finally:
            stop.set()
            await worker

    def start_worker(self, *options):
        """A worker of shop.py, in a process of its own."""
        command = [*COMMAND, "worker", "shop:agent", "--temporal", self.address, "--task-queue", self.task_queue]
        environment = os.environ | {"SHOP_MODEL": self.sim.url, "PYTHONPATH": str(Path(__file__).parent)}
        process = subprocess.Popen([*command, *options], cwd=self.folder, env=environment, stderr=subprocess.PIPE)
        self._processes.enter_context(process)
        self._processes.callback(process.kill)
        return process

    def lines(self, name):
        return path.read_text().split() if (path := self.folder / name).exists() else []


async def logs(process, words):
    while words.encode() not in (line := await asyncio.to_thread(process.stderr.readline)):
        assert line, f"The worker ended before it logged {words!r}"


async def history(fleet, workflow_id, run_id=None):
    return (await fleet.client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()).events


async def until_timer(fleet, workflow_id):
    while not count(await history(fleet, workflow_id), "TIMER_STARTED"):
        await asyncio.sleep(0.05)


async def finished_history(fleet, workflow_id):
    """The events of the latest run, once it has ended."""
    handle = fleet.client.get_workflow_handle(workflow_id)
    return [event async for event in handle.fetch_history_events(wait_new_event=True)]
