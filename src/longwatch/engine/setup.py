"""Everything that a step needs to know besides the session."""

import functools
from dataclasses import dataclass
from typing import Any

from longwatch.context.cache import write_price
from longwatch.context.prefix import Prefix
from longwatch.context.settings import Context, Limits
from longwatch.context.state import State
from longwatch.engine.catalog import Catalog
from longwatch.journal.events import Configured, Failure, Spend
from longwatch.model.retry import Retry
from longwatch.model.table import Spec

_LEAST_OUTPUT_TOKENS = 256


class Stopped(Exception):
    """The step cannot be made. The session stays resumable."""

    def __init__(self, reason: str, message: str, retry_at: float | None = None, partial: str | None = None) -> None:
        super().__init__(message)
        self.failure = Failure(reason, message, retry_at)
        self.partial = partial


@dataclass(frozen=True)
class Budget:
    """For the whole session. It is checked against the journal, so folds and restarts do not reset it."""

    tokens: int | None = None
    usd: float | None = None

    def output_allowed(
        self, spent: Spend, spec: Spec, prompt_tokens: int, ttl: str | None, wanted: int, thinking: int = 0
    ) -> int:
        """The `max_tokens` with which a call stays inside the budget even if it misses the cache."""
        least = min(wanted, thinking + _LEAST_OUTPUT_TOKENS)  # the API wants room beyond a thinking budget
        if self.tokens is not None:
            wanted = min(wanted, self.tokens - spent.tokens - prompt_tokens)
            if wanted < least:
                raise Stopped("token_budget", f"{spent.tokens:,} of {self.tokens:,} tokens are used; no call fits.")
        if self.usd is not None:
            if spec.prices is None or spent.usd is None:
                message = f"A dollar budget needs prices, and {spec.id} or an earlier model has none."
                raise Stopped("dollar_budget", f"{message} Give lw.Model(id, prices=lw.Prices(...)).")
            rate = spec.prices.at(prompt_tokens)
            left = (self.usd - spent.usd) * 1e6 - prompt_tokens * write_price(rate, ttl)
            if left < least * rate.output:
                raise Stopped("dollar_budget", f"${spent.usd:.4f} of ${self.usd:g} is spent; no call fits in the rest.")
            wanted = min(wanted, int(left / rate.output)) if rate.output else wanted
        return wanted


@dataclass(frozen=True)
class Setup:
    catalog: Catalog
    context: Context
    retry: Retry
    config: Configured
    first_config: Configured
    """Until the first fold. An agent without tools has nothing to recall before then, and saves the tool prompt."""
    max_tokens: int | None = None
    budget: Budget = Budget()

    def config_for(self, state: State) -> Configured:
        return self.config if state.folds else self.first_config

    @functools.cached_property
    def _prefix_tokens(self) -> int:
        return round(Prefix(self.config).tokens)

    def thinking_budget(self, spec: Spec) -> int:
        thinking: dict[str, Any] = (self.config.options | spec.options).get("thinking") or {}
        return int(thinking.get("budget_tokens", 0))

    def limits(self, spec: Spec, max_tokens: int | None = None) -> Limits:
        thinking = self.thinking_budget(spec)
        needed = thinking + self.context.reserve_tokens if thinking else None
        wanted = max_tokens or self.max_tokens or needed
        return Limits.of(spec, self.context, wanted, self.catalog.platform.max_request_bytes, self._prefix_tokens)
