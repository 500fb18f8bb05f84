"""Message threads: the server holds a conversation, and each request adds only its new messages."""

from dataclasses import dataclass

import msgspec

from .codec import Json
from .errors import Invalid
from .parsing import decode
from .routes import Call

_BETA = "message-threads-2026-08-12"
_IDLE_SECONDS = 300


@dataclass
class _Held:
    bulk: dict[str, msgspec.Raw]
    reply: Json
    at: float


class Threads:
    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}
        self._continued: set[str] = set()

    def expand(self, call: Call, now: float) -> None:
        """Put what the thread holds into the call, so that every other rule sees the whole conversation."""
        if (thread := call.parameters.get("thread")) is None or call.counting:
            return
        call.require_beta(_BETA, "thread")
        if thread["type"] == "create":
            return
        if thread["type"] != "continue":
            raise Invalid("thread.type: Input should be 'create' or 'continue'")
        if repeated := call.bulk.keys() & {"system", "tools"}:
            raise Invalid(f"{min(repeated)}: not permitted when continuing a thread")
        previous = thread["previous_message_id"]
        if previous in self._continued:
            raise Invalid(f"{previous} has already been continued.", code="thread_already_continued")
        if (held := self._held.get(previous)) is None or now - held.at >= _IDLE_SECONDS:
            raise Invalid(f"No thread was found for {previous}.", status=404, code="thread_not_found")
        messages = [*map(_unmarked, decode(held.bulk["messages"])), held.reply, *decode(call.bulk["messages"])]
        call.bulk = held.bulk | {"messages": msgspec.Raw(msgspec.json.encode(messages))}

    def hold(self, call: Call, message: Json, now: float) -> None:
        if (thread := call.parameters.get("thread")) is None:
            return
        if previous := thread.get("previous_message_id"):
            self._held.pop(previous, None)
            self._continued.add(previous)
        self._held[message["id"]] = _Held(call.bulk, {"role": "assistant", "content": message["content"]}, now)


def _unmarked(message: Json) -> Json:
    """A marker belongs to the request that carried it, or a long thread would pass the limit of four."""
    if isinstance(message.get("content"), list):
        for block in message["content"]:
            block.pop("cache_control", None)
    return message
