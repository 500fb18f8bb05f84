"""The engine's set-up for a caller's request: its prompt, tools and options, with `recall` added."""

import dataclasses
import functools
import logging
from typing import Any

import msgspec

from longwatch.context import recall
from longwatch.context.settings import Context
from longwatch.context.state import State
from longwatch.context.window import text_block
from longwatch.engine.catalog import Catalog
from longwatch.engine.setup import Setup
from longwatch.journal.events import Block, Configured
from longwatch.journal.ledger import digest
from longwatch.middleware.relay import encode
from longwatch.model.retry import Retry
from longwatch.model.table import Model
from longwatch.model.transport import Platform, bedrock

logger = logging.getLogger("longwatch")

_NOT_OPTIONS = {"model", "max_tokens", "system", "tools", "messages", "stream", "cache_control", "thread"}
_OBJECTS = ("cache_control", "context_management", "metadata", "output_config", "thinking", "thread", "tool_choice")
_SPARE_NAME = "longwatch_recall"  # for a caller that has a `recall` of its own


def can_manage(body: Any) -> bool:
    """The API explains a malformed request better than we could. Warming the cache needs no journal."""
    if not (isinstance(body, dict) and isinstance(body.get("model"), str) and isinstance(body.get("max_tokens"), int)):
        return False
    system, tools = body.get("system") or [], body.get("tools") or []
    lists = [tools] if isinstance(system, str) else [tools, system]
    return (
        body["max_tokens"] > 0
        and all(isinstance(items, list) and all(isinstance(item, dict) for item in items) for items in lists)
        and all(isinstance(body.get(name) or {}, dict) for name in _OBJECTS)
    )


def recall_name(tools: list[Block]) -> str:
    return _SPARE_NAME if any(tool.get("name") == _SPARE_NAME for tool in tools) else "recall"


class Setups:
    def __init__(self, context: Context, retry: Retry, models: list[Model], fallback: list[Model]) -> None:
        self._context, self._retry, self._fallback = context, retry, fallback
        self._models = {model.id: model for model in models}
        self._said: set[str] = set()
        # Most requests repeat the last one's settings.
        self._made = functools.lru_cache(64)(self._make)
        self._catalog = functools.cache(self._new_catalog)

    def say_once(self, message: str, topic: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            logger.warning(message)

    def system_hash(self, body: dict[str, Any]) -> str:
        return digest(encode(body.get("system")).decode())[:16]

    def for_request(self, body: dict[str, Any], state: State) -> Setup:
        settings = {name: value for name, value in body.items() if name not in ("messages", "stream")}
        newest = body["messages"][-1].get("content")
        if isinstance(newest, list) and newest and newest[-1].get("cache_control"):
            settings.setdefault("cache_control", newest[-1]["cache_control"])  # for the lifetime that it asks for
        if thread := settings.pop("thread", None):
            settings["thread"] = True
            self.say_once(
                "The server holds this conversation as a thread, so Longwatch trims and journals it but makes no "
                "folds to cut its cost. Folding needs thread=False on the tool runner.",
                topic="thread",
            )
            if thread.get("previous_message_id") and state.prefix:  # such a request repeats neither of these
                config = state.prefix.config
                tools = [tool for tool in config.tools if tool.get("name") != recall_name(config.tools)]
                settings = {"system": config.system, "tools": tools} | settings
        return self._made(encode(settings))

    def _new_catalog(self, model_id: str) -> Catalog:
        main = self._models.get(model_id) or Model(model_id)
        # Middleware is not told which client it serves, but Bedrock's model ids give it away.
        platform = bedrock if "anthropic." in model_id or model_id.startswith("arn:") else Platform
        return Catalog([main, *(model for model in self._fallback if model.id != model_id)], platform("middleware"))

    def _make(self, wire: bytes) -> Setup:
        body = msgspec.json.decode(wire)
        system, tools = body.get("system") or [], body.get("tools") or []
        options = {name: value for name, value in body.items() if name not in _NOT_OPTIONS and value is not None}
        context = self._context
        if edits := context.server_edits():
            options.setdefault("context_management", {"edits": edits})
        for edit in options.get("context_management", {}).get("edits") or ():
            if edit.get("type", "").startswith("compact"):  # the caller has chosen when to summarise
                trigger = (edit.get("trigger") or {}).get("value", 150_000)
                context = dataclasses.replace(context, compact_at_tokens=max(50_000, trigger))
        if context.cache == "auto" and (body.get("cache_control") or {}).get("ttl") == "1h":
            context = dataclasses.replace(context, cache="1h")
        if body.get("thread"):
            options["thread"] = {"type": "create"}
        if body.get("thread") or "compaction" in options:
            context = dataclasses.replace(context, fold="when_full")

        name = _SPARE_NAME if any(tool.get("name") == "recall" for tool in tools) else "recall"
        blocks = [text_block(system)] if isinstance(system, str) else system
        config = Configured(blocks, [*tools, recall.DEFINITION | {"name": name}], options)
        first = config if tools else msgspec.structs.replace(config, tools=[])
        return Setup(self._catalog(body["model"]), context, self._retry, config, first, body["max_tokens"])
