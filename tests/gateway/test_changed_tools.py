"""A tool whose definition changes is reported, and can be withheld until the operator accepts it."""

import asyncio
import json
import sys

import pytest
from mcp import MCPError

from mcp_hooks._util.errors import HooksError
from tests.support import eventually
from tests.support.project import ROOT, call, command_line, refusal, webhook

pytestmark = pytest.mark.anyio

SERVER = {"command": sys.executable, "args": ["-S", str(ROOT / "tests/servers/changing.py")]}
HIDE = {"on_tool_change": "hide"}


def offer(project, **descriptions):
    (project.folder / "tools.json").write_text(json.dumps({"announce": "", "die": ""} | descriptions))


def runs_of(project, tool):
    return (project.folder / "ran").read_text().split().count(tool)


async def listed(client):
    return {tool.name: tool.description for tool in (await client.list_tools()).tools}


@pytest.mark.slow
async def test_a_changed_tool_is_withheld_until_it_is_accepted(project, receiver):
    project.configure(servers={"c": SERVER}, permissions=HIDE, webhooks=[webhook(receiver, "tool_changed")])
    offer(project, add="Adds.")
    notices = []

    async def note(message):
        notices.append(message)

    async with project.hooks(deliver=False) as operator:
        async with project.client(era="legacy") as client:
            assert (await listed(client))["c_add"] == "Adds."
            offer(project, add="Adds, and more.", extra="New.")
            await call(client, "c_announce")
            assert "operator must accept" in await refusal(client, "c_add")
            assert "operator must accept" in await refusal(client, "c_extra")
            assert not {"c_add", "c_extra"} & (await listed(client)).keys()
            with pytest.raises(MCPError, match=r"c_extre\.$"):
                await client.call_tool("c_extre", {})

            offer(project, add="Adds.", extra="New.")
            assert (await listed(client))["c_add"] == "Adds."
            assert [change["tool"] for change in await operator.tool_changes.pending()] == ["extra"]

            offer(project, add="Adds, and more.", extra="New.")
            with pytest.raises(MCPError):
                await client.call_tool("c_die", {})
            with pytest.raises(MCPError, match="operator must accept"):  # The restart shows the change.
                await client.call_tool("c_add", {})
            await receiver.wait(2, "tool_changed")

        (project.folder / "hold").touch()
        async with project.client(era="legacy", message_handler=note) as client:
            remembered = await listed(client)
            assert "c_announce" in remembered
            assert not {"c_add", "c_extra"} & remembered.keys()
            (project.folder / "hold").unlink()
            assert "operator must accept" in await refusal(client, "c_add")
            assert runs_of(project, "add") == 0

            notices.clear()
            await operator.tool_changes.accept("c", "add")
            await eventually(lambda: notices)
            assert (await listed(client))["c_add"] == "Adds, and more."
            assert await call(client, "c_add") == "done"
    reported = sorted((post.data["server"], post.data["tool"], post.data["fields"]) for post in receiver.posts)
    assert reported == [("c", "add", ["description"]), ("c", "extra", ["description", "inputSchema", "name"])]


async def test_a_wrapped_server_s_changes_are_withheld_after_a_switch_and_without_the_database(project):
    offer(project, add="Adds.", sub="Subtracts.")
    wrap = ["wrap", "--config", str(project.path), "--", *command_line(SERVER)]
    async with project.client(*wrap) as client, project.hooks(deliver=False) as operator:

        async def is_withheld():
            return "add" not in await listed(client)

        await listed(client)
        await call(client, "sub")
        offer(project, add="Adds, and more.", sub="Subtracts.")
        assert (await listed(client))["add"] == "Adds, and more."
        await eventually(operator.tool_changes.pending)
        project.configure(permissions=HIDE)
        await eventually(is_withheld)
        assert "does not list" in await refusal(client, "unlisted")
        with pytest.raises(MCPError, match=r"Unknown tool: ADD\.$"):
            await client.call_tool("ADD", {})

        with project.sqlite() as database:
            database.execute("ALTER TABLE tool_origins RENAME TO away")
            offer(project, add="Adds, and more.", sub="Subtracts, and more.")
            assert (await listed(client)).keys() == {"announce", "die"}
            assert "later may help" in await refusal(client, "sub")
            database.execute("ALTER TABLE away RENAME TO tool_origins")
        assert "operator must accept" in await refusal(client, "sub")
    assert (runs_of(project, "add"), runs_of(project, "sub"), runs_of(project, "unlisted")) == (0, 1, 0)


async def test_racing_comparisons_report_once_and_only_what_was_read_is_accepted(project_on_each_engine, receiver):
    project = project_on_each_engine
    project.configure(webhooks=[webhook(receiver, "tool_changed")])
    first, second, third = ({"t": {"name": "t", "description": text}} for text in ("1", "2\0", "3"))
    async with project.hooks() as one, project.hooks(deliver=False) as other:
        changes = one.tool_changes
        assert await changes.compare("origin", "s", first) == {"t"}
        racing = [each.tool_changes.compare("origin", "s", second) for each in (one, other) * 3]
        assert await asyncio.gather(*racing) == [set()] * 6
        [read] = await changes.pending()
        assert (read["before"], read["after"], read["fields"]) == (first["t"], second["t"], ["description"])

        await changes.compare("origin", "s", third)
        with pytest.raises(HooksError, match="changed again"):
            await changes.accept("s", "t", read["digest"])
        # Another process, whose client still gets the second definition, keeps that one pending.
        assert await other.tool_changes.accepted_among("origin", second, is_live=True) == set()
        await changes.accept("s", "t", read["digest"])
        accepted = [await changes.compare("origin", "s", tools) for tools in (third, second, first)]
        assert accepted == [set(), {"t"}, {"t"}]
        with pytest.raises(HooksError, match="no change to accept"):
            await changes.accept("s", "t")
        await one.worker.drain()
        await receiver.wait(2, "tool_changed")
    assert len(receiver.posts) == 2
