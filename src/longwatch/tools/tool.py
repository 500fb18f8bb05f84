"""Declaring a tool."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, NamedTuple, cast

from longwatch.context.trim import read_paths
from longwatch.errors import ConfigError
from longwatch.journal.events import Actor, Block
from longwatch.journal.ledger import digest
from longwatch.tools import schema
from longwatch.tools.identity import Identity
from longwatch.tools.limits import Limit
from longwatch.tools.schema import Arguments, Validator


@dataclass(frozen=True)
class Call:
    """What a tool may know about its call. Add a parameter of this type; the model never sees it."""

    id: str
    key: str
    """The same on every attempt at this call. Pass it to your backend as an idempotency key."""
    session_id: str
    deps: Any = None
    tool: str = ""
    actor: Actor | None = None
    customer: str | None = None
    """The verified customer's id."""
    runtime: Any = field(default=None, repr=False, compare=False)
    """For Longwatch's own tools."""


Hook = Callable[[Any, Call], Any]


def hooks(given: Hook | Sequence[Hook]) -> Sequence[Hook]:
    found = [given] if callable(given) else given
    if not isinstance(found, list | tuple) or not all(map(callable, found)):
        raise ConfigError(f"before and after take a function or a list of them, not {given!r:.80}.")
    return found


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
    key: Sequence[str] = ()
    """The arguments that identify the action. It is done once for each key, across all sessions."""
    limit: Limit | Sequence[Limit] = ()
    irreversible: bool = False
    """Every call waits for a person's approval."""
    idempotent: bool = False
    """The backend acts once for each `call.key`, so a call whose outcome is unknown can be made again."""
    reconcile: Hook | None = None
    """`(arguments, call)`: look the action up. Return its result, or None if it did not happen; raise if unsure."""
    repeatable: bool = False
    """In someone else's loop, the same arguments again are a new action and not a repeat."""
    retries: int = 2
    poll_seconds: float = 0.0
    """For a tool that is polled: once its answer has stopped changing, wait this long before it, doubling."""
    requires: Sequence[str] = ()
    """Tools that must have succeeded in the session, or "identity" for a verified customer."""
    scopes: Sequence[str] = ()
    identity: Identity | None = None
    owner: Hook | None = None
    """`(arguments, call)`: the id of the customer whom the call concerns, when no argument says."""
    before: Hook | Sequence[Hook] = ()
    """`(arguments, call)`: return None to allow or `lw.Ask(reason)` to hold. Raising denies."""
    after: Hook | Sequence[Hook] = ()
    """`(result, call)`: return None, or a replacement. Raising withholds the result."""
    approval_seconds: float = 86_400.0
    validate: Validator | None = None
    """Replaces the check against `input_schema`. Returns the arguments to run with, or raises `ToolError`."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,128}", self.name, re.ASCII):
            raise ConfigError(f"A tool's name has 1 to 128 letters, digits, _ or -, not {self.name!r}.")
        for option in ("keep", "pin", "entity", "key", "requires", "scopes"):
            if isinstance(value := getattr(self, option), str):
                raise ConfigError(f"{self.name}: {option} takes a list, such as [{value!r}].")
        if self.priority not in (1, 2, 3, 4):
            raise ConfigError(f"{self.name}: priority is 1, 2, 3 or 4, not {self.priority!r}.")
        if self.timeout_seconds is not None and not self.timeout_seconds > 0:
            raise ConfigError(f"{self.name}: timeout_seconds must be above zero, or None.")
        self.check_arguments = self.validate or schema.from_schema(self.name, self.input_schema)
        self.keep_paths = read_paths(self.keep)
        self.is_async = inspect.iscoroutinefunction(self.run)
        self.limits = [self.limit] if isinstance(self.limit, Limit) else self.limit
        self.before_hooks, self.after_hooks = hooks(self.before), hooks(self.after)
        self.fingerprint = digest(self.name, self.input_schema)
        self._check_gates()

    def _check_gates(self) -> None:
        """A gate that could never act would give false comfort."""
        if not isinstance(self.limits, list | tuple) or not all(isinstance(item, Limit) for item in self.limits):
            raise ConfigError(f"{self.name}: limit takes an lw.Limit or a list of them.")
        if self.read_only and (self.key or self.irreversible or self.reconcile):
            raise ConfigError(f"{self.name}: key, irreversible and reconcile are for tools with effects.")
        if self.key and self.repeatable:
            raise ConfigError(f"{self.name}: a tool with a key acts once for each key, so it cannot be repeatable.")
        if self.identity and not self.read_only:
            raise ConfigError(f"{self.name}: a look-up tool must be read_only.")
        if not (self.approval_seconds > 0 and 0 <= self.retries <= 10):
            raise ConfigError(f"{self.name}: approval_seconds must be above zero, and retries from 0 to 10.")
        totals: dict[object, Limit] = {}
        for limit in (limit for limit in self.limits if limit.total is not None):
            first = totals.setdefault((limit.name or limit.label, limit.per, limit.period), limit)
            if (first.field, first.counts) != (limit.field, limit.counts):
                raise ConfigError(f"{self.name}: two limits would share the total {limit.label!r}. Name them apart.")
        known = self.input_schema.get("properties")
        for name in [*self.key, *(limit.field for limit in self.limits)]:
            if isinstance(name, str) and name and known and re.split(r"[.\[]", name)[0] not in known:
                raise ConfigError(f"{self.name} has no argument {name!r} to key or limit. It has {list(known)}.")

    def to_block(self) -> Block:
        described = {"description": self.description} if self.description else {}
        return {"name": self.name, **described, "input_schema": self.input_schema, **self.definition}


DECLARED = "__longwatch_tool__"
ADMITTED: ContextVar[tuple[object, Call] | None] = ContextVar("longwatch_admitted", default=None)
"""The `@lw.tool` wrapper whose call has already passed the gates, and must not be sent through them again."""
_OPTIONS = {item.name for item in fields(Tool)} - {"input_schema", "run", "validate"}


class Declaration(NamedTuple):
    wrapper: Callable[..., Any]
    options: dict[str, Any]
    tool: Tool | None


def _declaration(item: object) -> Declaration | None:
    return getattr(item.func if isinstance(item, functools.partial) else item, DECLARED, None)


def declared_options(item: object) -> dict[str, Any]:
    return declared.options if (declared := _declaration(item)) else {}


@contextlib.contextmanager
def _admitted(declared: Declaration, call: Call) -> Iterator[None]:
    token = ADMITTED.set((declared.wrapper, call))
    try:
        yield
    finally:
        ADMITTED.reset(token)


def check_options(name: str, options: dict[str, Any]) -> None:
    if unknown := options.keys() - _OPTIONS:
        raise ConfigError(f"{name}: a tool has no option {min(unknown)!r}. It has {sorted(_OPTIONS)}.")


def from_function(function: Callable[..., Any], **options: Any) -> Tool:
    description, input_schema, validate, injected = schema.from_function(function, Call)

    declared = _declaration(function)

    def run(arguments: Arguments, call: Call) -> Any:
        if not declared:
            return function(**arguments, **dict.fromkeys(injected, call))
        with _admitted(declared, call):
            result = function(**arguments)
        return awaited(result, call) if inspect.isawaitable(result) else result

    async def awaited(result: Any, call: Call) -> Any:
        with _admitted(cast(Declaration, declared), call):
            return await result

    defaults: dict[str, Any] = {"name": schema.name_of(function), "description": description}
    check_options(defaults["name"], options)
    made = Tool(input_schema=input_schema, run=run, validate=validate, **(defaults | options))
    made.is_async = inspect.iscoroutinefunction(function)
    return made


def as_tool(item: object) -> Tool:
    from anthropic.lib.tools import BetaAsyncFunctionTool, BetaFunctionTool

    if isinstance(item, Tool):
        return item
    if isinstance(item, BetaFunctionTool | BetaAsyncFunctionTool):
        return from_function(
            item.func,
            **declared_options(item.func) | {"name": item.name, "description": item.description},
        )
    if callable(item) and not isinstance(item, type):
        declared = _declaration(item)
        if declared and declared.wrapper is item:
            if declared.tool is None:
                raise ConfigError(f"{schema.name_of(item)} is a method. Pass it from an instance.")
            return declared.tool
        # It has been bound or wrapped since it was declared, and what was put around it must run too.
        return from_function(item, **declared_options(item))
    raise ConfigError(f"A tool is a function, an lw.Tool or a server tool's definition, not {item!r:.80}.")
