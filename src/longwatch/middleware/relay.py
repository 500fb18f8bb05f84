"""Show the caller one reply, though it may have taken several requests: without `recall`, and with honest usage."""

from dataclasses import dataclass
from typing import Any

import msgspec

from longwatch.journal.events import Block, Spend
from longwatch.model.stream import Accumulator
from longwatch.text import clean, map_strings

_INPUT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation")


def is_recall(block: Block, name: str) -> bool:
    return bool(block["type"] == "tool_use" and block.get("name") == name)


def joined(replies: list[dict[str, Any]], summaries: list[Spend], recall: str) -> dict[str, Any]:
    """Frameworks read input usage as the size of the context, so it is the last request's. `iterations` has all."""
    last = replies[-1]
    content = [block for reply in replies for block in reply["content"] if not is_recall(block, recall)]
    if len(replies) == 1 and not summaries:
        return last if len(content) == len(last["content"]) else last | {"content": content}
    iterations = list(map(_summary_usage, summaries))
    for reply in replies:
        usage = reply.get("usage") or {}
        own = {name: usage.get(name) or 0 for name in (*_INPUT_FIELDS[:3], "output_tokens")}
        iterations += usage.get("iterations") or [
            {"type": "message", **own, "cache_creation": usage.get("cache_creation")}
        ]
    output = sum((reply.get("usage") or {}).get("output_tokens") or 0 for reply in replies)
    usage = (last.get("usage") or {}) | {"output_tokens": output, "iterations": iterations}
    return last | {"id": replies[0].get("id"), "content": content, "usage": usage}


def _summary_usage(spend: Spend) -> dict[str, Any]:
    return {
        "type": "compaction",
        "input_tokens": spend.input,
        "cache_read_input_tokens": spend.cache_read,
        "cache_creation_input_tokens": spend.cache_write + spend.cache_write_1h,
        "cache_creation": {
            "ephemeral_5m_input_tokens": spend.cache_write,
            "ephemeral_1h_input_tokens": spend.cache_write_1h,
        },
        "output_tokens": spend.output,
    }


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(map_strings(value, clean))


def frame(event: dict[str, Any]) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event))


@dataclass(frozen=True)
class Frames:
    data: bytes


class Relay:
    """The caller's stream. Nothing is sent before the first block, so a reply that fails early can be retried."""

    def __init__(self) -> None:
        self.recall = "recall"
        self._start: dict[str, Any] | None = None
        self._ending: dict[str, Any] = {}
        self._indexes: dict[int, int] = {}
        self._blocks = 0
        self.message_id: str | None = None  # the one that the caller has seen
        self.attempt_shown = False  # part of the current attempt has reached the caller, and cannot be taken back

    def accumulator(self) -> Accumulator:
        self._indexes, self.attempt_shown = {}, False
        return _Tap(self)

    def translate(self, event: dict[str, Any]) -> Frames | None:
        match event["type"]:
            case "message_start":
                self._start = event | {"message": event["message"] | {"content": []}}
                return None
            case "message_delta":
                self._ending = event
                return None
            case "message_stop":
                return None
            case "content_block_start" if not is_recall(event["content_block"], self.recall):
                self._indexes[event["index"]] = self._blocks
                self._blocks += 1
        if "index" in event:
            if event["index"] not in self._indexes:
                return None
            event = event | {"index": self._indexes[event["index"]]}
        self.attempt_shown = True
        return Frames(self._opening() + frame(event))

    def _opening(self) -> bytes:
        if self.message_id is not None or self._start is None:
            return b""
        self.message_id = self._start["message"].get("id") or ""
        return frame(self._start)

    def close(self, message: dict[str, Any]) -> Frames:
        ending = self._ending | {"usage": message.get("usage") or {}}
        return Frames(self._opening() + frame(ending) + frame({"type": "message_stop"}))


def _streamed(block: Block) -> list[tuple[str, dict[str, Any]]]:
    """Readers of a stream look for text and arguments only in deltas."""
    deltas = []
    if block["type"] == "text":
        block, deltas = block | {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
    elif "input" in block:
        arguments = encode(block["input"]).decode()
        block, deltas = block | {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    return [("start", {"content_block": block}), *(("delta", {"delta": delta}) for delta in deltas), ("stop", {})]


class _Tap(Accumulator):
    def __init__(self, relay: Relay) -> None:
        super().__init__()
        self._relay = relay

    def add_whole(self, message: Any) -> list[Any]:
        super().add_whole(message)
        ending = {name: message.get(name) for name in ("stop_reason", "stop_sequence", "stop_details")}
        events = [{"type": "message_start", "message": message}, {"type": "message_delta", "delta": ending}]
        for index, block in enumerate(message["content"]):
            events += ({"type": f"content_block_{kind}", "index": index} | rest for kind, rest in _streamed(block))
        return list(filter(None, map(self._relay.translate, events)))

    def _add(self, event: dict[str, Any]) -> Any:
        frames = self._relay.translate(event)  # first, since the accumulator goes on to fill in the event's objects
        super()._add(event)
        return frames
