"""What goes back to the SDK: a reply, a stream or an error, each as if the API had sent it."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from typing import Any

import httpx2
from anthropic import APIRequest

from longwatch.engine.effects import Discarded
from longwatch.engine.setup import Stopped
from longwatch.middleware.exchange import Answer
from longwatch.middleware.relay import Frames, Relay, encode, frame
from longwatch.middleware.upstream import Upstream

_ERRORS = {
    "rate_limited": (429, "rate_limit_error"),
    "overloaded": (529, "overloaded_error"),
    **dict.fromkeys(("server_error", "broken_reply", "stalled", "connection"), (500, "api_error")),
}
_OF_THE_OLD_BODY = {"content-length", "content-encoding", "transfer-encoding"}


def _error(reason: str, message: str) -> tuple[int, dict[str, Any]]:
    status, kind = _ERRORS.get(reason, (400, "invalid_request_error"))
    return status, {"type": "error", "error": {"type": kind, "message": message}}


def reply(upstream: Upstream, **body: Any) -> Any:
    last, request = upstream.last, upstream.request
    headers = {name: value for name, value in last.headers.items() if name not in _OF_THE_OLD_BODY}
    headers["content-type"] = "text/event-stream" if request.stream else "application/json"
    raw = httpx2.Response(200, headers=headers, request=last.http_request, **body)
    # The SDK offers no public way to give a response a new body; its own middleware does the same.
    return type(last)(
        raw=raw,
        cast_to=request.cast_to,
        client=last._client,
        stream=request.stream,
        stream_cls=request.stream_cls,
        options=request.options,
        retries_taken=request.retries_taken,
    )


def answer(upstream: Upstream, found: Answer) -> Any:
    return reply(upstream, content=encode(found.message))


def failure(upstream: Upstream, stopped: Stopped, now: float) -> httpx2.Response:
    """The API's own error where there is one. The retries have been made, so the SDK is told to make none."""
    response: httpx2.Response | None = upstream.last.http_response if upstream.last else None
    if response is None or response.is_success:
        status, body = _error(stopped.failure.reason, stopped.failure.message)
        response = httpx2.Response(status, json=body, request=httpx2.Request("POST", upstream.request.url))
        if stopped.failure.retry_at:
            response.headers["retry-after"] = str(math.ceil(max(0.0, stopped.failure.retry_at - now)))
    if response.status_code != 401:  # the SDK may have fresh credentials to try
        response.headers["x-should-retry"] = "false"
    return response


def thread_not_found(request: APIRequest) -> httpx2.Response:
    """As when a thread expires, on which the SDK's helpers send the whole history."""
    message = "Longwatch cannot continue this thread. Send the whole history as a new one."
    error = {"type": "not_found_error", "message": message, "details": {"error_code": "thread_not_found"}}
    return httpx2.Response(404, json={"type": "error", "error": error}, request=httpx2.Request("POST", request.url))


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """The caller's stream. It ends in `message_stop` or in an error event, which the SDK raises."""

    def __init__(
        self, relay: Relay, first: object, rest: Generator[object, None, None] | AsyncGenerator[object, None]
    ) -> None:
        self._relay, self._first, self._rest = relay, first, rest
        self._ended = False

    def _bytes(self, item: object) -> bytes:
        if isinstance(item, Frames):
            return item.data
        if isinstance(item, Discarded) and not self._relay.attempt_shown:
            return b""
        self._ended = True
        if isinstance(item, Answer):
            return self._relay.close(item.message).data
        if isinstance(item, Stopped):
            return frame(_error(item.failure.reason, item.failure.message)[1])
        reason = item.reason if isinstance(item, Discarded) else "broken_reply"
        return frame(_error(reason, f"The stream broke before the reply was complete ({reason}).")[1])

    def __iter__(self) -> Iterator[bytes]:
        assert isinstance(self._rest, Generator)
        item = self._first
        try:
            while True:
                data = self._bytes(item)
                if self._ended:
                    self.close()  # before the caller, seeing the end, sends its next request
                yield data
                if self._ended:
                    return
                try:
                    item = next(self._rest, None)
                except Stopped as stopped:
                    item = stopped
        finally:
            self.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self._rest, AsyncGenerator)
        item = self._first
        try:
            while True:
                data = self._bytes(item)
                if self._ended:
                    await self.aclose()
                yield data
                if self._ended:
                    return
                try:
                    item = await anext(self._rest, None)
                except Stopped as stopped:
                    item = stopped
        finally:
            await self.aclose()

    def close(self) -> None:
        if isinstance(self._rest, Generator):
            self._rest.close()

    async def aclose(self) -> None:
        if isinstance(self._rest, AsyncGenerator):
            await self._rest.aclose()
