"""Prices a response's usage."""

from .codec import Json
from .models import Model

CLASSES = ("input", "cache_read", "cache_write_5m", "cache_write_1h", "output")


def price(usage: Json, model: Model) -> tuple[dict[str, int], float]:
    """Return tokens by class, and dollars. Top-level usage omits compaction, so iterations replace it."""
    billed = dict.fromkeys(CLASSES, 0)
    dollars = 0.0
    rates = (model.input_price, model.cache_read_price, 1.25 * model.input_price, 2 * model.input_price)
    for part in usage.get("iterations") or [usage]:
        long = (part.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        short = max(0, (part.get("cache_creation_input_tokens") or 0) - long)
        prompt = (part.get("input_tokens") or 0, part.get("cache_read_input_tokens") or 0, short, long)
        premium = 5 if model.premium_above is not None and sum(prompt) > model.premium_above else 1
        counts = (*prompt, part.get("output_tokens") or 0)
        for name, count, rate in zip(CLASSES, counts, (*rates, model.output_price), strict=True):
            billed[name] += count
            dollars += count * rate * premium / 1e6
    return billed, dollars
