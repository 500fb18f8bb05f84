"""Images and PDFs: reading them, making them acceptable to the API, and their size in the window."""

import base64
import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from longwatch.errors import InputError
from longwatch.journal.events import Block

# Above 20 images the API refuses any edge longer than this. Shrinking on entry means never editing history for it.
_MAX_EDGE_PIXELS = 2000
_MAX_IMAGE_CHARS = 5_000_000
_IMAGE_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
_PAGE_TOKENS, _PAGE_BOUND = 2_300, 10_000  # a page is billed as a picture and as its text
UNBOUNDED = 10**8

Source = str | os.PathLike[str] | bytes


class MediaSize(NamedTuple):
    tokens: int
    bound: int
    items: int  # images or pages


def image(source: Source) -> Block:
    """An image from a path or bytes, for `send` or as a tool's result."""
    return checked({"type": "image", "source": _base64(_read(source), "image/png")})


def pdf(source: Source, *, title: str | None = None, citations: bool = False) -> Block:
    """A PDF from a path or bytes, for `send` or as a tool's result."""
    block: Block = {"type": "document", "source": _base64(_read(source), "application/pdf")}
    if title:
        block["title"] = title
    if citations:
        block["citations"] = {"enabled": True}
    return checked(block)


def _read(source: Source) -> bytes:
    try:
        return source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source!s:.200}: {error.strerror}.") from error


def _base64(data: bytes, media_type: str) -> dict[str, str]:
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}


def _file(block: Block) -> io.BytesIO:
    return io.BytesIO(base64.b64decode(block["source"]["data"], validate=True))


def is_media(block: Any) -> bool:
    if not isinstance(block, dict) or not isinstance(source := block.get("source"), dict):
        return False
    return block.get("type") in ("image", "document") and source.get("type") not in ("text", "content")


def media_in(value: Any) -> Iterator[Block]:
    """Media at any depth of `content`, as in a tool result or a fetched page."""
    if is_media(value):
        yield value
    elif isinstance(value, dict):
        yield from media_in(value.get("content") or value.get("source"))
    elif isinstance(value, list):
        for item in value:
            yield from media_in(item)


def checked(block: Block) -> Block:
    """The block as the API will accept it. A file that it would refuse must never enter the history."""
    if block["source"].get("type") != "base64":
        return block
    try:
        if block["type"] == "image":
            return block | {"source": _fitted_image(block)}
        _pages(block)
    except Exception as error:  # decoders raise many unrelated types for a damaged file
        kind = "image" if block["type"] == "image" else "PDF"
        raise InputError(f"The {kind} cannot be read: {error}") from error
    return block


def _fitted_image(block: Block) -> dict[str, str]:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        opened = Image.open(_file(block))
    except UnidentifiedImageError:
        raise ValueError("it is not in a known image format.") from None
    opened.load()
    source: dict[str, str] = block["source"]
    if (
        opened.format in _IMAGE_TYPES
        and max(opened.size) <= _MAX_EDGE_PIXELS
        and len(source["data"]) <= _MAX_IMAGE_CHARS
    ):
        return source | {"media_type": _IMAGE_TYPES[opened.format]}
    picture = ImageOps.exif_transpose(opened).convert("RGBA" if opened.has_transparency_data else "RGB")
    picture.thumbnail((_MAX_EDGE_PIXELS, _MAX_EDGE_PIXELS))
    picture.save(out := io.BytesIO(), "WEBP", quality=90, method=2)
    return _base64(out.getvalue(), "image/webp")


def _pages(block: Block) -> int:
    from pypdf import PdfReader

    reader = PdfReader(_file(block))
    if reader.is_encrypted or not reader.pages:
        raise ValueError("it is encrypted or has no pages.")
    return len(reader.pages)


def size_of(block: Block) -> MediaSize:
    """A file that is only named, or that a server tool returned and we cannot read, has no bound."""
    try:
        if block["type"] == "document":
            pages = _pages(block)
            return MediaSize(pages * _PAGE_TOKENS, pages * _PAGE_BOUND, pages)
        from PIL import Image

        width, height = Image.open(_file(block)).size
    except Exception:
        return MediaSize(5_000, UNBOUNDED, 1)
    tokens = math.ceil(width / 28) * math.ceil(height / 28)
    return MediaSize(tokens, tokens + 20, 1)


def reference(block: Block, seq: int, number: int) -> str:
    return f'<longwatch:cut>{block["type"]} not shown; recall ref "{seq}.{number}"</longwatch:cut>'


def without_media(content: list[Block], seq: int, keep: int = 0) -> list[Block]:
    """Replace the media after the first `keep` with references that `recall` resolves."""
    numbers = {id(block): number for number, block in enumerate(media_in(content), start=1)}

    def replaced(value: Any) -> Any:
        if numbers.get(id(value), 0) > keep:
            return {"type": "text", "text": reference(value, seq, numbers[id(value)])}
        if isinstance(value, list):
            return [replaced(item) for item in value]
        if isinstance(value, dict):
            return value | {name: replaced(value[name]) for name in ("content", "source") if name in value}
        return value

    return [replaced(block) for block in content]
