"""Request logs: joins requests into conversations, and notes what changed from each to the next."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from longwatch.audit.conversation import Change, Conversation, Sent, as_time, as_usage, block_tokens
from longwatch.audit.messages import Block, Message, RecordingError, as_blocks, as_message, as_tools, of_type
from longwatch.context.prefix import first_difference
from longwatch.journal.events import Configured
from longwatch.model.faults import BrokenReply
from longwatch.model.stream import Accumulator

# Beyond these, the conversation that has been quiet for longest is taken to be over.
_MOST_OPEN, _MOST_OPEN_TOKENS = 2_000, 10_000_000
_TAIL_MESSAGES = 8
_OPTIONS = ("thinking", "output_config", "speed", "tool_choice")


def is_request(data: dict[str, Any]) -> bool:
    if "request" in data:
        return True
    match data:
        case {"messages": [*_, {"role": role}]} if role != "assistant":
            return not data.keys().isdisjoint(("model", "max_tokens", "response", "sse", "usage"))
    return False


@dataclass(eq=False)
class _Open:
    conversation: Conversation
    config: Configured
    digests: list[int] = field(default_factory=list)  # of the last request's messages
    keys: list[int] = field(default_factory=list)
    reply: Message | None = None
    tokens: int = 0


class RequestLog:
    def __init__(self, file: str, passed_over: Counter[str]) -> None:
        self._file, self._passed_over = file, passed_over
        self._open: dict[_Open, None] = {}
        self._by_key: dict[int, list[_Open]] = {}
        self._tokens = 0

    def add(self, entry: dict[str, Any], line: int) -> Iterator[Conversation]:
        if reason := _unbilled(entry):
            self._passed_over[reason] += 1
            return
        body = entry.get("request", entry)
        if not (isinstance(body, dict) and isinstance(body.get("messages"), list) and body["messages"]):
            raise RecordingError('a request must be an object with a "messages" list')
        messages = [as_message(given, f"messages[{n}]", line) for n, given in enumerate(body["messages"])]
        system = as_blocks(body.get("system"), "system")
        while len(messages) > 1 and messages[0].role == "system":
            system += messages.pop(0).blocks
        config = Configured(system, as_tools(body.get("tools")), {name: body.get(name) for name in _OPTIONS})
        response = _response(entry)
        reply = as_message({"role": "assistant", **response}, "response", line)
        model = body.get("model") or response.get("model")
        usage, at = as_usage(response.get("usage") or entry.get("usage")), as_time(entry.get("timestamp"))

        digests = [_digest(message) for message in messages]
        prefixes = list(itertools.accumulate(digests, lambda before, digest: hash((before, digest))))
        found, known = self._find(messages, digests, prefixes, config)
        if found:
            self._release(found)
        current = found or _Open(Conversation(f"line-{line}", "request_log", self._file, line), config)
        change = _advance(current, messages, digests, known, config)
        conversation = current.conversation
        ttl, marks = _markers(body, conversation, messages)
        conversation.requests.append(
            Sent(line, +conversation.window, str(model) if model else None, usage, at, change, ttl, marks)
        )
        current.reply = reply if reply.blocks else None
        current.keys = [prefixes[-1], *_anchors(messages, digests, len(messages) - 1)]
        current.tokens += sum(conversation.weigh(message).total() for message in messages[known:])
        self._open[current] = None
        self._tokens += current.tokens
        for key in current.keys:
            self._by_key.setdefault(key, []).append(current)
        while len(self._open) > _MOST_OPEN or (len(self._open) > 1 and self._tokens > _MOST_OPEN_TOKENS):
            yield self._close_oldest()

    def close(self) -> Iterator[Conversation]:
        while self._open:
            yield self._close_oldest()

    def _close_oldest(self) -> Conversation:
        self._release(oldest := next(iter(self._open)))
        if oldest.reply:
            oldest.conversation.append(oldest.reply)
        return oldest.conversation

    def _release(self, found: _Open) -> None:
        del self._open[found]
        self._tokens -= found.tokens
        for key in found.keys:
            self._by_key[key].remove(found)
            if not self._by_key[key]:
                del self._by_key[key]

    def _find(
        self, messages: list[Message], digests: list[int], prefixes: list[int], config: Configured
    ) -> tuple[_Open | None, int]:
        """The conversation that this request continues, and how many of the request's messages it has had."""
        # One message sent twice is no sign of being the same conversation.
        ends = range(len(messages) - 1, -1, -1) if len(messages) > 1 else range(0)
        extended = ((prefixes[n], n) for n in ends)
        edited = ((key, n) for n in ends[1:_TAIL_MESSAGES] for key in _anchors(messages, digests, n))
        for key, n in itertools.chain(extended, edited):
            if candidates := self._by_key.get(key):
                following = digests[n + 1 : n + 2]
                ranks = [(bool(c.reply and [_digest(c.reply)] == following), c.config == config) for c in candidates]
                return candidates[ranks.index(max(ranks))], n + 1
        return None, 0


def _advance(
    current: _Open, messages: list[Message], digests: list[int], known: int, config: Configured
) -> Change | None:
    conversation = current.conversation
    edited = digests[:known] != current.digests
    change = None
    if edited:
        same = next((n for n, (a, b) in enumerate(zip(digests, current.digests, strict=False)) if a != b), known)
        conversation.window.clear()
        conversation.system, conversation.tools = [], []
    conversation.configure(config.system, config.tools)
    if edited:
        for message in messages[:same]:
            conversation.window.update(conversation.weigh(message))
        change = Change("history_edited", f"messages[{same}] was changed or removed", conversation.window.total())
        for message in messages[same:known]:
            conversation.window.update(conversation.weigh(message))
    difference = first_difference(current.config, config)
    if not difference and current.config.options["tool_choice"] != config.options["tool_choice"]:
        difference = "options_changed", "tool_choice differs from the last request"
    if difference:
        pairs = zip(current.config.system, config.system, strict=False)
        system = sum(block_tokens(new) for _, new in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        kept = 0 if difference[0] == "tools_changed" else _layer_tokens(conversation, "tool_definitions") + system
        change = Change(*difference, kept)
    for message in messages[known:]:
        conversation.append(message)
    current.config, current.digests = config, digests
    return change


def _digest(message: Message) -> int:
    return hash((message.role, msgspec.json.encode(message.blocks, order="sorted")))


def _anchors(messages: list[Message], digests: list[int], end: int) -> list[int]:
    """A mark of the exchange that ends at `end`, which outlasts edits to the history and cleared results."""
    if results := of_type("tool_result", messages[end].blocks):
        calls = (call for message in messages[max(0, end - _TAIL_MESSAGES) : end] for call in message.blocks)
        wanted = results[-1]["tool_use_id"]
        return [hash(msgspec.json.encode(call, order="sorted")) for call in calls if call.get("id") == wanted][-1:]
    return [hash(("exchange", digests[end - 1], digests[end]))] if end else []


def _unbilled(entry: dict[str, Any]) -> str | None:
    if "count_tokens" in str(entry.get("endpoint") or entry.get("url")):
        return "count_tokens calls"
    match entry:
        case {"status": int(status)} if status >= 400:
            return "requests that failed"
        case {"response": {"type": "error"}}:
            return "requests that failed"
    return None


def _response(entry: dict[str, Any]) -> dict[str, Any]:
    if isinstance(stream := entry.get("sse"), str):
        accumulator = Accumulator()
        try:
            for line in stream.split("\n"):
                if line.startswith("data:"):
                    accumulator.add(json.loads(line.removeprefix("data:")))
        except (ValueError, BrokenReply) as error:
            raise RecordingError(f"sse: not a stream of message events ({error})") from error
        try:
            return accumulator.finish()
        except BrokenReply:  # the prompt of a broken stream is still paid for
            return accumulator.message
    match entry.get("response"):
        case {"choices": [{"message": dict(message)}, *_]} | dict(message):
            return message
        case None:
            return {}
    raise RecordingError('"response" must be an object')


def _markers(body: dict[str, Any], conversation: Conversation, messages: list[Message]) -> tuple[str | None, list[int]]:
    """The lifetime of the request's last cache marker, and how many tokens each marker covers."""
    total, tools = conversation.window.total(), _layer_tokens(conversation, "tool_definitions")
    places: list[tuple[Block, int]] = [(tool, tools) for tool in body.get("tools") or ()]
    covered = tools
    for block in body["system"] if isinstance(body.get("system"), list) else ():
        covered += sum(map(block_tokens, as_blocks([block], "system")))
        places.append((block, covered))
    for n, given in enumerate(body["messages"], start=len(messages) - len(body["messages"])):
        for block in given["content"] if isinstance(given.get("content"), list) else ():
            if block.get("cache_control"):
                later = sum(conversation.weigh(message).total() for message in messages[max(0, n + 1) :])
                places.append((block, total - later))
    marked = [(place["cache_control"], n) for place, n in [*places, (body, total)] if place.get("cache_control")]
    match marked:
        case []:
            return None, []
        case [*_, ({"ttl": "1h"}, _)]:
            return "1h", [n for _, n in marked]
    return "5m", [n for _, n in marked]


def _layer_tokens(conversation: Conversation, layer: str) -> int:
    return sum(tokens for (name, _), tokens in conversation.window.items() if name == layer)
