"""From the text that a reviewer types to a value of the field's own type, which fits the job's schema."""

import functools
from collections.abc import Callable
from typing import Any

from longwatch.errors import InputError
from longwatch.text import clean, from_json, to_json

MAX_CORRECTION_CHARS = 100_000


def read_correction(text: str, extracted: str, field: str, form: str | None) -> str:
    """`extracted`, `form` and the result are JSON. A field from a routed file has no form."""
    if len(text) > MAX_CORRECTION_CHARS:
        raise InputError(f"The value has {len(text):,} characters; the most is {MAX_CORRECTION_CHARS:,}.")
    check = _checker(form, field) if form else None
    problems = []
    for value in _readings(clean(text), from_json(extracted)):
        if not (problem := check and check(value)):
            return to_json(value)
        problems.append(problem)
    raise InputError(f"That does not fit {field}: {problems[0]}.")


def _readings(text: str, extracted: Any) -> list[Any]:
    """What typed text can mean, in the type of the extracted value: "0012" stays text, and 12.50 keeps its zero."""
    try:
        parsed = [from_json(text)]
    except (ValueError, RecursionError):
        parsed = []
    if isinstance(extracted, str):
        return [text, *parsed]
    if extracted is None:
        return [*parsed, text]
    kinds = {bool: "true or false", list: "a JSON list", dict: "a JSON object", str: "text", type(None): "null"}
    wanted = kinds.get(type(extracted), "a number such as 1234.50")
    if not parsed or kinds.get(type(parsed[0]), "a number such as 1234.50") not in (wanted, "null"):
        raise InputError(f"The value must be {wanted}.")
    return parsed


@functools.lru_cache(maxsize=64)
def _checker(form: str, field: str) -> Callable[[Any], str | None]:
    import jsonschema
    import referencing

    whole = from_json(form)
    own = whole["properties"]["record"].get("properties", {}).get(field, True)
    definitions = {name: whole[name] for name in ("$defs", "definitions") if name in whole}
    validator = jsonschema.Draft202012Validator(
        {"allOf": [own], **definitions}, format_checker=jsonschema.FormatChecker(), registry=referencing.Registry()
    )

    def check(value: Any) -> str | None:
        try:
            error = jsonschema.exceptions.best_match(validator.iter_errors(value))
        except Exception:  # a part that cannot be checked alone, such as one with a reference to its neighbour
            return None
        return error.message[:200] if error else None

    return check
