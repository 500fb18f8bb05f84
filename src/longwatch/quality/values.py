"""Names, shares and verdicts as people type them. A cell that cannot be read raises `ValueError`."""

import unicodedata
from functools import lru_cache

from longwatch.errors import ConfigError

_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
_VERDICTS = {
    **dict.fromkeys(["1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y", "correct", "right"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n", "incorrect", "wrong"], False),
}


@lru_cache(maxsize=65536)
def name_key(name: str) -> str:
    # The apostrophe is the one that keeps a name from being run as a formula in the files sent to reviewers.
    return " ".join(unicodedata.normalize("NFC", name.removeprefix("'")).casefold().split())


def parse_share(text: str, column: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        value = _spelled_share(text.removeprefix("'").strip().replace(",", "."))
    if 0 <= value <= 1:
        return value
    if text.removeprefix("'").strip().casefold() in _MISSING:
        return None
    raise ValueError(f"{column} is {text[:40]!r}. Write a number from 0 to 1, or a percentage such as 92%.")


def _spelled_share(text: str) -> float:
    try:
        # An exponent gives the very float that the decimal form gives. Dividing by 100 may not.
        return float(f"{text[:-1].rstrip()}e-2" if text.endswith("%") else text)
    except ValueError:
        return float("nan")


def parse_verdict(text: str, column: str) -> bool | None:
    word = text.strip().casefold()
    verdict = _VERDICTS.get(word)
    if verdict is None and word not in _MISSING:
        raise ValueError(f"{column} is {text[:40]!r}. Write 1 or 0, true or false, or yes or no.")
    return verdict


def require_between(name: str, value: float, low: float = 0) -> None:
    if not low < value < 1:
        raise ConfigError(f"The {name} must be above {low} and below 1, such as 0.9. It is {value}.")
