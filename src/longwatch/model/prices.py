"""What tokens cost, and what a response's usage adds up to."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from longwatch.journal.events import Spend

_MILLION = 1_000_000
_WEB_SEARCH_USD = 0.01


@dataclass(frozen=True)
class Prices:
    """US dollars for a million tokens. Cache prices default to the API's usual multiples of `input`."""

    input: float
    output: float
    cache_read: float = -1.0
    cache_write: float = -1.0
    cache_write_1h: float = -1.0
    long: "tuple[int, Prices] | None" = None  # what the whole request costs once its prompt is longer than this

    def __post_init__(self) -> None:
        for name, multiple in (("cache_read", 0.1), ("cache_write", 1.25), ("cache_write_1h", 2.0)):
            if getattr(self, name) < 0:
                object.__setattr__(self, name, self.input * multiple)

    def at(self, prompt_tokens: float) -> "Prices":
        return self.long[1] if self.long and prompt_tokens > self.long[0] else self

    def usd(self, spend: Spend) -> float:
        rate = self.at(spend.prompt_tokens)
        return (
            spend.input * rate.input
            + spend.cache_read * rate.cache_read
            + spend.cache_write * rate.cache_write
            + spend.cache_write_1h * rate.cache_write_1h
            + spend.output * rate.output
        ) / _MILLION


USUAL_RATIOS = Prices(1.0, 5.0)
"""For weighing one cost against another on a model with no known price. Never reported."""


@functools.lru_cache(maxsize=256)
def list_prices(model_id: str, fast: bool = False, provider: str = "anthropic") -> Prices | None:
    from genai_prices import data_snapshot  # slow to import

    try:
        _, model = data_snapshot.get_snapshot().find_provider_model(model_id, None, provider, None)
    except LookupError:
        return None
    table = model.get_prices(datetime.now(UTC), {"speed": "fast"} if fast else None)
    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    rates: list[Any] = [getattr(table, f"{name}_mtok", None) or -1 for name in names]
    tiers = getattr(rates[0], "tiers", None)
    base = [float(getattr(rate, "base", rate)) for rate in rates]
    high = [float(rate.tiers[0].price if hasattr(rate, "tiers") else rate) for rate in rates]
    long = (tiers[0].start, Prices(high[0], high[1], high[2], high[3], high[4])) if tiers else None
    return Prices(base[0], base[1], base[2], base[3], base[4], long)


def _tokens(usage: dict[str, Any]) -> Spend:
    written = usage.get("cache_creation_input_tokens") or 0
    for_an_hour = min(written, (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
    return Spend(
        input=usage.get("input_tokens") or 0,
        cache_read=usage.get("cache_read_input_tokens") or 0,
        cache_write=written - for_an_hour,
        cache_write_1h=for_an_hour,
        output=usage.get("output_tokens") or 0,
    )


def bill(usage: dict[str, Any], prices_of: Callable[[str | None], Prices | None]) -> Spend:
    """Price each token once. Top-level usage omits compaction and advisors, so the iterations replace it."""
    searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
    total = Spend(usd=searches * _WEB_SEARCH_USD)
    for entry in usage.get("iterations") or [usage]:
        spend = _tokens(entry)
        prices = prices_of(entry.get("model"))
        spend.usd = prices.usd(spend) if prices else None
        total += spend
    return total


def context_tokens(message: dict[str, Any]) -> int:
    """The size of the prompt that was sent, or 0 when the usage does not show it."""
    usage = message.get("usage") or {}
    if iterations := usage.get("iterations"):
        # Later entries include what server tools added, which the window counts as part of the reply.
        return _tokens(iterations[0]).prompt_tokens if iterations[0].get("type") == "message" else 0
    if any(block.get("type") in ("server_tool_use", "mcp_tool_use") for block in message["content"]):
        return 0  # the usage is a sum over the server's own loop
    return _tokens(usage).prompt_tokens
