"""One short model call outside the conversation, with no retry: its caller can do without it."""

from typing import Any

import msgspec

from longwatch.engine.budget import reserve
from longwatch.engine.effects import Flow
from longwatch.engine.log import Log
from longwatch.engine.setup import Setup, Stopped
from longwatch.journal.events import Block, Consulted
from longwatch.model.faults import CALL_ERRORS, classify
from longwatch.model.stream import whole
from longwatch.model.table import Spec
from longwatch.model.transport import MESSAGES, Http

_MAX_TOKENS = 2_000


def consult(
    log: Log, setup: Setup | None, spec: Spec, purpose: str, system: str, text: str, tool: Block, seconds: float
) -> Flow[dict[str, Any] | None]:
    """The arguments with which the model calls `tool`, which is forced where the model allows it."""
    if setup is None:
        return None
    body: dict[str, Any] = {"model": spec.id, "system": system, "tools": [tool]}
    body["messages"] = [{"role": "user", "content": text}]
    if spec.forced_choice:
        body["tool_choice"] = {"type": "tool", "name": tool["name"]}
    try:
        wanted = min(_MAX_TOKENS, spec.max_output, spec.window // 4)
        body["max_tokens"] = yield from reserve(log, setup.budget, spec, len(text) // 2 + 1_000, None, wanted)
        http = Http(MESSAGES, msgspec.json.encode(body), silence_seconds=seconds)
        log.commit()
        yield http
        message = whole(http.result)
    except Stopped as stopped:
        log.add(Consulted(purpose, spec.id, stopped.failure.reason))
        return None
    except CALL_ERRORS as error:
        log.add(Consulted(purpose, spec.id, classify(error, log.clock.now()).reason))
        return None
    calls = [b.get("input") for b in message["content"] if b["type"] == "tool_use" and b.get("name") == tool["name"]]
    usable = message["stop_reason"] in ("tool_use", "end_turn") and calls and isinstance(calls[0], dict)
    log.add(Consulted(purpose, spec.id, None if usable else "no_call", setup.catalog.bill(spec, message)))
    return calls[0] if usable else None
