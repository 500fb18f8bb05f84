"""A process for the tests to kill or race. It sends each message given, and prints each answer."""

import contextlib
import itertools
import os
import signal
import sys
from pathlib import Path

import anthropic

import longwatch as lw


def make(url, folder, on_paid=lambda: None):
    @lw.tool(read_only=True, pin=["total"])
    def look(order: str):
        return {"total": 247.83}

    def pay(order: str):
        with open(folder / "paid", "a") as file:
            file.write(order + "\n")
        on_paid()
        return "Paid."

    folder.mkdir(exist_ok=True)
    store = os.environ["LONGWATCH_STORE"] + folder.name[:10]  # a file or a schema for each folder
    client = anthropic.Anthropic(base_url=url, api_key="dummy")
    return lw.Agent("claude-sonnet-5-6", tools=[look, pay], client=client, store=store)


def crash_at(point, url, folder):
    """Run one turn, dying at the nth of: inside each transaction, after each, and inside the paying tool."""
    points = itertools.count()

    def maybe_die():
        if next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    agent = make(url, folder, maybe_die)
    transaction, depth = agent.store.db.transaction, []

    @contextlib.contextmanager
    def dying(lock=None):
        with transaction(lock):
            depth.append(1)
            yield
            depth.pop()
            if not depth:
                maybe_die()
        if not depth:
            maybe_die()

    agent.store.db.transaction = dying
    agent.session("s").send("Pay A-17")


if __name__ == "__main__":
    job, url, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    if job == "send":
        session = make(url, folder).session("s")
        for message in sys.argv[4:]:
            print(session.send(message).text, flush=True)
    elif job == "crash":  # forks, since importing the SDK for each point would take seconds
        make(url, folder / "warm").session().send("Pay A-17")
        for point in itertools.count():
            if not (child := os.fork()):
                crash_at(point, url, folder / str(point))
                os._exit(0)
            if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
                break
        print(point)
    elif job == "fork":  # the parent closes the store while its child is using it
        agent = make(url, folder)
        agent.session("s").send("parent")
        (started, start), (closed, close) = os.pipe(), os.pipe()
        if not os.fork():
            agent.session("s").pin(first=1)
            os.write(start, b".")
            os.read(closed, 1)
            agent.session("s").pin(second=2)
            os._exit(0)
        os.read(started, 1)
        agent.close()
        os.write(close, b".")
        os.wait()
