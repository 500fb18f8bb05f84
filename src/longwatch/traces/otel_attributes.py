"""Journal events as OpenTelemetry attributes. Whatever can quote a conversation is kept apart, as content."""

from typing import Any

import msgspec

from longwatch.journal import codec
from longwatch.journal import events as ev
from longwatch.text import shorten, to_json

Attributes = dict[str, Any]
_CONTENT_CHARS = 20_000

# The fields that a span event always has, and those that it has only with content. Other events are not exported.
_EVENTS: dict[type[ev.Event], tuple[tuple[str, ...], tuple[str, ...]]] = {
    ev.AttemptFailed: (("model", "reason", "status", "request_id"), ("message",)),
    ev.CacheMissed: (("cause", "tokens", "usd"), ("detail",)),
    ev.Folded: (("reason", "method", "tokens_before", "tokens_after", "cost_usd"), ()),
    ev.SummaryFailed: ((), ("message",)),
    ev.Gated: (("verdict", "gates"), ("reason",)),
    ev.ToolRetried: (("may_have_run",), ("message",)),
    ev.Recovered: (("call_id",), ()),
    ev.Decided: (("item_id", "verdict"), ("by", "note")),
    ev.EscalationAsked: (("trigger", "form"), ("reason",)),
    ev.MediaDropped: ((), ("reason",)),
    ev.BlockWithdrawn: ((), ("reason",)),
    ev.ThinkingDropped: ((), ("reason",)),
    ev.Resumed: ((), ()),
}


class _Request(msgspec.Struct):
    model: Any = None
    max_tokens: Any = None
    temperature: Any = None
    top_p: Any = None
    top_k: Any = None
    stream: Any = None


_request = msgspec.json.Decoder(_Request)


def present(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def of_request(body: bytes) -> Attributes:
    given = msgspec.structs.asdict(_request.decode(body))
    return {f"gen_ai.request.{name}": value for name, value in given.items() if isinstance(value, str | int | float)}


def of_spend(spend: ev.Spend, prefix: str) -> Attributes:
    counts = {
        "input_tokens": spend.prompt_tokens,  # the conventions count cached tokens in
        "output_tokens": spend.output,
        "cache_read.input_tokens": spend.cache_read,
        "cache_creation.input_tokens": spend.cache_write + spend.cache_write_1h,
    }
    return present({f"{prefix}.usage.{name}": n for name, n in counts.items()} | {"longwatch.cost_usd": spend.usd})


def span_event(event: ev.Event, content: bool) -> tuple[str, Attributes] | None:
    if isinstance(event, ev.Opened):
        item = event.item
        found = {"item_id": item.id, "kind": item.kind, "urgency": item.urgency}
        found |= {"trigger": item.handoff.trigger} if item.handoff else {}
    elif fields := _EVENTS.get(type(event)):
        found = {name: getattr(event, name) for name in fields[0]}
        found |= {name: as_text(getattr(event, name)) for name in fields[1] if content}
    else:
        return None
    return f"longwatch.{codec.kind_of(event)}", present(found)


def as_text(value: Any) -> str:
    if isinstance(value, list):
        value = [_part(block) if isinstance(block, dict) and "type" in block else block for block in value]
    return shorten(value if isinstance(value, str) else to_json(value), _CONTENT_CHARS)


def message(role: str, blocks: list[ev.Block], **more: str) -> dict[str, Any]:
    return {"role": role, "parts": list(map(_part, blocks)), **more}


def _part(block: ev.Block) -> dict[str, Any]:
    match block.get("type"):
        case "text":
            return {"type": "text", "content": as_text(block.get("text"))}
        case "thinking":
            return {"type": "reasoning", "content": as_text(block.get("thinking"))}
        case "tool_use":
            whole = len(to_json(block.get("input"))) <= _CONTENT_CHARS
            arguments = block.get("input") if whole else as_text(block.get("input"))
            return {"type": "tool_call", "id": block.get("id"), "name": block.get("name"), "arguments": arguments}
        case other:  # the bytes of images and documents would swamp a collector
            return {"type": other}
