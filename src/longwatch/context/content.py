"""Outside content, made ready to enter the history, and read back as text."""

from collections.abc import Sequence
from typing import Any

import msgspec

from longwatch.context import media
from longwatch.context.window import text_block
from longwatch.errors import InputError
from longwatch.journal.events import Block
from longwatch.text import inert, map_strings, to_json

Content = str | Block | Sequence[str | Block]

MAX_INPUT_BYTES = 120_000_000
_NOT_INPUT = {"tool_use", "tool_result", "thinking", "redacted_thinking", "compaction", "server_tool_use"}


def entering(blocks: Sequence[str | Block]) -> list[Block]:
    """Clean blocks from a user or a tool. Blank text is left out, since the API refuses it."""
    ready = []
    for item in blocks:
        block = text_block(item) if isinstance(item, str) else item
        if not isinstance(block, dict) or not isinstance(block.get("type"), str) or block["type"] in _NOT_INPUT:
            raise InputError(f"Content is text, lw.image(...), lw.pdf(...) or a user content block, not {item!r:.80}.")
        # Our own markers cover it, and one more could be the fifth.
        block = {name: value for name, value in block.items() if name != "cache_control"}
        if block["type"] == "text":
            if not isinstance(block.get("text"), str):
                raise InputError(f"A text block needs a string under 'text': {item!r:.80}.")
            if not block["text"].strip():
                continue
            block = text_block(block["text"])
        elif block["type"] in ("image", "document") and not isinstance(block.get("source"), dict):
            raise InputError(f"The {block['type']} block has no 'source'. Use lw.image(...) or lw.pdf(...).")
        ready.append(map_strings(media.checked(block) if media.is_media(block) else block, inert))
    return ready


def read_input(content: Content) -> list[Block]:
    blocks = entering(content if isinstance(content, list | tuple) else [content])  # type: ignore[list-item]
    if not blocks:
        raise InputError("The message is empty.")
    try:
        size = len(msgspec.json.encode(blocks))
    except TypeError as error:
        raise InputError(f"The message cannot be sent as JSON: {error}.") from error
    if size > MAX_INPUT_BYTES:
        raise InputError(f"The message has {size:,} bytes, and the API takes about {MAX_INPUT_BYTES:,}.")
    return blocks


def readable(content: str | list[Block], seq: int) -> str:
    """Content as plain text, with references in place of media."""
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, map(_text, media.without_media(content, seq))))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, map(_text, value)))
    if not isinstance(value, dict):
        return value if isinstance(value, str) else ""
    if "input" in value:
        return f"{value.get('name')}({to_json(value['input'])})"
    if "thinking" in str(value.get("type")):
        return ""
    return _text(
        [value.get(name) for name in ("title", "url", "text", "stdout", "stderr", "data", "source", "content")]
    )
