"""Server-side context editing. It changes what the model sees, and leaves the request's history whole."""

from collections.abc import Sequence

from .blocks import Block, size_of
from .codec import Json
from .tokens import Tokenizer

CLEARED = "[This tool result was cleared.]"


def apply_edits(
    edits: Sequence[Json], blocks: list[Block], fixed_tokens: int, tokenizer: Tokenizer
) -> tuple[list[Block], list[Json]]:
    """Return the edited blocks, and a report on each edit that changed something."""
    applied = []
    for edit in edits:
        before = size_of(blocks)
        if edit["type"] == "clear_thinking_20251015":
            edited, count = _clear_thinking(edit, blocks)
            unit = "cleared_thinking_turns"
        elif edit["type"] == "clear_tool_uses_20250919":
            edited, count = _clear_tool_uses(edit, blocks, fixed_tokens + before, tokenizer)
            unit = "cleared_tool_uses"
        else:
            continue
        saved = max(0, before - size_of(edited))
        if count and saved >= _value(edit, "clear_at_least", 0):
            applied.append({"type": edit["type"], unit: count, "cleared_input_tokens": saved})
            blocks = edited
    return blocks, applied


def drop_finished_thinking(blocks: list[Block]) -> list[Block]:
    """Older models see only the thinking since the user last spoke."""
    spoke, answering = 0, False
    for place, block in enumerate(blocks):
        answering = block.role == "user" and (answering or block.type == "tool_result")
        if block.role == "user" and not answering:
            spoke = place
    return [block for place, block in enumerate(blocks) if place > spoke or not block.is_thinking]


def _value(edit: Json, name: str, default: int) -> int:
    return int((edit.get(name) or {}).get("value", default))


def _clear_thinking(edit: Json, blocks: list[Block]) -> tuple[list[Block], int]:
    if edit.get("keep") in ("all", {"type": "all"}):
        return blocks, 0
    firsts: list[int] = []  # The first thinking block of each assistant turn that has one.
    counted = False
    for place, block in enumerate(blocks):
        if block.role != "assistant":
            counted = False
        elif block.is_thinking and not counted:
            firsts.append(place)
            counted = True
    count = len(firsts) - _value(edit, "keep", 1)
    if count <= 0:
        return blocks, 0
    return [block for place, block in enumerate(blocks) if place >= firsts[count] or not block.is_thinking], count


def _clear_tool_uses(edit: Json, blocks: list[Block], tokens: int, tokenizer: Tokenizer) -> tuple[list[Block], int]:
    uses = [block.data for block in blocks if block.type == "tool_use"]
    by_uses = (edit.get("trigger") or {}).get("type") == "tool_uses"
    if (len(uses) if by_uses else tokens) <= _value(edit, "trigger", 100_000):
        return blocks, 0
    asynchronous = {b.data["tool_use_id"] for b in blocks if b.type == "tool_result" and b.data.get("status")}
    stale = {
        use["id"]
        for use in uses[: max(0, len(uses) - _value(edit, "keep", 3))]
        if use["name"] not in (edit.get("exclude_tools") or ()) and use["id"] not in asynchronous
    }
    inputs = edit.get("clear_tool_inputs") or ()

    def clear(block: Block) -> Block:
        data = block.data
        if block.type == "tool_result" and data["tool_use_id"] in stale:
            change: Json = {"content": CLEARED}
        elif block.type == "tool_use" and data["id"] in stale and (inputs is True or data["name"] in inputs):
            change = {"input": {}}
        else:
            return block
        if block.cleared is None:
            block.cleared = Block({**block.sent, **change}, block.role, tokenizer)
        return block.cleared

    return [clear(block) for block in blocks], len(stale)
