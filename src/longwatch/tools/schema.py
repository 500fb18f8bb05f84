"""A tool's input schema, and the check of arguments against it."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import pydantic

from longwatch.errors import ConfigError
from longwatch.text import shorten
from longwatch.tools.errors import ToolError

Arguments = dict[str, Any]
Validator = Callable[[Arguments], Arguments]


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def source_of(function: Any) -> Any:
    """The function as it was written, under any decorators, partial or callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return source_of(function.func)
    return function if inspect.isroutine(function) else source_of(function.__call__)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # where an unquoted hint may name what does not exist yet
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def set_hints(function: Callable[..., Any], hints: dict[str, Any]) -> None:
    function.__annotations__ = hints
    if sys.version_info >= (3, 14):  # where `functools.wraps` copies only this
        function.__annotate__ = lambda _format: dict(hints)


def from_function(function: Callable[..., Any], hidden: type) -> tuple[str, dict[str, Any], Validator, list[str]]:
    """Description, schema, validator, and the parameters of type `hidden`, which the model does not see."""
    from anthropic import beta_tool

    name, source = name_of(function), source_of(function)
    bound = function.keywords if isinstance(function, functools.partial) else {}  # the model must not replace these
    parameters = [p for p in signature_of(function).parameters.values() if p.name not in bound]
    # Only the parameters' hints: the return type may be one that is imported for type checkers alone.
    written = types.SimpleNamespace(
        __annotations__={p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    )
    try:
        hints = typing.get_type_hints(written, getattr(source, "__globals__", {}), include_extras=True)
    except NameError as error:
        raise ConfigError(f"The type hints of {name} cannot be resolved: {error}.") from error
    if any(p.kind in (p.VAR_POSITIONAL, p.POSITIONAL_ONLY) for p in parameters):
        raise ConfigError(f"{name} has positional-only parameters, but the model passes them by name.")
    injected = [p.name for p in parameters if hidden in (hints.get(p.name), *typing.get_args(hints.get(p.name)))]
    shown = [
        p.replace(kind=p.kind if p.kind is p.VAR_KEYWORD else p.KEYWORD_ONLY, annotation=hints.get(p.name, Any))
        for p in parameters
        if p.name not in injected
    ]

    # The SDK derives the schema from this stand-in, and validating a call to it runs nothing.
    def stand_in(**arguments: Any) -> Any:
        return arguments

    stand_in.__name__, stand_in.__doc__ = name, source.__doc__
    set_hints(stand_in, {p.name: p.annotation for p in shown})
    stand_in.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    try:
        described = beta_tool(stand_in)
    except pydantic.PydanticUserError as error:
        raise ConfigError(f"A parameter of {name} has no JSON form: {error.message}") from error
    checked = pydantic.validate_call(config={"allow_inf_nan": False})(stand_in)

    def validate(arguments: Arguments) -> Arguments:
        if fixed := sorted(arguments.keys() & {*bound, *injected}):  # **kwargs would let them through
            raise ToolError(f"Invalid arguments: {', '.join(fixed)} cannot be given.", "validation")
        try:
            return typing.cast(Arguments, checked(**arguments))
        except pydantic.ValidationError as error:
            raise invalid_arguments(error) from None

    return described.description, without_titles(described.input_schema), validate, injected


def problems(error: pydantic.ValidationError) -> str:
    found = (f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}" for item in error.errors()[:10])
    return "; ".join(found)


def invalid_arguments(error: pydantic.ValidationError) -> ToolError:
    return ToolError(f"Invalid arguments: {problems(error)}", "validation")


def without_titles(schema: Any) -> Any:
    """Titles repeat the names, at a cost on every request."""
    if isinstance(schema, list):
        return list(map(without_titles, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        name: value if name in ("default", "enum", "const", "examples") and "type" in schema else without_titles(value)
        for name, value in schema.items()
        if not (name == "title" and isinstance(value, str))
    }


def from_schema(name: str, schema: dict[str, Any]) -> Validator:
    import jsonschema  # slow to import
    import referencing

    if not isinstance(schema, dict) or schema.get("type") != "object":
        raise ConfigError(f'The input_schema of {name} must be a JSON Schema with "type": "object".')
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ConfigError(f"The input_schema of {name} is invalid at {error.json_path}: {error.message}") from error
    validator = kind(schema, registry=referencing.Registry())  # an empty registry fetches no remote $ref

    def validate(arguments: Arguments) -> Arguments:
        if found := [f"{e.json_path}: {shorten(e.message, 200)}" for e in validator.iter_errors(arguments)][:10]:
            raise ToolError(f"Invalid arguments: {'; '.join(found)}", "validation")
        return arguments

    return validate
