"""Checks a request against every rule, and works out what the model would see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .binding import Thread, check_open_turn, follow, start_thread
from .blocks import Block, marker_ttl, size_of
from .codec import Json
from .compaction import check_summarizable, find_start
from .edits import apply_edits, drop_finished_thinking
from .errors import Invalid
from .media import check_media
from .memory import Memory
from .models import Model
from .parameters import check_parameters, drops_stale_thinking
from .parsing import Message, Parser
from .routes import Call
from .sequence import check_sequence, unanswered_text
from .tokens import Tokenizer

MAX_MARKERS = 4


@dataclass(frozen=True)
class Prompt:
    call: Call
    model: Model
    tokenizer: Tokenizer
    tools: list[Block]
    system: list[Block]
    messages: list[Message]  # As sent.
    blocks: list[Block]  # What the model sees of them.
    thread: Thread
    unedited_tokens: int
    applied_edits: list[Json]
    transformations: list[Json]

    @cached_property
    def tokens(self) -> int:
        return size_of(self.tools) + size_of(self.system) + size_of(self.blocks)

    def compacted(self, summary: Json) -> "Prompt":
        """The prompt that the model goes on from after a threshold compaction."""
        return replace(self, blocks=[Block(summary, "assistant", self.tokenizer)])


def read_prompt(call: Call, model: Model, parser: Parser, memory: Memory, now: float) -> Prompt:
    if len(call.raw) > model.max_request_bytes:
        raise Invalid("Request exceeds the maximum allowed number of bytes.", status=413)
    if "messages" not in call.bulk:
        raise Invalid("messages: Field required")
    tools, system = parser.tools(call.bulk.get("tools")), parser.system(call.bulk.get("system"))
    check_parameters(call, model, tools)
    messages = parser.messages(call.bulk["messages"])
    sent = [block for message in messages for block in message.blocks]
    _check_markers(call, [*tools, *system, *sent])

    start = find_start(call, model, messages, memory)
    open_calls = check_sequence(call, model, messages, start)
    thread = start_thread(system, tools)
    drop = drops_stale_thinking(call)
    dropped = follow(thread, messages, start, model, memory, drop=drop)
    blocks = _visible(messages, sent, start, dropped, model)
    referenced = _check_content(call, model, tools, blocks)
    if "compaction" in call.parameters:
        if not call.counting:
            check_summarizable(blocks, open_calls)
    else:
        if not drop and call.parameters.get("thinking", {}).get("type") != "disabled":
            check_open_turn(messages, memory)
        _check_ending(call, model, messages, open_calls, thread, memory, now)

    # A deferred tool joins the prompt only once something refers to it, and never joins the cached prefix of tools.
    blocks = [tool for tool in tools if tool.data.get("defer_loading") and tool.data.get("name") in referenced] + blocks
    tools = [tool for tool in tools if not tool.data.get("defer_loading")]
    fixed = size_of(tools) + size_of(system)
    edits = call.parameters.get("context_management", {}).get("edits") or ()
    edited, applied = apply_edits(edits, blocks, fixed, parser.tokenizer)
    transformations = [
        {"type": "thinking_dropped", "path": f"messages.{index}.content.{place}", "reason": reason}
        for (index, place), reason in dropped.items()
    ]
    unedited = fixed + size_of(sent if start != (0, 0) else blocks)
    prompt = Prompt(
        call, model, parser.tokenizer, tools, system, messages, edited, thread, unedited, applied, transformations
    )
    if not call.counting:
        _check_fit(prompt)
    return prompt


def _visible(
    messages: Sequence[Message],
    sent: list[Block],
    start: tuple[int, int],
    dropped: dict[tuple[int, int], str],
    model: Model,
) -> list[Block]:
    blocks = sent
    if start != (0, 0) or dropped or any(message.role == "system" or message.compactions for message in messages):
        last_user = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
        blocks = [
            block
            for index, message in enumerate(messages)
            if message.role != "system"
            or (model.system_messages == "read" and not (message.transient and index < last_user))
            for place, block in enumerate(message.blocks)
            if (index, place) >= start
            and (index, place) not in dropped
            and (block.type != "compaction" or block.data.get("content") is not None)
        ]
    return blocks if model.keeps_thinking else drop_finished_thinking(blocks)


def _check_markers(call: Call, blocks: Sequence[Block]) -> None:
    ttls = [ttl for block in blocks if block.markers for ttl in block.markers]
    if "cache_control" in call.parameters:
        ttl = marker_ttl(call.parameters["cache_control"])
        last = next((block.markers for block in reversed(blocks) if not block.is_thinking), [])
        if last and last[-1] != ttl:
            raise Invalid(f"cache_control: the last cacheable block already has a marker with ttl='{last[-1]}'")
        if not last:
            ttls.append(ttl)
    if len(ttls) > MAX_MARKERS:
        raise Invalid(f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {len(ttls)}.")
    if "5m" in ttls and "1h" in ttls[ttls.index("5m") :]:
        raise Invalid("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block.")


def _check_content(call: Call, model: Model, tools: Sequence[Block], blocks: Sequence[Block]) -> set[str]:
    """Check media, citations and tool references across the request, and return the tools referred to."""
    notable = [block for block in blocks if block.media or block.citable or block.references]
    media = [item for block in notable for item in block.media]
    check_media(media, model)
    if call.counting and any(item.remote for item in media):
        raise Invalid("`url` and `file` sources are not supported when counting tokens")
    citable = {setting for block in notable for setting in block.citable}
    for kind, enabled in citable:
        if enabled and (kind, False) in citable:
            raise Invalid(f"Citations must be either enabled or disabled on all `{kind}` blocks.")
        if enabled and call.parameters.get("output_config", {}).get("format"):
            raise Invalid("Citations cannot be enabled when `output_config.format` is set.")
    declared = {tool.data.get("name") for tool in tools}
    declared |= {
        block.data["tool"].get("definition", {}).get("name") for block in blocks if block.type == "tool_addition"
    }
    referenced = {name for block in notable for name in block.references}
    if (unknown := referenced - declared) and "mcp_servers" not in call.parameters:
        raise Invalid(f"Tool reference '{unknown.pop()}' not found in available tools")
    return referenced


def _check_ending(
    call: Call,
    model: Model,
    messages: Sequence[Message],
    open_calls: Sequence[str],
    thread: Thread,
    memory: Memory,
    now: float,
) -> None:
    resumption = call.parameters.get("resumption", {})
    if (token := resumption.get("token")) is not None:
        head, chain, expires_at = memory.tokens.get(token, (0, 0, 0.0))
        if now >= expires_at:
            raise Invalid("resumption.token: unknown or expired", code="resumption_token_invalid")
        if (head, chain) != (thread.head, thread.chain):
            raise Invalid(
                "resumption.token: resend the request unchanged, with the response's content appended",
                code="resumption_request_changed",
            )
        return
    if open_calls:
        raise Invalid(unanswered_text(len(messages) - 1, open_calls))
    if messages[-1].role != "assistant" or not messages[-1].blocks:
        return
    last = messages[-1].blocks[-1]
    if last.type == "compaction":  # The SDK's tool runner goes on from a summary alone.
        return
    if last.meaning in memory.paused or last.type.endswith(("_tool_use", "_tool_result")):
        if resumption.get("type") == "enabled":
            raise Invalid("resumption.token: required to continue this response", code="resumption_token_required")
        return
    if not model.prefill:
        raise Invalid(
            "This model does not support assistant message prefill. The conversation must end with a user message."
        )
    if last.type == "text" and last.data["text"][-1].isspace():
        raise Invalid("messages: final assistant content cannot end with trailing whitespace")


def _check_fit(prompt: Prompt) -> None:
    tokens, window, max_tokens = prompt.tokens, prompt.model.window, prompt.call.parameters["max_tokens"]
    if tokens > window:
        raise Invalid(f"prompt is too long: {tokens} tokens > {window} maximum")
    if prompt.model.reserves_output and tokens + max_tokens > window:
        raise Invalid(f"input length and `max_tokens` exceed context limit: {tokens} + {max_tokens} > {window}")
