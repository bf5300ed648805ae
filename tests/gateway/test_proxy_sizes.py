"""Large messages pass whole. One over the limit gets an error that names the limit, and the next call works."""

import json
import re

import pytest
from mcp import MCPError

from tests.servers import fixtures_on_http
from tests.support.project import call, plain

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

WHOLE, TOO_MUCH = (70_000, 11_000_000), 33 << 20


async def test_on_stdio(project):
    project.configure(servers={"p": plain()})
    async with project.start("serve") as server:
        await server.initialize()
        pid = await server.call("p_pid")
        for size in WHOLE:
            assert (await server.call("p_size", bytes=size))["result"]["content"][0]["text"] == "x" * size
            echoed = (await server.call("p_echo", text="y" * size))["result"]["content"][0]["text"]
            assert json.loads(echoed) == {"text": "y" * size}
        for tool, arguments in [("p_size", {"bytes": TOO_MUCH}), ("p_echo", {"text": "y" * TOO_MUCH})]:
            assert "limit of 32 MiB" in (await server.call(tool, **arguments))["error"]["message"]
            assert (await server.call("p_pid"))["result"] == pid["result"]


async def test_from_a_client_over_http(project):
    project.configure(servers={"p": plain()})
    async with project.http() as server:
        for era in ("legacy", "modern"):
            async with server.client(era=era) as client:
                for size in WHOLE:
                    assert json.loads(await call(client, "p_echo", text="y" * size)) == {"text": "y" * size}
                for tool, arguments in [("p_size", {"bytes": TOO_MUCH}), ("p_echo", {"text": "y" * TOO_MUCH})]:
                    with pytest.raises(MCPError, match="limit of 32 MiB"):
                        await client.call_tool(tool, arguments)
                    assert await call(client, "p_size", bytes=1) == "x"


async def test_from_a_remote_upstream(project):
    async with fixtures_on_http(project, "test") as remote:
        servers = {era: {"url": f"{remote.url}/test/mcp", "protocol": era} for era in ("legacy", "modern")}
        project.configure(servers=servers | {"sse": {"url": f"{remote.url}/test/sse"}}, startup_seconds=40)
        async with project.start("serve") as server:
            await server.initialize()
            for tool in ("legacy_size", "modern_size", "sse_size"):
                for size in WHOLE:
                    assert (await server.call(tool, bytes=size))["result"]["content"][0]["text"] == "x" * size + "0"
                error = (await server.call(tool, bytes=TOO_MUCH))["error"]
                assert re.search(f"limit of 32 MiB|exceeded the {32 << 20} byte limit", error["message"])
                assert (await server.call(tool, text="y" * 70_000))["result"]["content"][0]["text"] == "70000"
