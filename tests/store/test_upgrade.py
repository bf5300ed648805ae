"""What released versions stored gets its project, and a migration under a busy process loses nothing."""

import asyncio
import itertools
import json

import pytest

from mcp_hooks.events.callers import OPERATOR
from tests.support import eventually
from tests.support.modern import ask, use
from tests.support.project import plain, webhook
from tests.support.repositories import repository, worktree

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def labels_seen_by(server):
    polled = await use(
        server, "memory_events_poll", events="tool_call", since="1h", match={"tool": "p_echo"}, limit=1000
    )
    return [each["data"]["arguments"]["label"] for each in polled["events"]]


async def test_stored_events_and_private_memories_get_their_project(project_on_each_engine, released, receiver):
    project = project_on_each_engine
    project.configure(servers={"p": plain()})
    serve = "serve", "--config", str(project.path)
    shop, blog = repository(project.folder / "shop"), repository(project.folder / "blog")
    ann = {"MCP_HOOKS_AGENT_ID": "ann"}
    async with project.start(*serve, env=released | ann, cwd=worktree(shop, project.folder / "fix")) as old:
        made = await use(old, "memory_subscribe", url=receiver.url, events="tool_call", match={"tool": "p_echo"})
        await use(old, "p_echo", label="shop")
        private = await use(old, "memory_store", title="Plan", content="quiet", scope="private", agent_id="writer")
        gone = await use(old, "memory_store", title="Gone", content="hush", scope="private")
        await use(old, "memory_delete", id=gone["id"])
    async with project.start(*serve, env=released | ann, cwd=blog) as old:
        await use(old, "p_echo", label="blog")
    stored = (await project.run("events", "--json", env=released)).stdout

    assert await project.json("events") == json.loads(stored)
    async with project.start(*serve, env=ann, cwd=shop) as in_shop, project.start(*serve, env=ann, cwd=blog) as in_blog:
        assert (await labels_seen_by(in_shop), await labels_seen_by(in_blog)) == (["shop"], ["blog"])

        # The subscription keeps its reach and its owner, but replay shows each project only its own events.
        await use(in_shop, "p_echo", label="shop today")
        await eventually(lambda: any(b"shop today" in post.raw for post in receiver.posts))
        [listed] = (await use(in_blog, "memory_list_subscriptions"))["subscriptions"]
        assert (listed["id"], listed["project"], listed["status"]) == (made["id"], "every project", "active")
        assert (await use(in_blog, "memory_subscription_replay", subscription_id=made["id"]))["count"] == 1

        for server, count in ((in_shop, 1), (in_blog, 0)):
            assert (await use(server, "memory_search", query="quiet"))["count"] == count
            assert len((await use(server, "memory_events_poll", events="memory_*", since="1h"))["events"]) == 3 * count
        assert (await use(in_shop, "memory_store", title="Plan", content="new", scope="private"))["id"] == private["id"]


async def test_a_migration_under_a_busy_process_loses_no_answered_calls_events(
    project_on_each_engine, releases, receivers
):
    project, audit, agents = project_on_each_engine, receivers(), receivers()
    echoes = {"events": ["tool_call", "tool_result"], "match": {"tool": "p_echo"}}
    project.configure(servers={"p": plain()}, webhooks=[webhook(audit, **echoes)])
    answered, elsewhere = [], repository(project.folder / "elsewhere")

    async def keep_calling(server, until):
        for label in itertools.count(len(answered)):
            await use(server, "p_echo", label=label)
            answered.append(label)
            if until():
                return
            await asyncio.sleep(0.01)

    async with project.start("serve", env=releases[13]) as old:
        await use(old, "memory_subscribe", url=agents.url, **echoes)
        await keep_calling(old, until=lambda: len(answered) >= 20)
        async with project.start("serve", "--config", str(project.path), cwd=elsewhere) as new:
            started = asyncio.create_task(ask(new, "tools/list"))
            await keep_calling(old, until=started.done)
            enough = len(answered) + 50
            await keep_calling(old, until=lambda: len(answered) >= enough)
            for receiver in (audit, agents):
                await eventually(lambda: len({post.body["id"] for post in receiver.posts}) == 2 * len(answered))  # noqa: B023
                assert {post.data["arguments"]["label"] for post in receiver.of("tool_call")} == set(answered)
            assert await labels_seen_by(new) == []
    assert "dropped" not in project.stderr and "Traceback" not in project.stderr
    async with project.hooks(deliver=False) as hooks:
        assert (await hooks.deliveries.counts(OPERATOR))[1] == 0


async def test_unmatched_events_and_newer_formats_of_format_13_carry_over(project_on_each_engine, releases, receiver):
    project = project_on_each_engine
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "ping", name="chat", format="discord")])
    costly = {"tool": ["p_echo", *(f"*{number}*x*" for number in range(500))]}
    async with project.start("serve", env=releases[13]) as old:
        await use(old, "memory_subscribe", url=receiver.url, events="tool_call", match=costly)
        for label in range(30):
            await use(old, "p_echo", label=label)
        old.process.kill()
    project.configure()
    async with project.hooks() as hooks:
        await eventually(lambda: len({post.body["id"] for post in receiver.posts}) == 30)
        assert (await hooks.subscriptions.list(OPERATOR))[0]["format"] == "discord"


async def test_stored_calls_get_their_conversation_and_one_name_for_each_tool(
    project_on_each_engine, releases, daemons
):
    project = project_on_each_engine
    project.configure()
    shop, hook = repository(project.folder / "shop"), ["hook", "claude-code", "--config", str(project.path)]
    for number, tool in enumerate(["Bash", "mcp__github__get_issue", "mcp__github__get_issue"]):
        fired = {"hook_event_name": "PreToolUse", "session_id": "old", "cwd": str(shop), "tool_use_id": f"t{number}"}
        fired |= {"tool_name": tool, "tool_input": {"command": "ls"}}
        assert (await project.run(*hook, env=releases[13], stdin=json.dumps(fired))).returncode == 0
    assert len(json.loads((await project.run("calls", "--json", env=releases[13])).stdout)) == 3

    [conversation] = await project.json("conversations")
    assert (conversation["project"], conversation["client"], conversation["calls"]) == (str(shop), "claude-code", 3)
    assert len(await project.json("calls", "--project", "shop", "--tool", "get_issue")) == 2
