"""The plainest proxy that the SDK allows. It stores and sends nothing."""

import sys

import anyio
from mcp import Client, StdioServerParameters, stdio_server
from mcp.server import Server


async def main():
    child = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    async with Client(child, validate_tool_results=False, cache=None) as client:

        async def list_tools(ctx, params):
            return await client.list_tools()

        async def call_tool(ctx, params):
            return await client.call_tool(params.name, params.arguments)

        server = Server("plain", on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as (read, write):
            await server.run(read, write, server.create_initialization_options())


anyio.run(main)
