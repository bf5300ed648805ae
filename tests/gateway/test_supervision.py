"""Upstreams that misbehave, and what becomes of the processes."""

import json
import os
import re
import signal
import subprocess
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

import anyio
import pytest
from mcp import MCPError

from tests.servers import User, fixtures_on_http
from tests.support import eventually
from tests.support.project import SECRET, call, plain, webhook

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


def processes():
    """The parent of each living process."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    return {int(pid): int(parent) for pid, parent, state in map(str.split, table.splitlines()) if state[0] != "Z"}


def descendants(pid):
    parents, found = processes(), {pid}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {pid}


def history(receiver, server):
    return [post.event.removeprefix("server_") for post in receiver.posts if post.data["server"] == server]


async def tool_names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def test_a_faulty_upstream_takes_nothing_else_down(project, era):
    working = ["noisy", "malformed", "paged", "looping", "endless", "ignores-probe", "dies-of-probe"]
    broken = {
        "silent": (plain("silent"), "has not answered yet"),
        "missing": ({"command": "no-such-program"}, "'no-such-program' cannot be started: No such file"),
        "homeless": (plain(cwd="nowhere"), "cannot be started in .*nowhere"),
        "crash": (plain("crash"), "exited with code 1. Its stderr ends:\nconfig error: API_URL is not set"),
    }
    servers = {name: entry for name, (entry, _) in broken.items()} | {"good": plain()}
    project.configure(servers=servers | {name: plain(name) for name in working}, startup_seconds=0.5)
    async with project.client(era=era) as client:

        async def all_listed():
            names = await tool_names(client)
            return all(f"{name}_echo" in names for name in ["good", *working]) and names

        names = await eventually(all_listed)
        good = [name.removeprefix("good_") for name in names if name.startswith("good_")]
        for server in working:
            theirs = [name.removeprefix(f"{server}_") for name in names if name.startswith(f"{server}_")]
            assert theirs == good + (["bare"] if server == "malformed" else [])
            assert await call(client, f"{server}_echo", n=1) == '{"n": 1}'
        for server, (_, message) in broken.items():
            with pytest.raises(MCPError, match=f"The server '{server}' .*{message}"):
                await client.call_tool(f"{server}_echo", {})
    for warning in [
        "Server 'noisy' wrote to stdout what is not MCP: Starting up...",
        "Server 'malformed': a malformed entry ('bad') of tools/list is left out",
        "Server 'looping': the pages of tools/list do not end",
        "Server 'endless': the pages of tools/list do not end",
        "Server 'missing': it is down",
    ]:
        assert project.stderr.count(warning) == 1
    assert "Traceback" not in project.stderr


async def test_upstreams_start_side_by_side_and_the_first_answer_waits_for_them(project):
    # The first does not answer until the second has started.
    project.configure(servers={"late": plain("late"), "other": plain("says-go")}, startup_seconds=40)
    async with project.client() as client:
        assert {"late_echo", "other_echo"} <= set(await tool_names(client))


async def test_an_upstream_that_starts_late_is_announced_by_a_list_change(project, era):
    project.configure(servers={"late": plain("late")}, startup_seconds=0.1)
    user = User()
    async with project.client(era=era, **user.callbacks) as client, AsyncExitStack() as stack:
        if era == "modern":
            await stack.enter_async_context(client.listen(tools_list_changed=True))
        assert "late_echo" not in await tool_names(client)
        (project.folder / "go").touch()
        await eventually(lambda: ("notifications/tools/list_changed", None) in user.notices)
        assert "late_echo" in await tool_names(client)


async def test_a_child_that_dies_is_restarted_and_its_calls_fail_clearly_and_are_not_repeated(project, receiver, era):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "server_*", ordered=True)])
    mark = project.folder / "mark"
    message = "lost during this call.*It was not repeated.*exited with code 3. Its stderr ends:\nfatal: out of cheese"

    async def fails(tool):
        with pytest.raises(MCPError, match=message):
            await client.call_tool(tool, {"mark": "mark", "until": "never"})

    async with project.client(era=era, **User().callbacks) as client:
        first, grandchild = await call(client, "p_pid"), int(await call(client, "p_spawn"))
        async with anyio.create_task_group() as group:
            group.start_soon(fails, "p_wait")
            await eventually(mark.exists)
            await fails("p_die")
        assert await call(client, "p_pid") != first
        assert grandchild not in processes()
        await receiver.wait(3)
    assert mark.read_text() == "wait\ndie\n"
    assert history(receiver, "p") == ["connected", "disconnected", "connected"]
    assert "out of cheese" in receiver.posts[1].data["reason"]


async def test_restarts_back_off_and_an_outage_is_one_event(project, receiver):
    project.configure(servers={"p": plain("crash", "counts-starts")}, webhooks=[webhook(receiver, "server_*")])
    starts = project.folder / "starts"
    async with project.client(era="legacy"):
        await eventually(lambda: starts.exists() and len(starts.read_text().split()) >= 4)
    times = [float(each) for each in starts.read_text().split()]
    assert times[3] - times[0] >= 0.25 + 0.5 + 1  # A lower bound, which a slow machine cannot break.
    assert history(receiver, "p") == ["disconnected"]


async def test_a_remote_server_that_forgets_its_connections_is_connected_again(project, receiver):
    names, user, marks = ["legacy", "modern", "sse"], User(), project.folder / "marks"

    async def fails(name):
        with pytest.raises(MCPError, match=f"'{name}' was lost during this call.*It was not repeated"):
            await client.call_tool(f"{name}_hang", {"mark": str(marks)})

    async def works(name):
        with suppress(MCPError):
            await call(client, f"{name}_touch", uri=f"{name}://static-text")
        return ("notifications/resources/updated", f"{name}://static-text") in user.notices

    async with AsyncExitStack() as stack:
        remote = await stack.enter_async_context(fixtures_on_http(project, *names))
        servers = {name: {"url": f"{remote.url}/{name}/mcp", "protocol": name} for name in names[:2]}
        servers |= {"sse": {"url": f"{remote.url}/sse/sse"}, "wrong": {"url": f"{remote.url}/no/mcp"}}
        project.configure(servers=servers, webhooks=[webhook(receiver, "server_*", ordered=True)])
        client = await stack.enter_async_context(project.client(era="legacy", **user.callbacks))
        with pytest.raises(MCPError, match=r"'wrong' is not running.*HTTP 404"):
            await client.call_tool("wrong_size", {})
        async with anyio.create_task_group() as group:
            for name in names:
                await client.subscribe_resource(f"{name}://static-text")
                group.start_soon(fails, name)
            await eventually(lambda: marks.exists() and marks.read_text() == "started\n" * 3)
            remote.process.kill()
        await client.subscribe_resource("legacy://watched-resource")  # While it is down.
        await stack.enter_async_context(fixtures_on_http(project, *names, port=urlsplit(remote.url).port))
        for name in names:
            await eventually(lambda name=name: works(name))
            await eventually(lambda name=name: len(history(receiver, name)) >= 3)
            assert history(receiver, name) == ["connected", "disconnected", "connected"]
        assert marks.read_text() == "started\n" * 3

        await call(client, "legacy_touch", uri="legacy://watched-resource")
        await eventually(lambda: ("notifications/resources/updated", "legacy://watched-resource") in user.notices)

        # This time it stays up, and only forgets the session.
        await call(client, "legacy_forget")
        user.notices.clear()
        await eventually(lambda: works("legacy"))
        await eventually(lambda: history(receiver, "legacy")[3:] == ["disconnected", "connected"])
    assert not re.search(r"^mcp-hooks: error|^    Traceback", project.stderr, re.MULTILINE)


@pytest.mark.parametrize("ending", ["stdin", "SIGTERM", "SIGKILL"])
async def test_no_child_or_grandchild_outlives_the_server(project, ending):
    project.configure(
        servers={"polite": plain(), "stubborn": plain("stubborn"), "silent": plain("late", "stubborn")},
        startup_seconds=0,
    )
    async with project.start("serve") as server:
        await server.initialize()

        async def spawn(name):
            return (await server.call(f"{name}_spawn")).get("result")

        results = [await eventually(lambda name=name: spawn(name)) for name in ("polite", "stubborn")]
        family = descendants(server.process.pid)
        assert {int(result["content"][0]["text"]) for result in results} < family
        if ending == "stdin":
            server.process.stdin.close()
        else:
            os.kill(server.process.pid, getattr(signal, ending))
        assert await server.exited() == (-9 if ending == "SIGKILL" else 0)
        await eventually(lambda: not family & processes().keys())


async def test_the_children_do_not_grow_with_the_http_clients(project):
    project.configure(servers={"p": plain()})
    async with project.http() as server, AsyncExitStack() as stack:
        answers, families = set(), []
        for era in ["legacy", "modern"] * 3:
            answers.add(await call(await stack.enter_async_context(server.client(era=era)), "p_pid"))
            families.append(descendants(server.process.pid))
    assert (len(answers), families) == (1, families[:1] * 6)


async def test_a_child_inherits_the_environment_less_the_secrets_of_the_hooks(project, receiver):
    (project.folder / "inside").mkdir()
    project.configure(
        servers={"p": plain(env={"OWN": "${SHARED}!", "PORT": 8080, "GIVEN": "${SIGNING}"}), "q": plain(cwd="inside")},
        webhooks=[webhook(receiver, secret="${SIGNING}")],
        subscriptions={"hmac_secret": "${HMAC}"},
        http={"tokens": {"ops": {"token": "${OPS}"}}},
    )
    private = {"SIGNING": SECRET, "HMAC": "ab" * 32, "OPS": "t" * 32, "MCP_HOOKS_AGENT_ID": "me"}
    async with project.client(env=private | {"SHARED": "yes", "GITHUB_TOKEN": "for-the-child"}) as client:
        p, q = json.loads(await call(client, "p_env")), json.loads(await call(client, "q_env"))
    wanted = {"SHARED": "yes", "GITHUB_TOKEN": "for-the-child", "OWN": "yes!", "PORT": "8080", "GIVEN": SECRET}
    assert {name: p.get(name) for name in [*wanted, *private]} == wanted | dict.fromkeys(private)
    assert (p["cwd"], q["cwd"], q.get("OWN")) == (str(project.folder), str(project.folder / "inside"), None)
