"""What the measure charges, at the simulator's prices and never the runtime's.

The bill is input cost. Replies are left out, since every contender gets the same ones. The output of a summary or a
look-up is counted, since the plain loop needs neither.
"""

from collections.abc import Iterable
from typing import Any

from longwatch.audit.messages import Block
from longwatch.errors import ConfigError
from longwatch.testing import Request, count_tokens
from longwatch.testing.simulator.billing import price
from longwatch.testing.simulator.models import Models

SUMMARY_OUTPUT_TOKENS = 1500
LOOKUP_OUTPUT_TOKENS = 80
LOOKUP_INPUT_TOKENS = 1500
_CACHE_SECONDS = 300


class Tariff:
    def __init__(self, model: str) -> None:
        found = Models({}).get(model)
        if found is None:
            raise ConfigError(f"The simulator has no prices for {model!r}. Use an id such as claude-sonnet-4-6.")
        self.model = found

    def usd(self, **usage: Any) -> float:
        return price(usage, self.model)[1]

    def request_usd(self, request: Request) -> float:
        billed = request.billed
        return self.usd(
            input_tokens=billed["input"],
            cache_read_input_tokens=billed["cache_read"],
            cache_creation_input_tokens=billed["cache_write_5m"] + billed["cache_write_1h"],
            cache_creation={"ephemeral_1h_input_tokens": billed["cache_write_1h"]},
            output_tokens=SUMMARY_OUTPUT_TOKENS if request.kind == "summary" else 0,
        )

    def lookup_usd(self, request_tokens: int) -> float:
        """What it would cost the model to fetch a value that is out of view: one more cached request."""
        return self.usd(
            cache_read_input_tokens=request_tokens, input_tokens=LOOKUP_INPUT_TOKENS, output_tokens=LOOKUP_OUTPUT_TOKENS
        )


class PlainLoop:
    """The bill of the SDK with the whole history on each call and top-level `cache_control`, in one linear pass.

    It gets the benefit of every doubt: each request reads all of the last from the cache unless a pause has outlasted
    it, and none is too long.
    """

    def __init__(self, tariff: Tariff, system: str, tools: Iterable[Block]) -> None:
        self.cost_usd = 0.0
        self.peak_tokens = 0
        self._tariff = tariff
        self._cached_tokens = 0
        self._tokens = sum(map(count_tokens, tools)) + (count_tokens({"type": "text", "text": system}) if system else 0)

    def pause(self, seconds: float) -> None:
        if seconds >= _CACHE_SECONDS:
            self._cached_tokens = 0

    def step(self, prompt: Iterable[Block], reply_tokens: int) -> None:
        self.send(self._tokens + sum(map(count_tokens, prompt)))
        self._tokens += reply_tokens

    def send(self, tokens: int) -> None:
        self._tokens = tokens
        if self._tokens < self._tariff.model.cache_minimum:
            self.cost_usd += self._tariff.usd(input_tokens=self._tokens)
        else:
            self.cost_usd += self._tariff.usd(
                cache_read_input_tokens=self._cached_tokens,
                cache_creation_input_tokens=self._tokens - self._cached_tokens,
            )
            self._cached_tokens = self._tokens
        self.peak_tokens = self._tokens
