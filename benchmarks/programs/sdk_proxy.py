"""The plainest proxy that the SDK allows. It stores and sends nothing.

Usage: sdk_proxy.py COMMAND... [--port PORT]. With a port it serves Streamable HTTP, and otherwise stdio.
"""

import sys

import anyio
import uvicorn
from mcp import Client, StdioServerParameters, stdio_server
from mcp.server import Server


async def main():
    command, port = (sys.argv[1:-2], int(sys.argv[-1])) if sys.argv[-2] == "--port" else (sys.argv[1:], None)
    child = StdioServerParameters(command=command[0], args=command[1:])
    async with Client(child, validate_tool_results=False, cache=None) as client:

        async def list_tools(ctx, params):
            return await client.list_tools()

        async def call_tool(ctx, params):
            return await client.call_tool(params.name, params.arguments)

        server = Server("plain", on_list_tools=list_tools, on_call_tool=call_tool)
        if port:
            await uvicorn.Server(uvicorn.Config(server.streamable_http_app(), port=port, access_log=False)).serve()
        else:
            async with stdio_server() as (read, write):
                await server.run(read, write, server.create_initialization_options())


anyio.run(main)
