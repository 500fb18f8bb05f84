"""Rules for compaction blocks that come back in a request."""

from collections.abc import Sequence

from .blocks import Block
from .codec import Json
from .errors import Invalid
from .memory import Memory
from .models import Model
from .parameters import ON_DEMAND_BETA, THRESHOLD_BETA
from .parsing import Message
from .routes import Call
from .signatures import unseal, words


def threshold(call: Call) -> Json | None:
    edits = call.parameters.get("context_management", {}).get("edits") or ()
    return next((edit for edit in edits if edit["type"] == "compact_20260112"), None)


def find_start(call: Call, model: Model, messages: Sequence[Message], memory: Memory) -> tuple[int, int]:
    """Return the message and block where the model starts reading: the newest summary, if there is one."""
    found = [
        (index, place, message.blocks[place]) for index, message in enumerate(messages) for place in message.compactions
    ]
    start = (0, 0)
    for index, place, block in found:
        path = f"messages.{index}.content.{place}"
        if not model.compaction:
            raise Invalid(f"{path}: this model does not support `compaction` blocks")
        if block.data.get("signature") is not None:
            call.require_beta(ON_DEMAND_BETA, f"{path}.compaction.signature")
            if len(found) > 1:
                raise Invalid(f"{path}: send only the newest `compaction` block", code="compaction_block_ambiguous")
            if index or place or block.role != "assistant":
                raise Invalid(
                    f"{path}: a signed `compaction` block must come first, in place of the messages it summarizes",
                    code="compaction_block_misplaced",
                )
            _check_signed(call, block, path, memory)
        else:
            call.require_beta(THRESHOLD_BETA, f"{path}.compaction")
            if block.data.get("content") == "":
                raise Invalid(f"{path}.compaction.content: cannot be empty")
        if block.data.get("content") is not None:
            start = (index, place)
    return start


def _check_signed(call: Call, block: Block, path: str, memory: Memory) -> None:
    if call.platform == "bedrock":
        raise Invalid(f"{path}.compaction.signature: Extra inputs are not permitted")
    if threshold(call):
        raise Invalid("context_management: `compact_20260112` cannot run on a request with a signed `compaction` block")
    seal = unseal(str(block.data["signature"]))
    if seal is None:
        if memory.trusts(block.meaning):
            return
        raise Invalid(f"{path}: Invalid `signature` in `compaction` block", code="compaction_signature_invalid")
    added = block.data.keys() - {"type", "content", "signature", "tool_changes"}
    if added or block.data.get("tool_changes") or seal.content != words(block.data):
        raise Invalid(
            f"{path}: the `compaction` block differs from the one returned; send it unchanged, with no null fields",
            code="compaction_content_mismatch",
        )


def check_summarizable(blocks: Sequence[Block], open_calls: Sequence[str]) -> None:
    if open_calls:
        raise Invalid(
            "compaction: the last assistant turn has an unanswered tool call", code="compaction_incomplete_turn"
        )
    if all(block.type == "compaction" for block in blocks):
        raise Invalid("compaction: there is nothing to summarize", code="compaction_nothing_to_summarize")
    if any(block.type == "tool_result" and block.data.get("status") for block in blocks):
        raise Invalid("compaction: cannot be combined with async tool results")
