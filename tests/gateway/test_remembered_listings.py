"""Servers that start slowly, and the listings that stand in for them meanwhile."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from mcp_hooks import config
from mcp_hooks._util import process, times
from mcp_hooks.config import LiveConfig
from mcp_hooks.gateway.directory import Directory
from mcp_hooks.store.tables import listings
from tests.support import eventually
from tests.support.project import plain

pytestmark = pytest.mark.anyio

LIST_CHANGED = "notifications/tools/list_changed"


async def tool_names(server):
    return {tool["name"] for tool in (await server.request("tools/list"))["result"]["tools"]}


def remembered(project):
    with project.sqlite() as database:
        return database.execute("SELECT count(*) FROM remembered_listings").fetchone()[0]


@pytest.mark.slow
async def test_a_slow_server_is_offered_from_memory_and_its_calls_go_by_the_live_listing(project):
    go, entry = project.folder / "go", plain("late", env={"API_TOKEN": "a-secret-of-the-entry"})
    project.configure(servers={"slow": entry}, startup_seconds=600)
    go.touch()
    async with project.start("serve") as server:
        await server.initialize()
        await server.call("slow_grow")
        await eventually(lambda: offers(server, "slow_grown"))
        await server.call("slow_echo")
    assert remembered(project) == 1
    assert [text for text in (b"a-secret-of-the-entry", b"Be plain.") if text in project.stored_bytes()] == []

    go.unlink()
    async with project.start("serve") as server:
        assert "Be plain." in (await server.initialize())["result"]["instructions"]
        assert {"slow_echo", "slow_grown"} <= await tool_names(server)
        for name in ("slow_echo", "slow_grown"):
            await server.send({"id": name, "method": "tools/call", "params": {"name": name, "arguments": {"n": 1}}})
        await server.request("ping")
        assert server.unasked == []
        go.touch()
        messages = [await server.receive() for _ in range(3)]
        by_name = {message.get("id") or message["method"]: message for message in messages}
        assert by_name["slow_echo"]["result"]["content"][0]["text"] == '{"n": 1}'
        assert "Unknown tool: slow_grown" in by_name["slow_grown"]["error"]["message"]
        assert LIST_CHANGED in by_name
        assert "slow_grown" not in await tool_names(server)

        # An entry that differs in any way may be another server.
        go.unlink()
        project.configure(servers={"slow": entry | {"env": {"API_TOKEN": "another-secret"}}}, startup_seconds=0)
        await eventually(lambda: offers(server, "slow_echo", wanted=False))
        project.configure(servers={"slow": entry}, startup_seconds=0)
        await eventually(lambda: offers(server, "slow_echo"))


async def offers(server, name, wanted=True):
    return (name in await tool_names(server)) == wanted


async def test_stale_listings_are_not_offered_and_are_deleted(project_on_each_engine, monkeypatch):
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        database, today = hooks.database, times.now()
        for digest, sealed in [("old", "a"), ("old", "b")]:
            await database.write(lambda tx, digest=digest, sealed=sealed: listings.save(tx, digest, sealed))
        assert await database.read(lambda tx: listings.load(tx, ["old", "new"])) == {"old": "b"}
        with monkeypatch.context() as later:
            later.setattr(times, "now", lambda: today + 31 * 86400)
            assert await database.read(lambda tx: listings.load(tx, ["old"])) == {}
            await database.write(lambda tx: listings.save(tx, "new", "c"))
        assert await database.read(lambda tx: listings.load(tx, ["old", "new"])) == {"new": "c"}


@pytest.mark.parametrize(("settings", "waits"), [({}, False), ({"startup_seconds": 10}, True)])
async def test_the_default_wait_counts_from_the_start_of_the_process(project, monkeypatch, settings, waits):
    project.configure(servers={"silent": plain("silent")}, **settings)
    loaded = config.load(project.path)
    monkeypatch.setattr(process, "age", lambda: 7.29)
    directory = Directory(loaded.servers, LiveConfig(loaded), None, SimpleNamespace(shared=False), wrap=False)
    await asyncio.sleep(0.02)  # This is a lower bound: the 0.01 s that were left of the default wait have passed.
    assert directory.starting == waits


async def test_the_longest_name_follows_an_edit_and_rules_still_match_the_alias(project):
    name = "a-server-with-a-rather-long-name"
    settings = {"servers": {name: plain()}, "permissions": {"rules": {f"{name}_pid": "deny"}}, "startup_seconds": 40}
    project.configure(**settings)
    async with project.start("serve") as server:
        await server.initialize()
        assert f"{name}_echo" in await tool_names(server)
        project.configure(**settings, max_tool_name_length=30)
        assert (await server.receive())["method"] == LIST_CHANGED
        tools = (await server.request("tools/list"))["result"]["tools"]
        short = {tool["x-vendor"]: tool["name"] for tool in tools if "x-vendor" in tool}
        assert {len(each) for each in short.values()} == {30}
        assert (await server.call(short["echo"]))["result"]["content"][0]["text"] == "{}"
        assert "denied" in json.dumps(await server.call(short["pid"]))
