"""The prompt cache: where markers go, how long entries should live, and why a request missed."""

from typing import Literal

from msgspec import Struct

from longwatch.context.prefix import first_difference
from longwatch.context.window import SYSTEM_MESSAGE, Window
from longwatch.journal.events import CacheMissed, Configured, Replied, Shape
from longwatch.model.prices import Prices
from longwatch.model.stops import THINKING_TYPES

Ttl = Literal["5m", "1h"]
Place = tuple[int, int]

TTL_SECONDS = {"5m": 300, "1h": 3600}
_LOOKBACK_BLOCKS = 20
_MOST_MARKERS = 4
_FADE = 0.98  # each step, so that a session that stops pausing goes back to the cheaper lifetime


class CacheState(Struct):
    """What the last request left in the cache, and what the session's pauses have been like."""

    request: Shape | None = None
    started_at: float = 0.0
    tokens: int = 0
    rewritten: bool = False  # we have edited the messages since, on purpose
    change: tuple[str, str] | None = None
    paused_tokens: float = 0.0  # held through a pause that only a 1-hour entry outlives
    new_tokens: float = 0.0

    def configured(self, old: Configured | None, new: Configured) -> None:
        self.change = self.change or (first_difference(old, new) if old else None)

    def folded(self) -> None:
        self.rewritten = True

    def replied(self, event: Replied, at: float) -> None:
        started_at = at - event.seconds
        tokens = event.context_tokens or self.tokens
        if self._in_pause(started_at):
            self.paused_tokens += min(self.tokens, tokens)
        self.paused_tokens *= _FADE
        all_new = self.rewritten or self._outlasted(started_at)
        self.new_tokens = self.new_tokens * _FADE + (tokens if all_new else max(0, tokens - self.tokens))
        cached = event.spend.prompt_tokens > event.spend.input and event.context_tokens
        self.request, self.started_at, self.tokens = event.request, started_at, tokens if cached else 0
        self.rewritten, self.change = False, None

    def _in_pause(self, now: float) -> bool:
        return self.request is not None and TTL_SECONDS["5m"] <= now - self.started_at < TTL_SECONDS["1h"]

    def _outlasted(self, now: float) -> bool:
        """Not even an hour would have been enough, so its premium buys nothing across such a pause."""
        return now - self.started_at >= TTL_SECONDS["1h"]

    def is_cold(self, model: str, now: float) -> bool:
        last = self.request
        return last is None or last.ttl is None or last.model != model or now - self.started_at >= TTL_SECONDS[last.ttl]

    def best_ttl(self, prices: Prices, now: float) -> Ttl:
        """Take the hour if it would pay were the session to go on as long again, and pause as it has so far.

        The change is made after a pause, when the cache has to be written anyway. That pause is no evidence, since
        it is only the reason why we are asking.
        """
        pausing, saving = self._in_pause(now), prices.cache_write - prices.cache_read
        premium = prices.cache_write_1h - prices.cache_write
        if self.request is not None and self.request.ttl == "1h" and not self._outlasted(now):
            pays = (self.paused_tokens + self.tokens * pausing) * saving > self.new_tokens * premium
        else:
            pays = pausing and self.paused_tokens * saving > (self.tokens + self.new_tokens) * premium
        return "1h" if pays else "5m"

    def diagnose(self, event: Replied, at: float, prices: Prices | None) -> CacheMissed | None:
        """Call before `replied`."""
        last, request = self.request, event.request
        missed = min(self.tokens, event.context_tokens) - event.spend.cache_read
        if last is None or not request.ttl or missed < max(256, self.tokens // 10):
            return None
        pause = at - event.seconds - self.started_at
        if last.model != request.model:
            cause = ("model_changed", f"the model was {last.model}, now {request.model}")
        elif self.change:
            cause = self.change
        elif self.rewritten:
            return None  # the fold's receipt covers it
        elif pause >= TTL_SECONDS[last.ttl or "5m"]:
            cause = ("expired", f"{pause:.0f} s passed, and the entry lived {last.ttl}")
        elif changed := [n for n in ("tool_choice", "thinking") if last.overrides.get(n) != request.overrides.get(n)]:
            cause = ("options_changed", f"{changed[0]} differs from the last request")
        else:
            cause = ("server", "the request extends the last one, so the server edited it or lost the entry")
        rate = prices.at(event.context_tokens) if prices else None
        usd = missed * (write_price(rate, request.ttl) - rate.cache_read) / 1e6 if rate else None
        return CacheMissed(*cause, missed, usd)


def write_price(prices: Prices, ttl: str | None) -> float:
    return prices.input if ttl is None else prices.cache_write_1h if ttl == "1h" else prices.cache_write


def end_of(window: Window, messages: int) -> Place | None:
    """The last block among the first `messages` that can carry a marker."""
    for m in range(messages - 1, -1, -1):
        parts = window.messages[m].parts
        for b in range(len(parts) - 1, -1, -1):
            if parts[b].type not in THINKING_TYPES and parts[b].type != SYSTEM_MESSAGE:
                return (m, b)
    return None


def place_markers(window: Window, cache: CacheState, used: int, next_cut: int | None) -> list[Place]:
    """In order of worth: the newest block; the last write, if lookback cannot reach it; where a fold would cut."""
    wanted = [end_of(window, len(window.messages))]
    if cache.request and cache.request.markers and not cache.rewritten:
        m, b = previous = cache.request.markers[-1]
        if sum(len(message.parts) for message in window.messages[m:]) - b >= _LOOKBACK_BLOCKS:
            wanted.append(previous)
    if next_cut:  # keeps alive the entry that the summary call will read; being inside the cached part, it is free
        wanted.append(end_of(window, next_cut))
    return sorted({place for place in wanted[: _MOST_MARKERS - used] if place})
