"""Facts taken from a tool's result.

Facts about two things must never overwrite each other, so when in doubt they get separate entities: at worst
the model then sees two values, each with its source and time.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from longwatch.context.trim import Paths, read_paths
from longwatch.text import to_json
from longwatch.tools.schema import Arguments
from longwatch.tools.tool import Tool

is_id = re.compile(r"(?!request|trace|span|correlation)(?:.*_)?(?:id|number|no|sku|ref)|.*[a-z](?:Id|ID)").fullmatch

Found = tuple[str, dict[str, Any]]


def pinned_values(tool: Tool, arguments: Arguments, returned: Any, data: Any) -> Iterator[Found]:
    """Each entity with its values. `data` is `returned` as JSON data, with exact numbers."""
    known = {name: arguments[name] for name in tool.entity if name in arguments} if tool.entity else arguments
    if callable(tool.pin):
        values = tool.pin(returned) or {}
        records = [(known | _ids(tool, data) | _ids(tool, values), values)]
    else:
        records = list(_walk(tool, data, read_paths(tool.pin), known, "")) if tool.pin else []
    names = [_entity(tool, ids) for ids, _ in records]
    counts, seen = Counter(names), Counter[str]()
    for name, (_, values) in zip(names, records, strict=True):
        seen[name] += 1
        yield (name if counts[name] == 1 else f"{name} #{seen[name]}"), values


def _ids(tool: Tool, record: Any) -> dict[str, Any]:
    if not isinstance(record, dict):
        return {}
    if tool.entity:
        return {name: record[name] for name in tool.entity if name in record}
    return {name: value for name, value in record.items() if isinstance(value, str | int) and is_id(name)}


def _walk(tool: Tool, data: Any, paths: Paths, ids: dict[str, Any], at: str) -> Iterator[tuple[Arguments, Arguments]]:
    if isinstance(data, list):
        for item in data:
            yield from _walk(tool, item, paths, ids, at)
    elif isinstance(data, dict):
        ids = ids | {name if ids.get(name, v) == v else f"{at or '.'}{name}": v for name, v in _ids(tool, data).items()}
        if values := {at + name: data[name] for name, inner in paths.items() if not inner and name in data}:
            yield ids, values
        wrapper = "*" not in paths and data.keys().isdisjoint(paths)
        for name, item in data.items():
            if inner := paths if wrapper else paths.get(name, paths.get("*")):
                yield from _walk(tool, item, inner, ids, f"{at}{name}.")


def _entity(tool: Tool, ids: dict[str, Any]) -> str:
    text = ", ".join(f"{name}={to_json(ids[name])}" for name in sorted(ids))
    if len(text) > 160:
        text = f"{text[:140]}…{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    return text if tool.entity and text else f"{tool.name}({text})"
