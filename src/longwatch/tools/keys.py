"""When two calls are the same action."""

from collections.abc import Sequence
from decimal import Context, Decimal
from typing import Any

import pydantic
from pydantic_core import to_jsonable_python

from longwatch.tools.errors import ToolError

_UNROUNDED = Context(prec=200)


def canonical(value: Any) -> Any:
    """One spelling for what a model may write in several: 300 and 300.0, 17 and "17", text with spaces round it."""
    if isinstance(value, str):
        return value.strip()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float | Decimal):
        number = Decimal(value if isinstance(value, int) else str(value)).normalize(_UNROUNDED)
        return format(number, "f" if abs(number.adjusted()) < 200 else "e")
    if isinstance(value, dict):
        return {str(name): canonical(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(canonical, value))
    if isinstance(value, set | frozenset):
        return sorted(map(canonical, value), key=repr)
    return canonical(value.model_dump() if isinstance(value, pydantic.BaseModel) else to_jsonable_python(value))


def value_at(data: Any, path: str) -> Any:
    """The value under a path such as "order.id", or None."""
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def key_of(fields: Sequence[str], arguments: dict[str, Any]) -> list[Any]:
    values = []
    for field in fields:
        value = value_at(canonical(arguments), field)
        if value in (None, ""):  # all such calls would otherwise count as one action
            raise ToolError(f"{field} identifies this action, so it must be given.", "validation")
        values.append(sorted(value, key=repr) if isinstance(value, list) else value)
    return values
