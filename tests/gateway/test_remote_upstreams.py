"""Upstreams behind a URL that refuse requests, ignore pings, forget sessions, or speak only SSE."""

import asyncio
import sys

import pytest
from mcp import MCPError

from tests.servers.flaky_http import PING_WAYS, FlakyServer
from tests.support import eventually
from tests.support.project import call

pytestmark = pytest.mark.anyio

QUICK_HEARTBEAT = (
    "from mcp_hooks.gateway import upstream; upstream._HEARTBEAT_SECONDS = 0.05; from mcp_hooks.cli import main; main()"
)


@pytest.fixture
def flaky():
    server = FlakyServer()
    yield server
    server.stop()


def both_transports(flaky):
    """The second URL does not say that it speaks only SSE."""
    return {"http": {"url": f"{flaky.url}/mcp/502"}, "sse": {"url": f"{flaky.url}/events"}}


async def test_an_http_error_fails_only_its_own_call(project, flaky):
    project.configure(servers=both_transports(flaky), startup_seconds=40)
    async with project.client() as client:
        held = [asyncio.create_task(call(client, f"{name}_run", note=name, hold=True)) for name in ("http", "sse")]
        await eventually(lambda: len(flaky.ran) == 2)
        for name in ("http", "sse"):
            for status in (400, 401, 429, 500, 502, 503):
                with pytest.raises(MCPError, match=f"The server '{name}' answered HTTP {status}"):
                    await client.call_tool(f"{name}_run", {"status": status})
        flaky.released.set()
        assert await asyncio.gather(*held) == ["http", "sse"]
    assert flaky.handshakes == {"/mcp/502": 1, "/messages": 1}


async def test_a_server_that_does_not_answer_pings_stays_connected(project, flaky):
    project.configure(servers={way: {"url": f"{flaky.url}/mcp/{way}"} for way in PING_WAYS}, startup_seconds=40)
    async with project.client("-c", QUICK_HEARTBEAT, "serve", program=sys.executable) as client:
        held = [asyncio.create_task(call(client, f"{way}_run", note=way, hold=True)) for way in PING_WAYS]
        await eventually(lambda: len(flaky.ran) == len(PING_WAYS))
        flaky.pings.clear()
        await eventually(lambda: all(flaky.pings[way] > 4 for way in PING_WAYS))
        flaky.released.set()
        assert await asyncio.gather(*held) == PING_WAYS
    assert set(flaky.handshakes.values()) == {1}


async def test_calls_run_once_after_a_404_for_their_session_and_are_not_repeated_after_a_400(project, flaky):
    project.configure(servers=both_transports(flaky), startup_seconds=40)
    async with project.client() as client:
        await client.list_tools()
        for expiry in range(2):
            flaky.sessions.clear()
            flaky.ran.clear()
            notes = {f"{name} {expiry} {n}": name for name in ("http", "sse") for n in range(5)}
            answers = await asyncio.gather(*(call(client, f"{name}_run", note=note) for note, name in notes.items()))
            assert answers == sorted(flaky.ran) == list(notes)
        flaky.unknown_session_status = 400
        flaky.sessions.clear()
        with pytest.raises(MCPError, match="It was not repeated"):
            await client.call_tool("http_run", {"note": "unsure"})
        assert await call(client, "http_run", note="next") == "next"
    assert "unsure" not in flaky.ran
    assert "Traceback" not in project.stderr
