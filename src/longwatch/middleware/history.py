"""A caller's messages as alternating turns, and the hash of each prefix of them.

Frameworks hand a reply back in their own spelling: a string for a text block, null fields, a moved cache marker.
The hash ignores the spelling and nothing else.
"""

import hashlib
from typing import Any

import msgspec

from longwatch.context.prefix import unmarked
from longwatch.context.window import text_block
from longwatch.journal.events import Block
from longwatch.model.stops import THINKING_TYPES
from longwatch.text import clean, map_strings

_MOST_REMEMBERED = 200_000
_digests: dict[bytes, str] = {}  # by the hash of a turn as it was spelled, since every request repeats the last
_MOST_REQUESTS = 2_000
_requests: dict[bytes, list[str]] = {}  # the newest request of each conversation, likewise


class Unsupported(Exception):
    """The engine cannot model this request, so it goes to the API as it is."""


class Turn(msgspec.Struct, gc=False):  # each request makes one for every turn of its history
    role: str
    messages: list[dict[str, Any]] = []

    @property
    def blocks(self) -> list[Block]:
        contents = (message["content"] for message in self.messages if message["role"] == self.role)
        return [block for item in contents for block in ([text_block(item)] if isinstance(item, str) else item)]

    @property
    def system_messages(self) -> list[dict[str, Any]]:
        return [
            message | {"content": list(map(unmarked, content))}
            if isinstance(content := message.get("content"), list)
            else message
            for message in self.messages
            if message["role"] == "system"
        ]

    def digest(self) -> str:
        try:
            spelled = hashlib.sha256(msgspec.json.encode(self.messages)).digest()
        except UnicodeEncodeError:
            self.messages = map_strings(self.messages, clean)
            return self.digest()
        if (found := _digests.get(spelled)) is None:
            if len(_digests) >= _MOST_REMEMBERED:
                _digests.clear()
            if self.role == "assistant":
                found = reply_hashes(self.blocks)[0]
            else:
                found = _hash([list(map(_essence, self.blocks)), self.system_messages])
            _digests[spelled] = found
        return found


def read_turns(messages: list[dict[str, Any]]) -> list[Turn]:
    """The API joins neighbours of one role. A system message belongs to the user turn before it."""
    turns: list[Turn] = []
    last = None
    for message in messages:
        role = message["role"]
        if role == last or (role == "system" and last == "user"):
            turns[-1].messages.append(message)
        elif role in ("user", "assistant"):
            turns.append(Turn(last := role, [message]))
        else:
            raise Unsupported
        if len(turns) == 1 and role == "assistant" and _is_signed_summary(turns[0].blocks):
            turns.append(Turn(last := "user"))  # the model answers a summary, even if no user message follows it
    return turns


def _is_signed_summary(blocks: list[Block]) -> bool:
    return len(blocks) == 1 and blocks[0]["type"] == "compaction" and bool(blocks[0].get("signature"))


def prefix_hashes(root: str, turns: list[Turn], messages: list[dict[str, Any]]) -> list[str]:
    """One for each user turn. A request is usually the last one plus two messages, and then reuses its hashes."""
    try:
        spelled = hashlib.sha256(root.encode() + b"[")
        spelled.update(memoryview(msgspec.json.encode(messages[:-2]))[1:-1])
        hashes = _requests.pop(spelled.digest(), [])[:-1]  # its last turn may have grown since
        spelled.update(b"," * (len(messages) > 2) + msgspec.json.encode(messages[-2:])[1:-1])
    except UnicodeEncodeError:
        return prefix_hashes(root, turns, map_strings(messages, clean))
    while hashes and not hashes[-1]:
        hashes.pop()
    chain = hashes[-1] if hashes else root
    for turn in turns[len(hashes) :]:
        chain = extended(chain, turn.digest())
        hashes.append(chain if turn.role == "user" else "")
    if len(_requests) >= _MOST_REQUESTS:
        _requests.clear()
    _requests[spelled.digest()] = hashes
    return hashes


def extended(prefix_hash: str, turn_digest: str) -> str:
    """A chain, so that a thread's new turns come to the same hashes as its whole history would."""
    return hashlib.sha256((prefix_hash + turn_digest).encode()).hexdigest()[:32]


def reply_hashes(blocks: list[Block]) -> tuple[str, str]:
    """With its thinking, and without."""
    text = "".join("".join(block["text"].split()) for block in blocks if block["type"] == "text")
    calls = [[block.get(name) for name in ("id", "name", "input")] for block in blocks if block["type"] == "tool_use"]
    thinking = [block.get("signature") or block.get("data") for block in blocks if block["type"] in THINKING_TYPES]
    # What a server tool returned is spelled in too many ways to compare, but its call's id is unique to the reply.
    rest = [
        [block["type"], block.get("id") or block.get("tool_use_id") or _essence(block)]
        for block in blocks
        if block["type"] not in ("text", "tool_use", *THINKING_TYPES)
    ]
    return _hash([text, calls, rest, thinking]), _hash([text, calls, rest])


def _essence(block: Block) -> Block:
    kept = {name: value for name, value in block.items() if name != "cache_control" and value not in (None, False)}
    if block["type"] == "tool_result" and (content := kept.get("content")) is not None:
        kept["content"] = list(map(_essence, [text_block(content)] if isinstance(content, str) else content))
    return kept


def _hash(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(map_strings(value, clean), order="sorted")).hexdigest()[:32]


def check_pairs(turns: list[Turn]) -> None:
    """Each call has one result in the turn after it. The API explains any other history better than we could."""
    waiting: list[str] | None = None  # unknown before the first reply in this slice
    for turn in turns:
        blocks = turn.blocks
        if turn.role == "assistant":
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            continue
        results = [block for block in blocks if block["type"] == "tool_result"]
        if any(result.get("status") for result in results):  # async tools answer a call more than once
            raise Unsupported
        if waiting is not None and sorted(waiting) != sorted(result["tool_use_id"] for result in results):
            raise Unsupported
