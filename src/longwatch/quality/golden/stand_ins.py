"""The tools that an agent has during one case."""

import copy
from typing import Any

from longwatch.agent.agent import Agent
from longwatch.quality.golden.case import Case
from longwatch.tools.errors import ToolError
from longwatch.tools.tool import Call, Tool


class StandIns:
    def __init__(self, case: Case, allow_effects: bool) -> None:
        self._case, self._allow_effects = case, allow_effects
        self._tools: dict[str, Tool] = {}
        self.canned_calls: set[str] = set()
        self.problems: list[str] = []

    def __call__(self, tool: Tool) -> Tool:
        """The same schema and gates, around a body that acts only if it may."""
        self._tools[tool.name] = tool
        may_run = tool.read_only or self._allow_effects
        canned = [entry for entry in self._case.results if entry.tool == tool.name]
        if may_run and not canned:
            return tool

        def run(arguments: dict[str, Any], call: Call) -> Any:
            # The model's own JSON, since `arguments` may have been turned into objects.
            state = call.runtime.log.state
            asked = next((open.arguments for open in state.calls if open.id == call.id), arguments)
            if entry := next((entry for entry in canned if entry.fits(tool.name, asked)), None):
                self.canned_calls.add(call.id)
                if entry.error:
                    raise ToolError(str(entry.result or entry.error), entry.error)
                return copy.deepcopy(entry.result)
            if may_run:
                return tool.run(arguments, call)
            self.problems.append(f"{tool.name} {asked} has effects and no canned result; add one to `results`")
            raise ToolError("This tool is not available.", "permission")

        async def arun(arguments: dict[str, Any], call: Call) -> Any:
            result = run(arguments, call)
            return result if call.id in self.canned_calls else await result

        stand_in = copy.copy(tool)
        stand_in.run = arun if tool.is_async else run
        stand_in.reconcile = tool.reconcile if self._allow_effects else None
        return stand_in

    def check(self, agent: Agent) -> None:
        """Note what keeps the case from running. A misspelt forbidden call would otherwise pass for ever."""
        case, config = self._case, agent.definition.setup.config
        remote = "mcp_servers" in config.options
        if remote and not self._allow_effects:
            self.problems.append("the API would run the tools of mcp_servers, which may have effects; allow effects")
        if case.output is not None and agent.definition.output is None:
            self.problems.append("the case expects an output, and the agent has no output type")
        names = {*self._tools, *(block.get("name") for block in config.tools)}
        for pattern in (*case.calls, *case.never_calls, *case.results):
            if pattern.tool not in names and not remote:
                self.problems.append(f"the agent has no tool {pattern.tool!r}")
            elif tool := self._tools.get(pattern.tool):
                known = tool.input_schema.get("properties")
                if known and not tool.input_schema.get("additionalProperties"):
                    self.problems += [f"{tool.name} has no argument {n!r}" for n in pattern.arguments if n not in known]
