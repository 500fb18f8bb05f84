"""The one retry policy: which model to call, how long to wait, and when to stop. The SDK's own retries are off."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from longwatch.journal.cooldowns import Cooldown
from longwatch.journal.events import Failure
from longwatch.model.faults import Fault
from longwatch.text import timestamp

_LEAST_ATTEMPTS = 3  # one slow failure can outlast the whole patience
_MODEL_TROUBLE = {"overloaded", "server_error", "stalled"}


@dataclass(frozen=True)
class Retry:
    first_wait_seconds: float = 0.5
    longest_wait_seconds: float = 15.0
    fallback_after_seconds: float = 10.0
    """A fallback starts with a cold cache and may answer differently, so a short overload is waited out."""
    stay_on_fallback_seconds: float = 60.0
    give_up_after_seconds: float = 60.0
    longest_retry_after_seconds: float = 120.0
    """When the API asks for longer, the run stops with `retry_at` instead of holding a worker."""
    stall_seconds: float = 90.0
    """Silence that ends a stream. Pings count as life."""


@dataclass
class Ladder:
    """The attempts at one step."""

    policy: Retry
    models: Sequence[str]
    faults: dict[str, list[float]] = field(default_factory=dict)  # when each model failed
    last: Fault | None = None

    def choose(self, cooldowns: Mapping[str, Cooldown], now: float) -> tuple[int, float] | Failure:
        """The model to call next and the wait before it, or why to stop."""
        states = [cooldowns.get(model, Cooldown()) for model in self.models]
        rung = next((n for n, state in enumerate(states) if state.down_until <= now), len(states) - 1)
        cooldown = states[rung]
        wait = max(0.0, cooldown.wait_until - now)
        if wait > self.policy.longest_retry_after_seconds:
            message = f"{self.models[rung]} asks for no calls until {timestamp(cooldown.wait_until)}."
            return Failure(cooldown.reason, f"{message} Resume the session then.", cooldown.wait_until)
        if self.last and len(self.faults.get(self.models[rung], ())) >= _LEAST_ATTEMPTS:
            elapsed = now - min(times[0] for times in self.faults.values())
            if elapsed >= self.policy.give_up_after_seconds:
                attempts = sum(map(len, self.faults.values()))
                message = f"{self.last.message} ({attempts} attempts in {elapsed:.0f} s). Resume the session later."
                return Failure(self.last.reason, message, max(now, cooldown.wait_until))
        # Sessions that share a cooldown must not all wake at its end.
        return rung, wait + random.uniform(0, min(wait / 4, 5.0))

    def failed(self, model: str, fault: Fault, now: float) -> Cooldown:
        """Note a transient fault, and return the cooldown that it earns."""
        times = self.faults.setdefault(model, [])
        times.append(now)
        self.last = fault
        backoff = min(self.policy.longest_wait_seconds, self.policy.first_wait_seconds * 2 ** min(len(times) - 1, 20))
        wait = max(fault.retry_after, backoff * random.uniform(0.5, 1.0))
        lasts = max(now - times[0], fault.retry_after) >= self.policy.fallback_after_seconds
        down = lasts and fault.reason in _MODEL_TROUBLE and model != self.models[-1]
        down_until = now + max(wait, self.policy.stay_on_fallback_seconds) if down else 0.0
        return Cooldown(now + wait, down_until, fault.reason)
