"""The simulator's own model table, and the Models API's view of it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .codec import Json
from .errors import Invalid

EFFORTS = ("low", "medium", "high", "xhigh", "max")
THINKING_TYPES = ("adaptive", "between_tools", "disabled", "enabled")


@dataclass(frozen=True)
class Model:
    """The defaults describe a lenient model, which is what an id added through `models=` starts from."""

    answers_as: str
    window: int = 1_000_000
    max_output: int = 128_000
    # Dollars per million tokens.
    input_price: float = 3.0
    output_price: float = 15.0
    cache_read_price: float = 0.3
    # Above this prompt size the whole request costs five times as much.
    premium_above: int | None = None
    cache_minimum: int = 1024
    compaction: bool = True
    forced_choice: bool = True
    prefix_check: bool = False
    prefill: bool = False
    thinking_types: tuple[str, ...] = THINKING_TYPES
    thinks_by_default: bool = False
    keeps_thinking: bool = True
    efforts: tuple[str, ...] = EFFORTS
    system_messages: str = "read"  # or "ignored" or "rejected"
    # Before 4.5, input plus max_tokens had to fit the window.
    reserves_output: bool = False
    schema_caps: bool = True
    max_image_tokens: int = 4784
    max_media: int = 600
    max_request_bytes: int = 128 * 1024 * 1024


_ON: Json = {"thinking_types": ("adaptive", "disabled"), "thinks_by_default": True, "cache_minimum": 512}
_ALWAYS: Json = {**_ON, "thinking_types": ("adaptive",)}
# Where the prefix check depends on the account, assume it is on: code that passes here passes everywhere.
_BOUND: Json = {**_ALWAYS, "prefix_check": True, "forced_choice": False}
_OPT_IN: Json = {"thinking_types": ("adaptive", "disabled")}
_V46: Json = {
    "thinking_types": ("adaptive", "disabled", "enabled"),
    "efforts": ("low", "medium", "high", "max"),
    "system_messages": "rejected",
    "max_image_tokens": 1568,
}
_V45: Json = {
    **_V46,
    "thinking_types": ("disabled", "enabled"),
    "efforts": ("low", "medium", "high"),
    "window": 200_000,
    "max_output": 64_000,
    "max_media": 100,
    "cache_minimum": 4096,
    "compaction": False,
    "prefill": True,
}
_TABLE: dict[str, tuple[float, float, float, Json]] = {
    "fable-5-2": (8, 40, 0.2, _BOUND),
    "mythos-5-2": (8, 40, 0.2, _BOUND),
    "opus-5-6": (4, 20, 0.2, {**_BOUND, "schema_caps": False}),
    "sonnet-5-6": (2, 10, 0.1, {**_BOUND, "schema_caps": False}),
    "fable-5-1": (10, 50, 0.25, _BOUND),
    "mythos-5-1": (10, 50, 0.25, _BOUND),  # Its price is unpublished; this is Fable 5.1's.
    "opus-5-5": (4, 20, 0.2, _BOUND),
    "sonnet-5-5": (2, 10, 0.1, {**_BOUND, "thinking_types": ("adaptive", "between_tools")}),
    "haiku-5-5": (0.1, 0.5, 0.01, {**_ON, "prefix_check": True, "premium_above": 100_000}),
    "fable-5": (10, 50, 1.0, _ALWAYS),
    "mythos-5": (10, 50, 1.0, _ALWAYS),
    "opus-5": (5, 25, 0.5, _ON),
    "sonnet-5": (2, 10, 0.2, {**_ON, "cache_minimum": 1024, "system_messages": "ignored"}),
    "opus-4-8": (5, 25, 0.5, _OPT_IN),
    "opus-4-7": (5, 25, 0.5, {**_OPT_IN, "cache_minimum": 2048, "system_messages": "rejected"}),
    "opus-4-6": (5, 25, 0.5, {**_V46, "cache_minimum": 4096}),
    "sonnet-4-6": (3, 15, 0.3, _V46),
    "opus-4-5-20251101": (5, 25, 0.5, _V45),
    "haiku-4-5-20251001": (1, 5, 0.1, {**_V45, "efforts": (), "keeps_thinking": False}),
}
_ALIASES = {"claude-opus-4-5": "claude-opus-4-5-20251101", "claude-haiku-4-5": "claude-haiku-4-5-20251001"}
_CLOUD_DECORATION = re.compile(r"^.*anthropic\.|-v\d+(:\d+)?$")


class Models:
    def __init__(self, overrides: Mapping[str, Mapping[str, Any]]) -> None:
        self._models = {
            f"claude-{name}": Model(
                f"claude-{name}", input_price=given, output_price=made, cache_read_price=read, **traits
            )
            for name, (given, made, read, traits) in _TABLE.items()
        }
        self._aliases = dict(_ALIASES)
        for name, changes in overrides.items():
            dated = self._aliases.get(name, name)
            like = self.get(changes.get("like", dated)) or Model(dated)
            settings = {"answers_as": dated, **{key: value for key, value in changes.items() if key != "like"}}
            self._models[dated] = replace(like, **settings)
            self._aliases.setdefault(settings["answers_as"], dated)

    def get(self, name: str) -> Model | None:
        return self._models.get(name) or self._models.get(self._aliases.get(name, name))

    def find(self, name: str, *, cloud: bool = False) -> Model:
        model = self.get(name)
        if model is None and cloud:
            model = self.get(_CLOUD_DECORATION.sub("", name).replace("@", "-"))
        if model is None:
            raise Invalid(f"model: {name}", status=404)
        return model

    def canonical(self, name: str) -> str:
        """One name for a model, whichever alias or cloud id was used."""
        try:
            return self.find(name, cloud=True).answers_as
        except Invalid:
            return name


def describe(model: Model) -> Json:
    """The body of `GET /v1/models/{id}`."""
    yes = {"supported": True}
    compaction = {"supported": model.compaction}
    plain = ("async_tools", "batch", "citations", "code_execution", "image_input", "pdf_input", "structured_outputs")
    return {
        "type": "model",
        "id": model.answers_as,
        "display_name": model.answers_as,
        "created_at": "2026-01-01T00:00:00Z",
        "lifecycle": "active",
        "deprecated_at": None,
        "retires_at": None,
        "allowed_fallback_models": [],
        "max_input_tokens": model.window,
        "max_tokens": model.max_output,
        "capabilities": {
            **dict.fromkeys(plain, yes),
            "compaction": {**compaction, "summarize": compaction},
            "context_management": {
                **yes,
                "clear_thinking_20251015": yes,
                "clear_tool_uses_20250919": yes,
                "compact_20260112": compaction,
            },
            "effort": {"supported": bool(model.efforts), **{e: {"supported": e in model.efforts} for e in EFFORTS}},
            "server_tools": {**yes, "code_execution": yes, "web_search": yes},
            "thinking": {**yes, "types": {t: {"supported": t in model.thinking_types} for t in THINKING_TYPES}},
        },
    }
