"""What each model allows. genai-prices has the prices; neither it nor the Models API has the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, cast

from longwatch.errors import ConfigError
from longwatch.model.prices import Prices, list_prices

Thinking = Literal["always", "adaptive", "either", "budget"]


@dataclass(frozen=True)
class Model:
    """A model id with limits, prices or options of your own, for example for a local server."""

    id: str
    window: int | None = None
    max_output: int | None = None
    prices: Prices | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip():
            raise ConfigError(f"A model id must be a non-empty string, not {self.id!r}.")
        if self.window is not None and self.window < 1000:
            raise ConfigError(f"A window of {self.window} tokens is too small; the least is 1,000.")


def as_models(given: str | Model | Sequence[str | Model]) -> list[Model]:
    names = given if isinstance(given, list | tuple) else [given]
    return [name if isinstance(name, Model) else Model(cast(str, name)) for name in names]


@dataclass(frozen=True)
class Spec:
    """The defaults are the cautious guesses for a model that nothing is known about."""

    id: str = ""
    window: int = 200_000
    max_output: int = 8_192
    max_media: int = 100  # images and PDF pages in one request
    cache_minimum: int = 512
    forced_choice: bool = True
    binds_thinking: bool = True
    thinking: Thinking = "either"
    compaction: bool = False
    structured_output: bool = False
    prices: Prices | None = None
    options: dict[str, Any] = field(default_factory=dict)


_LARGE = Spec("", 1_000_000, 128_000, 600, thinking="adaptive", compaction=True, structured_output=True)
# Models that check thinking on only some accounts count as checking.
_NEWEST = replace(_LARGE, forced_choice=False, thinking="always")
_UNBOUND = replace(_LARGE, binds_thinking=False)
_SMALL = Spec("", 200_000, 64_000, 100, 4096, binds_thinking=False, thinking="budget", structured_output=True)

_TABLE = {
    **dict.fromkeys(["fable-5-2", "mythos-5-2", "opus-5-6", "sonnet-5-6"], _NEWEST),
    **dict.fromkeys(["fable-5-1", "mythos-5-1", "opus-5-5", "sonnet-5-5"], _NEWEST),
    **dict.fromkeys(["fable-5", "mythos-5"], replace(_UNBOUND, thinking="always")),
    **dict.fromkeys(["sonnet-5", "opus-4-8"], replace(_UNBOUND, cache_minimum=1024)),
    **dict.fromkeys(["opus-4-5", "haiku-4-5"], _SMALL),
    "haiku-5-5": _LARGE,
    "opus-5": _UNBOUND,
    "opus-4-7": replace(_UNBOUND, cache_minimum=2048),
    "opus-4-6": replace(_UNBOUND, cache_minimum=4096, thinking="either"),
    "sonnet-4-6": replace(_UNBOUND, cache_minimum=1024, thinking="either"),
    "sonnet-4-5": replace(_SMALL, cache_minimum=1024),
}

# Finds the name inside a dated, Bedrock or Vertex id.
_NAME = re.compile(r"claude-([a-z]+-\d{1,2}(?:-\d{1,2})?)(?:[-@]\d{8})?(?:-v\d+(?::\d+)?)?$")
_ALIAS = re.compile(r"claude-[a-z]+-4-[0-5]|.*-latest")  # from 4.6 on, the dateless id is the snapshot


def plain_id(model_id: str) -> str:
    match = _NAME.search(model_id)
    return f"claude-{match[1]}" if match else model_id


def prices_for(model_id: str, fast: bool = False) -> Prices | None:
    """Bedrock has its own list, on which a regional profile costs 10% more."""
    on_bedrock = list_prices(model_id.rpartition("/")[2], fast, "aws") if "anthropic.claude" in model_id else None
    return on_bedrock or list_prices(plain_id(model_id), fast)


def is_alias(model_id: str) -> bool:
    return bool(_ALIAS.fullmatch(model_id))


def from_table(model_id: str) -> Spec | None:
    return _TABLE.get(plain_id(model_id).removeprefix("claude-"))


def from_models_api(info: dict[str, Any]) -> Spec:
    capabilities = info.get("capabilities") or {}

    def supports(name: str) -> bool:
        return bool((capabilities.get(name) or {}).get("supported"))

    guess = from_table(str(info.get("id"))) or Spec()
    return replace(
        guess,
        window=info.get("max_input_tokens") or guess.window,
        max_output=info.get("max_tokens") or guess.max_output,
        compaction=supports("compaction"),
        structured_output=supports("structured_outputs"),
    )


def listed_window(listing: Any, model_id: str) -> int | None:
    """From llama.cpp's list of models. A server with one model answers to any name."""
    try:
        entries = listing["data"]
        [entry] = [e for e in entries if len(entries) == 1 or model_id in (e["id"], *e.get("aliases", ()))]
        window = entry["meta"]["n_ctx"]
    except (LookupError, TypeError, ValueError):
        return None
    return window if isinstance(window, int) and window > 0 else None


def with_overrides(spec: Spec, model: Model) -> Spec:
    given = {item.name: getattr(model, item.name) for item in fields(model)}
    return replace(spec, **{name: value for name, value in given.items() if value is not None})
