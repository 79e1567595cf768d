"""A real MCP server: over stdio, or over HTTP on the listening socket whose number it is given."""

import os
import socket
import sys

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")


@server.tool(name="sums.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def read_file() -> str:
    return os.environ.get("OPENAI_API_KEY", "no key")


@server.tool()
def refuse() -> str:
    raise ToolError("Not today")


@server.tool()
def picture() -> Image:
    return Image(data=b"x", format="png")


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
