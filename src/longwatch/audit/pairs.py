"""Finds calls and results that do not pair up, and mends the history so that it can be replayed."""

from dataclasses import dataclass

from longwatch.audit.messages import Block, Message


@dataclass(frozen=True)
class BrokenPair:
    line: int
    kind: str  # no_result, no_call or id_reused
    call_id: str
    tool: str | None


def mend(messages: list[Message]) -> tuple[list[Message], list[BrokenPair]]:
    """Calls at the very end are not broken: the recording may have stopped before they ran."""
    mended: list[Message] = []
    broken: list[BrokenPair] = []
    used: set[str] = set()
    waiting: dict[str, list[tuple[int, Block]]] = {}  # by recorded id
    for message in messages:
        if not message.blocks:
            continue
        if message.role == "assistant" and not mended:
            mended.append(Message("user", [{"type": "text", "text": "(the opening message was not recorded)"}]))
        elif message.role == "assistant" and mended[-1].role != "assistant":
            for call_id, calls in waiting.items():
                for line, call in calls:
                    broken.append(BrokenPair(line, "no_result", call_id, call["name"]))
                    mended.append(Message("user", [{"type": "tool_result", "tool_use_id": call["id"]}]))
            waiting.clear()
        blocks: list[Block] = []
        for block in message.blocks:
            if block["type"] == "tool_use":
                if (call_id := block["id"]) in used:
                    broken.append(BrokenPair(message.line, "id_reused", call_id, block["name"]))
                    block = {**block, "id": f"{call_id}_{len(used)}"}
                used.add(block["id"])
                waiting.setdefault(call_id, []).append((message.line, block))
            elif block["type"] == "tool_result":
                if calls := waiting.get(block["tool_use_id"], []):
                    block = {**block, "tool_use_id": calls.pop(0)[1]["id"]}
                else:
                    broken.append(BrokenPair(message.line, "no_call", block["tool_use_id"], None))
                    blocks += block["content"] or [{"type": "text", "text": "(no output)"}]
                    continue
            blocks.append(block)
        mended.append(Message(message.role, blocks, message.line))
    return mended, broken
