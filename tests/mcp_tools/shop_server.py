"""A real MCP server: over stdio, or over HTTP on the listening socket whose descriptor is given."""

import os
import socket
import sys

import uvicorn
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")
paid = []


@server.tool()
def order(order_id: str) -> dict:
    return {"id": order_id, "status": "shipped", "warehouse": "W4"}


@server.tool()
def refund(order_id: str, amount: int) -> str:
    paid.append(order_id)
    return f"Payment {paid.count(order_id)}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def broken() -> str:
    raise RuntimeError("down")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def die() -> str:
    os._exit(1)


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
