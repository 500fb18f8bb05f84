"""From what a tool returned to what the model sees and the journal keeps."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec
import pydantic
from pydantic_core import to_jsonable_python

from longwatch.context.content import entering
from longwatch.context.facts import make_fact
from longwatch.context.media import is_media
from longwatch.context.trim import cap, project
from longwatch.errors import InputError
from longwatch.journal.events import Block, Fact
from longwatch.text import clean, from_json, inert, map_strings, to_json
from longwatch.tools.pins import pinned_values
from longwatch.tools.schema import Arguments
from longwatch.tools.tool import Tool

MAX_RESULT_CHARS = 100_000_000
_NOTHING = "(The tool succeeded and returned nothing.)"
_BLOCK_FIELDS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source", "title", "context", "citations"},
    "search_result": {"source", "title", "content", "citations"},
    "tool_reference": {"tool_name"},
}


@dataclass(frozen=True)
class Space:
    """What one result may take of the window."""

    chars: int
    media_tokens: int
    media_items: int


@dataclass
class Result:
    content: str | list[Block]
    original: str | list[Block] | None = None
    facts: list[Fact] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # facts that could not be pinned


def as_data(whole: str | list[Block]) -> Any:
    """The result as JSON data with exact numbers, or None for plain text and blocks."""
    with contextlib.suppress(ValueError, RecursionError):
        return from_json(whole) if isinstance(whole, str) else None
    return None


def read_result(
    tool: Tool, arguments: Arguments, returned: Any, whole: str | list[Block], space: Space, seq: int, now: float
) -> Result:
    """`whole` is `returned` as content."""
    result = Result(whole)
    data = as_data(whole) if tool.keep or tool.pin else None
    if tool.keep and data and returned is not None:  # else `whole` is our own answer to a look-up
        result.content = inert(to_json(project(data, tool.keep_paths)))
    if tool.pin and returned is not None:
        try:
            for entity, values in pinned_values(tool, arguments, returned, data):
                for name, value in values.items():
                    try:
                        result.facts.append(make_fact(entity, name, value, f"tool:{tool.name}", now))
                    except InputError as error:
                        result.problems.append(str(error))
        except Exception as error:  # the user's function; the tool has run, so its result must not be lost
            result.problems.append(f"Its pin function raised {error!r}.")
    result.content = cap(result.content, space.chars, space.media_tokens, space.media_items, seq)
    if result.content != whole:
        result.original = whole
    return result


def as_content(value: Any, redact: Callable[[str], str]) -> str | list[Block]:
    """Raises InputError for a value that cannot be shown at all."""
    if holds_blocks(value):
        items = [value] if isinstance(value, dict) else value
        return [b if is_media(b) else map_strings(b, redact) for b in entering(items)] or _NOTHING
    try:
        text = value if isinstance(value, str) else "" if value is None else to_json(plain(value))
    except (ValueError, TypeError, RecursionError, msgspec.EncodeError) as error:
        raise InputError(f"The result cannot be written as JSON: {error}") from error
    if len(text) > MAX_RESULT_CHARS:
        raise InputError(f"The result has {len(text):,} characters; the most is {MAX_RESULT_CHARS:,}.")
    return redact(inert(text)) if text.strip() else _NOTHING


def holds_blocks(value: Any) -> bool:
    """Whether a result is taken as content blocks and not as data."""
    items = [value] if isinstance(value, dict) else value
    return (
        isinstance(items, list)
        and any(map(_is_block, items))
        and all(isinstance(i, str) or _is_block(i) for i in items)
    )


def _is_block(item: Any) -> bool:
    """Exactly a content block. A record that merely has a "type" is data."""
    if not isinstance(item, dict) or not isinstance(kind := item.get("type"), str) or kind not in _BLOCK_FIELDS:
        return False
    if kind in ("image", "document") and not isinstance(item.get("source"), dict):
        return False
    if kind == "text" and not isinstance(item.get("text"), str):
        return False
    return len(item) > 1 and item.keys() - {"type", "cache_control"} <= _BLOCK_FIELDS[kind]


def plain(value: Any) -> Any:
    """JSON data in which a Decimal is still a Decimal."""
    if isinstance(value, str):
        return clean(value[:])  # the slice makes an enum member its plain text
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, dict):
        return {clean(str(name)): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [plain(item) for item in value]
    if isinstance(value, float | Decimal):
        # NaN as null would read as "no value".
        return (value if isinstance(value, Decimal) else float(value)) if Decimal(value).is_finite() else str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if isinstance(value, msgspec.Struct):
        return plain(msgspec.structs.asdict(value))
    if isinstance(value, pydantic.BaseModel):
        return plain(value.model_dump())
    if isinstance(value, Collection) and not isinstance(value, Enum):
        return plain(dict(value) if hasattr(value, "keys") else list(value))  # such as a database row
    return map_strings(to_jsonable_python(value, fallback=_described), clean)


def _described(value: Any) -> str:
    text = str(value)
    if text == object.__repr__(value):  # an address, which would pass for a result
        raise TypeError(f"{type(value).__name__} has no JSON form. Return a dict, a dataclass or a Pydantic model.")
    return text
