"""The agent that worker processes serve. It knows nothing of Temporal."""

import os
import time
from pathlib import Path

import anthropic

import longwatch as lw


def find(arguments, call):
    return "Paid." if arguments["order"] in Path("payments").read_text().split() else None


@lw.tool(key=["order"], reconcile=find)
def refund(order: str) -> str:
    """Refund an order. The bank pays at once, and holds back its reply while a file has the order's name."""
    with open("payments", "a") as payments:
        payments.write(f"{order}\n")
    while Path(order).exists():
        time.sleep(0.02)
    return "Paid."


def deliver(answer):
    with open("delivered", "a") as delivered:
        delivered.write(f"{answer.session_id}\n")


client = anthropic.Anthropic(base_url=os.environ["SHOP_MODEL"], api_key="dummy")
agent = lw.Agent("claude-sonnet-5-6", tools=[refund], client=client)
