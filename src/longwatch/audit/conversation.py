"""What every format is read into: a history, and the requests that carried it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from longwatch.audit.messages import Block, Message, RecordingError, of_type
from longwatch.testing import count_tokens
from longwatch.testing.simulator.errors import Invalid

Part = tuple[str, str]  # a layer, and a tool's name or ""

_DAMAGED_MEDIA_TOKENS = 1600
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass(frozen=True)
class Change:
    """How a request differs from the one before it, other than by growing."""

    cause: str
    detail: str
    kept_tokens: int  # before the difference


@dataclass
class Sent:
    line: int
    tokens: Counter[Part]  # estimated
    model: str | None = None
    usage: dict[str, Any] | None = None
    at: float | None = None
    change: Change | None = None
    ttl: str | None = "5m"  # None when the request has no cache marker
    marks: list[int] | None = None  # the tokens up to each marker, where the file shows markers


@dataclass
class Conversation:
    id: str
    format: str
    file: str
    line: int
    system: list[Block] = field(default_factory=list)
    tools: list[Block] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    requests: list[Sent] = field(default_factory=list)
    # The estimated size of the next request.
    window: Counter[Part] = field(default_factory=Counter)
    tool_names: dict[str, str] = field(default_factory=dict)

    def configure(self, system: list[Block], tools: list[Block]) -> None:
        for sign, blocks, definitions in ((-1, self.system, self.tools), (1, system, tools)):
            self.window["system", ""] += sign * sum(map(block_tokens, blocks))
            for tool in definitions:
                self.window["tool_definitions", tool["name"]] += sign * _definition_tokens(tool)
        self.system, self.tools = system, tools

    def add(self, message: Message) -> None:
        """Add a message of a plain list, in which each assistant turn stands for a request."""
        if message.role == "system" and not self.messages:
            self.configure(self.system + message.blocks, self.tools)
        elif message.blocks:
            if message.role == "assistant" and not (self.messages and self.messages[-1].role == "assistant"):
                self.requests.append(Sent(message.line, +self.window))
            self.append(message)

    def append(self, message: Message) -> None:
        self.messages.append(message)
        self.window.update(self.weigh(message))

    def request_sizes(self) -> list[int]:
        """The size of each step's request if the whole history is sent, whatever the recorded ones left out."""
        tokens = sum(map(block_tokens, self.system)) + sum(map(_definition_tokens, self.tools))
        sizes, role = [], "assistant"
        for message in self.messages:
            if message.role == "assistant" != role:
                sizes.append(tokens)
            role = message.role
            tokens += sum(n for (layer, _), n in self.weigh(message).items() if layer != "thinking")
        return sizes

    def weigh(self, message: Message) -> Counter[Part]:
        self.tool_names |= {call["id"]: call["name"] for call in of_type("tool_use", message.blocks)}
        parts: Counter[Part] = Counter()
        for block in message.blocks:
            parts[self._part(message.role, block)] += block_tokens(block)
        return parts

    def _part(self, role: str, block: Block) -> Part:
        kind = block["type"]
        if kind.endswith("tool_use"):
            return "tool_calls", str(block.get("name"))
        if kind.endswith("tool_result"):
            unmatched = kind.removesuffix("_tool_result") if kind != "tool_result" else "(no call)"
            return "tool_results", self.tool_names.get(str(block.get("tool_use_id")), unmatched)
        return "thinking" if kind.endswith("thinking") else "media" if kind in ("image", "document") else role, ""


def _definition_tokens(tool: Block) -> int:
    return count_tokens(msgspec.json.encode(tool).decode())


def block_tokens(block: Block) -> int:
    match block:
        case {"type": "thinking", "thinking": str(text)}:
            return count_tokens(text)
        case {"type": "tool_result", "content": [{"type": "text", "text": text}]}:
            block = {**block, "content": text}
    try:
        return count_tokens(block)
    except Invalid:  # logs often blank out a file's bytes
        return _DAMAGED_MEDIA_TOKENS


def as_usage(given: object) -> dict[str, Any] | None:
    """Anthropic's usage with its counts checked, or None if the prompt's size is not in it."""
    if not isinstance(given, dict) or given.get("input_tokens") is None:
        return None
    usage: dict[str, Any] = {name: _count(given, name) for name in _COUNTS}
    for group, name in (("cache_creation", "ephemeral_1h_input_tokens"), ("server_tool_use", "web_search_requests")):
        if isinstance(given.get(group), dict):
            usage[group] = {name: _count(given[group], name)}
    if isinstance(given.get("model"), str):
        usage["model"] = given["model"]
    if isinstance(given.get("iterations"), list):
        usage["iterations"] = [entry for entry in map(as_usage, given["iterations"]) if entry]
    return usage


def _count(usage: dict[str, Any], name: str) -> int:
    value = usage.get(name) or 0
    if not isinstance(value, int | float) or not 0 <= value < 2**53:
        raise RecordingError(f"usage: {name} must be a count, not {value!r}")
    return int(value)


def as_time(given: object) -> float | None:
    if given is None:
        return None
    if isinstance(given, int | float):
        return given / 1000 if given > 1e11 else given  # as seconds, that would be the year 5138
    try:
        moment = datetime.fromisoformat(str(given))
    except ValueError:
        raise RecordingError(f"timestamp must be ISO 8601 or Unix time, not {given!r}") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
