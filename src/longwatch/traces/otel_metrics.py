"""The instruments. Their attributes are of few values: never a session, a call or a customer."""

import functools
from typing import Any

# The boundaries that the GenAI conventions advise.
_TOKENS = [4**n for n in range(14)]
_SECONDS = [0.01 * 2**n for n in range(14)]


class Instruments:
    def __init__(self, meter: Any) -> None:
        self.tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", "Tokens used.", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self.duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", "GenAI operations.", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self.cost = meter.create_counter("longwatch.cost", "{USD}", "The cost of calls to models with a known price.")
        self.runs = meter.create_counter("longwatch.runs", "{run}", "Turns, by how they ended.")
        self.gated = meter.create_counter("longwatch.gated", "{call}", "Calls that a gate kept from running.")
        self.folds = meter.create_counter("longwatch.folds", "{fold}", "Folds of the window.")
        self.cache_misses = meter.create_counter("longwatch.cache_misses", "{miss}", "Misses of the prompt cache.")


@functools.lru_cache(maxsize=8)
def instruments(provider: Any) -> Instruments:
    return Instruments(provider.get_meter("longwatch"))
