"""Signatures on thinking and compaction blocks.

A signature carries all that is needed to check it, so a history stays valid when a test starts a new simulator.
It detects accidents and is no secret.
"""

import base64
import struct
import zlib
from typing import NamedTuple

from .codec import Json, digest

_MARK = "Sim"
_LAYOUT = struct.Struct(">QQQIIH?")


class Seal(NamedTuple):
    content: int  # The block's own words.
    head: int  # System prompt and tools.
    chain: int  # All content before the block, thinking aside; for a compaction block, all that it summarises.
    previous: int  # The `identity` of the thinking block before it, or 0.
    model: int
    serial: int
    bound: bool  # Made by a model that checks prefixes.

    @property
    def identity(self) -> int:
        return zlib.crc32(_LAYOUT.pack(*self)) or 1


def words(block: Json) -> int:
    return digest([block["type"], block.get("thinking"), block.get("content")])


def signature_of(block: Json) -> str:
    return str(block.get("data" if block.get("type") == "redacted_thinking" else "signature") or "")


def sign(block: Json, seal: Seal) -> Json:
    packed = _LAYOUT.pack(*seal)
    signature = _MARK + base64.b64encode(packed + zlib.crc32(packed).to_bytes(4)).decode()
    return {**block, "data" if block["type"] == "redacted_thinking" else "signature": signature}


def unseal(signature: str) -> Seal | None:
    """Return None unless a simulator made this signature."""
    if not signature.startswith(_MARK):
        return None
    try:
        data = base64.b64decode(signature[len(_MARK) :], validate=True)
        seal = Seal(*_LAYOUT.unpack(data[:-4]))
    except (ValueError, struct.error):
        return None
    return seal if zlib.crc32(data[:-4]).to_bytes(4) == data[-4:] else None
