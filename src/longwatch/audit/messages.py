"""Checks recorded messages and tools, and gives Anthropic's and OpenAI's one form."""

import json
from dataclasses import dataclass
from typing import Any

from longwatch.errors import InputError
from longwatch.testing.simulator.errors import Invalid
from longwatch.testing.simulator.media import measure

Block = dict[str, Any]

_REQUIRED_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    "tool_result": {"tool_use_id": str},
}
_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system", "tool": "user"}


class RecordingError(InputError):
    """A recording cannot be read, or is not a conversation that the API would accept."""


@dataclass
class Message:
    role: str  # user, assistant or system
    blocks: list[Block]
    line: int = 0


def of_type(kind: str, blocks: list[Block]) -> list[Block]:
    return [block for block in blocks if block["type"] == kind]


def is_damaged(block: Block) -> bool:
    """Logs often blank out the bytes of an image or a PDF."""
    try:
        measure(block)
    except Invalid:
        return True
    return False


def as_blocks(content: object, place: str) -> list[Block]:
    if content is None:
        return []
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise RecordingError(f"{place}: content must be a string or a list of blocks")
    blocks = []
    for block in content:
        if not isinstance(block, dict) or not isinstance(block.get("type"), str):
            raise RecordingError(f'{place}: each content block must be an object with a "type"')
        for name, kind in _REQUIRED_FIELDS.get(block["type"], {}).items():
            if not isinstance(block.get(name), kind):
                shape = "a string" if kind is str else "an object"
                raise RecordingError(f'{place}: a {block["type"]} block needs "{name}", {shape}')
        if block["type"] == "text" and not block["text"].strip():
            continue
        block = {name: value for name, value in block.items() if name != "cache_control" and value is not None}
        if block["type"] == "tool_result":
            block["content"] = as_blocks(block.get("content"), place)
        blocks.append(_image(block, place) if block["type"] == "image_url" else block)
    return blocks


def as_message(given: object, place: str, line: int = 0) -> Message:
    role = given.get("role") if isinstance(given, dict) else None
    if not isinstance(given, dict) or not isinstance(role, str) or role not in _ROLES:
        raise RecordingError(f"{place}: role must be one of {', '.join(_ROLES)}, not {role!r}")
    content = given.get("content")
    if role == "tool":
        if not isinstance(given.get("tool_call_id"), str):
            raise RecordingError(f'{place}: a tool message needs "tool_call_id", a string')
        content = [{"type": "tool_result", "tool_use_id": given["tool_call_id"], "content": content}]
    blocks = as_blocks(content, place)
    if calls := given.get("tool_calls"):
        blocks += [_call(call, place) for call in (calls if isinstance(calls, list) else [calls])]
    if of_type("tool_result" if role == "assistant" else "tool_use", blocks):
        raise RecordingError(f"{place}: tool calls belong to the assistant and their results to the user")
    return Message(_ROLES[role], blocks, line)


def as_tools(declared: object) -> list[Block]:
    problem = '"tools" must be a list of objects, each with a "name" and an "input_schema" object'
    if not isinstance(declared, list | None):
        raise RecordingError(problem)
    tools = []
    for tool in declared or []:
        match tool:
            case {"function": {"name": str(name), **rest}}:
                tool = {"name": name, "description": rest.get("description"), "input_schema": rest.get("parameters")}
            case {"type": str(kind)} if "name" not in tool:  # a set of tools that the server holds
                tool = {"name": kind, **tool}
        if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
            raise RecordingError(problem)
        if not isinstance(tool.get("input_schema"), dict | None):
            raise RecordingError(problem)
        tools.append({name: value for name, value in tool.items() if name != "cache_control" and value is not None})
    return tools


def _call(call: object, place: str) -> Block:
    match call:
        case {"id": str(call_id), "function": {"name": str(name), **rest}}:
            given = rest.get("arguments") or {}
            try:
                arguments = json.loads(given) if isinstance(given, str) else given
            except ValueError:
                arguments = given  # models do write broken JSON, and it is paid for all the same
            arguments = arguments if isinstance(arguments, dict) else {"arguments": arguments}
            return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
    raise RecordingError(f'{place}: each of "tool_calls" needs an "id" and a "function" with a "name"')


def _image(block: Block, place: str) -> Block:
    match block.get("image_url"):
        case str(url) | {"url": str(url)}:
            kind, inline, data = url.removeprefix("data:").partition(";base64,")
            source = {"type": "base64", "media_type": kind, "data": data} if inline else {"type": "url", "url": url}
            return {"type": "image", "source": source}
    raise RecordingError(f'{place}: an image_url block needs a "url"')
