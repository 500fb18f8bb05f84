"""A framework passes objects that it has already built, and the journal keeps JSON."""

import copy
from typing import Any, cast

import msgspec
import pydantic

from longwatch.errors import InputError
from longwatch.tools.keys import canonical
from longwatch.tools.results import plain
from longwatch.tools.schema import Arguments
from longwatch.tools.tool import Tool


def as_json(given: Arguments) -> Arguments:
    try:
        return cast(Arguments, msgspec.json.decode(msgspec.json.encode(plain(_as_written(given)))))
    except (TypeError, ValueError) as error:
        raise InputError(f"A guarded tool's arguments must have a JSON form: {error}") from error


def _as_written(value: Any) -> Any:
    """Models under the names in their schemas, so that they can be read back."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True, round_trip=True)
    if isinstance(value, dict):
        return {name: _as_written(item) for name, item in value.items()}
    return list(map(_as_written, value)) if isinstance(value, list | tuple) else value


def running_with(tool: Tool, given: Arguments, recorded: Arguments) -> Tool:
    """The tool, run with the caller's own objects except where an approver has changed an argument.

    Building them again from JSON would run their validators twice, and lose what they do not write out.
    """

    def check(arguments: Arguments) -> Arguments:
        same = [name for name in given if name in arguments and canonical(arguments[name]) == canonical(recorded[name])]
        return tool.check_arguments(arguments | {name: given[name] for name in same})

    made = copy.copy(tool)
    made.check_arguments = check
    return made
