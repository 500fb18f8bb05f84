"""Binds each thinking block to the conversation that it was made in.

The conversation is reduced to a `head` (system prompt and tools) and a `chain` over all other content but thinking.
A signature records both, and also the thinking block before it. So the oldest, the newest or all thinking can be left
out, but not a block in the middle.

A signed compaction block records the chain of what it summarises and puts it back. That is why turns kept after it
stay valid if they directly follow that range, however many compactions have passed.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from .blocks import Block
from .codec import Json, digest, extend
from .errors import Invalid
from .memory import Memory
from .models import Model
from .parsing import Message
from .signatures import Seal, sign, signature_of, unseal, words

_TURN = {role: digest(role) for role in ("user", "assistant", "system")}
_BROKEN = digest("broken")
_COMPACTED = "compacted"


@dataclass
class Thread:
    """A position in a conversation."""

    head: int
    deferred: dict[str, int]
    chain: int = 0
    role: str = ""
    previous: int = 0

    def enter(self, role: str) -> None:
        if role != self.role:
            if role == "system" and self.role == _COMPACTED:
                self.chain = extend(self.chain, _BROKEN)
            self.chain = extend(self.chain, _TURN[role])
            self.role = role

    def add(self, block: Block) -> None:
        """Pass a block other than thinking."""
        if block.type == "compaction":
            self._compact(block)
            return
        if block.role != self.role:
            self.enter(block.role)
        self.chain = extend(self.chain, block.meaning)
        for name in block.references:  # A deferred tool counts from where it is first referred to.
            self.chain = extend(self.chain, self.deferred.get(name, 0))

    def _compact(self, block: Block) -> None:
        if block.data.get("content") is None:
            return
        seal = unseal(signature_of(block.data))
        continues = seal is not None and seal.bound and seal.head == self.head
        self.chain = seal.chain if seal and continues else block.meaning
        self.role, self.previous = _COMPACTED, 0

    def seal(self, block: Json, model: Model, serial: int) -> Json:
        maker = _maker(model.answers_as)
        return sign(
            block, Seal(words(block), self.head, self.chain, self.previous, maker, serial % 2**16, model.prefix_check)
        )


@lru_cache(maxsize=64)
def _maker(model: str) -> int:
    return zlib.crc32(model.encode())


def start_thread(system: Sequence[Block], tools: Sequence[Block]) -> Thread:
    head, deferred = 0, {}
    for block in (*tools, *system):
        if block.data.get("defer_loading"):
            deferred[block.data.get("name", "")] = block.meaning
        else:
            head = extend(head, block.meaning)
    return Thread(head, deferred)


def follow(
    thread: Thread, messages: Sequence[Message], start: tuple[int, int], model: Model, memory: Memory, *, drop: bool
) -> dict[tuple[int, int], str]:
    """Move `thread` to the end of the messages. Return the thinking that the model will not see, by place, with why."""
    first, skip = start
    maker = _maker(model.answers_as)
    dropped = {}
    for index in range(first, len(messages)):
        for place, block in enumerate(messages[index].blocks):
            if index == first and place < skip:
                continue
            if not block.is_thinking:
                thread.add(block)
                continue
            thread.enter("assistant")
            seal, identity, intact = _open(block)
            if seal is None and memory.trusts(block.meaning):
                continue
            if seal is None or not intact:
                raise Invalid(f"messages.{index}.content.{place}: {_altered(messages, index, block, seal)}")
            if seal.bound and model.prefix_check:
                same = seal.head == thread.head and seal.chain == thread.chain
                if not same or thread.previous not in (0, seal.previous):
                    if not drop:
                        raise Invalid(
                            f"messages.{index}.content.{place}: Invalid `signature` in `{block.type}` block. "
                            f"The block is bound to a different conversation. {_difference(seal, thread)}"
                        )
                    dropped[index, place] = "prefix_binding_mismatch"
                    continue
            elif seal.bound and seal.model != maker:
                dropped[index, place] = "model_binding_mismatch"
            thread.previous = identity
    return dropped


def _open(block: Block) -> tuple[Seal | None, int, bool]:
    if block.opened is None:
        seal = unseal(signature_of(block.data))
        block.opened = (seal, seal.identity, seal.content == words(block.data)) if seal else (None, 0, False)
    return block.opened


MODIFIED = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
    "These blocks must remain as they were in the original response."
)


def _altered(messages: Sequence[Message], index: int, block: Block, seal: Seal | None) -> str:
    latest = all(message.role != "assistant" for message in messages[index + 1 :])
    return MODIFIED if seal and latest else f"Invalid `signature` in `{block.type}` block"


def _difference(seal: Seal, thread: Thread) -> str:
    if seal.head != thread.head:
        return "The `system` prompt or `tools` differ."
    if seal.chain != thread.chain:
        return "Content before the block differs."
    return "Thinking before the block was removed or added."


def check_open_turn(messages: Sequence[Message], memory: Memory) -> None:
    """The turn whose calls are being answered must come back with the thinking that it was given."""
    end = len(messages)
    while end and messages[end - 1].role != "assistant":
        end -= 1
    begin = end
    while begin and messages[begin - 1].role == "assistant":
        begin -= 1
    turn = messages[begin:end]
    given = max((memory.thoughts.get(id, 0) for message in turn for id in message.calls), default=0)
    if given > sum(block.is_thinking for message in turn for block in message.blocks):
        raise Invalid(
            f"messages.{end - 1}.content.0: {MODIFIED} The turn's tool call is open; its thinking is missing."
        )
