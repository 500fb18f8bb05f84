"""What a script can make the model, or the network, do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .codec import Json
from .errors import error_type
from .request import Request
from .streams import assemble

Endpoint = Literal[
    "messages",
    "count_tokens",
    "summary",
    "models",
    "batch_create",
    "batch_retrieve",
    "batch_list",
    "batch_cancel",
    "batch_results",
]


@dataclass(frozen=True)
class Reply:
    content: list[Json] = field(default_factory=list)
    # By default `tool_use` when the content has a call, else `end_turn`.
    stop_reason: str | None = None
    stop_details: Json | None = None
    # Replaces these fields of the computed usage.
    usage: Json | None = None
    model: str | None = None
    # Passes on the simulator's clock before the response begins.
    delay_seconds: float = 0
    # Whether a stop that can be resumed offers a token, when the request enables resumption.
    resumable: bool = True
    body: Json | None = field(default=None, repr=False)
    sse: str | None = field(default=None, repr=False)

    @classmethod
    def recorded(cls, body: Mapping[str, Any]) -> "Reply":
        """Play a recorded response body as it is, usage and signatures included."""
        return cls(body.get("content", []), body.get("stop_reason"), body=dict(body))

    @classmethod
    def recorded_stream(cls, sse: str | bytes) -> "Reply":
        """Play a recorded event stream as it is."""
        text = sse.decode() if isinstance(sse, bytes) else sse
        body = assemble(text)
        return cls(body.get("content", []), body.get("stop_reason"), body=body, sse=text)


def say(text: str, stop_reason: str = "end_turn", **options: Any) -> Reply:
    return Reply([{"type": "text", "text": text}] if text else [], stop_reason, **options)


def call(name: str, /, **arguments: Any) -> Reply:
    return calls((name, arguments))


def calls(*wanted: tuple[str, Mapping[str, Any]]) -> Reply:
    """Call several tools in one turn."""
    return Reply([{"type": "tool_use", "name": name, "input": dict(given)} for name, given in wanted], "tool_use")


@dataclass(frozen=True)
class Fault:
    """Build one with a class method. Those that take a reply strike part-way through it, after the 200."""

    kind: Literal["status", "disconnect", "stall", "error_event", "early_close", "dropped"]
    code: int = 200
    type: str = ""
    message: str = ""
    error_code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    reply: Reply | None = None
    seconds: float = 0
    pings: bool = False

    @classmethod
    def status(
        cls,
        code: int,
        type: str | None = None,
        message: str = "Simulated failure",
        error_code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> "Fault":
        return cls("status", code, type or error_type(code), message, error_code, headers or {})

    @classmethod
    def overloaded(cls) -> "Fault":
        return cls.status(529, message="Overloaded")

    @classmethod
    def rate_limited(cls, retry_after: float | None = 1) -> "Fault":
        headers = {} if retry_after is None else {"retry-after": f"{retry_after:g}"}
        return cls.status(429, message="This request would exceed your rate limit.", headers=headers)

    @classmethod
    def spend_cap(cls) -> "Fault":
        """A 429 that no wait will cure."""
        return cls.status(429, message="You have reached your spend limit.", error_code="enforced_spend_limit_reached")

    @classmethod
    def disconnect(cls) -> "Fault":
        """Close the connection without a response."""
        return cls("disconnect")

    @classmethod
    def lost_response(cls) -> "Fault":
        """Do what a request about a batch asks, then close the connection without a response."""
        return cls.stall("", seconds=0)

    @classmethod
    def stall(cls, reply: Reply | str, seconds: float = 60, pings: bool = False) -> "Fault":
        """Go silent for real seconds and then hang up; or, with `pings`, ping for that long and then finish."""
        return cls("stall", reply=as_reply(reply), seconds=seconds, pings=pings)

    @classmethod
    def error_event(cls, reply: Reply | str, type: str = "overloaded_error") -> "Fault":
        return cls("error_event", type=type, message="Simulated failure", reply=as_reply(reply))

    @classmethod
    def early_close(cls, reply: Reply | str) -> "Fault":
        """End the response cleanly, without `message_stop`."""
        return cls("early_close", reply=as_reply(reply))

    @classmethod
    def dropped(cls, reply: Reply | str) -> "Fault":
        """Lose the connection."""
        return cls("dropped", reply=as_reply(reply))


def as_reply(reply: Reply | str) -> Reply:
    return say(reply) if isinstance(reply, str) else reply


Responder = Callable[[Request], Reply | Fault | str]
Turn = Reply | Fault | str | Responder
