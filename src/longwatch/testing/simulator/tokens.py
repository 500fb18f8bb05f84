"""The stand-in tokenizer."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .codec import Json, encode
from .media import Media, measure

# A page is read as text and as a picture; the documented range is 1,500 to 3,000.
PAGE_TOKENS = 2250
_CJK = re.compile("[\u1100-\u11ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef]+")


@dataclass(frozen=True)
class Tokenizer:
    bytes_per_token: float = 3.5
    max_image_tokens: int = 4784

    def text(self, data: bytes) -> int:
        tokens = len(data) / self.bytes_per_token
        if not data.isascii():
            characters = sum(map(len, _CJK.findall(data.decode(errors="ignore"))))
            tokens += characters * max(0.0, 1 - 3 / self.bytes_per_token)  # Each of them is three bytes.
        return math.ceil(round(tokens, 6))

    def block(self, block: Json) -> int:
        return self.weigh(block)[0]

    def weigh(self, block: Json) -> tuple[int, list[Media]]:
        """Count a block, and list the media found in it."""
        media: list[Media] = []
        rest = _take_media(block, media)
        tokens = 0 if rest is None else self.text(encode(rest))
        for item in media:
            patches = math.ceil(item.width / 28) * math.ceil(item.height / 28)
            tokens += item.pages * PAGE_TOKENS + min(patches, self.max_image_tokens)
        return tokens, media


def _take_media(block: Json, media: list[Media]) -> Json | None:
    if found := measure(block):
        media.append(found)
        return None
    rest = {key: value for key, value in block.items() if key != "cache_control"}
    if rest.get("type") == "document":
        rest["source"] = _take_media(rest["source"], media)
    elif isinstance(rest.get("content"), list):
        parts = (_take_media(part, media) if isinstance(part, dict) else part for part in rest["content"])
        rest["content"] = [part for part in parts if part is not None]
    return rest


def count_tokens(block_or_text: Mapping[str, Any] | str, /, *, bytes_per_token: float = 3.5) -> int:
    """What the simulator charges for a content block or tool definition, or for bare text."""
    tokenizer = Tokenizer(bytes_per_token)
    if isinstance(block_or_text, str):
        return tokenizer.text(block_or_text.encode(errors="surrogatepass"))
    return tokenizer.block(dict(block_or_text))
