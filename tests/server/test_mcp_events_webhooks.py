"""The MCP Events extension's webhook mode."""

import httpx2
import pytest
from standardwebhooks import Webhook

from mcp_hooks._util import times
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.signatures import new_secret
from mcp_hooks.store import cursors
from tests.support import eventually
from tests.support.deliveries import emit, reaches
from tests.support.event_webhooks import occurrences, subscribe
from tests.support.mcp_events import ECHOES, ask, post
from tests.support.project import SECRET, plain
from tests.support.receiver import ack

pytestmark = pytest.mark.anyio


async def test_a_webhook_is_verified_once_signed_refreshed_and_ended(project, receiver):
    project.configure(servers={"p": plain()})
    delivery, newer = {"mode": "webhook", "url": receiver.url, "secret": SECRET}, new_secret()
    async with project.start("serve") as server:
        made = await ask(server, "events/subscribe", **ECHOES, delivery=delivery)
        assert 86_000 < times.parse_time(made["refreshBefore"]) - times.now() <= 86_400
        await ask(server, "events/subscribe", name="session_end", delivery=delivery)
        await ask(server, "tools/call", name="memory_subscription_update", arguments={"id": made["id"], "paused": True})
        await ask(server, "tools/call", name="p_echo")
        again = await ask(
            server,
            "events/subscribe",
            **ECHOES,
            delivery=delivery | {"secret": newer},
            ttlMs=None,
            cursor=made["cursor"],
        )
        assert (again["id"], again["refreshBefore"], again["deliveryStatus"]["active"]) == (made["id"], None, False)
        challenge, event = await receiver.wait(2)
        assert Webhook(SECRET).verify(challenge.raw, challenge.headers)["type"] == "verification"
        body = Webhook(newer).verify(event.raw, event.headers)
        assert (list(body), Webhook(SECRET).verify(event.raw, event.headers)) == (
            ["eventId", "name", "timestamp", "data", "cursor"],
            body,
        )
        assert challenge.headers["x-mcp-subscription-id"] == event.headers["x-mcp-subscription-id"] == made["id"]
        assert event.headers["webhook-id"] != body["eventId"]
        other = next(each for each in await project.json("subscriptions", "list") if each["id"] != made["id"])
        await project.run("subscriptions", "remove", other["id"])
        assert (other["format"], receiver.posts[2].body["type"]) == ("mcp-events", "terminated")
        answers = [await ask(server, "events/unsubscribe", **ECHOES, delivery={"url": receiver.url}) for _ in range(2)]
        assert (answers[0]["resultType"], answers[1]["data"]) == ("complete", {"kind": "subscription"})
    assert len(receiver.posts) == 3


async def test_an_endpoint_that_does_not_prove_its_intent_gets_nothing(project, receivers):
    silent, wrong, down = receivers(lambda post: 200), receivers(lambda post: (500, {"challenge": "LEAK"})), receivers()
    down.stop()
    async with project.start("serve") as server:

        async def refused(**delivery):
            error = await ask(
                server, "events/subscribe", name="tool_call", delivery={"url": silent.url, "secret": SECRET} | delivery
            )
            assert "LEAK" not in str(error)
            return error["code"], *error.get("data", {}).values()

        assert await refused() == await refused(url=wrong.url) == (-32027, "challenge_failed")
        assert await refused(url=down.url) == (-32027, "connection_refused")
        assert (
            await refused(secret="whsec_c2hvcnQ=")
            == await refused(secret="plain")
            == await refused(url="ftp://x")
            == (-32602,)
        )
        assert await refused(mode="push") == (-32026, "deliveryMode", "push")
        assert [(await refused())[0] for _ in range(8)] == [-32027] * 7 + [-32025]
    assert await project.json("subscriptions", "list") == []


async def test_webhook_mode_needs_an_authenticated_caller_over_http(project, receiver):
    async with project.http() as server, httpx2.AsyncClient(base_url=server.url) as http:
        request = post(
            http, "none", "events/subscribe", name="tool_call", delivery={"url": receiver.url, "secret": SECRET}
        )
        error = (await http.send(request)).json()["error"]
        assert (error["code"], receiver.posts) == (-32024, [])
        assert "http.tokens or http.oidc" in error["message"]


async def test_the_watermark_never_passes_what_is_unacknowledged(project_on_each_engine, receiver):
    async with project_on_each_engine.hooks() as hooks:
        made = await subscribe(hooks, receiver)
        receiver.answer = lambda post: {1: (503, None, {"Retry-After": "600"}), 3: 410, 4: 413}.get(post.data["n"], 200)
        for n in range(5):
            await emit(hooks, start=n)
            await reaches(hooks, made.id, dispatch_count=n + 1)
        await reaches(hooks, made.id, status="active", pending_count=1, dlq_count=2)
        assert [cursors.parse(each.body["cursor"]).seq for each in occurrences(receiver)] == [1, 2, 1, 1, 1]
        assert (await subscribe(hooks, receiver)).cursor.seq == 1
        receiver.answer = ack
        await hooks.deliveries.redeliver(OPERATOR, made.id)
        await reaches(hooks, made.id, pending_count=0)
        assert (await subscribe(hooks, receiver)).cursor.seq >= 5
    assert len({(each.raw, each.headers["webhook-id"]) for each in occurrences(receiver)}) == 5


async def test_a_lapsed_subscription_stops_and_its_cursor_replays_the_gap(
    project_on_each_engine, receiver, monkeypatch
):
    async with project_on_each_engine.hooks() as hooks:
        made = await subscribe(hooks, receiver, expires_at=(end := times.now() + 0.2))
        await eventually(lambda: times.now() > end)
        await emit(hooks, 3)
        await hooks.worker.drain()
        assert occurrences(receiver) == []
        for _ in range(2):  # The second is a refresh, whose cursor changes nothing.
            assert (await subscribe(hooks, receiver, made.cursor)).truncated is False
            await hooks.worker.drain()
        assert sorted(each.data["n"] for each in occurrences(receiver)) == [0, 1, 2]
        await subscribe(hooks, receiver, expires_at=times.now())
        monkeypatch.setattr("mcp_hooks.operations.event_webhooks.MAX_REPLAY", 2)
        assert (await subscribe(hooks, receiver, made.cursor)).truncated is True
        await hooks.worker.drain()
        assert sorted(each.data["n"] for each in occurrences(receiver)[3:]) == [1, 2]
        await subscribe(hooks, receiver, expires_at=times.now())
        await hooks.backlogs.end_lapsed()
        assert await hooks.subscriptions.list(OPERATOR) == []


async def test_skipping_a_backlog_sends_a_gap(project, receiver, monkeypatch):
    monkeypatch.setattr("mcp_hooks.delivery.retention.MAX_BACKLOG", 1)
    async with project.hooks(deliver=False) as hooks:
        made = await subscribe(hooks, receiver)
        await emit(hooks, 3)
        await hooks.retention.trim_backlogs()
    gap = receiver.posts[-1]
    assert Webhook(SECRET).verify(gap.raw, gap.headers) == {"type": "gap", "cursor": str(made.cursor._replace(seq=2))}
    assert gap.headers["webhook-id"].startswith("msg_gap_")
