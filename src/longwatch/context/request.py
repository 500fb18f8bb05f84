"""A request's bytes and size, from the state and a `Shape`."""

from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from longwatch.context.prefix import marker
from longwatch.context.state import State
from longwatch.context.window import Message
from longwatch.journal.events import Shape
from longwatch.model.options import betas_for

_COUNTED_OPTIONS = {"thinking", "tool_choice", "output_config", "context_management", "mcp_servers", "speed"}
_WIRE = attrgetter("wire")
_EDIT_BETAS = {"compact": "compact-2026-01-12", "clear": "context-management-2025-06-27"}


class Request(NamedTuple):
    body: bytes
    betas: list[str]


class Measure(NamedTuple):
    tokens: int  # our best estimate
    bound: int  # the request is certainly no larger
    exact: bool


def measure(state: State, model: str) -> Measure:
    """The last size that the API reported, plus what was added since."""
    guess, bound = state.guess()
    anchor = state.anchor
    if anchor is None or anchor.model != model:
        return Measure(min(bound, round(guess * state.scale)), bound, False)
    added = bound - anchor.bound
    estimate = min(added, round((guess - anchor.guess) * state.scale))
    return Measure(anchor.tokens + estimate, anchor.tokens + added, added == 0)


def render(
    state: State, shape: Shape, *, stream: bool = False, counting: bool = False, messages: list[Message] | None = None
) -> Request:
    """Messages come last, so that each request extends the one before it."""
    assert state.prefix
    config = state.prefix.config
    options = {name: value for name, value in (config.options | shape.overrides).items() if value is not None}
    head: dict[str, Any] = {"model": shape.model}
    if counting:
        head |= {name: value for name, value in options.items() if name in _COUNTED_OPTIONS}
    else:
        head |= {"max_tokens": shape.max_tokens, **options, **({"stream": True} if stream else {})}
    held = 0
    if "thread" in head and messages is not None:  # a summary is no part of the thread
        del head["thread"]
    elif "thread" in head and state.thread:
        head["thread"], held = {"type": "continue", "previous_message_id": state.thread[0]}, state.thread[1]
    if messages is None:
        messages = (
            [*state.window.messages, Message("assistant", state.paused)] if state.paused else state.window.messages
        )

    wires = list(map(_WIRE, messages))
    ending = b',"cache_control":%s}' % msgspec.json.encode(marker(shape.ttl or "5m"))
    for m in {m for m, _ in shape.markers}:
        parts = enumerate(messages[m].parts)
        wires[m] = messages[m].render([p.wire[:-1] + ending if (m, b) in shape.markers else p.wire for b, p in parts])
    prefix = b"" if held else state.prefix.render(shape.ttl)[0]
    wires = wires[held:] or [b""]
    wires[0] = b"".join((msgspec.json.encode(head)[:-1], b",", prefix, b'"messages":[', wires[0]))
    wires[-1] += b"]}"
    body = b",".join(wires)  # the only copy of the whole history

    betas = [*config.betas, *betas_for(options)]
    edits = options.get("context_management", {}).get("edits") or ()
    betas += [beta for edit in edits for start, beta in _EDIT_BETAS.items() if str(edit.get("type")).startswith(start)]
    if "block_binding" in options.get("thinking", ()):
        betas.append("thinking-binding-controls-2026-08-01")
    if state.window.starts_with_summary and not state.window.summary_is_signed:
        betas.append(_EDIT_BETAS["compact"])
    elif "compaction" in options or state.window.starts_with_summary:
        betas.append("compact-2026-09-04")
    return Request(body, list(dict.fromkeys(betas)))
