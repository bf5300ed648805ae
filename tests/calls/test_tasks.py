"""A call that asks to be run as a task."""

import sys

import pytest

from tests.support.project import ROOT

pytestmark = pytest.mark.anyio

MIRROR = [sys.executable, str(ROOT / "tests/servers/mirror.py")]


@pytest.mark.parametrize(("way", "key", "outcome"), [("wrap", "task", "unknown"), ("serve", "structuredContent", "ok")])
async def test_wrap_claims_no_success_for_a_handle_and_serve_runs_the_call_as_any_other(project, way, key, outcome):
    project.configure(servers={"m": {"command": MIRROR[0], "args": MIRROR[1:]}} if way == "serve" else {})
    arguments = ["--", *MIRROR] if way == "wrap" else []
    async with project.start(way, "--config", str(project.path), *arguments) as server:
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        call = {"name": "back" if way == "wrap" else "m_back", "arguments": {}, "task": {"ttl": 1000}}
        await server.send({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
        await server.receive()
        await server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        await server.send({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call})
        while (answer := await server.receive()).get("id") != 2:
            pass
    assert key in answer["result"]
    assert [each["outcome"] for each in await project.json("calls")] == [outcome]
