"""Compare figures as figures, so that 4.2 million and 4,200,000 are one value."""

import re
from decimal import Decimal

_NUMBER = re.compile(
    r"(?<![\w.])(?P<minus>[-\u2212](?=[$€£]?\d))?[$€£]?(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?)"
    r"(?:\s?(?P<scale>thousand|million|billion|trillion|bn)\b|(?P<letter>[kKMB])\b)?"
)
_SCALES = {"thousand": 3, "k": 3, "million": 6, "m": 6, "billion": 9, "bn": 9, "b": 9, "trillion": 12}
_UNITS = {"$": "usd", "dollars": "usd", "€": "eur", "euros": "eur", "£": "gbp", "percent": "%"}
_FILLER = {"about", "around", "approximately", "roughly", "the", "of", "in"}


def _number(match: re.Match[str]) -> Decimal:
    scale = _SCALES.get((match["scale"] or match["letter"] or "").lower(), 0)
    number = Decimal(match["digits"].replace(",", "")).scaleb(scale)
    return -number if match["minus"] else number


def numbers_in(text: str) -> dict[Decimal, str]:
    """Each number, with how it was written."""
    return {_number(match): match[0] for match in _NUMBER.finditer(text)}


def name_key(text: str | None) -> frozenset[str]:
    """A quantity's or period's name, without regard to case, punctuation or word order."""
    return frozenset(re.findall(r"[^\W_]+", (text or "").casefold())) - _FILLER


def same_value_in(value: str, text: str) -> bool:
    if numbers := numbers_in(value):
        return numbers.keys() <= numbers_in(text).keys()
    return name_key(value) <= name_key(text)


def agree(one: str, other: str) -> bool:
    """The same numbers, and no two different units. A value that names no unit agrees with one that does."""
    (numbers, words), (other_numbers, other_words) = _parts(one), _parts(other)
    if not numbers:
        return not other_numbers and words == other_words
    return numbers == other_numbers and (not words or not other_words or words == other_words)


def _parts(value: str) -> tuple[list[Decimal], frozenset[str]]:
    rest = _NUMBER.sub(" ", value).casefold().replace("per cent", "%")
    words = [*re.findall(r"[$€£]", value), *re.findall(r"[^\W_]+|%", rest)]
    return list(map(_number, _NUMBER.finditer(value))), frozenset(_UNITS.get(word, word) for word in words) - _FILLER
