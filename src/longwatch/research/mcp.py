"""Tools from an MCP server.

The connection lives on a thread of its own, so sync agents and any number of event loops can share it.
"""

import asyncio
import atexit
import contextlib
import functools
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Self

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal

from longwatch.agent.extension import Attached, Extension, Host
from longwatch.errors import ConfigError, missing_extra
from longwatch.text import from_json, inert, map_strings, to_json
from longwatch.tools.errors import ToolError
from longwatch.tools.results import holds_blocks
from longwatch.tools.schema import Arguments
from longwatch.tools.tool import Call, Tool, check_options

_KEY = "longwatch/idempotency-key"


class McpToolFailed(Exception):
    """Not a `ToolError`, which would promise that nothing was done."""


class Mcp(Extension):
    """Connects at once. Put it in an agent's `tools`, and close it after the agent. See docs/mcp.md."""

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        only: Sequence[str] | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        prefix: str = "",
        trust_hints: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        connect_seconds: float = 30.0,
    ) -> None:
        try:
            import mcp  # noqa: F401
        except ImportError as error:
            raise missing_extra("lw.Mcp", "mcp") from error
        is_url = isinstance(server, str) and server.startswith(("http://", "https://"))
        if not (is_url or (isinstance(server, list | tuple) and server)):
            raise ConfigError("An MCP server is an http(s) URL, or a command as a list such as ['python', 'app.py'].")
        if (env or cwd) if is_url else headers:
            raise ConfigError("env and cwd are for a command, and headers are for a URL.")
        if isinstance(only, str):
            raise ConfigError(f"only takes a list, such as [{only!r}].")
        # The rest of a URL or command may hold a credential.
        self._name = httpx2.URL(server).host if isinstance(server, str) else os.fspath(server[0])
        self._pid: int | None = os.getpid()
        with contextlib.ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.callback(self._portal.call, self._portal.stop, True)  # or a call that hangs would block closing
            try:
                connection = self._portal.wrap_async_context_manager(
                    _connect(server, env, cwd, headers, connect_seconds)
                )
                self._client, listed = connection.__enter__()
            except Exception as error:
                raise ConfigError(f"Cannot connect to the MCP server {self._name}: {_cause(error)}") from None
            stack.callback(_disconnect, connection)
            self.tools = self._choose({tool.name: tool for tool in listed}, only, options or {}, prefix, trust_hints)
            self._stack = stack.pop_all()
        atexit.register(self.close)

    def attach(self, host: Host) -> Attached:
        return Attached(tools=self.tools)

    def close(self) -> None:
        """End the connection, and the server if it was started here."""
        if self._pid == os.getpid():
            self._pid = None
            atexit.unregister(self.close)
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _choose(
        self,
        listed: dict[str, Any],
        only: Sequence[str] | None,
        options: Mapping[str, Mapping[str, Any]],
        prefix: str,
        trust_hints: bool,
    ) -> list[Tool]:
        if unknown := {*(only or ()), *options} - listed.keys():  # a misspelt name would leave a tool without its gate
            raise ConfigError(f"The MCP server {self._name} has no tool {min(unknown)!r}. It has {sorted(listed)}.")
        tools = []
        for name in sorted(listed if only is None else set(only)):  # a steady order keeps the prompt cache
            remote, own = listed[name], dict(options.get(name, {}))
            check_options(name, own)
            defaults: dict[str, Any] = {
                "name": prefix + re.sub(r"[^A-Za-z0-9_-]", "_", name),
                "description": inert(remote.description or ""),
                "read_only": bool(trust_hints and remote.annotations and remote.annotations.read_only_hint),
            }
            settings = defaults | own
            run = functools.partial(self._call, name, settings)
            tools.append(Tool(input_schema=map_strings(remote.input_schema, inert), run=run, **settings))
        return tools

    async def _call(self, name: str, settings: dict[str, Any], arguments: Arguments, call: Call) -> Any:
        if self._pid != os.getpid():
            raise ToolError(f"The MCP connection to {self._name} is closed, or is another process's.", "internal")
        request = functools.partial(self._client.call_tool, name, arguments, meta={_KEY: call.key})
        result = await asyncio.wrap_future(self._portal.start_task_soon(request))
        blocks = [_block(item) for item in result.content]
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        if result.is_error:
            message = "\n".join(texts) or to_json(result.structured_content or "The server gave no reason.")
            raise ToolError(message) if settings["read_only"] else McpToolFailed(message)
        if len(texts) < len(blocks):
            return blocks
        if (data := _records(texts)) is not None:
            return data
        needs_fields = any(settings.get(option) for option in ("keep", "pin", "identity"))
        if result.structured_content is not None and (needs_fields or not texts):
            structured = to_json(result.structured_content)
            return _records([structured]) or structured
        return "\n".join(texts)


@contextlib.asynccontextmanager
async def _connect(
    server: str | Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
    headers: Mapping[str, str] | None,
    seconds: float,
) -> AsyncIterator[tuple[Any, list[Any]]]:
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    with anyio.fail_after(seconds) as deadline:
        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if isinstance(server, str):
                # Each tool has its own deadline for the answer.
                http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(seconds, read=None))
                await stack.enter_async_context(http)
                transport = streamable_http_client(server, http_client=http, keep_open_on_network_error=True)
            else:
                command, *args = (os.fspath(part) for part in server)
                transport = StdioServerParameters(
                    command=command, args=args, env=dict(env or {}), cwd=os.fspath(cwd) if cwd else None
                )
            client = await stack.enter_async_context(Client(transport))
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
            deadline.deadline = float("inf")
            yield client, tools


def _disconnect(connection: contextlib.AbstractContextManager[Any]) -> None:
    with contextlib.suppress(Exception):  # a connection that broke has already failed the calls that it affected
        connection.__exit__(None, None, None)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "it did not answer in time." if isinstance(error, TimeoutError) else f"{type(error).__name__}: {error}"


def _block(item: Any) -> dict[str, Any]:
    from anthropic.lib.tools.mcp import UnsupportedMCPValueError, mcp_content

    if isinstance(text := getattr(getattr(item, "resource", None), "text", None), str):
        return {"type": "text", "text": text}  # as a file it would escape trimming, and JSON would be refused
    if item.type == "resource_link":
        return {"type": "text", "text": f"Link: {item.name} {item.uri}"}
    try:
        return dict(mcp_content(item))
    except (UnsupportedMCPValueError, ValueError) as error:  # the tool has run, so the rest must not be lost
        return {"type": "text", "text": f"(Part of the result cannot be shown. {error})"}


def _records(texts: list[str]) -> Any:
    """JSON objects or arrays as data. Servers send a list as one text for each item."""
    try:
        values = [from_json(text) for text in texts]
    except (ValueError, RecursionError):
        return None
    if not values or not all(isinstance(value, dict | list) for value in values):
        return None
    data = values[0] if len(values) == 1 else values
    return None if holds_blocks(data) else data
