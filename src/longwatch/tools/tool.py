"""Declaring a tool."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar, cast, overload

from longwatch.context.trim import read_paths
from longwatch.errors import ConfigError
from longwatch.journal.events import Block
from longwatch.tools import schema
from longwatch.tools.schema import Arguments, Validator

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """What a tool may know about its call. Add a parameter of this type; the model never sees it."""

    id: str
    key: str
    """The same on every attempt at this call. Pass it to your backend as an idempotency key."""
    session_id: str
    deps: Any = None


@dataclass
class Tool:
    """A tool with a ready schema. `run(arguments, call)` may be sync or async."""

    name: str
    description: str
    input_schema: dict[str, Any]
    run: Callable[[Arguments, Call], Any]
    read_only: bool = False
    """Unless this is set, the tool is assumed to have effects: it runs alone, and never twice by accident."""
    _: KW_ONLY
    keep: Sequence[str] = ()
    """The fields of the result that the model sees. The rest can be recalled, so this is not privacy."""
    pin: Sequence[str] | Callable[[Any], dict[str, Any]] = ()
    """Fields of the result that become facts, or a function from the result to `{name: value}`."""
    entity: Sequence[str] = ()
    """The fields that say what pinned facts are about. By default: the tool, its arguments and the record's ids."""
    timeout_seconds: float | None = 30.0
    """None runs a sync tool on the thread that drives the session, with no deadline."""
    result_chars: int | None = None
    priority: int = 3
    definition: dict[str, Any] = field(default_factory=dict)
    """More fields for the API's tool definition, such as `strict` or `defer_loading`."""
    validate: Validator | None = None
    """Replaces the check against `input_schema`. Returns the arguments to run with, or raises `ToolError`."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,128}", self.name, re.ASCII):
            raise ConfigError(f"A tool's name has 1 to 128 letters, digits, _ or -, not {self.name!r}.")
        for option in ("keep", "pin", "entity"):
            if isinstance(value := getattr(self, option), str):
                raise ConfigError(f"{self.name}: {option} takes a list of fields, such as [{value!r}].")
        if self.priority not in (1, 2, 3, 4):
            raise ConfigError(f"{self.name}: priority is 1, 2, 3 or 4, not {self.priority!r}.")
        if self.timeout_seconds is not None and not self.timeout_seconds > 0:
            raise ConfigError(f"{self.name}: timeout_seconds must be above zero, or None.")
        self.check_arguments = self.validate or schema.from_schema(self.name, self.input_schema)
        self.keep_paths = read_paths(self.keep)
        self.is_async = inspect.iscoroutinefunction(self.run)

    def to_block(self) -> Block:
        described = {"description": self.description} if self.description else {}
        return {"name": self.name, **described, "input_schema": self.input_schema, **self.definition}


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, description: str | None = None, **options: Any) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a typed function a tool. The options are those of `Tool`."""

    def declare(function: F) -> F:
        # A wrapper, because a bound method takes no attributes and one function may be declared twice.
        @functools.wraps(function)
        def declared(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        declared.__longwatch_tool__ = from_function(function, **options)  # type: ignore[attr-defined]
        return cast(F, declared)

    return declare(function) if function else declare


def from_function(function: Callable[..., Any], **options: Any) -> Tool:
    description, input_schema, validate, injected = schema.from_function(function, Call)

    def run(arguments: Arguments, call: Call) -> Any:
        return function(**arguments, **dict.fromkeys(injected, call))

    defaults: dict[str, Any] = {"name": function.__name__, "description": description}
    made = Tool(input_schema=input_schema, run=run, validate=validate, **(defaults | options))
    made.is_async = inspect.iscoroutinefunction(function)
    return made


def as_tool(item: object) -> Tool:
    if isinstance(item, Tool):
        return item
    if inspect.ismethod(item) and hasattr(item, "__longwatch_tool__"):
        raise ConfigError(f"Decorate the bound method instead: lw.tool(...)(instance.{item.__name__}).")
    if declared := getattr(item, "__longwatch_tool__", None):
        return declared  # type: ignore[no-any-return]
    if inspect.isroutine(item):
        return from_function(item)
    raise ConfigError(f"A tool is a function, an lw.Tool or a server tool's definition, not {item!r:.80}.")
