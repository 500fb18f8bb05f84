"""What each stop reason means for a reply, and which of its blocks can be sent back."""

from collections.abc import Container
from enum import Enum, auto
from typing import Any

from longwatch.journal.events import Block
from longwatch.text import clean, map_strings

THINKING_TYPES = frozenset({"thinking", "redacted_thinking", "connector_text"})


class Stop(Enum):
    ANSWER = auto()
    CALLS = auto()
    PAUSE = auto()  # send it back as it is, and the model goes on
    COMPACTED = auto()
    EMPTY = auto()
    CUT_OFF = auto()
    WINDOW_FULL = auto()
    SCHEMA_FAILED = auto()
    TIMED_OUT = auto()
    REFUSED = auto()
    UNKNOWN = auto()


_STOPS = {
    "pause_turn": Stop.PAUSE,
    "compaction": Stop.COMPACTED,
    "max_tokens": Stop.CUT_OFF,
    "model_context_window_exceeded": Stop.WINDOW_FULL,
    "schema_enforcement_failed": Stop.SCHEMA_FAILED,
    "server_timeout": Stop.TIMED_OUT,
    "refusal": Stop.REFUSED,
}


def resumption_token(stop_details: dict[str, Any] | None) -> str | None:
    token: str | None = ((stop_details or {}).get("resumption") or {}).get("token")
    return token


def read_stop(message: dict[str, Any], turn: list[Block]) -> Stop:
    """`turn` is the reply's content after that of any paused replies that it continues."""
    reason = message["stop_reason"]
    if reason in ("max_tokens", "server_timeout") and resumption_token(message.get("stop_details")):
        return Stop.PAUSE
    if reason not in ("end_turn", "stop_sequence", "tool_use"):
        return _STOPS.get(reason, Stop.UNKNOWN)
    if any(block["type"] == "tool_use" for block in turn):
        return Stop.CALLS
    # Text that leads up to a call that never came is not an answer.
    return Stop.ANSWER if reason != "tool_use" and text_of(turn) else Stop.EMPTY


def text_of(content: list[Block]) -> str:
    """Adjacent text blocks are one passage, split at citations. Other blocks between them end a paragraph."""
    passages = [""]
    for block in content:
        if block["type"] == "text":
            passages[-1] += block["text"]
        elif passages[-1]:
            passages.append("")
    return "\n\n".join(filter(None, passages))


def sendable(content: list[Block], used_call_ids: Container[str]) -> list[Block]:
    """A reply's blocks, changed only where sending them back would be refused."""
    # What a model that refused had begun cannot be continued by the one that took over.
    fallback = max((n for n, block in enumerate(content) if block["type"] == "fallback"), default=0)
    blocks: list[Block] = []
    ids: set[str] = set()
    for n, block in enumerate(content):
        kind = block["type"]
        if n < fallback and (kind in THINKING_TYPES or kind == "tool_use"):
            continue
        block = map_strings(block, _encodable if "signature" in block else clean)
        if kind == "text" and not block.get("text", "").strip():
            if blocks and blocks[-1]["type"] == "text":  # the space between two cited passages
                blocks[-1]["text"] += block.get("text", "")
            continue
        if kind == "tool_use":
            block.setdefault("input", {})
            while block["id"] in ids or block["id"] in used_call_ids:
                block["id"] += "_"
            ids.add(block["id"])
        blocks.append(block)
    return blocks


def _encodable(text: str) -> str:
    """Signed text keeps even its NULs."""
    return "\0".join(map(clean, text.split("\0")))
