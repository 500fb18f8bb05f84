"""Runs the demo. The simulator stays in this process, and the agent runs in one process and then in another."""

import json
import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import anthropic

import longwatch as lw
from longwatch.audit.bill import PlainLoop, Tariff
from longwatch.audit.messages import Block
from longwatch.cli.demo_case import SOURCE_MARK, SYSTEM, TOOLS, TURNS, WATCHED
from longwatch.testing import Reply, Request, Simulator, call, say
from longwatch.tools.tool import as_tool

_MODEL = "claude-sonnet-4-6"
_RESTART_AFTER_TURN = 35
_FACTS = re.compile(r"<longwatch:facts>(.*?)</longwatch:facts>", re.DOTALL)


@dataclass(frozen=True)
class Fold:
    turn: int
    reason: str
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True)
class Shift:
    """What one process did."""

    pid: int
    turns: range
    folds: list[Fold]
    answer: str


@dataclass(frozen=True)
class Result:
    answer: str
    # Where each watched value is in the last request, or None.
    found: dict[str, str | None]
    source_in_view: bool
    folds: int
    cost_usd: float
    last_tokens: int
    plain_usd: float
    plain_tokens: int


def run(store: Path, session_id: str, on_shift: Callable[[Shift], object]) -> Result:
    shifts = []
    with Simulator(_script()) as simulator:
        for turns in (range(_RESTART_AFTER_TURN), range(_RESTART_AFTER_TURN, len(TURNS))):
            with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
                shifts.append(process.submit(_work, simulator.url, store, session_id, turns).result())
            on_shift(shifts[-1])
    tariff, last = Tariff(_MODEL), simulator.requests[-1]
    plain = _plain_loop(tariff, [request for request in simulator.requests if request.kind == "turn"])
    return Result(
        answer=shifts[-1].answer,
        found={value: _place_of(value, last.text) for value in WATCHED},
        source_in_view=SOURCE_MARK in last.text,
        folds=sum(len(shift.folds) for shift in shifts),
        cost_usd=sum(map(tariff.request_usd, simulator.requests)),
        last_tokens=last.tokens,
        plain_usd=plain.cost_usd,
        plain_tokens=plain.peak_tokens,
    )


def _work(url: str, store: Path, session_id: str, turns: range) -> Shift:
    client = anthropic.Anthropic(base_url=url, api_key="scripted")
    with lw.Agent(model=_MODEL, system=SYSTEM, tools=TOOLS, client=client, store=store) as agent:
        session = agent.session(session_id)
        seen, answer = len(session.folds()), ""
        folds: list[Fold] = []
        for index in turns:
            outcome = session.send(TURNS[index].customer)
            if outcome.error:
                raise lw.LongwatchError(f"Turn {index + 1} of the demo failed: {outcome.error.message}")
            answer = outcome.text or ""
            for receipt in session.folds()[seen + len(folds) :]:
                folds.append(Fold(index + 1, receipt.reason, receipt.tokens_before, receipt.tokens_after))
    return Shift(os.getpid(), turns, folds, answer)


def _script() -> list[Reply | Callable[[Request], Reply]]:
    script: list[Reply | Callable[[Request], Reply]] = []
    for turn in TURNS:
        if turn.tool:
            script.append(call(turn.tool, **turn.arguments))
        script.append(say(turn.answer) if turn.answer else _answer_from_facts)
    return script


def _answer_from_facts(request: Request) -> Reply:
    facts = dict(re.findall(r'(\w+)="([^"]*)"', "\n".join(_FACTS.findall(request.text))))
    try:
        return say("It was {amount}, for order {order}, on {charged_on}.".format_map(facts))
    except KeyError:
        return say("I no longer have that charge in front of me.")


def _place_of(value: str, text: str) -> str | None:
    if any(value in block for block in _FACTS.findall(text)):
        return "in the pinned facts"
    return "in the conversation" if value in text else None


def _plain_loop(tariff: Tariff, requests: list[Request]) -> PlainLoop:
    """The same conversation with each result sent whole and nothing of Longwatch's."""
    plain = PlainLoop(tariff, SYSTEM, [as_tool(tool).to_block() for tool in TOOLS])
    functions = {tool.__name__: tool for tool in TOOLS}
    steps = iter(requests)
    for turn in TURNS:
        plain.step([{"type": "text", "text": turn.customer}], next(steps).billed["output"])
        if turn.tool:
            request = next(steps)
            content = json.dumps(functions[turn.tool](**turn.arguments), separators=(",", ":"))
            result: Block = {**request.tool_results[0], "content": content}
            plain.step([result], request.billed["output"])
    return plain
