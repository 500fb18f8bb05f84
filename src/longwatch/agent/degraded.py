"""The last rung before failure: an answer that needs no model."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

logger = logging.getLogger("longwatch")


@dataclass(frozen=True)
class Degraded:
    """Longwatch never fills `answers` itself, since one customer's answer must not reach another."""

    template: str | None = None
    answers: Mapping[str, str] | Callable[[str], str | None] | None = None
    """Your cache of answers by question, tried first. A mapping is matched without regard to case or spacing."""

    def answer(self, question: str) -> str | None:
        if callable(self.answers):
            try:
                return self.answers(question) or self.template
            except Exception as error:  # the user's cache may be down in the same outage
                logger.warning("The look-up of a degraded answer raised %s", type(error).__name__)
                return self.template
        found = (text for asked, text in (self.answers or {}).items() if _plain(asked) == _plain(question))
        return next(found, self.template)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip("?!. ")
