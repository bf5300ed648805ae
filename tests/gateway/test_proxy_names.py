"""The names that upstreams' tools get, and server entries pasted from other programs."""

import json
import re

import pytest
from mcp_types import ListToolsRequest
from pydantic import TypeAdapter

from tests.servers import fixtures_on_http
from tests.support.project import call, plain

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_names_are_acceptable_distinct_and_stable_and_a_clash_is_reported(project):
    servers = {
        "my server": plain("odd-names"),
        "bare": plain("odd-names", prefix=""),
        "first": plain(prefix="same"),
        "second": plain(prefix="same"),
    }
    project.configure(servers=servers, startup_seconds=40)
    runs = []
    for era in ("legacy", "modern"):
        async with project.client(era=era) as client:
            tools = [(each["name"], each.get("x-vendor")) for each in await raw_tools(client)]
            runs.append(tools)
            odd = [(name, original) for name, original in tools if original and not name.startswith("same_")]
            assert [await call(client, name) for name, _ in odd] == [original for _, original in odd]
            assert len({await call(client, name) for name, original in tools if original == "pid"}) == 2
    names = [name for name, _ in tools]
    assert runs[0] == runs[1]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert (len(odd), len(set(names))) == (12, len(names))
    # The name that needed no change keeps it. The hashes are what rules and prompts have saved, so they must not move.
    assert {name: original for name, original in odd if original in ("a.b", "a_b")} == {
        "a_b": "a_b",
        "a_b_8d127491": "a.b",
        "my_server_a_b": "a_b",
        "my_server_a_b_4e9f6c02": "a.b",
    }
    assert dict(tools)["memory_subscribe"] is None
    assert "Server 'bare': 'memory_subscribe' clashes with 'memory_subscribe' of mcp-hooks" in project.stderr
    assert "Server 'second': 'echo' clashes with 'same_echo' of 'first', and is offered as" in project.stderr


async def raw_tools(client):
    """With the fields that the SDK's types drop."""
    return (await client.session.send_request(ListToolsRequest(), TypeAdapter(dict)))["tools"]


async def test_entries_pasted_from_other_programs_work_and_what_is_not_enforced_is_named(project):
    async with fixtures_on_http(project, "test") as remote:
        http, sse, headers = f"{remote.url}/test/mcp", f"{remote.url}/test/sse", {"X-Team": "${env:TEAM}"}
        remotes = {
            "claude": {"type": "http", "url": http, "headers": headers},
            "cursor": {"url": http, "headers": headers},
            "cline": {"type": "streamableHttp", "url": http, "headers": headers, "disabled": False},
            "vscode": {"type": "sse", "url": sse, "headers": headers},
            "evokore": {"transport": "http", "url": http, "headers": headers, "rateLimit": {"requestsPerMinute": 1}},
        }
        children = {"child": plain(type="stdio", alwaysAllow=["echo"]), "off": plain(disabled=True)}
        project.configure(mcpServers=remotes | children, startup_seconds=40)
        async with project.client(env={"TEAM": "blue"}) as client:
            for name in remotes:
                assert json.loads(await call(client, f"{name}_describe"))["team"] == "blue"
            prefixes = {tool.name.partition("_")[0] for tool in (await client.list_tools()).tools}
            uris = [each.uri for each in (await client.list_resources()).resources]
    assert prefixes & {"child", "off"} == {"child"}
    assert uris.count("test://static-text") == 1
    assert "rateLimit" not in project.stderr
    assert "Server 'child': 'alwaysAllow' is not enforced here" in project.stderr
    assert "Server 'cursor': 'test://static-text' clashes with 'test://static-text' of 'claude'" in project.stderr
