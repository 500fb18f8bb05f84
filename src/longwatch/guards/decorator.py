"""`@lw.tool`: a function that any framework can describe and call, and that keeps its gates wherever it is called."""

import contextlib
import functools
import inspect
import threading
import types
import typing
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast, overload

from pydantic.fields import FieldInfo

from longwatch.engine.drivers import adrive, drive
from longwatch.engine.effects import Flow
from longwatch.errors import ConfigError
from longwatch.guards.call import guarded_call
from longwatch.guards.errors import NoSession
from longwatch.guards.session import OpenSession, current_session
from longwatch.tools.errors import ToolError
from longwatch.tools.schema import name_of, set_hints, signature_of, source_of
from longwatch.tools.tool import ADMITTED, DECLARED, Call, Declaration, Tool, declared_options, from_function
from longwatch.traces import otel

F = TypeVar("F", bound=Callable[..., Any])

_inside: ContextVar[tuple[OpenSession, str] | None] = ContextVar("longwatch_inside", default=None)
_awaited: list[tuple[int, str]] = []  # the thread and session of each async call under way


@overload
def tool(function: F, /, **options: Any) -> F: ...
@overload
def tool(*, name: str | None = None, description: str | None = None, **options: Any) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a typed function a tool. The options are those of `Tool`."""
    if function is None:
        return functools.partial(tool, **options)
    if not callable(function):
        raise ConfigError(f"lw.tool takes a function, not {function!r:.80}. Options go by name: lw.tool(name=...).")
    return _Guard(function, options).wrapper


class _Guard:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self.options = function, _with_earlier_options(function, options)
        self.whole = signature_of(function)
        # A method has no schema until it is bound.
        self.is_method = next(iter(self.whole.parameters), None) in ("self", "cls")
        self.tool = None if self.is_method else from_function(function, **self.options)
        hints = _hints(function, self.whole)
        self.hidden = [name for name in self.whole.parameters if _is_call(hints.get(name))]
        self.returns_text = hints.get("return") is str
        shown = [
            p.replace(annotation=hints.get(p.name, p.annotation))
            for p in self.whole.parameters.values()
            if p.name not in self.hidden
        ]
        self.shown = self.whole.replace(parameters=shown)

        def calling(*args: Any, **kwargs: Any) -> Any:
            if not isinstance(plan := self._plan(args, kwargs), tuple):
                with _unadmitted():
                    return plan()
            session, name, flow = plan
            if (threading.get_ident(), session.id) in _awaited:  # waiting would block the loop that must end it
                message = f"{name} was not run: an async tool of this session is running on this thread. Try again."
                raise ToolError(message, "transient")
            token = _inside.set((session, name))
            try:
                [answer] = drive(flow, None, session.clock, otel.observe("guard", name, session.id))
            finally:
                _inside.reset(token)
            return _unpack(answer)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            if not isinstance(plan := self._plan(args, kwargs), tuple):
                with _unadmitted():
                    return await plan()
            session, name, flow = plan
            token = _inside.set((session, name))
            _awaited.append(place := (threading.get_ident(), session.id))
            try:
                [answer] = [
                    event async for event in adrive(flow, None, session.clock, otel.observe("guard", name, session.id))
                ]
            finally:
                _awaited.remove(place)
                _inside.reset(token)
            return _unpack(answer)

        self.wrapper = functools.wraps(function)(awaiting if inspect.iscoroutinefunction(function) else calling)
        # Frameworks build their schemas from these, and the model must never be offered `lw.Call`.
        set_hints(self.wrapper, {name: hint for name, hint in hints.items() if name not in self.hidden})
        vars(self.wrapper)[DECLARED] = Declaration(self.wrapper, self.options, self.tool)
        described = vars(self.wrapper)
        if self.is_method:  # one level down, or `functools.wraps` on the bound method would copy `self` along
            described.pop("__signature__", None)
            described["__wrapped__"] = functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
            described = vars(described["__wrapped__"])
        described["__signature__"] = self.shown

    def _plan(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[], Any] | tuple[OpenSession, str, Flow[None]]:
        """Either the bare call, or the flow that takes it through the gates."""
        bound = self.shown.bind(*args, **{name: value for name, value in kwargs.items() if name not in self.hidden})
        bound.apply_defaults()
        # A `Field(...)` in a default's place is no value, and validation fills in the one that it names.
        given = {name: value for name, value in bound.arguments.items() if not isinstance(value, FieldInfo)}
        for parameter in self.shown.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= given.pop(parameter.name)

        def bare(call: Call) -> Callable[[], Any]:
            return functools.partial(self.function, **given, **dict.fromkeys(self.hidden, call))

        if (admitted := ADMITTED.get()) and admitted[0] is self.wrapper:  # an agent has taken it through them
            return bare(admitted[1])
        arguments = dict(given)
        made = self.tool or from_function(
            types.MethodType(self.function, arguments.pop(next(iter(given)))), **self.options
        )
        session, inside = current_session(), _inside.get()
        if session and not (inside and inside[0].id == session.id):
            return session, made.name, guarded_call(session, made, arguments, self.returns_text)
        if _is_free(made):
            return bare(Call("", "", session.id if session else "", session.deps if session else None, made.name))
        if inside and session:
            raise NoSession(
                f"{made.name} was called inside the guarded tool {inside[1]}. Call an undecorated function."
            )
        raise NoSession(
            f"{made.name} was not run, because outside a session nothing could record its effects or keep its gates. "
            "Call it inside `with lw.open_session(id):`, give it to an lw.Agent, or mark it read_only=True."
        )


@contextlib.contextmanager
def _unadmitted() -> Iterator[None]:
    """An agent admitted one call, and not those that the tool's body makes to itself."""
    token = ADMITTED.set(None)
    try:
        yield
    finally:
        ADMITTED.reset(token)


def _with_earlier_options(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Decorating a tool again must not drop its gates."""
    earlier = declared_options(function)
    for name in sorted(options.keys() & earlier.keys() - {"name", "description"}):
        if options[name] != earlier[name]:
            raise ConfigError(f"{name_of(function)} is already a tool with another {name}. Declare it in one place.")
    return earlier | options


def _hints(function: Callable[..., Any], signature: inspect.Signature) -> dict[str, Any]:
    """One at a time, since a hint may name a class that does not exist yet, or only for type checkers."""
    written = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    written["return"] = signature.return_annotation
    hints = {name: hint for name, hint in written.items() if hint is not signature.empty}
    names = getattr(source_of(function), "__globals__", {})
    for name, hint in list(hints.items()):
        with contextlib.suppress(NameError):
            one = types.SimpleNamespace(__annotations__={name: hint})
            hints |= typing.get_type_hints(one, names, include_extras=True)
    return hints


def _is_call(hint: Any) -> bool:
    return Call in (hint, *typing.get_args(hint))


def _is_free(made: Tool) -> bool:
    gates = (made.limits, made.requires, made.scopes, made.identity, made.owner, made.before_hooks, made.after_hooks)
    return made.read_only and not any(gates)


def _unpack(answer: object) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return cast(tuple[Any], answer)[0]
