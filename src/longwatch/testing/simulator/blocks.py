"""Content blocks, measured once, and the rules that a block can break by itself."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from .codec import Json, digest, encode
from .errors import Invalid
from .signatures import Seal
from .tokens import Tokenizer

THINKING = ("thinking", "redacted_thinking")
TTL_SECONDS = {"5m": 300, "1h": 3600}

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_ONLY_IN = {
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_result": "user",
    "image": "user",
    "tool_addition": "system",
    "tool_removal": "system",
}
_REQUIRED: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "thinking": {"thinking": str, "signature": str},
    "redacted_thinking": {"data": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    "tool_result": {"tool_use_id": str},
    "search_result": {"source": str, "title": str, "content": list},
}
# Checked only in what the caller writes: the model may add fields that are newer than this list.
_FIELDS = {
    "text": {"type", "text", "citations", "cache_control"},
    "tool_result": {"type", "tool_use_id", "content", "is_error", "status", "toolset_name", "cache_control"},
}
_IN_RESULTS = ("text", "image", "document", "search_result", "tool_reference", "browser_state")
_UNREADABLE = {"type", "id", "tool_use_id", "signature", "encrypted_content", "encrypted_index", "media_type"}


class Block:
    """A content block or tool definition. `role` is its message's, or "tools" or "prompt" (the system prompt)."""

    def __init__(self, sent: Json, role: str, tokenizer: Tokenizer) -> None:
        self.sent = sent
        self.role = role
        self.type: str = sent.get("type") or "custom"
        self.markers: list[str] = []
        self.data = _take_markers(sent, self.markers)
        self.tokens, self.media = tokenizer.weigh(self.data)
        # The cache compares bytes. A thinking signature compares meaning: key order and null fields do not count.
        self.key = hash((role, encode(self.data)))
        self.meaning = digest({key: value for key, value in self.data.items() if value is not None})
        self.is_thinking = self.type in THINKING
        parts = [self.data, *children(self.data)]
        self.citable = [
            (part["type"], bool((part.get("citations") or {}).get("enabled")))
            for part in parts
            if part.get("type") in ("document", "search_result")
        ]
        self.references = [
            str(part.get("tool_name") or part.get("name"))
            for part in (*parts, self.data.get("tool"))
            if isinstance(part, dict) and part.get("type") == "tool_reference"
        ]
        # Filled on first use, by `edits` and `binding`.
        self.cleared: Block | None = None
        self.opened: tuple[Seal | None, int, bool] | None = None
        self._text: str | None = None

    @property
    def text(self) -> str:
        """Everything in the block that the model can read."""
        if self._text is None:
            self._text = "\n".join(_readable(self.data))
        return self._text


def size_of(blocks: Sequence[Block]) -> int:
    return sum([block.tokens for block in blocks])


def children(block: Json) -> list[Json]:
    content = block.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def marker_ttl(marker: object) -> str:
    if not isinstance(marker, dict) or marker.get("type") != "ephemeral":
        raise Invalid("cache_control.type: Input should be 'ephemeral'")
    ttl = str(marker.get("ttl", "5m"))
    if ttl not in TTL_SECONDS:
        raise Invalid("cache_control.ttl: Input should be '5m' or '1h'")
    return ttl


def _take_markers(block: Json, markers: list[str]) -> Json:
    data = {key: value for key, value in block.items() if key != "cache_control"}
    if children(block):
        data["content"] = [_take_markers(part, markers) if isinstance(part, dict) else part for part in data["content"]]
    if block.get("cache_control") is not None:
        markers.append(marker_ttl(block["cache_control"]))
    return data


def _readable(value: Any, *, keys: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        if not keys and value.get("type") in ("base64", "redacted_thinking"):
            return
        for key, item in value.items():
            if keys:
                yield key
            if keys or key not in _UNREADABLE:
                yield from _readable(item, keys=keys or key in ("input", "input_schema"))
    elif isinstance(value, list):
        for item in value:
            yield from _readable(item, keys=keys)
    elif isinstance(value, str):
        yield value
    elif keys:
        yield encode(value).decode()


def check_block(block: object, role: str) -> None:
    if not isinstance(block, dict) or not isinstance(kind := block.get("type"), str):
        raise Invalid("type: Field required")
    if kind.startswith("incomplete_"):
        raise Invalid(f"type: `{kind}` blocks cannot be sent in a request")
    if _ONLY_IN.get(kind, role) != role:
        raise Invalid(f"type: `{kind}` blocks can only be in `{_ONLY_IN[kind]}` messages")
    if role in ("system", "prompt") and kind not in ("text", "tool_addition", "tool_removal"):
        raise Invalid("type: Input should be 'text'")
    for name, expected in _REQUIRED.get(kind, {}).items():
        if not isinstance(block.get(name), expected):
            raise Invalid(f"{kind}.{name}: Field required, as a valid {expected.__name__}")
    if role != "assistant" and kind in _FIELDS and (extra := block.keys() - _FIELDS[kind]):
        raise Invalid(f"{kind}.{min(extra)}: Extra inputs are not permitted")
    if kind in THINKING and block.get("cache_control") is not None:
        raise Invalid(f"{kind}.cache_control: Extra inputs are not permitted")
    if kind == "text" and not block["text"]:
        raise Invalid("text: text content blocks must be non-empty")
    if kind == "tool_use" and not _CALL_ID.fullmatch(block["id"]):
        raise Invalid("tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
    if kind == "tool_result":
        _check_result(block)


def _check_result(block: Json) -> None:
    content = block.get("content", "")
    if not isinstance(content, str | list):
        raise Invalid("tool_result.content: Input should be a string or a list of content blocks")
    if block.get("is_error") and not content:
        raise Invalid("tool_result: content cannot be empty if `is_error` is true")
    if block.get("status") not in (None, "running", "completed", "failed"):
        raise Invalid("tool_result.status: Input should be 'running', 'completed' or 'failed'")
    if block.get("status") and block.get("is_error"):
        raise Invalid("tool_result: `status` cannot be combined with `is_error`")
    if isinstance(content, str):
        return
    for part in content:
        check_block(part, "user")
        if part["type"] not in _IN_RESULTS:
            raise Invalid(f"tool_result.content: `{part['type']}` blocks cannot be in a tool result")
        if part["type"] == "text" and part["text"].isspace():
            raise Invalid("tool_result.content: text content blocks must contain non-whitespace text")
    kinds = {part["type"] for part in content}
    if "search_result" in kinds and len(kinds) > 1:
        raise Invalid("tool_result.content: if any block is a `search_result`, all of them must be")
