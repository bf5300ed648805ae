"""A database that a released version wrote opens whole in today's code, through every migration since."""

import asyncio
import json

import pytest

from tests.support.first_format import (
    APPROVED_CALL,
    ONLY_ECHOES,
    assert_kept,
    bodies_promised,
    check_the_approvals_still_count,
    check_the_log_goes_on,
    check_what_waited_is_delivered_unchanged,
    command,
    is_held,
    read_through_tools,
    refuse_events,
    write_every_kind_of_thing,
)
from tests.support.modern import ask, use
from tests.support.project import plain, webhook
from tests.support.receiver import ack

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def listings(project, env=None):
    """What the commands show of the database. The first one runs alone, because it migrates the database."""

    async def listed(*arguments):
        return json.loads(await command(project, *arguments, "--json", env=env))

    shown = {"dead letters": await listed("dlq", "list")}
    commands = {
        "events": ["events", "--limit", "1000"],
        "attempts": ["events", shown["dead letters"][0]["event_id"]],
        "subscriptions": ["subscriptions", "list"],
        "approvals": ["approvals", "list", "--all"],
    }
    outputs = await asyncio.gather(*(listed(*arguments) for arguments in commands.values()))
    return shown | dict(zip(commands, outputs, strict=True))


def check_the_release_wrote_everything(listed, written):
    """A comparison of two empty listings would prove nothing."""
    queues = {
        each["id"]: (each["status"], each["pending_count"], each["dlq_count"]) for each in listed["subscriptions"]
    }
    assert queues == {
        "backlog": ("active", 3, 0),
        "dead": ("active", 0, 3),
        written.agent_subscription: ("paused", 3, 0),
        written.events_subscription: ("active", 3, 0),
    }
    assert [letter["retry_count"] for letter in listed["dead letters"]] == [2, 2, 2]
    assert "http-503" in json.dumps(listed["attempts"])
    assert sorted(each["status"] for each in listed["approvals"]) == ["approved", "pending"]
    assert len(written.reads["memory"]["links"]) == 2
    assert [each["id"] for each in written.reads["search"]["results"]] == [written.memory]


async def check_the_calls_are_listed(project, events):
    async with project.hooks(deliver=False) as hooks:
        calls, _ = await hooks.calls.list(oldest_first=True)
        found, _ = await hooks.calls.list(search="ZWÖLF")
    assert [each["id"] for each in calls] == [
        each["data"]["call_id"] for each in events if each["event"] == "tool_call"
    ]
    assert len({each["conversation_id"] for each in calls}) == 1
    assert [(each["tool"], each["decision"], each["outcome"]) for each in found] == [("p_echo", "allowed", "ok")]
    held = [each for each in calls if each["tool"] == "p_mark"]
    assert [(each["decision"], each["outcome"]) for each in held] == [("waiting", "not_run")] * 2
    requests = [each["data"]["approval_id"] for each in events if each["event"] == "approval_requested"]
    assert [each["approval_id"] for each in held] == requests


async def test_the_decisions_of_format_1_are_worked_out_from_its_events(project, releases):
    released = releases[1]
    rules = {"p_mark": "require_approval", "p_echo": "deny"}
    project.configure(servers={"p": plain()}, permissions={"rules": rules}, approvals={"wait_seconds": 0})
    async with project.start("serve", env=released) as server:
        assert await is_held(server, APPROVED_CALL)
        with project.sqlite() as database:
            [(request,)] = database.execute("SELECT id FROM approvals")
        await command(project, "approvals", "approve", request, env=released)
        await use(server, "p_mark", **APPROVED_CALL)
        await ask(server, "tools/call", name="p_echo", arguments={})
    async with project.hooks(deliver=False) as hooks:
        calls, _ = await hooks.calls.list(oldest_first=True)
    assert [(each["decision"], each["outcome"], each["approval_id"]) for each in calls] == [
        ("waiting", "not_run", request),
        ("approved", "ok", request),
        ("denied", "not_run", None),
    ]


async def test_a_database_written_by_a_released_version_opens_whole(project_on_each_engine, released, receivers):
    project = project_on_each_engine
    endpoints = {name: receivers(refuse_events) for name in ("backlog", "dead", "agent", "events")}
    project.configure(
        servers={"p": plain()},
        webhooks=[
            webhook(endpoints["backlog"], "tool_call", name="backlog", retry_schedule=[3600], **ONLY_ECHOES),
            webhook(endpoints["dead"], "tool_call", name="dead", retry_schedule=[0.1], **ONLY_ECHOES),
        ],
        permissions={"rules": {"p_mark": "require_approval"}},
        approvals={"wait_seconds": 0},
    )
    written = await write_every_kind_of_thing(project, released, endpoints)
    listed = await listings(project, released)
    check_the_release_wrote_everything(listed, written)

    assert_kept(listed, await listings(project), "listings")
    await check_the_calls_are_listed(project, listed["events"])
    promised = bodies_promised(written, endpoints)
    for receiver in endpoints.values():
        receiver.answer = ack
        receiver.posts.clear()
    async with project.start("serve") as server:
        reads = await read_through_tools(server, written.memory, written.agent_subscription)
        assert_kept(written.reads, reads, "tools")
        await check_what_waited_is_delivered_unchanged(project, server, written, endpoints, promised)
        await check_the_log_goes_on(server, written, endpoints)
        await check_the_approvals_still_count(project, server, listed["approvals"])
    assert "Traceback" not in project.stderr
