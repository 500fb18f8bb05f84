"""Rules about the order of messages. Consecutive messages of one role count as one turn."""

from collections.abc import Sequence
from typing import NoReturn

from .errors import Invalid
from .models import Model
from .parsing import Message
from .routes import Call


def check_sequence(call: Call, model: Model, messages: Sequence[Message], start: tuple[int, int]) -> list[str]:
    """Check from the block at `start` onwards, and return the calls that a final assistant turn leaves open."""
    first, skip = start
    seen: set[str] = set()
    waiting: dict[str, int] = {}  # The latest calls without a result, and the message each is in.
    answered: set[str] = set()
    running: set[str] = set()
    previous = ""
    for index in range(first, len(messages)):
        message = messages[index]
        role = message.role
        if waiting and (role == "system" or (role == "assistant" and previous != "assistant")):
            _unanswered(waiting)
        if message.outdated and call.current:
            raise Invalid(
                f"messages.{index}: `document` blocks in assistant messages and `citations` on user text "
                f"are not supported in API version {call.version}"
            )
        if role == "system":
            _check_system(call, model, messages, index)
        elif not message.blocks and (role == "user" or index < len(messages) - 1):
            raise Invalid(
                f"messages.{index}: all messages must have non-empty content "
                "except for the optional final assistant message"
            )
        elif role == "assistant":
            ids = message.calls
            if index == first and skip:
                ids = [block.data["id"] for block in message.blocks[skip:] if block.type == "tool_use"]
            for id in ids:
                # Under the older version, the API is known to have accepted an id reused in a later turn.
                if id in (seen if call.current else waiting):
                    raise Invalid(f"messages.{index}: `tool_use` ids must be unique: {id}")
                seen.add(id)
                waiting[id] = index
        else:
            if previous != "user":
                answered = set()
            for place, block in enumerate(message.blocks):
                if block.type != "tool_result":
                    if waiting:
                        _unanswered(waiting)
                    continue
                id = block.data["tool_use_id"]
                if waiting.pop(id, None) is None and id not in running:
                    _stray(f"messages.{index}.content.{place}", id, repeated=id in answered)
                answered.add(id)
                if block.data.get("status") == "running":
                    running.add(id)
                elif running:
                    running.discard(id)
        previous = role
    if waiting and previous != "assistant":
        _unanswered(waiting)
    return list(waiting)


def unanswered_text(index: int, ids: Sequence[str]) -> str:
    return (
        f"messages.{index}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        f"{', '.join(ids)}. Each `tool_use` block must have a corresponding `tool_result` block in the next message."
    )


def _unanswered(waiting: dict[str, int]) -> NoReturn:
    raise Invalid(unanswered_text(min(waiting.values()), list(waiting)))


def _stray(path: str, id: str, *, repeated: bool) -> NoReturn:
    if repeated:
        raise Invalid(f"{path}: each tool_use must have a single result. Found multiple `tool_result` blocks: {id}")
    raise Invalid(
        f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. "
        "Each `tool_result` block must have a corresponding `tool_use` block in the previous message."
    )


def _check_system(call: Call, model: Model, messages: Sequence[Message], index: int) -> None:
    message, path = messages[index], f"messages.{index}"
    if model.system_messages == "rejected":
        raise Invalid(f"{path}: role 'system' is not supported on this model")
    if not message.blocks:
        if "output_config" not in message.sent:
            raise Invalid(f"{path}: all messages must have non-empty content")
        return
    before = messages[index - 1] if index else None
    if before is None or (before.role == "assistant" and not before.compactions):
        raise Invalid(f"{path}: a system message must follow a user turn")
    if index + 1 < len(messages) and messages[index + 1].role == "user":
        raise Invalid(f"{path}: a system message must be last or come before an assistant turn")
    if "clear_at" in message.sent:
        call.require_beta("mid-conversation-system-clear-at-2026-08-21", f"{path}.clear_at")
    for block in message.blocks:
        if message.transient and (block.type != "text" or block.markers):
            raise Invalid(f"{path}: a message with `clear_at` takes only text, without `cache_control`")
        if block.type != "text" and "inline-tools-2026-09-15" not in call.betas:
            call.require_beta("mid-conversation-tool-changes-2026-07-01", f"{path}.{block.type}")
            if block.data.get("tool", {}).get("type") == "tool_definition":
                call.require_beta("inline-tools-2026-09-15", f"{path}.{block.type}.tool")
