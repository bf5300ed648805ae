import pytest

from mcp_hooks import verify
from tests.support import eventually
from tests.support.project import call, plain, refusal, webhook

pytestmark = pytest.mark.anyio

TOKENS = {"ann": {"token": "ann-token"}, "bob": {"token": "bob-token"}, "ops": {"token": "ops-token", "admin": True}}


async def test_a_subscription_from_start_to_end(project, receiver, era):
    async with project.client(era=era) as client:
        made = await call(client, "memory_subscribe", url=receiver.url, events="ping", event_types=["Session_End"])
        assert (made["format"], made["require_ack"], made["events"], made["created_by"]) == (
            "standard",
            False,
            "session_end",
            "local",
        )
        assert "2xx" in made["note"]
        assert (await call(client, "memory_subscription_update", id=made["id"], paused=True))["status"] == "paused"
        tested = await call(client, "memory_subscription_test", id=made["id"])
        assert (tested["ok"], tested["http_status"]) == (True, 200)
        assert verify(receiver.posts[0].raw, receiver.posts[0].headers, made["secret"])["event"] == "ping"
        listed = await call(client, "memory_list_subscriptions", event="session_end")
        [entry] = listed["subscriptions"]
        assert (entry["url"], entry["dispatch_count"], "secret" in entry) == (receiver.url, 1, False)
        assert "tool_call" in listed["event_types"]
        assert (await call(client, "memory_list_subscriptions", event="tool_call"))["count"] == 0
        assert (await call(client, "memory_subscription_replay", subscription_id=made["id"]))["count"] == 1
        assert (await call(client, "memory_subscription_dlq_list", limit=5000))["limit"] == 1000
        assert [(await call(client, "memory_unsubscribe", id=made["id"]))["removed"] for _ in range(2)] == [True, False]
        tools = (await client.list_tools()).tools
    assert all(tool.output_schema and tool.annotations and tool.description for tool in tools)


async def test_mistakes_are_errors_that_name_the_cause(project, receiver):
    project.configure(subscriptions={"hmac_secret": "deadbeef"}, webhooks=[webhook(receiver, "ping")])
    mistakes = [
        ({"events": "tool_cal"}, "Did you mean 'tool_call'"),
        ({"events": "tol_*"}, "No event matches 'tol_*'"),
        ({"event": "tool_call"}, "no argument 'event'. Did you mean 'events'"),
        ({"url": "example.com"}, "must start with http"),
        ({"match": {"is_eror": True}, "events": "tool_*"}, "Did you mean 'is_error'"),
        ({"format": "standart"}, "Did you mean 'standard'"),
        ({"secret": "whsec_!"}, "base64"),
        ({"timeout": 31}, "30 seconds at most"),
        ({"retry_schedule": [0.01]}, "0.1 seconds or more"),
        ({"retry_schedule": [1] * 21}, "20 waits"),
        ({"events": "*" * 1001}, "1000 characters at most"),
        ({"events": [f"ping{'*' * n}" for n in range(201)]}, "200 names at most"),
        ({"agent_filter": "a*" * 501}, "at most 1000 characters"),
        ({"match": {"tool": ["a*"] * 2000}}, "10000 characters at most"),
    ]
    async with project.client() as client:
        for arguments, message in mistakes:
            assert message in await refusal(client, "memory_subscribe", **{"url": receiver.url} | arguments)
        for since, message in [("yesterday", "not an RFC 3339 time"), ("2026-01-01T00:00:00", "no time zone")]:
            assert message in await refusal(client, "memory_subscription_replay", subscription_id="x", since=since)
        assert "only the operator" in await refusal(client, "memory_unsubscribe", id="audit")
        made = [await call(client, "memory_subscribe", url=receiver.url, events="ping") for _ in range(100)]
        assert "100 subscriptions" in await refusal(client, "memory_subscribe", url=receiver.url)
        await call(client, "memory_subscription_test", id=made[0]["id"])
    assert (made[0]["format"], "secret" in made[0]) == ("ai-memory", False)
    assert verify(receiver.posts[0].raw, receiver.posts[0].headers, "deadbeef")["event"] == "ping"


async def test_owners_are_kept_apart(project, receivers):
    anns, everything, operators = receivers(), receivers(), receivers()
    settings = {"servers": {"p": plain()}, "webhooks": [webhook(operators)]}
    project.configure(http={"tokens": TOKENS}, **settings)
    async with (
        project.http() as server,
        server.client("ann-token") as ann,
        server.client("bob-token", era="legacy") as bob,
        server.client("ops-token") as ops,
    ):
        mine = (await call(ann, "memory_subscribe", url=anns.url, ordered=True))["id"]
        await call(ops, "memory_subscribe", url=everything.url, match={"tool": "p_echo"}, events="tool_call")
        await call(bob, "p_echo")
        await call(ann, "p_echo")
        assert {post.data["agent_id"] for post in await everything.wait(2)} == {"ann", "bob"}
        assert [post.data["agent_id"] for post in await anns.wait(1, "tool_call")] == ["ann"]
        for other in (bob, ops):
            assert (await call(other, "memory_subscription_replay", subscription_id=mine))["events"] == []
            assert (
                await call(other, "memory_subscription_redeliver", subscription_id=mine, since="2020-01-01T00:00:00Z")
            )["queued"] == 0
            assert (await call(other, "memory_unsubscribe", id=mine))["removed"] is False
            assert "no subscription" in await refusal(other, "memory_subscription_update", id=mine, paused=True)
            assert "no subscription" in await refusal(other, "memory_subscription_test", id=mine)
        assert (await call(bob, "memory_list_subscriptions"))["count"] == 0
        assert (await call(bob, "memory_subscription_replay", subscription_id="audit"))["count"] == 0
        configured = (await call(ops, "memory_list_subscriptions"))["subscriptions"][0]
        assert (configured["id"], configured["url"]) == ("audit", None)
        assert (await call(ops, "memory_subscription_replay", subscription_id="audit"))["count"] > 0
    assert {post.data.get("agent_id") for post in anns.posts} <= {"ann", None}

    project.configure(http={"tokens": {"bob": TOKENS["bob"]}}, **settings)
    async with project.hooks() as hooks:
        await eventually(lambda: mine in hooks.registry.snapshot.by_id)
        held = hooks.registry.snapshot.by_id[mine].held
    assert held == "its owner's token is not in the config"
