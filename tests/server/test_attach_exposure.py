"""Whether a host that uses attach may be reached from other machines, and what it then refuses."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
import uvicorn
from mcp import Client
from mcp.client.sse import sse_client
from mcp.server import MCPServer, Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.routing import Mount

import mcp_hooks
from tests.servers.witnessed import recorded
from tests.support import eventually
from tests.support.project import ERAS, ROOT, call

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def on_loopback(app):
    """Serve an ASGI app from this process, and give its URL."""
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(web.serve([listener]))
        try:
            await eventually(lambda: web.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            web.should_exit = True
            await serving


@asynccontextmanager
async def own_session_manager(project, era):
    mcp_hooks.attach(server := Server("host"), project.path)
    manager = StreamableHTTPSessionManager(server)
    app = Starlette(routes=[Mount("/", manager.handle_request)], lifespan=lambda app: manager.run())
    async with on_loopback(app) as url, Client(f"{url}/mcp", mode=ERAS[era]) as client:
        yield client


@asynccontextmanager
async def sse(project, era):
    mcp_hooks.attach(server := MCPServer("host", log_level=None), project.path)
    async with on_loopback(server.sse_app()) as url, Client(sse_client(f"{url}/sse"), mode=ERAS[era]) as client:
        yield client


@asynccontextmanager
async def own_streams(project, era):
    mcp_hooks.attach(server := Server("host"), project.path)

    @asynccontextmanager
    async def transport():
        to_server, from_client = anyio.create_memory_object_stream(1)
        to_client, from_server = anyio.create_memory_object_stream(1)
        with from_client, to_client, from_server:
            async with anyio.create_task_group() as group, to_server:
                group.start_soon(server.run, from_client, to_client, server.create_initialization_options())
                yield from_server, to_server

    async with Client(transport(), mode=ERAS[era]) as client:
        yield client


@asynccontextmanager
async def sdk_app(project, era):
    mcp_hooks.attach(server := MCPServer("host", log_level=None), project.path)
    async with on_loopback(server.streamable_http_app()) as url, Client(f"{url}/mcp", mode=ERAS[era]) as client:
        yield client


def in_process(project, era):
    mcp_hooks.attach(server := Server("host"), project.path)
    return Client(server, mode=ERAS[era])


def real_stdio(project, era):
    return project.client(
        str(ROOT / "tests/servers/low_level_host.py"), program=sys.executable, env=project.env, era=era
    )


async def session_start(project):
    async with project.hooks(deliver=False) as hooks:
        [start] = await recorded(hooks, "session_start")
    return start["data"]


POSSIBLY_EXPOSED = [
    (own_session_manager, "legacy"),
    (own_session_manager, "modern"),
    (sse, "legacy"),
    (own_streams, "legacy"),
    (own_streams, "modern"),
]


@pytest.mark.parametrize(("host", "era"), POSSIBLY_EXPOSED)
async def test_a_host_that_may_be_exposed_refuses_subscriptions_to_loopback(project, receiver, host, era):
    async with host(project, era) as client:
        answer = await client.call_tool("memory_subscribe", {"url": receiver.url})
    assert answer.is_error
    assert "allow_loopback" in answer.content[0].text


@pytest.mark.parametrize("host", [own_session_manager, sse, own_streams])
async def test_the_config_can_allow_loopback_on_a_host_that_may_be_exposed(project, receiver, host):
    project.configure(subscriptions={"allow_loopback": True})
    async with host(project, "legacy") as client:
        assert (await call(client, "memory_subscribe", url=receiver.url))["id"]


@pytest.mark.parametrize("host", [own_session_manager, sse, sdk_app])
async def test_a_host_on_http_says_so_in_session_start_and_gives_no_working_folder(project, host):
    async with host(project, "legacy") as client:
        await call(client, "memory_list_subscriptions")
    start = await session_start(project)
    assert (start["transport"], start.get("cwd")) == ("http", None)


@pytest.mark.parametrize("host", [in_process, sdk_app])
async def test_a_host_that_is_certainly_local_allows_subscriptions_to_loopback(project, receiver, host, era):
    async with host(project, era) as client:
        assert (await call(client, "memory_subscribe", url=receiver.url))["id"]


async def test_a_low_level_host_on_real_stdio_allows_subscriptions_to_loopback(project, receiver):
    async with real_stdio(project, "legacy") as client:
        assert (await call(client, "memory_subscribe", url=receiver.url))["id"]
    start = await session_start(project)
    assert (start["transport"], start["cwd"]) == ("stdio", str(project.folder))
