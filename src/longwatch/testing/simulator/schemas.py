"""The subset of JSON Schema that structured output and strict tools accept."""

from collections.abc import Iterator, Sequence

from .codec import Json
from .errors import Invalid

_UNSUPPORTED = {
    *("oneOf", "not", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems"),
}


def check_schema(schema: Json, path: str) -> None:
    for node in _nodes(schema):
        if found := node.keys() & _UNSUPPORTED:
            raise Invalid(f"{path}: property '{min(found)}' is not supported")
        if node.get("minItems", 0) not in (0, 1):
            raise Invalid(f"{path}: 'minItems' values other than 0 or 1 are not supported")
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            raise Invalid(f"{path}: For 'object' type, 'additionalProperties' must be explicitly set to false")
    _check_references(schema, schema, (), set(), path)


def check_schema_caps(strict_tools: Sequence[Json], output: Json | None, *, capped: bool) -> None:
    if len(strict_tools) > (most := 20 if capped else 256):
        raise Invalid(f"tools: Too many strict tools ({len(strict_tools)}). The maximum is {most}.")
    if not capped:
        return
    optional = unions = 0
    for schema in (*strict_tools, output or {}):
        for node in _nodes(schema):
            for name, parameter in node.get("properties", {}).items():
                optional += name not in node.get("required", ())
                unions += isinstance(parameter, dict) and (
                    "anyOf" in parameter or isinstance(parameter.get("type"), list)
                )
    if optional > 24:
        raise Invalid(f"Schemas contain too many optional parameters ({optional}). The maximum is 24.")
    if unions > 16:
        raise Invalid(f"Schemas contain too many parameters with union types ({unions}). The maximum is 16.")


def _nodes(schema: object, *, definitions: bool = True) -> Iterator[Json]:
    if not isinstance(schema, dict):
        return
    yield schema
    below = [schema.get("items"), *schema.get("anyOf", ()), *schema.get("allOf", ())]
    for keyword in ("properties", "$defs", "definitions") if definitions else ("properties",):
        below.extend(schema.get(keyword, {}).values())
    for child in below:
        yield from _nodes(child, definitions=definitions)


def _check_references(root: Json, schema: object, trail: tuple[str, ...], done: set[str], path: str) -> None:
    for node in _nodes(schema, definitions=False):
        reference = node.get("$ref")
        if reference is None or reference in done:
            continue
        if not str(reference).startswith("#"):
            raise Invalid(f"{path}: external '$ref' is not supported")
        if reference in trail:
            raise Invalid(f"{path}: recursive schemas are not supported")
        target: object = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        if target is None:
            raise Invalid(f"{path}: '$ref' {reference} does not resolve")
        _check_references(root, target, (*trail, reference), done, path)
        done.add(reference)
