"""The messages in view, held as the bytes that are sent.

Each block is encoded and measured once, when it enters, so a request is a join and its size is a sum.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from longwatch.context import media
from longwatch.journal.events import Block
from longwatch.model.stops import THINKING_TYPES

BYTES_PER_TOKEN = 3.5  # only a first guess; usage corrects it

# A caller's system message must come between a user turn and the reply, so it is kept as a part of that turn.
SYSTEM_MESSAGE = "system_message"

Role = Literal["user", "assistant"]


class Part(Struct, array_like=True):
    wire: bytes
    type: str
    seq: int  # the event that it came from
    tokens: float  # a guess
    bound: int  # no tokenizer makes more tokens than there are bytes
    media: int = 0
    call_id: str = ""
    carried: bool = False  # part of a carry-over

    @classmethod
    def of(cls, block: Block, seq: int, carried: bool = False) -> "Part":
        wire = msgspec.json.encode(block)
        text_bytes, tokens, bound, items = len(wire), 0, 0, 0
        for item in media.media_in(block):
            size = media.size_of(item)
            text_bytes -= len(item["source"].get("data", ""))
            tokens, bound, items = tokens + size.tokens, bound + size.bound, items + size.items
        call_id = block["id"] if block["type"] == "tool_use" else ""
        guess = tokens + text_bytes / BYTES_PER_TOKEN
        return cls(wire, block["type"], seq, guess, bound + text_bytes, items, call_id, carried)

    @classmethod
    def of_system(cls, message: dict[str, object], seq: int) -> "Part":
        wire = msgspec.json.encode(message)
        return cls(wire, SYSTEM_MESSAGE, seq, len(wire) / BYTES_PER_TOKEN, len(wire))

    def block(self) -> Block:
        return msgspec.json.decode(self.wire, type=Block)


class Size(Struct, array_like=True):
    tokens: float = 0.0
    bound: int = 0
    bytes: int = 0
    media: int = 0
    carried: float = 0.0

    def add(self, parts: Iterable[Part]) -> "Size":
        for part in parts:
            self.tokens += part.tokens
            self.bound += part.bound
            self.bytes += len(part.wire) + 40  # with room for the message around it
            self.media += part.media
            self.carried += part.tokens * part.carried
        return self


class Message(Struct, array_like=True, dict=True):
    role: Role
    parts: list[Part]

    def __post_init__(self) -> None:
        self.size = Size().add(self.parts)
        self.wire = self.render([part.wire for part in self.parts])

    def render(self, blocks: list[bytes]) -> bytes:
        after = b""
        if self.role == "user" and any(part.type == SYSTEM_MESSAGE for part in self.parts):
            pairs = list(zip(self.parts, blocks, strict=True))
            blocks = [wire for part, wire in pairs if part.type != SYSTEM_MESSAGE]
            after = b"".join(b"," + wire for part, wire in pairs if part.type == SYSTEM_MESSAGE)
        return b'{"role":"%s","content":[%s]}%s' % (self.role.encode(), b",".join(blocks), after)


class Window(Struct, dict=True):
    """Roles alternate, but for a server's summary, which is a message of its own at the start."""

    messages: list[Message] = []

    def __post_init__(self) -> None:
        self.size = Size().add(self.parts())
        self.call_ids = {part.call_id for part in self.parts() if part.call_id}

    def parts(self) -> Iterator[Part]:
        return (part for message in self.messages for part in message.parts)

    def add(self, role: Role, parts: list[Part]) -> None:
        self.size.add(parts)
        self.call_ids.update(part.call_id for part in parts if part.call_id)
        if self.messages and self.messages[-1].role == role and (role == "user" or len(self.messages) > 1):
            parts = self.messages.pop().parts + parts
        self.messages.append(Message(role, parts))

    def cuts(self) -> list[int]:
        """Every place where the history can be cut: before a reply, so that each call keeps its result."""
        roles = [message.role for message in self.messages]
        return [n for n in range(1, len(roles)) if roles[n] == "assistant" and roles[n - 1] == "user"]

    @property
    def starts_with_summary(self) -> bool:
        return bool(self.messages) and any(part.type == "compaction" for part in self.messages[0].parts[:1])

    @property
    def summary_is_signed(self) -> bool:
        """On-demand compaction signs its block, and threshold compaction does not."""
        return self.starts_with_summary and self.messages[0].parts[0].block().get("signature") is not None

    def open_turn(self) -> Message | None:
        """The reply whose calls the newest message answers."""
        if len(self.messages) > 1 and self.messages[-1].parts[0].type == "tool_result":
            return self.messages[-2]
        return None

    def without_thinking(self, keep: Message | None) -> "Window":
        return Window(
            [
                message
                if message is keep
                else Message(message.role, [part for part in message.parts if part.type not in THINKING_TYPES])
                for message in self.messages
            ]
        )

    def without_media(self, seqs: set[int]) -> "Window":
        messages = []
        for message in self.messages:
            parts = list(message.parts)
            for seq in {part.seq for part in parts if part.media} & seqs if message.role == "user" else ():
                places = [n for n, part in enumerate(parts) if part.seq == seq]
                for n, block in zip(places, media.without_media([parts[n].block() for n in places], seq), strict=True):
                    parts[n] = Part.of(block, seq, parts[n].carried)
            messages.append(Message(message.role, parts))
        return Window(messages)

    def without_citations(self) -> "Window":
        """Citations count documents from the start of the request, so they are wrong once one has left."""

        def plain(part: Part) -> Part:
            return Part.of({"type": "text", "text": part.block()["text"]}, part.seq) if cites_by_index(part) else part

        return Window([Message(message.role, list(map(plain, message.parts))) for message in self.messages])


def cites_by_index(part: Part) -> bool:
    return part.type == "text" and (b'"document_index":' in part.wire or b'"search_result_index":' in part.wire)


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}
