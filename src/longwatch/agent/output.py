"""Typed answers."""

import re
from typing import Any

import pydantic

from longwatch.errors import ConfigError
from longwatch.text import to_json
from longwatch.tools.schema import problems

_FENCE = re.compile(r"\s*```(?:json)?\s*(.*?)```\s*", re.DOTALL)


class Output:
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            self._schema = self._adapter.json_schema()
        except pydantic.PydanticUserError as error:
            raise ConfigError(f"The output type has no JSON form: {error.message}") from error

    def format(self) -> dict[str, Any] | None:
        return format_of(self._schema)

    def instruction(self) -> str:
        return f"Give your final answer as JSON alone, matching this schema:\n{to_json(self._schema)}"

    def read(self, text: str) -> Any:
        """Raises ValueError with what is wrong."""
        fenced = _FENCE.fullmatch(text)
        try:
            return self._adapter.validate_json(fenced[1] if fenced else text)
        except pydantic.ValidationError as error:
            raise ValueError(problems(error)) from None


def format_of(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The API's `output_config.format`, or None for a schema that it cannot enforce."""
    from anthropic import transform_schema

    if not _enforceable(schema, schema.get("$defs", {}), ()):
        return None
    return {"type": "json_schema", "schema": transform_schema(schema)}


def _enforceable(schema: dict[str, Any], definitions: dict[str, Any], inside: tuple[str, ...]) -> bool:
    """The API refuses recursion, and would hold a free-form dict to being empty."""
    if ref := schema.get("$ref"):
        name = ref.rsplit("/", 1)[-1]
        return name not in inside and _enforceable(definitions[name], definitions, (*inside, name))
    options = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    if not (options or "type" in schema) or "prefixItems" in schema:
        return False
    if schema.get("type") == "object" and "properties" not in schema:
        return False
    inner = [*options, *schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])]
    return all(_enforceable(item, definitions, inside) for item in inner)
