"""Text that is safe to store and send, and that cannot pass for the runtime's own."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

_OUR_TAG = re.compile(r"<(?=[\s/\u00ad\u200b-\u200f\u2060\ufeff]*longwatch\s*:)", re.IGNORECASE)
_PERSONAL = re.compile(
    r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
    r"|(?<![\w#-])(?:(?P<card>[2-6]\d{3}(?:[ -]?\d){11,12})"
    r"|\+\d[\d ().-]{7,16}\d|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4})(?![\w-])"
)

# Decimals are read and written as bare numbers, so that 247.80 keeps its last digit.
_exact_decoder = msgspec.json.Decoder(float_hook=Decimal)
_exact_encoder = msgspec.json.Encoder(decimal_format="number")


def clean(text: str) -> str:
    """Replace NUL and lone surrogates, which encoders, PostgreSQL or the API would refuse on every later request."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def inert(text: str) -> str:
    """Clean outside text and disarm anything in it that looks like a `<longwatch:…>` tag."""
    return _OUR_TAG.sub("&lt;", clean(text))


def tagged(name: str, body: str) -> str:
    return f"<longwatch:{name}>\n{body}\n</longwatch:{name}>"


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON-like data with `change` applied to every string, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def leaves(value: Any) -> Iterator[str]:
    """Every value in JSON-like data, as text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None:
        yield str(value)


def to_json(value: Any) -> str:
    return _exact_encoder.encode(value).decode()


def from_json(text: str) -> Any:
    return _exact_decoder.decode(text)


def shorten(text: str, limit_chars: int) -> str:
    return text if len(text) <= limit_chars else text[: limit_chars - 1] + "…"


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%MZ")


def mask(value: str) -> str:
    """Enough to recognise a value that you know, and too little to learn it."""
    if "@" in value:
        name, _, host = value.partition("@")
        return f"{name[:1]}***@{host[:1]}***"
    return f"***{value[len(value) - min(4, len(value) // 3) :]}"


def mask_personal(text: str) -> str:
    """Mask e-mail addresses, and phone and card numbers written as such. Plain ids and amounts stay."""

    def masked(match: re.Match[str]) -> str:
        digits = [int(digit) for digit in reversed(match["card"] or "") if digit.isdigit()]
        luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
        return match[0] if luhn % 10 else mask(match[0])

    return _PERSONAL.sub(masked, text)
