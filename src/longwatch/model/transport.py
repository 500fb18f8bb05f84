"""One HTTP attempt through the user's SDK client."""

import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any

import anthropic
import httpx2
import msgspec

from longwatch.model.faults import BrokenReply
from longwatch.model.stream import Accumulator, TextDelta, ThinkingDelta

Client = Any
"""Any of the SDK's clients. They share no public base class."""

MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"


@dataclass
class Http:
    """A request to make. The driver leaves the response in `result`, or raises."""

    path: str
    body: bytes | None = None
    betas: list[str] = field(default_factory=list)
    stream: Accumulator | None = None
    silence_seconds: float | None = None
    shows_deltas: bool = False
    result: Any = None


@dataclass(frozen=True)
class Platform:
    endpoint: str = ""
    max_request_bytes: int = 128_000_000
    compaction: bool = True
    models_api: bool = True


def bedrock(endpoint: str) -> Platform:
    return Platform(endpoint, 20_000_000, compaction=False, models_api=False)


def platform_of(client: Client) -> Platform:
    endpoint = str(client.base_url.copy_with(userinfo=b""))
    if isinstance(client, anthropic.AnthropicBedrock | anthropic.AsyncAnthropicBedrock):
        return bedrock(endpoint)
    if isinstance(client, anthropic.AnthropicVertex | anthropic.AsyncAnthropicVertex):
        return Platform(endpoint, 30_000_000, models_api=False)
    # Foundry's and Mantle's clients have no Models API, and so no batches either.
    return Platform(endpoint, models_api=getattr(client, "models", None) is not None)


def is_async(client: Client) -> bool:
    return hasattr(client, "__aenter__")


def _own_betas(client: Client) -> list[str]:
    """A request's header replaces the client's default one."""
    headers = getattr(client, "default_headers", {})
    values = (value for name, value in headers.items() if name.lower() == "anthropic-beta")
    return [beta for value in values if isinstance(value, str) for beta in value.replace(",", " ").split()]


def _renews_tokens(client: Client) -> bool:
    """Such a client drops a token that gets a 401, and relies on the SDK's retry, which is off, to send a new one."""
    return getattr(client, "_token_cache", None) is not None


def _start(client: Client, http: Http, stream_type: type) -> Any:
    options: dict[str, Any] = {"max_retries": 0}
    if http.betas:
        options["headers"] = {"anthropic-beta": ",".join(dict.fromkeys([*_own_betas(client), *http.betas]))}
    if http.silence_seconds:
        own = httpx2.Timeout(client.timeout)
        read = min(own.read or http.silence_seconds, http.silence_seconds)
        options["timeout"] = httpx2.Timeout(connect=own.connect, read=read, write=own.write, pool=own.pool)
    if http.body is None:
        return client.get(http.path, cast_to=object, options=options)
    url = http.path + ("?beta=true" if http.betas else "")
    # Ready bytes skip the SDK's walk over the whole history. Cloud clients and middleware need to see the body.
    if type(client) in (anthropic.Anthropic, anthropic.AsyncAnthropic) and not client.middleware:
        arguments: dict[str, Any] = {"content": http.body}
        # The SDK parses a whole URL once, and a path three times.
        url = str(client.base_url).partition("#")[0].removesuffix("/") + url
    else:
        arguments = {"body": msgspec.json.decode(http.body)}
    if http.stream:
        arguments |= {"stream": True, "stream_cls": stream_type}
    return client.post(url, cast_to=object, options=options, **arguments)


_UNREADABLE = (json.JSONDecodeError, UnicodeDecodeError)


def _ignored_stream(response: httpx2.Response) -> bool:
    """Some proxies and most hand-written mocks answer with one JSON body whatever was asked."""
    return bool(response.headers.get("content-type", "").startswith("application/json"))


def perform(client: Client, http: Http) -> Iterator[TextDelta | ThinkingDelta]:
    try:
        try:
            http.result = _start(client, http, anthropic.Stream[object])
        except anthropic.AuthenticationError:
            if not _renews_tokens(client):
                raise
            http.result = _start(client, http, anthropic.Stream[object])
        if http.stream:
            with http.result as events:
                if _ignored_stream(events.response):
                    deltas = http.stream.add_whole(json.loads(events.response.read()))
                    yield from deltas if http.shows_deltas else ()
                else:
                    for event in events:
                        if (delta := http.stream.add(event)) and http.shows_deltas:
                            yield delta
            http.result = http.stream.finish()
    except _UNREADABLE as error:
        raise BrokenReply("The response is not JSON.") from error


async def aperform(client: Client, http: Http) -> AsyncIterator[TextDelta | ThinkingDelta]:
    try:
        try:
            http.result = await _start(client, http, anthropic.AsyncStream[object])
        except anthropic.AuthenticationError:
            if not _renews_tokens(client):
                raise
            http.result = await _start(client, http, anthropic.AsyncStream[object])
        if http.stream:
            async with http.result as events:
                if _ignored_stream(events.response):
                    deltas = http.stream.add_whole(json.loads(await events.response.aread()))
                    for text in deltas if http.shows_deltas else ():
                        yield text
                else:
                    async for event in events:
                        if (delta := http.stream.add(event)) and http.shows_deltas:
                            yield delta
            http.result = http.stream.finish()
    except _UNREADABLE as error:
        raise BrokenReply("The response is not JSON.") from error
