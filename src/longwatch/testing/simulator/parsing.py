"""Turns the bytes of messages, tools and system prompts into blocks.

A long session resends nearly the same bytes at every step, so each piece is parsed, checked and measured once and
then found by its bytes. Work that needs the whole request is left to other modules.
"""

import re
from collections.abc import Callable
from typing import Any, cast

import msgspec

from .blocks import Block, check_block
from .codec import Json
from .errors import Invalid
from .schemas import check_schema
from .tokens import Tokenizer

MAX_MESSAGES = 100_000
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_MIN_MEMO_BYTES = 2_000_000


def decode(data: bytes | msgspec.Raw, type: Any = Any) -> Any:
    try:
        return msgspec.json.decode(data, type=type)
    except msgspec.ValidationError as error:
        raise Invalid(f"The request body has the wrong shape: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        # The decoder reports a surrogate at the very end of its input as truncation.
        reason = "lone surrogate in string" if _has_surrogate(bytes(data)) else error
        raise Invalid(f"The request body is not valid JSON: {reason}") from None


def _has_surrogate(data: bytes) -> bool:
    unpaired = re.sub(rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..", b"", data)
    return re.search(rb"(?i:\\ud[89a-f])|\xed[\xa0-\xbf]", unpaired) is not None


class Message:
    def __init__(self, sent: object, tokenizer: Tokenizer) -> None:
        if not isinstance(sent, dict) or sent.get("role") not in ("user", "assistant", "system"):
            raise Invalid("role: Input should be 'user', 'assistant' or 'system'")
        self.sent: Json = sent
        self.role: str = sent["role"]
        allowed = {"role", "content", "clear_at", "output_config"} if self.role == "system" else {"role", "content"}
        if extra := sent.keys() - allowed:
            raise Invalid(f"{min(extra)}: Extra inputs are not permitted")
        content = sent.get("content", [] if self.role == "system" else None)
        self.blocks = blocks = _read_content(content, self.role, tokenizer)
        self.calls = [block.data["id"] for block in blocks if block.type == "tool_use"]
        self.compactions = [place for place, block in enumerate(blocks) if block.type == "compaction"]
        self.transient = sent.get("clear_at") == "next_user_message"
        # The older API version allowed these.
        self.outdated = any(
            (self.role == "assistant" and block.type == "document")
            or (self.role == "user" and block.type == "text" and block.data.get("citations"))
            for block in blocks
        )


def _read_content(content: object, role: str, tokenizer: Tokenizer) -> list[Block]:
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content else []
    if not isinstance(content, list):
        raise Invalid("content: Input should be a string or a list of content blocks")
    blocks = []
    for place, sent in enumerate(content):
        try:
            check_block(sent, role)
            blocks.append(Block(sent, role, tokenizer))
        except Invalid as error:
            raise Invalid(f"content.{place}.{error.message}") from None
    blank = [block.type == "text" and block.data["text"].isspace() for block in blocks]
    # The model itself puts blank text beside calls and between cited passages, and may be sent it back.
    if any(blank) and (role != "assistant" or all(blank)):
        raise Invalid("content: text content blocks must contain non-whitespace text")
    return blocks


def _read_system(sent: object, tokenizer: Tokenizer) -> list[Block]:
    return _read_content(sent, "prompt", tokenizer)


def _read_tools(sent: object, tokenizer: Tokenizer) -> list[Block]:
    if not isinstance(sent, list) or not all(isinstance(tool, dict) for tool in sent):
        raise Invalid("0: Input should be a list of tool definitions")
    names: set[str] = set()
    for place, tool in enumerate(sent):
        if tool.get("type") in (None, "custom"):
            if not _TOOL_NAME.fullmatch(str(tool.get("name") or "")):
                raise Invalid(f"{place}.custom.name: String should match pattern '^{_TOOL_NAME.pattern}$'")
            schema = tool.get("input_schema")
            if not isinstance(schema, dict) or schema.get("type") != "object":
                raise Invalid(f"{place}.custom.input_schema.type: Input should be 'object'")
            if tool.get("strict"):
                check_schema(schema, f"{place}.custom.input_schema")
        if "name" in tool:
            if tool["name"] in names:
                raise Invalid(f"{place}.name: Tool names must be unique.")
            names.add(tool["name"])
    return [Block(tool, "tools", tokenizer) for tool in sent]


class _Memo:
    """Keeps two generations, so that what a session no longer sends is forgotten."""

    def __init__(self, read: Callable[[Any, Tokenizer], object], tokenizer: Tokenizer) -> None:
        self.new: dict[bytes, Any] = {}
        self._old: dict[bytes, Any] = {}
        self._bytes = 0
        self._read = read
        self._tokenizer = tokenizer

    def get(self, data: bytes, path: str) -> Any:
        if (found := self.new.get(data)) is not None:
            return found
        if (found := self._old.get(data)) is None:
            sent = decode(data)
            try:
                found = self._read(sent, self._tokenizer)
            except Invalid as error:
                raise Invalid(f"{path}.{error.message}") from None
        self.new[data] = found
        self._bytes += len(data)
        return found

    def age(self, working_bytes: int) -> None:
        if self._bytes > max(_MIN_MEMO_BYTES, 3 * working_bytes):
            self._old, self.new, self._bytes = self.new, {}, 0


class Parser:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._messages = _Memo(Message, tokenizer)
        self._system = _Memo(_read_system, tokenizer)
        self._tools = _Memo(_read_tools, tokenizer)

    def messages(self, raw: msgspec.Raw) -> list[Message]:
        pieces = decode(raw, list[msgspec.Raw])
        if not 1 <= len(pieces) <= MAX_MESSAGES:
            raise Invalid(f"messages: at least one message is required, and at most {MAX_MESSAGES}")
        memo = self._messages
        memo.age(len(raw))
        known = memo.new.get
        return [known(data) or memo.get(data, f"messages.{index}") for index, data in enumerate(map(bytes, pieces))]

    def system(self, raw: msgspec.Raw | None) -> list[Block]:
        return self._whole(self._system, raw, "system")

    def tools(self, raw: msgspec.Raw | None) -> list[Block]:
        return self._whole(self._tools, raw, "tools")

    @staticmethod
    def _whole(memo: _Memo, raw: msgspec.Raw | None, path: str) -> list[Block]:
        if raw is None:
            return []
        memo.age(len(raw))
        return cast(list[Block], memo.get(bytes(raw), path))
