"""How an agent escalates."""

import inspect
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from longwatch.errors import ConfigError
from longwatch.escalation.detector import asks_for_human
from longwatch.journal.events import Clause, Item

logger = logging.getLogger("longwatch")

_SENSITIVE = {
    "self-harm": r"\b(suicid(e|al)|kill(ing)? myself|end(ing)? my life|self[- ]harm|hurt(ing)? myself)\b",
    "legal action": r"\b(lawsuit|legal action|subpoena|my (lawyer|attorney|solicitor)|(will|to|['’]ll) sue)\b",  # noqa: RUF001
    "injury": r"\b(caught fire|electric shock|allergic reaction|injured|hospitali[sz]ed)\b",
    "account takeover": r"\b(identity theft|account (was|is|has been|got) (hacked|stolen|compromised))\b",
}


@dataclass(frozen=True)
class Screen:
    """Topics that your policy reserves for people. Patterns are tried first, then the model if one is named."""

    topics: Mapping[str, str | None] = field(default_factory=lambda: dict(_SENSITIVE))
    """Each topic's name, with a regular expression or None to leave it to the model."""
    model: str | None = None

    def __post_init__(self) -> None:
        for topic, pattern in self.topics.items():
            try:
                re.compile(pattern or "")
            except re.error as error:
                raise ConfigError(f"The pattern for {topic!r} is invalid: {error}.") from error

    def match(self, text: str) -> tuple[str, str] | None:
        for topic, pattern in self.topics.items():
            if pattern and (found := re.search(pattern, text, re.IGNORECASE)):
                return topic, found[0]
        return None


@dataclass(frozen=True, kw_only=True)
class Escalation:
    policy: Mapping[str, Clause] | Callable[[str], Clause | Sequence[Clause] | None] | None = None
    """Clauses by topic, or a function that retrieves them. The model gets a `check_policy` tool for it."""
    notify: Callable[[Item], Any] | None = None
    """Told once of each handoff: a function, or an `lw.Webhook`. Defaults to the agent's `notify`."""
    asks_for_human: Callable[[str], bool] = asks_for_human
    screen: Screen | None = None
    soft: Sequence[str] = ()
    """The triggers that notify a person and let the agent go on."""
    queue: str = "default"
    deadline_seconds: Mapping[str, float] = field(
        default_factory=lambda: {"high": 900, "normal": 14_400, "low": 86_400}
    )
    currency: str | None = None
    """For amounts whose record names none."""
    confirmation: str = (
        "I am passing this to a person on our team, with the details, so you will not need to repeat them."
    )
    narrative_seconds: float = 10.0
    """How long the model gets to describe the case. Zero leaves it all to code."""
    loop_repeats: int = 5
    """The same calls with the same results this many times in a row are a loop."""

    def __post_init__(self) -> None:
        if isinstance(self.soft, str) or set(self.soft) - {"explicit_request", "policy_gap", "no_progress"}:
            raise ConfigError("Escalation.soft is a list from explicit_request, policy_gap and no_progress.")
        if set(self.deadline_seconds) != {"high", "normal", "low"}:
            raise ConfigError("Escalation.deadline_seconds needs a number for each of high, normal and low.")
        if not 2 <= self.loop_repeats <= 24:
            raise ConfigError("Escalation.loop_repeats is between 2 and 24.")
        if not self.narrative_seconds >= 0:
            raise ConfigError("Escalation.narrative_seconds is zero or more.")
        if not self.confirmation.strip():
            raise ConfigError("Escalation.confirmation is what the customer is told, so it cannot be empty.")
        if not callable(self.asks_for_human) or inspect.iscoroutinefunction(self.asks_for_human):
            raise ConfigError("Escalation.asks_for_human is a plain function from text to a bool.")
        if self.notify is not None and not callable(self.notify):
            raise ConfigError("Escalation.notify is a function or an lw.Webhook(url, secret).")

    def is_request(self, text: str) -> bool:
        try:
            return bool(self.asks_for_human(text))
        except Exception as error:  # the message is stored, so raising would fail every later turn too
            logger.warning("asks_for_human raised %s, so the built-in one was used", type(error).__name__)
            return asks_for_human(text)
