"""Compare figures as figures, so that 4.2 million and 4,200,000 are one value."""

import re
from decimal import Decimal

_SPELLED = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
_SCALE = r"(?i:thousand|million|billion|trillion|bn|mn)\b"
_NUMBER = re.compile(
    r"(?:(?<![\w.])|(?<=\bFY)|(?<=\bUS)(?=\$))(?P<minus>[-\u2212])?(?P<currency>[$€£]|USD ?|EUR ?|GBP ?)?"
    r"(?P<inner_minus>(?<=[$€£])[-\u2212])?(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+"
    rf"|(?i:{'|'.join(_SPELLED)})(?=\s(?:{_SCALE}|per ?cent)))"
    rf"(?:\s*(?P<scale>{_SCALE})|(?P<letter>[kKMB]|(?(currency)[mb]|(?!)))\b)?"
    r"(?:\s?(?P<unit>%|(?i:per ?cent|dollars|euros|usd|eur|gbp)\b))?"
)
_YEAR = re.compile(r"(?<![\d$€£])(?<!\d[.,])(?:19|20)\d\d(?![.,]?\d)")
_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december".split("|")  # noqa: SIM905
_ORDINALS = {"first": "1", "second": "2", "third": "3", "fourth": "4"}
_NEGATION = re.compile(r"\b(?:not|no|never|neither|nor|cannot|false|untrue|denie[sd])\b|n['\u2019]t\b", re.IGNORECASE)
_SCALES = {"thousand": 3, "k": 3, "million": 6, "m": 6, "mn": 6, "billion": 9, "bn": 9, "b": 9, "trillion": 12}
_UNITS = {"$": "usd", "dollars": "usd", "€": "eur", "euros": "eur", "£": "gbp", "percent": "%", "per cent": "%"}
_NOT_NAMING = {"total", "s", "for", "fy", "is", "are", "was", "were"}
_FILLER = {"about", "around", "approximately", "roughly", "the", "of", "in"}


def _number(match: re.Match[str]) -> Decimal:
    scale, digits = _SCALES.get((match["scale"] or match["letter"] or "").lower(), 0), match["digits"].lower()
    number = Decimal(_SPELLED.index(digits) + 1 if digits in _SPELLED else digits.replace(",", "")).scaleb(scale)
    return -number if match["minus"] or match["inner_minus"] else number


def _unit(match: re.Match[str]) -> str:
    unit = (match["currency"] or match["unit"] or "").strip().lower()
    return _UNITS.get(unit, unit)


def numbers_in(text: str) -> dict[Decimal, str]:
    """Each number, with how it was written."""
    return {_number(match): match[0] for match in _NUMBER.finditer(text)}


def missing_figures(text: str, source: str) -> list[str]:
    """The figures of `text` that `source` lacks, or has only in another unit."""
    units: dict[Decimal, set[str]] = {}
    for match in _NUMBER.finditer(source):
        units.setdefault(_number(match), set()).add(_unit(match))

    def held(match: re.Match[str]) -> bool:
        found = units.get(_number(match), set())
        if _unit(match) == "%" and not re.search(r"%|per ?cent|pct", source, re.IGNORECASE):
            return False
        return bool(found & {_unit(match), ""} if _unit(match) else found)

    return list(dict.fromkeys(match[0] for match in _NUMBER.finditer(text) if not held(match)))


def years_in(text: str) -> list[str]:
    return _YEAR.findall(text)


def negated(text: str) -> bool:
    return bool(_NEGATION.search(text))


def uncut(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span to take in a sign, scale or unit that it cuts off, and a negation earlier in its clause."""
    for match in _NUMBER.finditer(text, max(0, start - 60), end + 60):
        if match.start() < end and match.end() > start:
            start, end = min(start, match.start()), max(end, match.end())
    clause = re.split(r"[.,;:!?|\"]|\n\W|\b(?:and|but)\b", text[max(0, start - 80) : start])[-1]
    negation = _NEGATION.search(clause)
    return start - len(clause.lstrip()) if negation else start, end


def related(claim: str, excerpt: str) -> bool:
    """False only if a claim of several words shares no stem and no figure with its excerpt."""
    stems, others = (set(re.findall(r"\b([a-z]{4})[a-z]*", text.lower())) for text in (claim, excerpt))
    return len(stems) < 2 or bool(stems & others or numbers_in(_YEAR.sub(" ", claim)))


def period_key(period: str | None) -> frozenset[str]:
    """Years, quarters, halves, months and days. Other words cannot show that two periods differ."""
    text = re.sub(
        r"(first|second|third|fourth)[ -](q)uarter|(first|second)[ -](h)alf",
        lambda match: (match[2] or match[4]) + _ORDINALS[match[1] or match[3]],
        (period or "").lower(),
    )
    text = re.sub(r"\bfy ?'?(\d\d)\b", r"20\1", text)
    if re.search(r"year[ -](end|to\b)", text):  # the day on which a year ends does not make it another period
        return frozenset(years_in(text))
    months = {str(n) for n, name in enumerate(_MONTHS, 1) if re.search(rf"\b({name}|{name[:3]})\b", text)}
    return frozenset({part.lstrip("0") for part in re.findall(r"(?<![a-z])[qh][1-4](?!\d)|\d+", text)} | months)


def quantity_key(name: str) -> frozenset[str]:
    return frozenset(word.removesuffix("s") for word in name_key(_YEAR.sub(" ", name)) - _NOT_NAMING)


def measure_in(claim: str) -> tuple[str, str] | None:
    """For a claim with one figure that is not a year: its wording without the figure, and the figure."""
    figures = [match for match in _NUMBER.finditer(claim) if not _YEAR.fullmatch(match[0])]
    return (f"{claim[: figures[0].start()]}…{claim[figures[0].end() :]}", figures[0][0]) if len(figures) == 1 else None


def name_key(text: str | None) -> frozenset[str]:
    """A name, without regard to case, punctuation or word order."""
    return frozenset(re.findall(r"[^\W_]+", (text or "").casefold())) - _FILLER


def same_value_in(value: str, text: str) -> bool:
    if numbers_in(value):
        return not missing_figures(value, text)
    return name_key(value) <= name_key(text)


def agree(one: str, other: str) -> bool:
    """The same numbers, and no two different units. A value that names no unit agrees with one that does."""
    (numbers, words), (other_numbers, other_words) = _parts(one), _parts(other)
    if not numbers:
        return not other_numbers and words == other_words
    return numbers == other_numbers and (not words or not other_words or words == other_words)


def _parts(value: str) -> tuple[list[Decimal], frozenset[str]]:
    rest = _NUMBER.sub(lambda match: f" {_unit(match)} ", value).casefold()
    words = re.findall(r"[^\W_]+|[%$€£<>]", rest)
    return list(map(_number, _NUMBER.finditer(value))), frozenset(_UNITS.get(word, word) for word in words) - _FILLER
