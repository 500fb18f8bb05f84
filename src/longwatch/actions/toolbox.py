"""An agent's tools, with the rules that apply to all of them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from longwatch.context.oversight import Oversight
from longwatch.context.settings import Context
from longwatch.engine.log import Log
from longwatch.errors import ConfigError
from longwatch.journal.events import Block
from longwatch.tools.results import Space
from longwatch.tools.secrets import Secrets
from longwatch.tools.tool import Hook, Tool

Builtin = Callable[[Log, dict[str, Any], Space], str | list[Block]]


@dataclass(frozen=True)
class Toolbox:
    tools: dict[str, Tool]
    builtins: dict[str, Builtin] = field(default_factory=dict)
    context: Context = field(default_factory=Context)
    secrets: Secrets = field(default_factory=Secrets)
    before: Sequence[Hook] = ()
    after: Sequence[Hook] = ()
    channel: str | None = None  # where notices of new items go, if anywhere
    inherited_field: str | None = None  # a parent's identity field, which binds its subagents too

    @functools.cached_property
    def identity_field(self) -> str | None:
        return next((tool.identity.field for tool in self.tools.values() if tool.identity), self.inherited_field)

    def customer_field(self, seen: Oversight) -> str | None:
        return self.identity_field or seen.identity_field or (None if seen.customer is None else "customer_id")

    def check(self, complete: bool = True, above: Sequence[Tool] = ()) -> None:
        """Refuse a set of tools whose gates could not mean what their author intends.

        `above` holds the tools of a subagent's ancestors.
        """
        owners = {id(limit): tool.name for tool in above for limit in tool.limits}
        known = {"identity", *self.tools, *(tool.name for tool in above)}
        for tool in self.tools.values():
            missing = [name for name in tool.requires if name not in known]
            if missing and complete:
                raise ConfigError(f"{tool.name} requires {missing[0]!r}, which is neither a tool nor 'identity'.")
            if tool.identity and tool.identity.field != self.identity_field:
                raise ConfigError("All look-up tools of an agent must use the same Identity field.")
            for limit in tool.limits:
                first = owners.setdefault(id(limit), tool.name)
                if first != tool.name and limit.total is not None and not limit.name:
                    raise ConfigError(
                        f"{first} and {tool.name} use one Limit. Give it a name= to share its total, or make two."
                    )
