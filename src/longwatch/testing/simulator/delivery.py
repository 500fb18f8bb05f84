"""Lays a response out as bytes and pauses, broken where a fault says so."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .codec import Json, encode
from .errors import ERROR_TYPES, Invalid, error_body, error_type
from .generation import new_id
from .routes import Call
from .script import Fault
from .streams import aws_frame, events_of, parse_sse, sse_frame

PING_SECONDS = 0.02


@dataclass(frozen=True)
class Response:
    status: int | None  # With None, nothing is sent.
    headers: Mapping[str, str] = field(default_factory=dict)
    # Bytes to send and real seconds to wait, in order.
    steps: list[bytes | float] = field(default_factory=list)
    silence_first: float = 0
    hang_up: bool = False

    @property
    def data(self) -> bytes:
        return b"".join(step for step in self.steps if isinstance(step, bytes))


def json_response(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    request_id = new_id("req")
    if status != 200:
        body = {**body, "request_id": request_id}
    usual = {"content-type": "application/json", "request-id": request_id}
    return Response(status, {**usual, **(headers or {})}, [encode(body)])


def refusal(error: Invalid) -> Response:
    body = error_body(error_type(error.status), error.message, error.code)
    return json_response(body, error.status, {"x-should-retry": "false"})


def plain(body: Json, fault: Fault | None = None) -> Response:
    """A response that is not streamed."""
    return broken(json_response(body), fault)


def broken(whole: Response, fault: Fault | None) -> Response:
    if fault is None:
        return whole
    if fault.kind in ("status", "error_event"):
        status = fault.code
        if fault.kind == "error_event":
            status = next((code for code, name in ERROR_TYPES.items() if name == fault.type), 500)
        return json_response(error_body(fault.type, fault.message, fault.error_code), status, fault.headers)
    if fault.kind == "stall" and fault.pings:
        return Response(200, whole.headers, whole.steps, fault.seconds)
    if fault.kind in ("stall", "disconnect"):
        return Response(None, silence_first=fault.seconds, hang_up=True)
    data = whole.data
    return Response(200, whole.headers, [data[: len(data) // 2]], hang_up=fault.kind == "dropped")


def deliver(call: Call, message: Json, fault: Fault | None, cut_input: str | None, sse: str | None) -> Response:
    if not call.stream:
        return plain(message, fault)
    bedrock = call.platform == "bedrock"
    frame = aws_frame if bedrock else sse_frame
    headers = {
        "content-type": "application/vnd.amazon.eventstream" if bedrock else "text/event-stream; charset=utf-8",
        "request-id": new_id("req"),
    }
    if sse is not None and fault is None and not bedrock:
        return Response(200, headers, [sse.encode()])
    events = events_of(message, cut_input) if sse is None else parse_sse(sse)
    if fault is None:
        return Response(200, headers, [b"".join(map(frame, events))])
    # Break before the last delta: the client then holds half an answer, or half a call's arguments.
    split = max((place for place, event in enumerate(events) if event["type"] == "content_block_delta"), default=1)
    steps: list[bytes | float] = [b"".join(map(frame, events[:split]))]
    if fault.kind == "error_event":
        steps.append(frame(error_body(fault.type, fault.message)))
    elif fault.kind == "stall" and fault.pings:
        steps += [PING_SECONDS, frame({"type": "ping"})] * max(1, round(fault.seconds / PING_SECONDS))
        steps.append(b"".join(map(frame, events[split:])))
    elif fault.kind == "stall":
        steps.append(fault.seconds)
    return Response(200, headers, steps, hang_up=fault.kind in ("dropped", "stall") and not fault.pings)
