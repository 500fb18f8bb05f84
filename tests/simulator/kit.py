"""Short ways to write requests."""

import base64
import io

import anthropic
import pytest
from PIL import Image
from pypdf import PdfWriter

BOUND = "claude-sonnet-5-6"
PLAIN = "claude-sonnet-4-6"
OLD = "claude-haiku-4-5"
ON_DEMAND = "compact-2026-09-04"
THRESHOLD = "compact-2026-01-12"
EDITING = "context-management-2025-06-27"
BINDING = "thinking-binding-controls-2026-08-01"
RESUMPTION = "resumption-2026-10-08"
MARK = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}
TOOL = {"name": "look", "description": "Look something up.", "input_schema": {"type": "object"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def filler(tokens, letter="a", **more):
    """A text block of exactly this many tokens."""
    return text(letter * (int(tokens * 3.5) - len('{"type":"text","text":""}')), **more)


def use(id, name="look", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def result(id, content="found", **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def _message(role, blocks):
    return {"role": role, "content": [text(block) if isinstance(block, str) else block for block in blocks]}


def user(*blocks):
    return _message("user", blocks)


def assistant(*blocks):
    return _message("assistant", blocks)


def system(words, **more):
    return {"role": "system", "content": words, **more}


def image(width, height):
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
    return {"type": "image", "source": source("image/png", file.getvalue())}


def pdf(pages):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(file)
    return {"type": "document", "source": source("application/pdf", file.getvalue())}


def source(media_type, data):
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}


def ask(client, messages=None, *, model=BOUND, max_tokens=2000, stream=False, **options):
    request = {"model": model, "max_tokens": max_tokens, "messages": [user("Hi")] if messages is None else messages}
    if not stream:
        return client.beta.messages.create(**request, **options)
    with client.beta.messages.stream(**request, **options) as events:
        return events.get_final_message()


def refused(client, messages=None, **options):
    with pytest.raises(anthropic.BadRequestError) as caught:
        ask(client, messages, **options)
    return caught.value


def turn(message):
    """A response as the assistant message to send back."""
    return assistant(*(block.to_dict(exclude_none=True) for block in message.content))


def compact(client, messages, **options):
    return ask(client, messages, compaction={"type": "summarize"}, betas=[ON_DEMAND], **options)
