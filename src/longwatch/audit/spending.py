"""What each recorded request cost, and where the cache was lost."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from longwatch.audit.bill import Tariff
from longwatch.audit.conversation import Conversation, Sent
from longwatch.context.cache import TTL_SECONDS, write_price
from longwatch.journal.events import Spend
from longwatch.model.prices import Prices, bill
from longwatch.model.table import plain_id, prices_for

_LEAST_MISSED = 256


@dataclass(frozen=True)
class Break:
    line: int
    cause: str
    detail: str
    tokens: int
    usd: float
    recorded: bool


@dataclass(frozen=True)
class Charge:
    sent: Sent
    spend: Spend  # of the prompt; with server tools, of every pass over it
    input_usd: float
    output_usd: float
    priced: bool  # at its own model's prices
    broke: Break | None


def _prices_of(asked: str | None, prices: Prices, named: str | None) -> Prices:
    """Usage may name the model that was asked for without its cloud's prefix, on which the price depends."""
    if not named or (asked and plain_id(named) == plain_id(asked)):
        return prices
    return prices_for(named) or prices


def charges(conversation: Conversation, tariff: Tariff) -> Iterator[Charge]:
    default = Prices(tariff.model.input_price, tariff.model.output_price, tariff.model.cache_read_price)
    last: Charge | None = None
    ttl = "5m"  # of what is in the cache
    for sent in conversation.requests:
        own = prices_for(sent.model) if sent.model else None
        prices = own or default
        cause = _cause(last.sent, sent, ttl) if last else None
        if sent.usage:
            spend = bill(sent.usage, partial(_prices_of, sent.model, prices))
        else:
            spend = _estimate(sent, last.sent if last else None, cause, tariff.model.cache_minimum)
            spend.usd = prices.usd(spend)
        rate = prices.at(spend.prompt_tokens)
        output_usd = spend.output * rate.output / 1e6
        broke = _break(last.spend, spend, sent, cause, rate, tariff.model.cache_minimum) if last else None
        if spend.cache_write or spend.cache_write_1h:
            ttl = "5m" if spend.cache_write else "1h"
        yield (last := Charge(sent, spend, (spend.usd or 0) - output_usd, output_usd, bool(own), broke))


def _cause(last: Sent, sent: Sent, ttl: str) -> tuple[str, str, int] | None:
    """Why the last request's entry cannot serve this one, and how many tokens still can be read."""
    if last.model != sent.model:
        return "model_changed", f"the model was {last.model}, now {sent.model}", 0
    if last.at is not None and sent.at is not None and sent.at - last.at >= TTL_SECONDS[ttl]:
        return "expired", f"{sent.at - last.at:.0f} s passed, and the entry lived {ttl}", 0
    return (sent.change.cause, sent.change.detail, sent.change.kept_tokens) if sent.change else None


def _entries(sent: Sent, minimum: int) -> list[int]:
    """The sizes of the cache entries that a request leaves."""
    return [mark for mark in ([sent.tokens.total()] if sent.marks is None else sent.marks) if mark >= minimum]


def _estimate(sent: Sent, last: Sent | None, cause: tuple[str, str, int] | None, minimum: int) -> Spend:
    cached = max(_entries(sent, minimum), default=0)
    intact = min(cached, cause[2]) if cause else cached
    read = max((size for size in _entries(last, minimum) if size <= intact), default=0) if last else 0
    written = {"cache_write_1h" if sent.ttl == "1h" else "cache_write": cached - read}
    return Spend(input=max(0, sent.tokens.total() - cached), cache_read=read, **written)


def _break(
    last: Spend, spend: Spend, sent: Sent, cause: tuple[str, str, int] | None, rate: Prices, minimum: int
) -> Break | None:
    shared = min(last.prompt_tokens, spend.prompt_tokens)
    missed = shared - spend.cache_read
    if last.prompt_tokens < minimum or missed < max(_LEAST_MISSED, shared // 10):
        return None
    if sent.ttl is None:
        kind, detail = "not_cached", "the request has no cache_control marker"
    elif cause:
        kind, detail, _ = cause
    elif last.input >= missed // 2:
        kind, detail = "not_cached", "the last request left this part out of the cache"
    else:
        kind, detail = "unknown", "the file shows no change that explains it"
    # The missed tokens were written again as far as the usage shows writes, and otherwise paid for in full.
    written = min(missed, spend.cache_write + spend.cache_write_1h)
    paid = written * write_price(rate, "1h" if spend.cache_write_1h else "5m") + (missed - written) * rate.input
    return Break(sent.line, kind, detail, missed, (paid - missed * rate.cache_read) / 1e6, sent.usage is not None)
