"""The `hooks` server as `install` sets it up: a relay to the background process."""

import asyncio
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.support import DEADLINE, eventually
from tests.support.hooked_agent import Agent
from tests.support.project import call, plain, refusal, webhook

pytestmark = pytest.mark.anyio

AS_INSTALLED = {"MCP_HOOKS_INSTALLED": "serve"}
DENIES_ALL = """
from mcp_hooks import Deny

def register(context):
    context.before_call(lambda call: Deny("Not today."))
"""


def relay(project, folder=None, env=None, **options):
    arguments = "serve", "--config", str(project.path)
    return project.client(*arguments, cwd=folder, env=AS_INSTALLED | (env or {}), **options)


async def test_relays_share_the_hooks_process_and_keep_their_own_project_and_caller(project, daemons, receiver):
    project.configure(webhooks=[webhook(receiver)])
    (shop := project.folder / "shop").mkdir()
    await Agent(project, "codex").hook("SessionStart")
    async with (
        relay(project, shop) as here,
        relay(project, era="legacy") as elsewhere,
        relay(project, shop, {"MCP_HOOKS_AGENT_ID": "bot"}) as named,
    ):
        await call(here, "memory_event_publish", event="work.done", data={})
        found = [
            (await call(each, "memory_events_poll", events="work.done", since="1h"))["events"]
            for each in (here, elsewhere, named)
        ]
        assert [len(events) for events in found] == [1, 0, 0]
        assert found[0][0]["data"]["project"] == found[0][0]["data"]["cwd"] == str(shop)
        servers = [child for child in psutil.Process().children() if "serve" in child.cmdline()]
        assert len(daemons.pids()) == 1 and len(servers) == 3
        assert not any("pydantic" in Path(f"/proc/{each.pid}/maps").read_text() for each in servers)
    ends = await receiver.wait(3, "session_end")
    assert {post.data["session_id"] for post in ends} == {
        post.data["session_id"] for post in receiver.of("session_start")
    }
    assert {row["state"] for row in await project.json("conversations") if row["calls"]} == {"ended"}


@pytest.mark.parametrize("how", ["kill", "stop", "edit"])
@pytest.mark.slow
async def test_a_session_and_its_subscription_outlast_the_background_process(project, daemons, receiver, era, how):
    project.configure(webhooks=[webhook(receiver, "session_*")])
    async with relay(project, era=era) as client, project.hooks(deliver=False) as hooks:
        chosen = {"subscription_id": (await call(client, "memory_subscribe", events="work.done"))["id"]}
        polling = asyncio.create_task(client.call_tool("memory_events_poll", chosen | {"wait_seconds": 30}))
        await eventually(lambda: _has_poll_begun(hooks))
        [first] = daemons.pids()
        if how == "edit":
            project.configure(webhooks=[webhook(receiver, "session_*")], permissions={"rules": {"*_test": "deny"}})
            await eventually(lambda: daemons.pids() not in ([first], []))
            assert "is denied" in await refusal(client, "memory_subscription_test", id="x")
        else:
            os.kill(first, signal.SIGKILL if how == "kill" else signal.SIGTERM)
            [outcome] = await asyncio.gather(polling, return_exceptions=True)
            assert ("may or may not have run" in str(outcome)) == (how == "kill")
            polling = asyncio.create_task(client.call_tool("memory_events_poll", chosen | {"wait_seconds": 30}))
        await project.run("emit", "work.done", "{}")
        assert [event["event"] for event in (await polling).structured_content["events"]] == ["work.done"]
        await eventually(lambda: not psutil.pid_exists(first) or psutil.Process(first).status() == "zombie")
        assert len({each["conversation_id"] for each in (await hooks.calls.list())[0]}) == 1
    await receiver.wait(1, "session_end")
    assert sorted({post.body["id"]: post.event for post in receiver.posts}.values()) == ["session_end", "session_start"]
    assert "Traceback" not in daemons.log + project.stderr


async def _has_poll_begun(hooks):
    return (await hooks.calls.list(tool="memory_events_poll"))[0]


@pytest.mark.slow
async def test_a_config_with_servers_gets_a_whole_server_also_after_an_edit(project, daemons):
    async with relay(project, era="legacy") as client:
        await client.list_tools()
        project.configure(servers={"p": plain()})

        async def offers_it():
            return "p_echo" in [tool.name for tool in (await client.list_tools()).tools]

        await eventually(offers_it)
        upstream = psutil.Process(int(await call(client, "p_pid")))
        assert os.getpid() in [each.pid for each in upstream.parents()]
        async with relay(project) as later:
            assert psutil.Process(int(await call(later, "p_pid"))).parent().ppid() == os.getpid()
    await eventually(lambda: not upstream.is_running() or upstream.status() == "zombie")


async def next_of(server, method):
    while (message := await server.receive()).get("method") != method:
        pass
    return message


async def answer_to(server, request_id):
    while (message := await server.receive()).get("id") != request_id or "method" in message:
        pass
    return message


def by_hand(project):
    return project.start("serve", "--config", str(project.path), env=AS_INSTALLED)


def request(request_id, tool, **arguments):
    return {"id": request_id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def asking(action="require_approval"):
    return {"permissions": {"rules": {"memory_store": action}}, "approvals": {"ask_in_client": True}}


@pytest.mark.parametrize("how", ["edit", "kill"])
@pytest.mark.slow
async def test_an_answer_decides_only_its_own_question_across_two_processes(project, daemons, how):
    project.configure(**asking())
    async with by_hand(project) as server:
        await server.initialize({"elicitation": {}})
        await server.send(request("first", "memory_store", title="first", content="x"))
        first = await next_of(server, "elicitation/create")
        if how == "edit":
            project.path.touch()
            await next_of(server, "notifications/tools/list_changed")
        else:
            os.kill(*daemons.pids(), signal.SIGKILL)
            assert (await next_of(server, "notifications/cancelled"))["params"] == {"requestId": first["id"]}
            assert "error" in await answer_to(server, "first")
        await server.send(request("second", "memory_store", title="second", content="x"))
        second = await next_of(server, "elicitation/create")
        await server.send({"id": first["id"], "result": {"action": "accept", "content": {}}})
        await server.send({"id": second["id"], "result": {"action": "decline"}})
        assert (await answer_to(server, "second"))["result"]["isError"]
    assert first["id"] != second["id"]


@pytest.mark.slow
async def test_a_waiting_call_is_denied_by_an_edit(project, daemons):
    project.configure(**asking())
    async with by_hand(project) as server:
        await server.initialize({"elicitation": {}})
        await server.send(request("waiting", "memory_store", title="a", content="x"))
        await next_of(server, "elicitation/create")
        project.configure(**asking("deny"))
        assert "is denied" in str(await answer_to(server, "waiting"))


@pytest.mark.slow
async def test_a_poll_that_is_cancelled_after_a_handover_takes_no_event(project, daemons):
    project.configure()
    async with by_hand(project) as server, project.hooks(deliver=False) as hooks:
        await server.initialize()
        made = (await server.call("memory_subscribe", events="work.done"))["result"]["structuredContent"]
        await server.send(request("poll", "memory_events_poll", id=made["id"], wait_seconds=30))
        await eventually(lambda: _has_poll_begun(hooks))
        project.path.touch()
        await next_of(server, "notifications/tools/list_changed")
        await server.send({"method": "notifications/cancelled", "params": {"requestId": "poll"}})
        await server.call("memory_list_subscriptions")
        await project.run("emit", "work.done")
        polled = await server.call("memory_events_poll", id=made["id"], wait_seconds=30)
        assert len(polled["result"]["structuredContent"]["events"]) == 1


@pytest.mark.slow
async def test_a_session_keeps_its_subscription_when_it_gets_a_server_and_a_modern_client_is_told(project, daemons):
    project.configure()
    async with relay(project) as client, client.listen(tools_list_changed=True) as changes:
        made = await call(client, "memory_subscribe", events="work.done")
        project.configure(servers={"p": plain()})
        await asyncio.wait_for(anext(changes), DEADLINE)
        assert "p_echo" in [tool.name for tool in (await client.list_tools()).tools]
        await project.run("emit", "work.done")
        assert len((await call(client, "memory_events_poll", id=made["id"]))["events"]) == 1
    logged = [event["event"] for event in await project.json("events")]
    assert [logged.count(name) for name in ("session_start", "config_reloaded")] == [1, 1]


@pytest.mark.slow
async def test_a_first_plugin_moves_the_session_and_guards_the_agent(project, daemons):
    project.configure()
    async with by_hand(project) as server:
        await server.initialize()
        (project.folder / "plugins").mkdir()
        (project.folder / "plugins/no.py").write_text(DENIES_ALL)
        await next_of(server, "notifications/tools/list_changed")
        assert "Not today" in str(await Agent(project, "codex").hook("PreToolUse", tool_name="Bash", tool_input={}))


@pytest.mark.slow
async def test_a_broken_config_is_named_at_a_start_and_a_session_keeps_the_last_good_one(project, daemons):
    project.configure()
    async with by_hand(project) as server:
        await server.initialize()
        project.path.write_text("{")
        await eventually(lambda: "The edited config is not used" in daemons.log)
        failed = await project.run("serve", "--config", str(project.path), env=AS_INSTALLED)
        assert (failed.returncode, "not valid JSON" in failed.stderr) == (2, True)
        assert not (await server.call("memory_list_subscriptions"))["result"]["isError"]
        project.configure(permissions={"default": "deny"})
        await next_of(server, "notifications/tools/list_changed")
        assert "is denied" in str(await server.call("memory_list_subscriptions"))


@pytest.mark.slow
async def test_a_session_that_stayed_after_a_broken_edit_still_leaves_a_deleted_database(project, daemons):
    project.configure()
    async with by_hand(project) as server:
        await server.initialize()
        first = psutil.Process(*daemons.pids())
        project.path.write_text("{")
        await project.run("serve", "--config", str(project.path), env=AS_INSTALLED)
        project.database.unlink()
        await eventually(lambda: not first.is_running() or first.status() == "zombie")
