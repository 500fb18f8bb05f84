"""The arguments of a held call, as a person reads and changes them."""

import json
import re
from typing import Any

from longwatch.errors import InputError


def changes(held: dict[str, Any], values: dict[str, Any], typed: dict[str, str]) -> dict[str, Any] | None:
    """`typed` is what a person wrote: the text itself for a string, else JSON.

    The held arguments stand in for a schema, since a typo must not use up the approval.
    """
    edited = dict(values)
    for name in (*values, *typed):
        if name not in held:
            raise InputError(f"The call has no argument {name!r:.80}. It has {', '.join(held) or 'none'}.")
        try:
            if name in typed:
                edited[name] = typed[name] if isinstance(held[name], str) else json.loads(typed[name])
            json.dumps(edited[name], allow_nan=False)
            kinds = {type(edited[name]), type(held[name])} - {type(None)}
            fits = len(kinds) < 2 or kinds == {int, float}
        except (ValueError, RecursionError):
            fits = False
        if not fits:
            raise InputError(f"{name} takes a value like {json.dumps(held[name]):.80}. Nothing was approved.")
    return edited or None


def exact(value: Any) -> str:
    """What is approved is what runs, so an invisible character is spelled out and not dropped."""
    text = json.dumps(value, ensure_ascii=False)
    text = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
    return re.sub(r"(?<= ) ", r"\\u0020", text)
