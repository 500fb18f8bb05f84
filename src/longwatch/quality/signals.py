"""Signs of doubt other than the stated confidence."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from longwatch.errors import InputError

T = TypeVar("T")

# "May" alone is also a month, and "about" is mostly a preposition, so those count only in a phrase.
_HEDGE = re.compile(
    r"\b(?:maybe|perhaps|possibly|probably|presumably|apparently|(?:un)?likely|approximately|roughly"
    r"|unclear|uncertain|unsure|ambiguous|illegible|unreadable|(?:may|might|could) (?:be|have|not)"
    r"|(?:seems?|appears?) to|looks like|i (?:think|believe|guess|assume)|best guess"
    r"|not (?:\w+ )?(?:sure|certain|clear)|(?:hard|difficult) to (?:say|tell|read)"
    r"|(?:cannot|can['\u2019]t|could ?n['\u2019]t|unable to) (?:tell|determine|confirm|read|be sure))\b",
    re.IGNORECASE,
)


def hedges(text: str) -> list[str]:
    """The English phrases of doubt in a model's answer."""
    return _HEDGE.findall(" ".join(text.split()))


def self_consistency(samples: Sequence[T]) -> tuple[T, float]:
    """The commonest of several answers to one question, and the share of them that agree with it."""
    if isinstance(samples, str) or len(samples) < 2:
        raise InputError("Self-consistency needs a list of at least two samples.")
    keys = [json.dumps(_comparable(sample), sort_keys=True, default=str) for sample in samples]
    key, count = Counter(keys).most_common(1)[0]
    return samples[keys.index(key)], count / len(samples)


def _comparable(value: object) -> object:
    if isinstance(value, str):
        return " ".join(value.casefold().split())
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict):
        return {str(key): _comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    return value
