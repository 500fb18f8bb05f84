"""The rest of the SDK's middleware chain, in the shape of a client, so that the engine's drivers can call it."""

import copy
from typing import Any

import anthropic
import httpx2
from anthropic import APIRequest

from longwatch.model.transport import MESSAGES

_BETA = "anthropic-beta"


class Upstream:
    def __init__(self, request: APIRequest, call_next: Any) -> None:
        self.request, self._call_next = request, call_next
        own = request.timeout
        self.timeout = anthropic.DEFAULT_TIMEOUT if isinstance(own, anthropic.NotGiven) else own
        self.last: Any = None  # the newest response to a message request, whatever its status
        self.error: Exception | None = None

    def _request(self, path: str, body: Any, options: dict[str, Any], stream_cls: Any) -> APIRequest:
        # Not request.copy, which deep-copies the caller's whole history only to replace it.
        sent = copy.copy(self.request.options)
        headers = {name: value for name, value in self.request.headers.items() if name.lower() != _BETA}
        betas = [value for name, value in self.request.headers.items() if name.lower() == _BETA and value]
        betas += [options["headers"][_BETA]] if "headers" in options else []
        if betas:
            headers[_BETA] = ",".join(dict.fromkeys(beta.strip() for beta in ",".join(map(str, betas)).split(",")))
        sent.headers, sent.json_data, sent.post_parser = headers, body, anthropic.not_given
        sent.extra_json = None  # the body has it already, and a summary or a count must be free to leave it out
        sent.method = "get" if body is None else "post"
        sent.url = self.request.url if _is_messages(path) else path
        sent.timeout = options.get("timeout", sent.timeout)
        if _is_messages(path):
            self.last = self.error = None
        return APIRequest(options=sent, cast_to=object, stream=bool(stream_cls), stream_cls=stream_cls)

    def _failed(self, path: str, error: anthropic.AnthropicError) -> Exception:
        if _is_messages(path):
            self.error = error
        elif not isinstance(error, anthropic.APIError):  # a cloud client without this endpoint
            return _status_error(httpx2.Response(404, request=httpx2.Request("GET", path)))
        return error

    def _received(self, path: str, response: Any) -> Any:
        if _is_messages(path):
            self.last = response
        if not response.http_response.is_success:
            raise _status_error(response.http_response)
        return response

    def post(self, path: str, *, options: dict[str, Any], body: Any = None, stream_cls: Any = None, **_: Any) -> Any:
        try:
            response = self._call_next(self._request(path, body, options, stream_cls))
        except anthropic.AnthropicError as error:
            raise self._failed(path, error) from error.__cause__
        if not (stream_cls and response.http_response.is_success):
            response.read()
        return self._received(path, response).parse()

    get = post


class AsyncUpstream(Upstream):
    async def __aenter__(self) -> None:
        """How the drivers tell an async client."""

    async def post(
        self, path: str, *, options: dict[str, Any], body: Any = None, stream_cls: Any = None, **_: Any
    ) -> Any:
        try:
            response = await self._call_next(self._request(path, body, options, stream_cls))
        except anthropic.AnthropicError as error:
            raise self._failed(path, error) from error.__cause__
        if not (stream_cls and response.http_response.is_success):
            await response.read()
        return await self._received(path, response).parse()

    get = post


def _is_messages(path: str) -> bool:
    return path.partition("?")[0] == MESSAGES


def _status_error(response: httpx2.Response) -> anthropic.APIStatusError:
    try:
        body = response.json()
    except ValueError:
        body = response.text
    return anthropic.APIStatusError(f"Error code: {response.status_code} - {body}", response=response, body=body)
