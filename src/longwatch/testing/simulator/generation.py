"""Turns a scripted reply into what the API would send: ids, signatures, and a cut at the limits."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .binding import Thread
from .blocks import THINKING, Block
from .codec import Json, encode
from .memory import Memory
from .parameters import BINDING_BETA
from .prompt import Prompt
from .script import Reply
from .signatures import signature_of, unseal
from .streams import parse_cut_json

RESUMABLE = ("max_tokens", "pause_turn", "server_timeout")
TOKEN_SECONDS = 24 * 3600
_ID_PREFIXES = {"tool_use": "toolu", "server_tool_use": "srvtoolu", "mcp_tool_use": "mcptoolu"}


@dataclass
class Output:
    content: list[Json]
    stop_reason: str
    tokens: int
    stop_details: Json | None = None
    stop_sequence: str | None = None
    incomplete: list[Json] = field(default_factory=list)
    cut_input: str | None = None


def new_id(prefix: str) -> str:
    # Random, so that ids stay unique when a session outlives one simulator.
    return f"{prefix}_{secrets.token_hex(12)}"


def generate(prompt: Prompt, reply: Reply, *, serial: int, think: bool = False, lead: Sequence[Json] = ()) -> Output:
    """`lead` is the compaction block that opens the reply, if there is one."""
    given = prompt.call.parameters
    content = list(reply.content)
    if think and not (content and content[0].get("type") in THINKING):
        # Real thinking is often withheld, leaving only a signature, and storage layers like to drop such blocks.
        content.insert(0, {"type": "thinking", "thinking": "Working out the next step." if serial % 2 else ""})
    default = "tool_use" if any(block.get("type") == "tool_use" for block in content) else "end_turn"
    output = Output([], reply.stop_reason or default, 0, reply.stop_details)
    room = min(given["max_tokens"], prompt.model.window - prompt.tokens)
    resuming = given.get("resumption", {}).get("type") == "enabled"
    thread = replace(prompt.thread)
    for block in lead:
        _advance(thread, Block(block, "assistant", prompt.tokenizer))
        output.content.append(block)
    for block in content:
        block = _complete(block, thread, prompt, serial)
        if block.get("type") == "text" and (stop := _first_stop(block["text"], given.get("stop_sequences", ()))):
            block = {**block, "text": block["text"].partition(stop)[0]}
            output.stop_reason, output.stop_sequence = "stop_sequence", stop
        measured = Block(block, "assistant", prompt.tokenizer)
        if output.tokens + measured.tokens > room:
            _cut(output, block, (room - output.tokens) / measured.tokens, resuming=resuming)
            output.stop_reason = "max_tokens" if room == given["max_tokens"] else "model_context_window_exceeded"
            output.tokens, output.stop_details, output.stop_sequence = room, None, None
            break
        _advance(thread, measured)
        output.content.append(block)
        output.tokens += measured.tokens
        if output.stop_sequence:
            break
    if output.stop_details is None and output.stop_reason == "refusal":
        output.stop_details = {"type": "refusal", "category": None, "explanation": None}
    if output.stop_details is None and resuming and output.stop_reason in RESUMABLE:
        offer = {"type": "available", "token": new_id("resume")} if reply.resumable else {"type": "unavailable"}
        output.stop_details = {"type": output.stop_reason, "resumption": offer}
    return output


def _complete(block: Json, thread: Thread, prompt: Prompt, serial: int) -> Json:
    kind = block.get("type")
    if kind in _ID_PREFIXES and "id" not in block:
        return {"type": kind, "id": new_id(_ID_PREFIXES[kind]), **block}
    if kind in THINKING and not signature_of(block):
        thread.enter("assistant")
        return thread.seal(block, prompt.model, serial)
    return block


def _advance(thread: Thread, block: Block) -> None:
    if not block.is_thinking:
        thread.add(block)
        return
    thread.enter("assistant")
    if seal := unseal(signature_of(block.data)):
        thread.previous = seal.identity


def _first_stop(text: str, stops: Sequence[str]) -> str | None:
    return min((stop for stop in stops if stop in text), key=text.index, default=None)


def _cut(output: Output, block: Json, share: float, *, resuming: bool) -> None:
    """Keep the share of a block that fits. Thinking that was cut has no signature, so it is left out."""
    kind = block.get("type")
    if kind == "text" and (text := block["text"][: int(len(block["text"]) * share)]).strip():
        if resuming:
            output.incomplete.append({"type": "incomplete_text", "text": text})
        else:
            output.content.append({**block, "text": text})
    elif kind in _ID_PREFIXES and share:
        whole = encode(block.get("input", {})).decode()
        partial = whole[: int(len(whole) * share)]
        if resuming:
            cut = {"tool_use_id": block["id"], "name": block["name"], "partial_json": partial}
            output.incomplete.append({"type": f"incomplete_{kind}", **cut})
        else:
            output.content.append({**block, "input": parse_cut_json(partial)})
            output.cut_input = partial


def message_of(prompt: Prompt, reply: Reply, output: Output, usage: Json) -> Json:
    given = prompt.call.parameters
    message: Json = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": reply.model or prompt.model.answers_as,
        "content": output.content,
        "stop_reason": output.stop_reason,
        "stop_sequence": output.stop_sequence,
        "stop_details": output.stop_details,
        "usage": {"service_tier": "batch" if prompt.call.batch_id else "standard", **usage},
    }
    if "resumption" in given:
        message["incomplete_content"] = output.incomplete
    if "context_management" in given:
        message["context_management"] = {"applied_edits": prompt.applied_edits}
    if BINDING_BETA in prompt.call.betas:
        message["input_transformations"] = prompt.transformations
    return message


def remember(memory: Memory, prompt: Prompt, message: Json, now: float) -> None:
    """Note what a reply allows, and requires, of the requests that follow it."""
    content = message.get("content", [])
    thoughts = sum(block.get("type") in THINKING for block in content)
    for block in content:
        if block.get("type") == "tool_use" and "id" in block and (thoughts or block["id"] in memory.thoughts):
            memory.thoughts.put(block["id"], thoughts)
        if (signature := signature_of(block)) and not unseal(signature):
            memory.vouched.add(Block(block, "assistant", prompt.tokenizer).meaning)
    if message.get("stop_reason") == "pause_turn" and content:
        memory.paused.put(Block(content[-1], "assistant", prompt.tokenizer).meaning, None)
    if token := ((message.get("stop_details") or {}).get("resumption") or {}).get("token"):
        thread = replace(prompt.thread)
        for block in content:
            _advance(thread, Block(block, "assistant", prompt.tokenizer))
        memory.tokens.put(token, (thread.head, thread.chain, now + TOKEN_SECONDS))
