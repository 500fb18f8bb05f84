"""The `check_policy` tool. Its ruling comes from the user's policy, never from the model."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from longwatch.errors import ConfigError
from longwatch.journal.events import Clause
from longwatch.tools.tool import Call, Tool

_OTHER = "other"


def policy_tool(policy: Mapping[str, Clause] | Callable[[str], Any]) -> Tool:
    topic: dict[str, Any] = {"type": "string"}
    if isinstance(policy, Mapping):
        if not all(isinstance(clause, Clause) for clause in policy.values()):
            raise ConfigError("Escalation.policy maps each topic to an lw.Clause(id, text, ruling).")
        topic["enum"] = list(dict.fromkeys([*policy, _OTHER]))
    retrieve = policy.get if isinstance(policy, Mapping) else policy

    def or_silent(found: Any, asked: str) -> Any:
        return found or Clause(f"none:{asked[:60]}", "No clause speaks of this.", "silent")

    def run(arguments: dict[str, Any], call: Call) -> Any:
        return or_silent(retrieve(arguments["topic"]), arguments["topic"])

    async def arun(arguments: dict[str, Any], call: Call) -> Any:
        return or_silent(await retrieve(arguments["topic"]), arguments["topic"])  # type: ignore[misc]

    return Tool(
        "check_policy",
        "Find whether policy covers a request, forbids it or is silent. Check before you act on one or decline it.",
        {"type": "object", "properties": {"topic": topic}, "required": ["topic"]},
        arun if inspect.iscoroutinefunction(retrieve) else run,
        read_only=True,
        priority=2,
    )
