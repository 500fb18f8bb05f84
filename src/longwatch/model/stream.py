"""Build a message from stream events.

The SDK's accumulator is not used because it accepts a stream that ended early, completes cut-off tool arguments,
and turns blocks into typed objects where we need them exactly as they came.
"""

import json
from dataclasses import dataclass
from typing import Any

from longwatch.journal.events import Block
from longwatch.model.faults import BrokenReply


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class ThinkingDelta:
    text: str


_JOINED_FIELD = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_NEEDED_TEXT = {"text": ("text",), "tool_use": ("id", "name")}
_CUT_SHORT = {"max_tokens", "model_context_window_exceeded", "refusal", "schema_enforcement_failed"}


class Accumulator:
    def __init__(self) -> None:
        self.message: dict[str, Any] = {}
        self._blocks: dict[int, Block] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._stopped = False

    def add(self, event: Any) -> TextDelta | ThinkingDelta | None:
        try:
            return self._add(event)
        except (KeyError, TypeError, AttributeError) as error:
            raise BrokenReply(f"The stream held a malformed event ({error!r}).") from error

    def add_whole(self, message: Any) -> list[TextDelta | ThinkingDelta]:
        """Take the finished message from a server that does not stream."""
        self.message, self._stopped = whole(message), True
        self._blocks = dict(enumerate(message["content"]))
        return [TextDelta(block["text"]) for block in message["content"] if block["type"] == "text"]

    def _add(self, event: dict[str, Any]) -> TextDelta | ThinkingDelta | None:
        match event["type"]:
            case "content_block_delta":
                return self._extend(event["index"], event["delta"])
            case "message_start":
                self.message = event["message"]
                self._blocks = dict(enumerate(self.message.get("content") or ()))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block["type"] == "fallback":
                    self.message["model"] = block["to"]["model"]
                elif block["type"] == "text" and block.get("text"):
                    return TextDelta(block["text"])
            case "content_block_stop" if event.get("incomplete"):
                del self._blocks[event["index"]]  # must never be sent back
                # A `fallback` block may follow under the same index.
                self._pieces = {key: pieces for key, pieces in self._pieces.items() if key[0] != event["index"]}
            case "message_delta":
                beside = {name: value for name, value in event.items() if name not in ("type", "delta", "usage")}
                self.message.update(_given(beside | event["delta"]))
                self.message["usage"] = (self.message.get("usage") or {}) | _given(event.get("usage") or {})
            case "message_stop":
                self._stopped = True
        return None

    def _extend(self, index: int, delta: dict[str, Any]) -> TextDelta | ThinkingDelta | None:
        block = self._blocks[index]
        if name := _JOINED_FIELD.get(delta["type"]):
            self._pieces.setdefault((index, name), []).append(delta[name])
            if name != "partial_json" and delta[name]:
                return TextDelta(delta[name]) if name == "text" else ThinkingDelta(delta[name])
        elif delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:  # a signature or a summary, each sent whole
            block.update((name, value) for name, value in _given(delta).items() if name != "type")
        return None

    def finish(self) -> dict[str, Any]:
        if not self._stopped:
            raise BrokenReply("The stream ended before the message did.")
        for (index, name), pieces in self._pieces.items():
            if (block := self._blocks.get(index)) is None:
                continue
            if name != "partial_json":
                block[name] = (block.get(name) or "") + "".join(pieces)
            elif text := "".join(pieces):
                try:
                    block["input"] = json.loads(text)
                except ValueError as error:
                    if self.message.get("stop_reason") not in _CUT_SHORT:
                        raise BrokenReply("The stream held tool arguments that are not JSON.") from error
                    del self._blocks[index]
        return whole(self.message | {"content": [self._blocks[index] for index in sorted(self._blocks)]})


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _is_block(block: Any) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("type"), str):
        return False
    return all(isinstance(block.get(name), str) for name in _NEEDED_TEXT.get(block["type"], ()))


def whole(message: Any) -> dict[str, Any]:
    """Check that a response body is a finished message."""
    if not (
        isinstance(message, dict)
        and isinstance(message.get("stop_reason"), str)
        and isinstance(message.get("content"), list)
        and all(map(_is_block, message["content"]))
    ):
        raise BrokenReply("The response is not a finished message.")
    return message
