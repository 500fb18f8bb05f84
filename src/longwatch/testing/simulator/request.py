"""A request, as scripts and assertions see it."""

import json
from functools import cached_property
from typing import Any, Literal

import msgspec

from .blocks import Block
from .codec import Json
from .prompt import Prompt
from .routes import Call

SUMMARY_MARK = "<longwatch:summarize>"

Kind = Literal["turn", "summary", "count"]


class Request:
    def __init__(self, call: Call, at: float, prompt: Prompt | None = None, kind: Kind | None = None) -> None:
        self.raw = call.raw
        self.headers = call.headers  # Names are in lower case.
        self.betas = list(call.betas)
        self.model = call.model
        self.platform = call.platform
        self.stream = call.stream
        self.batch_id = call.batch_id
        self.custom_id = call.custom_id
        self.at = at
        self.tokens = prompt.tokens if prompt else 0
        # Set once the request has been answered.
        self.usage: Json = {}
        self.billed: dict[str, int] = {}
        self.cost_usd = 0.0
        self.error: str | None = None
        self._prompt = prompt
        self.kind: Kind = kind or self._classify(call)

    def _classify(self, call: Call) -> Kind:
        if call.counting:
            return "count"
        marked = any(b.type == "text" and b.data["text"].startswith(SUMMARY_MARK) for b in self._last_user_turn)
        return "summary" if marked or "compaction" in call.parameters else "turn"

    @cached_property
    def body(self) -> Json:
        try:
            body: Any = msgspec.json.decode(self.raw)
        except (msgspec.DecodeError, UnicodeError):  # A refused body may hold lone surrogates, or not be JSON at all.
            try:
                body = json.loads(self.raw)
            except ValueError:
                body = None
        return body if isinstance(body, dict) else {}

    @property
    def messages(self) -> list[Json]:
        messages: list[Json] = self.body.get("messages", [])
        return messages

    @cached_property
    def text(self) -> str:
        """All that the model can read, unescaped: system prompt, tools, then messages after any server edits."""
        prompt = self._prompt
        return "\n".join([block.text for block in (*prompt.system, *prompt.tools, *prompt.blocks)]) if prompt else ""

    @property
    def last_user_text(self) -> str:
        return "\n".join(block.data["text"] for block in self._last_user_turn if block.type == "text")

    @property
    def tool_results(self) -> list[Json]:
        return [dict(block.sent) for block in self._last_user_turn if block.type == "tool_result"]

    @cached_property
    def _last_user_turn(self) -> list[Block]:
        blocks: list[Block] = []
        for message in reversed(self._prompt.messages if self._prompt else ()):
            if message.role == "user":
                blocks = message.blocks + blocks
            elif blocks:
                break
        return blocks

    def __repr__(self) -> str:
        outcome = f"error={self.error!r}" if self.error else f"tokens={self.tokens}"
        return f"Request(kind={self.kind!r}, model={self.model!r}, {outcome})"
