"""Compact JSON, and digests that are the same in every process."""

import hashlib
import json
from typing import Any

import msgspec

Json = dict[str, Any]

_MODULUS = 2**61 - 1


def encode(value: object, *, sort_keys: bool = False) -> bytes:
    try:
        return msgspec.json.encode(value, order="sorted" if sort_keys else None)
    except UnicodeEncodeError:  # A script may make the model say a lone surrogate.
        return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys).encode()


def digest(value: object) -> int:
    """Identify a JSON value, whatever its key order."""
    return int.from_bytes(hashlib.sha256(encode(value, sort_keys=True)).digest()[:8]) % _MODULUS


def extend(chain: int, link: int) -> int:
    """Identify a sequence of digests, given the sequence so far and the next one."""
    return (chain * 1_000_000_000_000_000_003 + link + 1) % _MODULUS
