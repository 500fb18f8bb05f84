"""The agent that the fault run's workers serve. It is ordinary agent code, which knows nothing of the faults."""

import contextlib
import http.client
import json
import os
from typing import Any

import anthropic

import longwatch as lw

SETTINGS = json.loads(os.environ["CLUSTER_WORKER"])
LIMIT = lw.Limit("amount", total=SETTINGS["limit"], per="customer", name="refunds")


def ask_bank(action: str, arguments: dict[str, Any], call: lw.Call) -> Any:
    # No timeout: `reconcile` is right only if an attempt that has ended can no longer reach the bank.
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", SETTINGS["bank"])) as bank:
        about = {"worker": SETTINGS["name"], "session": call.session_id}
        bank.request("POST", f"/{action}", json.dumps(arguments | about).encode())
        return json.load(bank.getresponse())


@lw.tool(key=["order"], limit=LIMIT, reconcile=lambda arguments, call: ask_bank("find", dict(arguments), call))
def refund_card(order: str, amount: int, call: lw.Call) -> Any:
    """Refund an order to a card."""
    return ask_bank("pay", {"order": order, "amount": amount}, call)


@lw.tool(key=["order"], limit=LIMIT)
def refund_cheque(order: str, amount: int, call: lw.Call) -> Any:
    """Refund an order by cheque. Only staff can look one up."""
    return ask_bank("pay", {"order": order, "amount": amount}, call)


agent = lw.Agent(
    "claude-sonnet-5-6",
    tools=[refund_card, refund_cheque],
    client=anthropic.AsyncAnthropic(
        base_url=SETTINGS["model"], api_key="simulated-key", default_headers={"x-worker": SETTINGS["name"]}
    ),
    store=SETTINGS["store"],
)
