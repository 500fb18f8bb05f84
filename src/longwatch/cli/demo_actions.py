"""The demo's second half: a process killed just after it pays, a refund that is held, and a handoff."""

import json
import multiprocessing
import os
import signal
from pathlib import Path
from typing import Any

import anthropic
from rich.console import Console

import longwatch as lw
from longwatch.cli.demo_case import SYSTEM
from longwatch.cli.items import headline, print_item
from longwatch.testing import Reply, Simulator, call

_REFUND = "Please refund the double charge."
_SECOND_REFUND = "A pallet also arrived spoiled. Refund that too."
_PERSON = "I'd like to talk to a person about our contract."


def run(out: Console, store: Path, session_id: str, payments: Path) -> None:
    # A key spans sessions, so a second demo in the same store needs charges of its own.
    first, second = (f"ch_{session_id.split('-')[1]}_{n}" for n in (1, 2))
    script: list[Reply | str] = [
        call("refund", charge=first, amount="247.83"),
        "I have refunded $247.83.",
        call("refund", charge=second, amount="389.00"),
        "That refund needs a colleague's approval. I have asked for it.",
        "It was approved, and I have refunded $389.00.",
        call(
            "escalate_to_human",
            root_cause="The customer wants to discuss their contract with a person.",
            summary="Two refunds are paid, 247.83 and 389.00. The contract has not been discussed.",
            recommended_action="Ask what they want to change in the contract.",
        ),
    ]

    def expect(*amounts: str) -> None:
        paid = [payment["amount"] for payment in _read(payments)]
        out.print(f"  Payments made: {', '.join(paid)}", style="green")
        if paid != list(amounts):
            raise lw.LongwatchError(f"The demo should have paid {list(amounts)}, and paid {paid}.")

    def show(outcome: lw.Outcome, status: str) -> None:
        if outcome.status != status:
            raise lw.LongwatchError(f"A turn of the demo ended {outcome.status}, not {status}: {outcome.error}")
        out.print(f"  Agent: {outcome.text}")

    with Simulator(script) as simulator:
        out.print("\nA crash just after a refund", style="bold")
        out.print(f"  Customer: {_REFUND}")
        arguments = (simulator.url, store, payments, session_id)
        process = multiprocessing.get_context("spawn").Process(target=_pay_and_die, args=arguments)
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            raise lw.LongwatchError(f"The demo's process was to be killed, and exited with {process.exitcode}.")
        out.print(f"  A process (pid {process.pid}) pays, and is killed by SIGKILL before it can record that.")
        expect("247.83")
        with _agent(simulator.url, store, payments) as agent:
            session = agent.session(session_id)
            out.print(f"  Another (pid {os.getpid()}) resumes, and finds the payment by its key.")
            show(session.resume(), "answered")
            expect("247.83")

            out.print("\nA refund over the limit", style="bold")
            out.print(f"  Customer: {_SECOND_REFUND}")
            show(session.send(_SECOND_REFUND), "waiting")
            [held] = session.pending
            out.print(f"  Held: {headline(held)}", style="yellow")
            expect("247.83")
            out.print(f"  Approved by {session.approve(held.id, by='a supervisor').decided_by}.")
            show(session.resume(), "answered")
            expect("247.83", "389.00")

            out.print("\nA handoff", style="bold")
            out.print(f"  Customer: {_PERSON}")
            show(session.send(_PERSON), "handed_off")
            out.print("  What the person gets:\n")
            print_item(out, session.pending[0])


def _read(payments: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in payments.read_text().splitlines()] if payments.exists() else []


def _agent(url: str, store: Path, payments: Path, dies: bool = False) -> lw.Agent:
    def find_payment(arguments: dict[str, Any], call: lw.Call) -> dict[str, Any] | None:
        return next((payment for payment in _read(payments) if payment["key"] == call.key), None)

    @lw.tool(key=["charge"], limit=lw.Limit("amount", total=500, currency="USD"), reconcile=find_payment)
    def refund(charge: str, amount: str, call: lw.Call) -> dict[str, str]:
        """Refund a charge."""
        # This backend pays whenever it is asked, so a second call would show.
        with payments.open("a") as log:
            log.write(json.dumps({"key": call.key, "charge": charge, "amount": amount}) + "\n")
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"charge": charge, "amount": amount}

    client = anthropic.Anthropic(base_url=url, api_key="scripted")
    escalation = lw.Escalation(currency="USD")
    return lw.Agent(
        "claude-sonnet-4-6", system=SYSTEM, tools=[refund], client=client, store=store, escalation=escalation
    )


def _pay_and_die(url: str, store: Path, payments: Path, session_id: str) -> None:
    _agent(url, store, payments, dies=True).session(session_id).send(_REFUND)
