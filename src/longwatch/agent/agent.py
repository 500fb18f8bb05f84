"""An agent: a model, a prompt and tools, with the store that its sessions live in."""

import asyncio
import dataclasses
import os
import uuid
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import anthropic
import msgspec

from longwatch.actions.notices import Notices, Notifier
from longwatch.actions.toolbox import Toolbox
from longwatch.agent.configuration import as_stored, gather_tools, read_system, request_options
from longwatch.agent.degraded import Degraded
from longwatch.agent.extension import Extension, Host
from longwatch.agent.output import Output
from longwatch.agent.session import Session, ToolChoice
from longwatch.agent.turn import Definition
from longwatch.clock import Clock, SystemClock
from longwatch.context import recall
from longwatch.context.settings import Context
from longwatch.context.window import text_block
from longwatch.engine.catalog import Catalog
from longwatch.engine.setup import Budget, Setup
from longwatch.errors import ConfigError
from longwatch.escalation.policy import policy_tool
from longwatch.escalation.settings import Escalation
from longwatch.journal.events import Actor, Block, Configured, Item
from longwatch.journal.inbox import Inbox
from longwatch.journal.store import Store, check_session_id
from longwatch.model.options import check_forced_choice, is_forced, read_tool_choice
from longwatch.model.retry import Retry
from longwatch.model.table import Model, as_models
from longwatch.model.transport import Client, is_async, platform_of
from longwatch.tools.identity import checked_actor
from longwatch.tools.secrets import Secrets
from longwatch.tools.tool import Hook, Tool, as_tool, hooks
from longwatch.traces import alerts as alerting
from longwatch.traces.alerts import Alert, Alerts


class Agent:
    """See docs/agent.md for every argument."""

    def __init__(
        self,
        model: str | Model,
        *,
        system: str | Sequence[str | Block] | None = None,
        tools: Sequence[object] = (),
        client: Client = None,
        store: str | os.PathLike[str] | Store | None = None,
        fallback: Sequence[str | Model] = (),
        degraded: str | Degraded | None = None,
        output: Any = None,
        deps: Any = None,
        escalation: Escalation | None = None,
        notify: Notifier | None = None,
        alerts: Sequence[Alert] = (),
        before: Hook | Sequence[Hook] = (),
        after: Hook | Sequence[Hook] = (),
        secrets: Iterable[str] | Mapping[str, str] = (),
        name: str = "default",
        context: Context | None = None,
        retry: Retry | None = None,
        max_steps: int = 1_000,
        max_session_tokens: int | None = None,
        max_session_usd: float | None = None,
        max_tokens: int | None = None,
        tool_choice: ToolChoice = None,
        thinking: dict[str, Any] | None = None,
        effort: str | None = None,
        options: dict[str, Any] | None = None,
        betas: Sequence[str] = (),
        prompt_version: str | None = None,
        clock: Clock | None = None,
        _above: Sequence[Tool] = (),  # for a subagent, the tools of its ancestors
        _wrap: Callable[[Tool], Tool] | None = None,  # see `isolated`
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        for option, limit in (
            ("max_steps", max_steps or 0),
            ("max_tokens", max_tokens),
            ("max_session_tokens", max_session_tokens),
            ("max_session_usd", max_session_usd),
        ):
            if limit is not None and not (isinstance(limit, int | float) and limit > 0):
                raise ConfigError(f"{option} must be a number above zero, not {limit!r}.")
        for option, items in (("tools", tools), ("betas", betas)):
            if isinstance(items, str | dict) or not isinstance(items, Iterable):
                raise ConfigError(f"{option} takes a list, not {items!r:.80}.")
        context = context or Context()
        self.clock = clock or SystemClock()
        self.name, self.deps = name, deps
        self._client = client or anthropic.Anthropic()
        self._own_async_clients: weakref.WeakKeyDictionary[object, Client] | None = None
        if client is None:
            self._own_async_clients = weakref.WeakKeyDictionary()

        models = [*as_models(model), *as_models(fallback)]
        catalog = Catalog(models, platform_of(self._client))
        spec = catalog.known(catalog.main)
        self._owns_store = not isinstance(store, Store)
        self.store = store if isinstance(store, Store) else Store(store)
        secrets = (
            dict(secrets) if isinstance(secrets, Mapping) else secrets if isinstance(secrets, str) else list(secrets)
        )
        inherited: dict[str, Any] = {
            "model": model,
            "client": client,
            "store": self.store,
            "clock": self.clock,
            "fallback": fallback,
            "before": before,
            "after": after,
            "secrets": secrets,
            "notify": notify,
            "name": name,
            "prompt_version": prompt_version,
            "retry": retry,
            "context": context,
            "max_session_tokens": max_session_tokens,
            "max_session_usd": max_session_usd,
            "_wrap": _wrap,
        }
        tools = list(tools)
        self._arguments |= {"tools": tools, "secrets": secrets}  # either may have been an iterator
        extensions = [item for item in tools if isinstance(item, Extension)]
        tools = [item if isinstance(item, dict) else as_tool(item) for item in tools if not isinstance(item, Extension)]
        if escalation and escalation.policy is not None:
            tools.append(as_tool(policy_tool(escalation.policy)))
        inherited["_above"] = [*_above, *(item for item in tools if isinstance(item, Tool))]
        host = Host(self.store, self.clock, Secrets(secrets), lambda **own: Agent(**inherited | own))
        attached = [item.attach(host) for item in extensions]
        own_tools, builtins, definitions = gather_tools(
            tools, attached, context, escalation, strict=bool(spec and spec.structured_output)
        )
        if _wrap:
            own_tools = {key: _wrap(tool) for key, tool in own_tools.items()}
        channel = name if notify else None
        toolbox = Toolbox(own_tools, builtins, context, host.secrets, hooks(before), hooks(after), channel)
        toolbox.check(above=_above)
        self._tool_names = [block["name"] for block in definitions if "name" in block]

        typed = Output(output) if output is not None else None
        prompt = read_system(system)
        request = request_options(options or {}, thinking, effort, context, spec, catalog.main)
        if typed and spec and spec.structured_output and (format := typed.format()):
            request["output_config"] = request.get("output_config", {}) | {"format": format}
        elif typed:
            prompt.append(text_block(typed.instruction()))

        all_tools = [*definitions, recall.DEFINITION]
        config = as_stored(Configured(prompt, all_tools, request, list(betas), prompt_version))
        first = config if definitions else msgspec.structs.replace(config, tools=[])
        budget = Budget(max_session_tokens, max_session_usd)
        setup = Setup(catalog, context, retry or Retry(), config, first, max_tokens, budget)
        stock = Degraded(degraded) if isinstance(degraded, str) else degraded
        self.inbox = Inbox(self.store, self.clock)
        notices = Notices(self.store, self.clock, name, notify, escalation.notify if escalation else None)
        wakers = [item.waker for item in attached if item.waker]
        watch = Alerts(alerts, self.store, self.clock, notices.channel_for("alert"))
        self.definition = Definition(setup, toolbox, max_steps, typed, stock, escalation, notices, watch, wakers)
        self._tool_choice: ToolChoice = None
        self._tool_choice = self.tool_choice(tool_choice)

    def session(self, session_id: str | None = None, *, deps: Any = None, actor: Actor | None = None) -> Session:
        """Open or continue a session. `deps` replaces the agent's; `actor` is who sends its messages."""
        session_id = uuid.uuid4().hex if session_id is None else check_session_id(session_id)
        return Session(self, session_id, self.deps if deps is None else deps, checked_actor(actor))

    def isolated(self, store: str | os.PathLike[str] | Store, wrap: Callable[[Tool], Tool] | None = None) -> "Agent":
        """A copy to test: it uses `store`, notifies nobody, and lets no fallback or stock answer speak for its model.

        `wrap` replaces each tool, those of subagents included.
        """
        escalation = self.definition.escalation
        own: dict[str, Any] = {"store": store, "deps": self.deps, "notify": None, "fallback": (), "degraded": None}
        own |= {"escalation": escalation and dataclasses.replace(escalation, notify=None), "alerts": (), "_wrap": wrap}
        return Agent(**self._arguments | own)

    def deliver_notices(self) -> None:
        """Send the notices that are due. Runs do this themselves; call it at start-up for those a crash has left."""
        self.definition.notices.deliver_now()

    def check_alerts(self) -> list[Item]:
        """Open and send the alerts whose thresholds are passed. Runs do this themselves, at most once a minute."""
        opened = self.definition.alerts.check()
        self.definition.notices.deliver_now(alerting.SESSION)
        return opened

    def tool_choice(self, choice: ToolChoice) -> dict[str, Any] | None:
        read = read_tool_choice(choice or self._tool_choice, self._tool_names)
        setup = self.definition.setup
        if is_forced(read):
            check_forced_choice(setup.catalog.main, self.definition.main_spec, setup.config.options)
        return read

    @property
    def is_async(self) -> bool:
        """Whether the client allows only `asend`, `astream` and `aresume`."""
        return is_async(self._client)

    def client_for(self, asynchronous: bool) -> Client:
        if not asynchronous and self.is_async:
            raise ConfigError("This agent has an async client. Use asend, astream and aresume, or give it a sync one.")
        if asynchronous and self._own_async_clients is not None:
            # Its connections belong to one event loop.
            loop = asyncio.get_running_loop()
            if loop not in self._own_async_clients:
                self._own_async_clients[loop] = anthropic.AsyncAnthropic()
            return self._own_async_clients[loop]
        return self._client

    def close(self) -> None:
        self.definition.notices.close()
        if self._owns_store:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
