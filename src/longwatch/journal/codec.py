"""Events to stored bytes and back."""

import functools
import operator
import zlib

import msgspec

from longwatch.journal.events import Event, all_kinds

# Smaller payloads stay plain JSON: packing them would cost more time on each step than it saves space.
# Larger ones, unpacked, would leave up to half of each database page empty.
_PACK_ABOVE_BYTES = 1024
_BASE64 = b'"type":"base64"'

_decoder: "msgspec.json.Decoder[Event]" = msgspec.json.Decoder(functools.reduce(operator.or_, all_kinds()))


def kind_of(event: Event | type[Event]) -> str:
    return str(event.__struct_config__.tag)


def encode(event: Event) -> tuple[bytes, int]:
    """The stored bytes and their checksum."""
    data = msgspec.json.encode(event)
    if len(data) > _PACK_ABOVE_BYTES:
        # An encoded image has no repeats, and looking for them would take most of the time.
        packer = zlib.compressobj(1, strategy=zlib.Z_HUFFMAN_ONLY if _BASE64 in data else zlib.Z_DEFAULT_STRATEGY)
        data = packer.compress(data) + packer.flush()
    return data, zlib.crc32(data)


def decode(data: bytes, checksum: int) -> Event:
    """Raises ValueError, with the cause, for anything but an intact event."""
    if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
        raise ValueError("its checksum does not match")
    return _decoder.decode(data if data.startswith(b"{") else zlib.decompress(data))
