"""Everyone around the workers in the fault run: bank, model, sender and staff. Each is a process with its own log."""

import asyncio
import contextlib
import json
import random
import re
import sys
import time
from collections.abc import Awaitable, Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar

from cluster_files import Entry, Trap, read, write

import longwatch as lw

T = TypeVar("T")
SESSIONS_A_CUSTOMER, MESSAGES_A_SESSION, ORDERS_A_CUSTOMER = 4, 3, 8
_ASKED = re.compile(r"Message (case-\d+)/(\d+): (refund_\w+) (\S+) for (\d+)")
_NOT_DONE = re.compile(r"The (refund_\w+) call (\{.*?\}), whose outcome was unknown, did not take effect")


def bank(folder: Path, _run: Entry) -> None:
    """Pays whatever it is asked to, however often: any protection here would hide a fault of the runtime's."""
    lost, slow, paid = (Trap(folder, place) for place in ("lost_payment", "slow_payment", "after_payment"))
    orders: set[str] = set()

    class Teller(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            who = request["worker"], request["session"]
            if self.path == "/pay":
                if lost.enter(*who):
                    return
                slow.enter(*who)
                write(folder, "bank", kind="paid", **request)
                orders.add(request["order"])
                paid.enter(*who)
                time.sleep(0.05)
            else:
                write(folder, "bank", kind="looked_up", **request)
            with contextlib.suppress(ConnectionError):  # the worker has been killed
                self.send_response_only(200)
                self.end_headers()
                self.wfile.write(json.dumps("Paid." if request["order"] in orders else None).encode())

    class Bank(ThreadingHTTPServer):
        request_queue_size = 1_024

    with Bank(("127.0.0.1", 0), Teller) as server:
        write(folder, "addresses", bank=server.server_port)
        server.serve_forever()


def model(folder: Path, _run: Entry) -> None:
    """Refunds what it is asked to, and tries again only when it is told that an attempt did nothing."""
    from longwatch.testing import Reply, Request, Simulator, calls, say

    trap = Trap(folder, "model")

    def reply(request: Request) -> Reply:
        seen, news = _ASKED.findall(request.text), request.last_user_text
        wanted = [(tool, {"order": order, "amount": int(amount)}) for *_, tool, order, amount in _ASKED.findall(news)]
        wanted += [(tool, json.loads(arguments)) for tool, arguments in _NOT_DONE.findall(news)]
        for result in request.tool_results:
            if "did nothing" in str(result["content"]):
                blocks = (block for message in request.messages for block in message["content"])
                wanted += [(b["name"], b["input"]) for b in blocks if b.get("id") == result["tool_use_id"]]
        worker, session, ids = request.headers["x-worker"], seen[0][0], [f"{s}/{n}" for s, n, *_ in seen]
        write(folder, "model", worker=worker, session=session, seen=ids, step=len(request.messages), last=not wanted)
        trap.enter(worker, session)
        time.sleep(0.2)
        return calls(*wanted) if wanted else say(f"Answer to {ids[-1]}")

    with Simulator(reply, keep_requests=False) as simulator:
        write(folder, "addresses", model=simulator.url)
        while True:
            time.sleep(0.1)
            while simulator.rejected:
                write(folder, "rejected", error=simulator.rejected.pop().error)


def orders_of(seed: int, customer: int) -> list[Entry]:
    """Fewer than the customer's sessions ask for, so some are asked for twice, and mostly more than the limit."""
    rng = random.Random(f"{seed} customer {customer}")
    tools = ["refund_card", "refund_cheque"]
    return [
        {"order": f"order-{customer}-{n}", "amount": rng.randint(20, 150), "tool": rng.choice(tools)}
        for n in range(ORDERS_A_CUSTOMER)
    ]


async def _send(folder: Path, run: Entry) -> None:
    from longwatch.temporal import Fleet

    fleet = await Fleet.connect(run["temporal"], store=run["store"], task_queue=run["task_queue"])

    async def insist(attempt: Callable[..., Awaitable[T]], *arguments: Any, **options: Any) -> T:
        while True:
            try:
                return await attempt(*arguments, **options)
            except Exception as error:  # as a web server's caller would, with the same message id
                write(folder, "sender", kind="retry", error=f"{type(error).__name__}: {error}"[:300])
                await asyncio.sleep(1)

    async def converse(number: int) -> None:
        rng, customer = random.Random(f"{run['seed']} session {number}"), number // SESSIONS_A_CUSTOMER
        name, is_patient, unanswered = f"case-{number}", rng.random() < 0.5, []
        session = fleet.session(name, actor=lw.Actor(f"user-{customer}", customer=f"customer-{customer}"))
        for n, refund in enumerate(rng.sample(orders_of(run["seed"], customer), MESSAGES_A_SESSION), 1):
            id = f"{name}/{n}"
            text = f"Message {id}: {refund['tool']} {refund['order']} for {refund['amount']}"
            write(folder, "sender", kind="sent", session=name, id=id, customer=customer, **refund)
            for _ in range(2 if rng.random() < 0.1 else 1):  # a double click
                await insist(session.post, text, message_id=id)
            unanswered.append(id)
            while unanswered and (is_patient or n == MESSAGES_A_SESSION):
                outcome = await insist(session.outcome, id := unanswered.pop(0))
                seen = {
                    "status": outcome.status,
                    "text": outcome.text,
                    "error": outcome.error and outcome.error.message,
                }
                write(folder, "sender", kind="outcome", session=name, id=id, **seen)

    async with asyncio.TaskGroup() as group:
        begun = 0
        while begun < run["sessions"]:
            for wave in read(folder, "waves"):
                while begun < wave["through"]:
                    group.create_task(converse(begun))
                    begun += 1
            await asyncio.sleep(0.1)


def sender(folder: Path, run: Entry) -> None:
    asyncio.run(_send(folder, run))


def staff(folder: Path, run: Entry) -> None:
    """Approve most held refunds, deny some and ignore some. Settle unknown outcomes from the bank's statement."""
    inbox = lw.Inbox(run["store"])

    def decide(item: lw.Item, order: str) -> str | None:
        if item.kind == "unknown_effect":
            paid = any(entry["kind"] == "paid" and entry["order"] == order for entry in read(folder, "bank"))
            return inbox.settle(item.id, happened=paid, by="staff").state
        luck = random.Random(f"{run['seed']} staff {item.session_id} {order}").random()
        if "repeat" in item.gates or luck < 0.3:  # to approve a repeat would be to ask for a second payment
            return inbox.deny(item.id, by="staff").state
        return inbox.approve(item.id, by="staff").state if luck < 0.9 else None

    while not read(folder, "closing"):
        for item in inbox.items(limit=100_000):
            order, began = (item.arguments or {})["order"], time.time()  # no payment may come before its approval
            try:
                if verdict := decide(item, order):
                    write(folder, "staff", at=began, verdict=verdict, session=item.session_id, order=order)
            except (lw.DecisionError, lw.StoreError) as error:  # such as "it is still running": look again later
                write(folder, "refusals", item=item.id, error=str(error))
        time.sleep(1)


if __name__ == "__main__":
    role = {role.__name__: role for role in (bank, model, sender, staff)}[sys.argv[1]]
    role(Path(sys.argv[2]), read(Path(sys.argv[2]), "run")[0])
