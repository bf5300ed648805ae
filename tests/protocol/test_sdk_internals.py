"""The SDK's private parts that we use. If one of these fails after an upgrade, mend protocol/sdk_internals.py."""

import inspect
import re
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.server import MCPServer, Server, _malformed, _streamable_http_modern, streamable_http
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import ToolAnnotations

from mcp_hooks.protocol import sdk_internals
from tests.support.handshake import INITIALIZE
from tests.support.project import ERAS

pytestmark = pytest.mark.anyio

ON_STDIO = """
import anyio
from mcp.server.stdio import stdio_server
from mcp_hooks.protocol.sdk_internals import lifespan_starter

async def main():
    before = lifespan_starter().owns_stdio
    async with stdio_server() as (read, write), write:
        during = lifespan_starter().owns_stdio
    print(before, during)

anyio.run(main)
"""


def noting_its_starters():
    starters = []

    @asynccontextmanager
    async def lifespan(server):
        starters.append(sdk_internals.lifespan_starter())
        yield {}

    return Server("test", lifespan=lifespan), starters


async def test_a_request_has_a_raw_channel_and_a_connection_that_reports_its_end():
    seen, logs, server = [], [], Server("test")

    async def middleware(ctx, call_next):
        if ctx.method == "ping":
            sdk_internals.connection_of(ctx).exit_stack.callback(seen.append, "ended")
            await sdk_internals.request_channel(ctx).notify("notifications/message", {"level": "info", "data": "raw"})
        return await call_next(ctx)

    async def on_log(params):
        logs.append(params.data)

    server.middleware.append(middleware)
    async with Client(server, mode="legacy", logging_callback=on_log) as client:
        await client.session.send_ping()
        assert seen == []
    assert (seen, logs) == (["ended"], ["raw"])


async def test_an_mcp_server_gives_its_low_level_server_and_one_tools_definition():
    server = MCPServer("test", log_level=None)
    server.add_tool(lambda n: n, "echo", description="Echo.", annotations=ToolAnnotations(read_only_hint=True))
    [listed] = await server.list_tools()
    assert isinstance(sdk_internals.low_level_server(server), Server)
    assert sdk_internals.tool_definition(server, "other") is None
    assert sdk_internals.tool_definition(server, "echo") == listed.model_dump(by_alias=True, exclude_none=True)


async def test_an_in_process_client_is_recognised_as_the_starter_of_a_lifespan(era):
    server, starters = noting_its_starters()
    async with Client(server, mode=ERAS[era]) as client:
        assert client.protocol_version
    assert starters == [(None, False, True, False)]


async def test_a_session_manager_is_recognised_as_the_starter_of_a_lifespan():
    server, starters = noting_its_starters()
    manager = StreamableHTTPSessionManager(server)
    async with manager.run():
        assert starters == [(manager, False, False, False)]


async def test_the_stdio_transport_is_recognised_while_it_runs(project):
    async with project.start("-c", ON_STDIO, program=sys.executable) as process:
        process.process.stdin.close()
        assert await process.line() == "False True\n"


def test_the_parts_of_the_http_transports_that_we_replace_still_exist():
    for module in (streamable_http, _streamable_http_modern, _malformed):
        assert set(re.findall(r"pydantic_core\.(\w+)", inspect.getsource(module))) == {"from_json"}
    for function, parameters in [
        (streamable_http.StreamableHTTPServerTransport._create_event_data, ["self", "event_message"]),
        (_streamable_http_modern._sse_event, ["msg"]),
        (_streamable_http_modern._write, ["msg", "scope", "receive", "send", "handler_error"]),
    ]:
        assert list(inspect.signature(function).parameters) == parameters


async def test_a_session_manager_tells_of_a_session_and_ends_it():
    manager = StreamableHTTPSessionManager(Server("test"), json_response=True)
    async with manager.run(), httpx2.AsyncClient(transport=httpx2.ASGITransport(manager.handle_request)) as http:
        session = (await http.post("http://127.0.0.1/", json=INITIALIZE)).headers["mcp-session-id"]
        assert sdk_internals.has_session(manager, session)
        await sdk_internals.end_session(manager, session)
        assert not sdk_internals.has_session(manager, session)
