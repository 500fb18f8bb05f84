"""Reads recorded sessions: one conversation a line, in the Messages format.

The reader settles every difference of form (string or block content, split messages, tools that were called but never
declared), so that a replay and the plain loop it is compared with start from the same conversation.
"""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from longwatch.errors import InputError

Block = dict[str, Any]

_GZIP_MAGIC = b"\x1f\x8b"
# The agent has a tool of this name, and would answer the recorded calls itself.
_RENAMED = {"recall": "recorded_recall"}
_REQUIRED_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    "tool_result": {"tool_use_id": str},
}


class RecordingError(InputError):
    """A recording cannot be read, or is not a conversation that the API would accept."""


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
        steps, ending = _steps(data["messages"])
        system = "\n\n".join(block["text"] for block in of_type("text", _blocks(data.get("system"), "system")))
        name = default_id if data.get("id") in (None, "") else str(data["id"])
        return cls(name, system, _tools(data.get("tools"), steps), steps, ending)


def read_recordings(path: str | PathLike[str]) -> Iterator[Recording]:
    """Yield the recordings of a JSONL file, plain or gzipped, holding one in memory at a time."""
    for number, line in enumerate(_lines(path), start=1):
        if not line.removeprefix(codecs.BOM_UTF8).strip():
            continue
        try:
            yield Recording.parse(json.loads(line.rstrip()), default_id=f"line-{number}")
        except json.JSONDecodeError as error:
            problem = f"not JSON ({error.msg}, column {error.colno}); expected one conversation a line"
            raise RecordingError(f"{path}, line {number}: {problem}") from error
        except UnicodeDecodeError as error:
            raise RecordingError(f"{path}, line {number}: not UTF-8; save the file as UTF-8") from error
        except RecordingError as error:
            raise RecordingError(f"{path}, line {number}: {error}") from error


def of_type(kind: str, blocks: list[Block]) -> list[Block]:
    return [block for block in blocks if block["type"] == kind]


def _lines(path: str | PathLike[str]) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            yield from gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    except (OSError, EOFError, zlib.error) as error:
        raise RecordingError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _blocks(content: object, place: str) -> list[Block]:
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
        # Recorded signatures and cache markers belong to the requests of the original run.
        if block["type"] in ("thinking", "redacted_thinking") or (
            block["type"] == "text" and not block["text"].strip()
        ):
            continue
        block = {name: value for name, value in block.items() if name != "cache_control" and value is not None}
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


def _steps(messages: list[Any]) -> tuple[list[Step], list[Block]]:
    steps: list[Step] = []
    prompt: list[Block] = []
    for index, message in enumerate(messages):
        place = f"messages[{index}]"
        role = message.get("role") if isinstance(message, dict) else None
        if role not in ("user", "assistant"):
            raise RecordingError(f'{place}: role must be "user" or "assistant" (the Messages format), not {role!r}')
        if message.get("tool_calls"):
            raise RecordingError(f'{place}: "tool_calls" is the OpenAI format; expected tool_use blocks')
        blocks = _blocks(message.get("content"), place)
        if of_type("tool_use" if role == "user" else "tool_result", blocks):
            raise RecordingError(f"{place}: tool calls belong to the assistant and their results to the user")
        if role == "user":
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


def _tools(declared: object, steps: list[Step]) -> list[Block]:
    declared = declared or []
    if not isinstance(declared, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("name"), str) and isinstance(tool.get("input_schema", {}), dict)
        for tool in declared
    ):
        raise RecordingError('"tools" must be a list of objects, each with a "name" and an "input_schema" object')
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
