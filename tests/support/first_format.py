"""A database that the first format wrote."""

import json
from dataclasses import dataclass

from standardwebhooks import Webhook

from tests.support import eventually
from tests.support.modern import ask, use
from tests.support.project import SECRET
from tests.support.receiver import ack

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
