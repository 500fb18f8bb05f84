"""Claude Code session files: one block of a message a line, with subagents and bookkeeping in between."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from longwatch.audit.conversation import Conversation, Sent, as_time, as_usage
from longwatch.audit.messages import Message, as_message

_BOOKKEEPING = ("summary", "file-history-snapshot")
_MOST_OPEN = 64


def is_entry(data: dict[str, Any]) -> bool:
    marked = data.get("type") in _BOOKKEEPING or not data.keys().isdisjoint(("sessionId", "session_id", "parentUuid"))
    return isinstance(data.get("type"), str) and (marked or isinstance(data.get("message"), dict))


@dataclass
class _Thread:
    conversation: Conversation
    uuids: set[str] = field(default_factory=set)
    reply: Message | None = None
    reply_id: object = None


class ClaudeCode:
    def __init__(self, file: str, passed_over: Counter[str]) -> None:
        self._file, self._passed_over = file, passed_over
        self._threads: dict[int, _Thread] = {}  # the main one is 0, and a subagent's is its first line

    def add(self, entry: dict[str, Any], line: int) -> Iterator[Conversation]:
        uuid, given = str(entry.get("uuid") or line), entry.get("message")
        key = self._key(entry, line)
        thread = self._threads.get(key)
        if entry["type"] not in ("user", "assistant") or (
            isinstance(given, dict) and given.get("model") == "<synthetic>"
        ):
            self._passed_over["Claude Code entries that are not part of a request"] += 1
            if thread:
                thread.uuids.add(uuid)
            return
        if thread and uuid in thread.uuids:
            self._passed_over["repeated Claude Code entries"] += 1
            return
        message = as_message(given, "message", line)
        assert isinstance(given, dict)
        usage, at = as_usage(given.get("usage")), as_time(entry.get("timestamp"))
        if thread and (entry.get("isCompactSummary") or entry.get("parentUuid", "") is None):
            yield self._threads.pop(key).conversation
        if key not in self._threads:
            if len(self._threads) > _MOST_OPEN:
                yield self._threads.pop(min(filter(None, self._threads))).conversation
            name = f"{entry.get('sessionId') or 'line'}-{line}{' (subagent)' if key else ''}"
            self._threads[key] = _Thread(Conversation(name, "claude_code", self._file, line))
        thread = self._threads[key]
        thread.uuids.add(uuid)
        conversation = thread.conversation
        if message.role != "assistant":
            conversation.append(message)
        elif thread.reply and given.get("id") and given["id"] == thread.reply_id:
            # Each block of a reply repeats its usage, and a result can come between two of its calls.
            thread.reply.blocks += message.blocks
            conversation.window.update(conversation.weigh(message))
            conversation.requests[-1].usage = usage or conversation.requests[-1].usage
        else:
            model = str(given["model"]) if given.get("model") else None
            conversation.requests.append(Sent(line, +conversation.window, model, usage, at))
            conversation.append(message)
            thread.reply, thread.reply_id = message, given.get("id")

    def close(self) -> Iterator[Conversation]:
        while self._threads:
            yield self._threads.pop(min(self._threads)).conversation

    def _key(self, entry: dict[str, Any], line: int) -> int:
        if not entry.get("isSidechain"):
            return 0
        parent = str(entry.get("parentUuid"))
        return next((key for key, thread in self._threads.items() if key and parent in thread.uuids), line)
