"""From an agent's arguments to the prompt, tools and options that every request starts with."""

from collections.abc import Sequence
from typing import Any

import msgspec

from longwatch.actions import builtin
from longwatch.actions.toolbox import Builtin
from longwatch.agent.extension import Attached
from longwatch.context.settings import Context
from longwatch.context.window import text_block
from longwatch.errors import ConfigError
from longwatch.escalation import claims
from longwatch.escalation.settings import Escalation
from longwatch.journal.events import Block, Configured
from longwatch.model.options import check_options
from longwatch.model.table import Spec
from longwatch.text import clean, map_strings
from longwatch.tools.tool import Tool, as_tool


def read_system(system: str | Sequence[str | Block] | None) -> list[Block]:
    items = system if isinstance(system, list | tuple) else [system or ""]
    blocks: list[Any] = [text_block(item) if isinstance(item, str) else item for item in items]
    if not all(isinstance(block, dict) and isinstance(block.get("text"), str) for block in blocks):
        raise ConfigError(f"system is a string or a list of text blocks, not {system!r:.80}.")
    return [block for block in blocks if block["text"].strip()]


def gather_tools(
    given: Sequence[object], attached: list[Attached], context: Context, escalation: Escalation | None, strict: bool
) -> tuple[dict[str, Tool], dict[str, Builtin], list[Block]]:
    """A dict is a server tool. Definitions are sorted, so that their order in code cannot break the cache."""
    tools: dict[str, Tool] = {}
    builtins: dict[str, Builtin] = {"recall": builtin.run_recall}
    definitions = []
    if context.notes:
        builtins["note"] = builtin.run_note
        definitions.append(builtin.NOTE)
    for definition, run in (pair for item in attached for pair in item.builtins):
        if definition["name"] not in builtins:
            builtins[definition["name"]] = run
            definitions.append(definition)
    given = [*given, *(tool for item in attached for tool in item.tools)]
    if escalation:
        definitions.append(claims.definition(strict))
    ours = {*builtins, *(block["name"] for block in definitions)}
    taken = set(ours)
    for item in given:
        if isinstance(item, dict):
            if item.get("type", "custom") == "custom":
                raise ConfigError(f"The tool {item.get('name')!r} has no code to run. Use lw.Tool(..., run=...).")
            definition = item
        else:
            tool = as_tool(item)
            tools[tool.name] = tool
            definition = tool.to_block()
        if (name := definition.get("name")) in taken:
            owner = "one of Longwatch's own tools" if name in ours else "another tool"
            raise ConfigError(f"The name {name!r} belongs to {owner}. Rename it.")
        taken.update([name] if name else [])
        definitions.append(definition)
    return tools, builtins, sorted(definitions, key=lambda block: block.get("name", ""))


def request_options(
    given: dict[str, Any],
    thinking: dict[str, Any] | None,
    effort: str | None,
    context: Context,
    spec: Spec | None,
    model: str,
) -> dict[str, Any]:
    check_options(given)
    options = dict(given)
    if thinking:
        options["thinking"] = thinking
    if effort:
        options["output_config"] = options.get("output_config", {}) | {"effort": effort}
    if context.compact_at_tokens and spec and not spec.compaction:
        raise ConfigError(f"{model} has no server compaction here. Remove compact_at_tokens; folds need none.")
    if edits := context.server_edits():
        options["context_management"] = {"edits": edits}
    return options


def as_stored(config: Configured) -> Configured:
    """The configuration as the journal will give it back, so that the two can be compared."""
    try:
        plain = map_strings(msgspec.to_builtins(config), clean)
        return msgspec.json.decode(msgspec.json.encode(plain), type=Configured)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The system prompt, tools and options must be JSON data: {error}.") from error
