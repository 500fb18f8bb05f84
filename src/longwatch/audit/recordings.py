"""A conversation as the steps that a replay plays.

This settles every difference of form (split messages, tools that were called but never declared), so that a replay
and the plain loop it is compared with start from the same conversation.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from longwatch.audit.messages import (
    Block,
    Message,
    RecordingError,
    as_blocks,
    as_message,
    as_tools,
    is_damaged,
    of_type,
)

# The agent has a tool of this name, and would answer the recorded calls itself.
_RENAMED = {"recall": "recorded_recall"}
# These are valid only with the options of the original request.
_NEEDS_ITS_REQUEST = ("compaction", "tool_addition", "tool_removal")


@dataclass(frozen=True)
class Step:
    """One assistant message, and the user content that it answers."""

    prompt: list[Block]
    reply: list[Block]

    @property
    def calls(self) -> list[Block]:
        return of_type("tool_use", self.reply)


@dataclass(frozen=True)
class Recording:
    id: str
    system: str
    tools: list[Block]
    steps: list[Step]
    # User content after the last assistant message. No recorded request carried it, so it is not a step.
    ending: list[Block]

    @classmethod
    def parse(cls, data: object, default_id: str = "recording") -> "Recording":
        """Build a recording from an object with `messages` and, optionally, `id`, `system` and `tools`."""
        if not isinstance(data, Mapping) or not isinstance(data.get("messages"), list):
            raise RecordingError('expected one whole conversation: an object with a "messages" list')
        name = default_id if data.get("id") in (None, "") else str(data["id"])
        messages = [as_message(given, f"messages[{index}]") for index, given in enumerate(data["messages"])]
        return cls.of(name, as_blocks(data.get("system"), "system"), as_tools(data.get("tools")), messages)

    @classmethod
    def of(cls, name: str, system: list[Block], tools: list[Block], messages: list[Message]) -> "Recording":
        steps, ending = _steps(messages)
        text = "\n\n".join(block["text"] for block in of_type("text", system))
        return cls(name, text, _tools(tools, steps), steps, ending)


def _blocks(content: object, place: str) -> list[Block]:
    blocks = []
    for block in as_blocks(content, place):
        # Recorded signatures belong to the requests of the original run.
        if block["type"] in ("thinking", "redacted_thinking"):
            continue
        if is_damaged(block):
            block = {"type": "text", "text": f"({block['type']} not recorded)"}
        elif block["type"] in _NEEDS_ITS_REQUEST:
            block = {"type": "text", "text": str(block.get("content") or f"({block['type']})")}
        # Loggers add fields of their own, which the API would reject.
        if block["type"] == "text":
            block = {"type": "text", "text": block["text"]}
        elif block["type"] == "tool_use":
            name = _RENAMED.get(block["name"], block["name"])
            block = {"type": "tool_use", "id": block["id"], "name": name, "input": block["input"]}
        elif block["type"] == "tool_result":
            failed = {"is_error": True} if block.get("is_error") else {}
            content = _result_content(block.get("content"), place)
            block = {"type": "tool_result", "tool_use_id": block["tool_use_id"], "content": content, **failed}
        blocks.append(block)
    return blocks


def _result_content(content: object, place: str) -> str | list[Block]:
    blocks = _blocks(content, place)
    if all(block["type"] == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks) or "(no output)"
    return blocks


def _steps(messages: list[Message]) -> tuple[list[Step], list[Block]]:
    steps: list[Step] = []
    prompt: list[Block] = []
    for index, message in enumerate(messages):
        place = f"messages[{index}]"
        role, blocks = message.role, _blocks(message.blocks, place)
        if role != "assistant":
            prompt += blocks
        elif prompt and blocks:
            _check_results(steps[-1].calls if steps else [], prompt, place)
            steps.append(Step(sorted(prompt, key=lambda block: block["type"] != "tool_result"), blocks))
            prompt = []
        elif steps:
            steps[-1].reply.extend(blocks)
        elif blocks:
            raise RecordingError(f"{place}: a conversation must open with a user message")
    ids = [call["id"] for step in steps for call in step.calls]
    if len(set(ids)) < len(ids):
        raise RecordingError(f"tool call id {next(id for id in ids if ids.count(id) > 1)!r} is used twice")
    return steps, prompt


def _check_results(calls: list[Block], prompt: list[Block], place: str) -> None:
    asked = sorted(call["id"] for call in calls)
    answered = sorted(result["tool_use_id"] for result in of_type("tool_result", prompt))
    if asked != answered:
        raise RecordingError(
            f"before {place}: each tool call needs one result; found calls {asked}, results {answered}"
        )


def _tools(declared: list[Block], steps: list[Step]) -> list[Block]:
    tools = {_RENAMED.get(tool["name"], tool["name"]): tool for tool in declared}
    for step in steps:
        for call in step.calls:
            tools.setdefault(call["name"], {})
    return [
        {
            "name": name,
            **({"description": str(tool["description"])} if tool.get("description") else {}),
            "input_schema": tool.get("input_schema") or {"type": "object"},
        }
        for name, tool in tools.items()
    ]
