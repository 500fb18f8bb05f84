"""Which fields of each tool's JSON results the assistant never repeated, in a reply or in a call."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from longwatch.audit.messages import Message, of_type
from longwatch.audit.needs import identifiers, text_of
from longwatch.testing.simulator.tokens import Tokenizer

_WORD = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
# A key like this is data, such as an id, or cannot be written in a path.
_DATA_KEY = re.compile(r"\d{3}|^\d|[.\[\]]|^$")
_MOST_FIELDS = 500
_MOST_DEPTH = 8


@dataclass
class _Field:
    chars: int = 0
    used: bool = False


@dataclass
class _Tool:
    results: int = 0
    fields: dict[str, _Field] = field(default_factory=dict)


@dataclass(frozen=True)
class Suggestion:
    tool: str
    results: int
    keep: list[str]
    unused: list[str]
    unused_tokens: int  # counted once, and not for each request that carried them


class Fields:
    def __init__(self) -> None:
        self._tools: dict[str, _Tool] = {}

    def add(self, mended: list[Message]) -> None:
        names = {call["id"]: call["name"] for message in mended for call in of_type("tool_use", message.blocks)}
        later: set[str] = set()
        for message in reversed(mended):
            if message.role == "assistant":
                text = text_of(message.blocks)
                later.update(_words(text), identifiers(text))
                continue
            for result in of_type("tool_result", message.blocks) if later else ():
                name = names.get(result["tool_use_id"])
                if name and not result.get("is_error"):
                    self._add_result(name, text_of(result["content"]), later)

    def _add_result(self, name: str, text: str, later: set[str]) -> None:
        try:
            value = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            return
        tool = self._tools.setdefault(name, _Tool())
        tool.results += 1
        for path, key, leaf in _leaves(value, "", "", 0):
            if len(tool.fields) > _MOST_FIELDS:
                return
            found = tool.fields.get(path) or tool.fields.setdefault(path, _Field())
            found.chars += len(str(leaf)) + len(path.rpartition(".")[2]) + len('"":"",')
            found.used = found.used or _is_used(leaf, later) or bool(key and _is_used(key, later))

    def suggestions(self) -> list[Suggestion]:
        found = []
        for name, tool in self._tools.items():
            keep = sorted(path for path, seen in tool.fields.items() if path and seen.used)
            unused = {
                path: seen.chars
                for path, seen in tool.fields.items()
                if path
                and not seen.used
                and not any(f"{path}.".startswith(f"{k}.") or k.startswith(f"{path}.") for k in keep)
            }
            # With too many fields to follow, some that are used would be missing from the list.
            if keep and unused and len(tool.fields) <= _MOST_FIELDS:
                tokens = round(sum(unused.values()) / Tokenizer.bytes_per_token)
                found.append(Suggestion(name, tool.results, keep, sorted(unused, key=lambda p: -unused[p]), tokens))
        return sorted(found, key=lambda suggestion: -suggestion.unused_tokens)


def _leaves(value: Any, path: str, key: str, depth: int) -> Iterator[tuple[str, str, Any]]:
    """Each value with its path, and the nearest key above it that is itself data."""
    if isinstance(value, list) and depth < _MOST_DEPTH:
        for item in value:
            yield from _leaves(item, path, key, depth + 1)
    elif isinstance(value, dict) and depth < _MOST_DEPTH:
        is_map = any(map(_DATA_KEY.search, value))
        for name, item in value.items():
            step = "*" if is_map else name
            yield from _leaves(item, f"{path}.{step}" if path else step, name if is_map else key, depth + 1)
    else:
        yield path, key, value


def _words(text: str) -> list[str]:
    words = _WORD.findall(_THOUSANDS.sub("", text).casefold())
    return [word.rstrip("0").rstrip(".") if "." in word else word for word in words]


def _is_used(value: Any, later: set[str]) -> bool:
    if isinstance(value, bool):  # a flag is acted on and never quoted, so it gets the benefit of the doubt
        return True
    text = "" if value is None else str(value)
    words = _words(text)
    return bool(words) and (later.issuperset(words) or not later.isdisjoint(identifiers(text)))
