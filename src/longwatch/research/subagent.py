"""A subagent: a tool whose work is a session of its own."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pydantic

from longwatch.agent.extension import Attached, Extension, Host
from longwatch.context.settings import Context
from longwatch.errors import ConfigError
from longwatch.model.table import Model
from longwatch.research.child import CHILD_SECONDS, Child, Order
from longwatch.research.findings import Findings
from longwatch.tools.schema import invalid_arguments, without_titles
from longwatch.tools.tool import Tool

MOST_DEPTH = 4
_RULES = (
    "You work on one task for another agent, which sees only what you pass to record_findings and a short last "
    "message. Record each finding as you get it. If a source fails or has nothing, say so; do not fill the gap."
)


@dataclass(frozen=True)
class Subagent(Extension):
    """Put it in an agent's `tools`. Calls made in one step run in parallel."""

    name: str
    description: str
    _: KW_ONLY
    tools: Sequence[object] = ()
    system: str = ""
    model: str | Model | None = None
    context: Context | None = None
    max_steps: int = 50
    max_children: int = 100
    """No more are started once the whole tree has this many."""

    def __post_init__(self) -> None:
        if not (isinstance(self.max_children, int) and self.max_children > 0):
            raise ConfigError(f"max_children must be a whole number above zero, not {self.max_children!r}.")
        if not isinstance(self.tools, list | tuple):
            raise ConfigError(f"tools takes a list, not {self.tools!r:.80}.")

    @property
    def depth(self) -> int:
        return 1 + max((tool.depth for tool in self.tools if isinstance(tool, Subagent)), default=0)

    def attach(self, host: Host) -> Attached:
        if self.depth > MOST_DEPTH:
            raise ConfigError(f"Subagents may be nested {MOST_DEPTH} deep, and {self.name} is nested {self.depth}.")
        own = {name: value for name in ("model", "context") if (value := getattr(self, name))}
        system = [text for text in (self.system, _RULES) if text]
        tools = [
            dataclasses.replace(tool, max_children=min(tool.max_children, self.max_children))
            if isinstance(tool, Subagent)
            else tool
            for tool in self.tools
        ]
        agent = host.child(system=system, tools=[*tools, Findings()], max_steps=self.max_steps, **own)
        child = Child(self.name, self.max_children, agent)
        tool = Tool(
            self.name,
            self.description,
            {key: value for key, value in without_titles(Order.model_json_schema()).items() if key != "description"},
            child.arun if agent.is_async else child.run,
            read_only=True,  # its own effects pass the gates in its own journal
            timeout_seconds=CHILD_SECONDS,
            result_chars=60_000,
            retries=0,
            validate=_read_order,
        )
        return Attached([tool], Findings().attach(host).builtins, child.wake)


def _read_order(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return Order.model_validate(arguments).model_dump(exclude_defaults=True)
    except pydantic.ValidationError as error:
        raise invalid_arguments(error) from None
