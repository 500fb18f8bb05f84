"""Images and PDFs: their real size, and the API's limits on them."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from .codec import Json
from .errors import Invalid
from .models import Model

MAX_IMAGE_BYTES = 5 * 1024 * 1024
MAX_SIDE = 8000
MANY_IMAGES = 20
MAX_SIDE_OF_MANY = 2000
_FORMATS = {"JPEG": "image/jpeg", "MPO": "image/jpeg", "PNG": "image/png", "GIF": "image/gif", "WEBP": "image/webp"}


@dataclass(frozen=True)
class Media:
    """One image (`pages` is 0) or PDF. Nothing is fetched, so a `remote` one gets a nominal size."""

    width: int = 0
    height: int = 0
    pages: int = 0
    remote: bool = False


def measure(block: Json) -> Media | None:
    """Return None for a block that is neither an image nor a PDF."""
    kind = block.get("type")
    if kind not in ("image", "document"):
        return None
    source = block.get("source")
    if not isinstance(source, dict):
        raise Invalid(f"{kind}.source: Field required")
    if source.get("type") in ("url", "file"):
        return Media(1092, 1092, remote=True) if kind == "image" else Media(pages=1, remote=True)
    if kind == "document" and source.get("type") in ("text", "content"):
        return None
    try:
        data = base64.b64decode(source["data"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise Invalid(f"{kind}.source.base64: invalid base64 data") from None
    return _measure_image(source, data) if kind == "image" else _measure_pdf(source, data)


def _measure_image(source: Json, data: bytes) -> Media:
    from PIL import Image

    # The limit applies to the encoded text, which is a third larger than the file.
    if (size := len(source["data"])) > MAX_IMAGE_BYTES:
        raise Invalid(f"image.source.base64: image exceeds 5 MB maximum: {size} bytes > {MAX_IMAGE_BYTES} bytes")
    try:
        with Image.open(io.BytesIO(data)) as image:
            (width, height), actual = image.size, _FORMATS.get(image.format or "")
    except (OSError, ValueError, Image.DecompressionBombError):
        raise Invalid("image.source.base64: Could not process image") from None
    if actual is None or source.get("media_type") != actual:
        raise Invalid(f"image.source.base64: Image does not match the provided media type {source.get('media_type')}")
    if max(width, height) > MAX_SIDE:
        raise Invalid(f"image.source.base64: At least one of the image dimensions exceed max size: {MAX_SIDE} pixels")
    return Media(width, height)


def _measure_pdf(source: Json, data: bytes) -> Media:
    from pypdf import PdfReader

    if source.get("media_type") != "application/pdf":
        raise Invalid("document.source.base64.media_type: Input should be 'application/pdf'")
    try:
        pages = len(PdfReader(io.BytesIO(data)).pages)
    except Exception:  # pypdf raises built-in exceptions as well as its own on damaged files.
        pages = 0
    if not pages:
        raise Invalid("document.source.base64: The PDF specified was not valid.")
    return Media(pages=pages)


def check_media(media: Sequence[Media], model: Model) -> None:
    images = [item for item in media if not item.pages]
    total = len(images) + sum(item.pages for item in media)
    if total > model.max_media:
        raise Invalid(f"A maximum of {model.max_media} images and PDF pages may be provided: found {total}")
    if len(images) > MANY_IMAGES and any(max(image.width, image.height) > MAX_SIDE_OF_MANY for image in images):
        raise Invalid(
            "At least one of the image dimensions exceed max allowed size for many-image requests: "
            f"{MAX_SIDE_OF_MANY} pixels"
        )
