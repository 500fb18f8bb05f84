"""The agent: tools, policy, escalation and redaction put together."""

import sys
from pathlib import Path

import anthropic

import longwatch as lw

from .policy import INSTRUCTIONS, POLICY
from .shop import DEFAULT_DATA, GATEWAY_TOKEN, Shop
from .tools import make_tools

DEFAULT_MODEL = "claude-sonnet-5-6"


def notify(item: lw.Item) -> None:
    """Use `lw.Webhook(url, secret)` in its place to reach a help desk."""
    print(f"  notified staff: {item.kind} {item.id}, {item.urgency} urgency", file=sys.stderr)


def build(client: anthropic.Anthropic, folder: Path, data: Path = DEFAULT_DATA, model: str = DEFAULT_MODEL) -> lw.Agent:
    """The journal and the shop's log of actions are kept in `folder`."""
    tools = make_tools(Shop(data, folder))
    store = lw.Store(folder / "journal.db")
    return lw.Agent(
        model,
        system=lw.escalation_prompt(INSTRUCTIONS, precedents=lw.Inbox(store).precedents(10)),
        tools=tools,
        client=client,
        store=store,
        escalation=lw.Escalation(policy=POLICY, screen=lw.Screen(), queue="support", currency="USD"),
        secrets={"gateway_token": GATEWAY_TOKEN},
        notify=notify,
    )
