"""A database that a released version wrote opens whole in today's code, through every migration since."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from standardwebhooks import Webhook

from tests.support import eventually
from tests.support.modern import ask, use
from tests.support.project import SECRET, plain, webhook
from tests.support.receiver import ack

pytestmark = pytest.mark.anyio

ONLY_ECHOES = {"match": {"tool": "p_echo"}}
ECHO_EVENTS = {"name": "tool_call", "arguments": ONLY_ECHOES}
LABELS = ["first", "zwölf ✓", "third"]
APPROVED_CALL = {"mark": "approved", "password": "hunter22"}
PENDING_CALL = {"mark": "pending"}


@dataclass
class Written:
    """What the released server told its client, which today's server must still honour."""

    agent_subscription: str
    agent_secrets: list
    events_subscription: str
    cursor: str
    memory: str
    reads: dict


async def is_held(server, arguments):
    result = await ask(server, "tools/call", name="p_mark", arguments=arguments)
    return bool(result.get("isError")) and "approval" in result["content"][0]["text"]


async def command(project, *arguments, env=None):
    done = await project.run(*arguments, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_kept(old, new, where):
    """Everything in `old` is in `new`, whose objects may have gained fields."""
    if isinstance(old, dict):
        assert isinstance(new, dict) and old.keys() <= new.keys(), where
        for key, value in old.items():
            assert_kept(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert isinstance(new, list) and len(new) == len(old), where
        for index, value in enumerate(old):
            assert_kept(value, new[index], f"{where}[{index}]")
    else:
        assert new == old, where


def echoes_sent_to(receiver):
    """The body of each delivery by its id, leaving out the challenge of MCP Events."""
    return {post.headers["webhook-id"]: post.raw for post in receiver.posts if "challenge" not in post.body}


def refuse_events(post):
    return ack(post) if "challenge" in post.body else 503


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


async def read_through_tools(server, memory, subscription):
    return {
        "memory": await use(server, "memory_get", id=memory),
        "memories": await use(server, "memory_list"),
        "search": await use(server, "memory_search", query="lighthouse keeper"),
        "replay": await use(server, "memory_subscription_replay", subscription_id=subscription),
    }


async def write_every_kind_of_thing(project, released, endpoints):
    async with project.start("serve", env=released) as server:
        made = await use(server, "memory_subscribe", url=endpoints["agent"].url, events="tool_call", **ONLY_ECHOES)
        rotated = await use(server, "memory_subscription_update", id=made["id"], paused=True, rotate_secret=True)
        delivery = {"mode": "webhook", "url": endpoints["events"].url, "secret": SECRET}
        subscribed = await ask(server, "events/subscribe", **ECHO_EVENTS, delivery=delivery)

        await use(server, "p_echo", label=LABELS[0])
        cursor = (await ask(server, "events/poll", **ECHO_EVENTS))["cursor"]
        for label in LABELS[1:]:
            await use(server, "p_echo", label=label)

        details = {"tier": "long", "namespace": "coast/north", "tags": ["sea"], "metadata": {"lamps": 2}}
        memory = await use(server, "memory_store", title="Rota", content="The lighthouse keeper is Åsa.", **details)
        other = await use(server, "memory_store", title="Old rota", content="Nobody is on duty.")
        link = {"source_id": memory["id"], "target_id": other["id"]}
        await use(server, "memory_link", **link, relation="supersedes")
        await use(server, "memory_link", **link, relation="related_to")
        await use(server, "memory_kg_invalidate", **link, relation="related_to")

        assert await is_held(server, APPROVED_CALL)
        [request] = json.loads(await command(project, "approvals", "list", "--json", env=released))
        await command(project, "approvals", "approve", request["id"], "--reason", "looks right", env=released)
        assert await is_held(server, PENDING_CALL)

        async def all_dead_letters_are_in():
            letters = await use(server, "memory_subscription_dlq_list", subscription_id="dead")
            return letters["count"] == len(LABELS)

        await eventually(all_dead_letters_are_in)
        await eventually(lambda: len(echoes_sent_to(endpoints["backlog"])) == len(LABELS))
        await eventually(lambda: len(echoes_sent_to(endpoints["events"])) == len(LABELS))
        reads = await read_through_tools(server, memory["id"], made["id"])
    return Written(made["id"], [made["secret"], rotated["secret"]], subscribed["id"], cursor, memory["id"], reads)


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


def bodies_promised(written, endpoints):
    """For each receiver, the ids and bodies that the release tried to send."""
    promised = {name: echoes_sent_to(receiver) for name, receiver in endpoints.items()}
    # The paused subscription was never sent anything, so its bodies are those that the release showed in replay.
    promised["agent"] = {each["correlation_id"]: each["payload"].encode() for each in written.reads["replay"]["events"]}
    return promised


async def check_what_waited_is_delivered_unchanged(project, server, written, endpoints, promised):
    await use(server, "memory_subscription_update", id=written.agent_subscription, paused=False)
    await command(project, "dlq", "retry", "--all")
    for name, receiver in endpoints.items():
        posts = await receiver.wait(len(LABELS))
        assert echoes_sent_to(receiver) == promised[name], name
        for secret in written.agent_secrets if name == "agent" else [SECRET]:
            labels = [Webhook(secret).verify(post.raw, post.headers)["data"]["arguments"]["label"] for post in posts]
            assert sorted(labels) == sorted(LABELS), name


async def check_the_log_goes_on(server, written, endpoints):
    await use(server, "p_echo", label="today")
    page = await ask(server, "events/poll", **ECHO_EVENTS, cursor=written.cursor)
    assert [each["data"]["arguments"]["label"] for each in page["events"]] == [*LABELS[1:], "today"]
    assert page["truncated"] is False
    for name, receiver in endpoints.items():
        assert (await receiver.wait(len(LABELS) + 1))[-1].data["arguments"]["label"] == "today", name
    delivery = {"mode": "webhook", "url": endpoints["events"].url, "secret": SECRET}
    refreshed = await ask(server, "events/subscribe", **ECHO_EVENTS, delivery=delivery)
    assert refreshed["id"] == written.events_subscription


async def check_the_approvals_still_count(project, server, approvals):
    [pending] = [each["id"] for each in approvals if each["status"] == "pending"]
    assert await is_held(server, PENDING_CALL)
    async with project.hooks(deliver=False) as hooks:
        assert [each["id"] for each in await hooks.approvals.pending()] == [pending]
        await hooks.approvals.decide(pending, approve=True, by="test")
    for arguments in (APPROVED_CALL, PENDING_CALL):
        marks = project.folder / arguments["mark"]
        assert not marks.exists()
        await use(server, "p_mark", **arguments)
        assert await is_held(server, arguments)
        assert marks.read_text() == "mark\n"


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
