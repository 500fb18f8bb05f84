"""Messages as stream events and back, and the two framings that carry events."""

import base64
import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from .codec import Json, encode

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_AT_END = ("stop_reason", "stop_sequence", "stop_details")


def events_of(message: Json, cut_input: str | None = None) -> list[Json]:
    """`cut_input` is the unfinished JSON of the last block, when that is a call cut off by a limit."""
    usage = message.get("usage", {})
    opening = {key: value for key, value in message.items() if key != "context_management"}
    opening |= {"content": [], **dict.fromkeys(_AT_END)}
    opening["usage"] = {key: value for key, value in usage.items() if key != "iterations"}
    opening["usage"]["output_tokens"] = min(1, usage.get("output_tokens", 0))
    blocks = message.get("content", [])
    incomplete = message.get("incomplete_content") or []
    if incomplete:
        opening["incomplete_content"] = []
    events: list[Json] = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(blocks):
        events += _block_events(index, block, cut_input if index == len(blocks) - 1 else None)
    for item in incomplete:
        block = {**item, "type": item["type"].removeprefix("incomplete_")}
        partial = block.pop("partial_json", None)
        if partial is not None:
            block["id"] = block.pop("tool_use_id")
        events += _block_events(len(blocks), block, partial)
        events[-1]["incomplete"] = True
    closing = {"type": "message_delta", "delta": {key: message.get(key) for key in _AT_END}, "usage": usage}
    if "context_management" in message:
        closing["context_management"] = message["context_management"]
    return [*events, closing, {"type": "message_stop"}]


def _block_events(index: int, block: Json, cut_input: str | None) -> Iterator[Json]:
    kind = block.get("type")
    deltas: list[Json] = []
    if kind == "text":
        citations = block.get("citations")
        deltas += [{"type": "citations_delta", "citation": citation} for citation in citations or ()]
        deltas += [{"type": "text_delta", "text": piece} for piece in _halves(block["text"])]
        block = {**block, "text": "", **({"citations": []} if citations else {})}
    elif kind == "thinking":
        deltas += [{"type": "thinking_delta", "thinking": piece} for piece in _halves(block["thinking"])]
        if block.get("signature"):
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        block = {**block, "thinking": "", "signature": ""}
    elif kind in _CALLS:
        given = encode(block.get("input", {})).decode() if cut_input is None else cut_input
        deltas += [{"type": "input_json_delta", "partial_json": piece} for piece in _halves(given)]
        block = {**block, "input": {}}
    elif kind == "compaction" and "signature" not in block:  # A signed block arrives whole.
        deltas.append({**block, "type": "compaction_delta"})
        block = {"type": "compaction", "content": None}
    yield {"type": "content_block_start", "index": index, "content_block": block}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def _halves(text: str) -> list[str]:
    """Two pieces are enough to prove that a client joins them, and keep long runs quick."""
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]


def parse_sse(sse: str) -> list[Json]:
    return [json.loads(line[5:]) for line in sse.split("\n") if line.startswith("data:")]


def assemble(sse: str) -> Json:
    """The message that a recorded stream adds up to."""
    message: Json = {"content": [], "usage": {}}
    partial = ""
    for event in parse_sse(sse):
        match event.get("type"):
            case "message_start":
                message = event["message"]
            case "content_block_start":
                message["content"].append(event["content_block"])
                partial = ""
            case "content_block_delta" if event["delta"]["type"] == "input_json_delta":
                partial += event["delta"]["partial_json"]
            case "content_block_delta":
                _apply(message["content"][-1], event["delta"])
            case "content_block_stop" if event.get("incomplete"):
                message["content"].pop()
            case "content_block_stop" if partial:
                message["content"][-1]["input"] = parse_cut_json(partial)
            case "message_delta":
                message |= event["delta"]
                message["usage"] |= {key: value for key, value in event.get("usage", {}).items() if value is not None}
                if "context_management" in event:
                    message["context_management"] = event["context_management"]
    return message


def _apply(block: Json, delta: Json) -> None:
    match delta["type"]:
        case "text_delta":
            block["text"] += delta["text"]
        case "thinking_delta":
            block["thinking"] += delta["thinking"]
        case "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        case _:
            block |= {key: value for key, value in delta.items() if key != "type"}


def parse_cut_json(text: str) -> Any:
    """Read as much as is there, the way the SDK does: `{"amount":24` gives an amount of 24."""
    from pydantic_core import from_json

    try:
        return from_json(text, allow_partial=True)
    except ValueError:
        return {}


def sse_frame(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event))


def aws_frame(event: Json) -> bytes:
    """One message of AWS's binary event stream."""
    labels = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    payload = encode({"bytes": base64.b64encode(encode(event)).decode()})
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()  # 7 means a string.
        for name, value in labels.items()
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + zlib.crc32(prelude).to_bytes(4) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(4)
