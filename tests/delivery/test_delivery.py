"""The delivery core in this process, with real databases and loopback receivers."""

import time
from itertools import pairwise

import anyio
import pytest
from standardwebhooks import Webhook

from mcp_hooks import verify
from mcp_hooks.config import load
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.models import ToolResult
from mcp_hooks.net.guard import AddressRefused
from mcp_hooks.subscriptions.options import Options
from mcp_hooks.version import __version__
from tests.support import eventually
from tests.support.deliveries import ANN, emit, reaches, state
from tests.support.project import SECRET, InProcess, webhook
from tests.support.receiver import ack

pytestmark = pytest.mark.anyio


@pytest.fixture
def project(project_on_each_engine):
    return project_on_each_engine


async def dead_letters(hooks, count=1):
    await reaches(hooks, dlq_count=count)
    return (await hooks.deliveries.dead_letters(OPERATOR, "audit"))[0]


async def test_each_format_has_its_body_and_headers(project, receivers):
    standard, evokore, flat, bare, slack = (receivers() for _ in range(5))
    project.configure(
        webhooks=[
            webhook(standard, headers={"X-Team": "a"}),
            webhook(evokore, name="e", secret=["newest", "older"]),
            webhook(flat, name="f", secret="plain", format="ai-memory"),
            webhook(bare, name="b", secret="plain", sign_timestamp=False),
            webhook(slack, name="s", secret=None, format="slack"),
        ]
    )
    async with project.hooks() as hooks:
        await hooks.emit("test.tick", text="é <b> & @all", correlation_id="mine", nothing=None)
        one, two, three, four, five = [(await each.wait())[0] for each in (standard, evokore, flat, bare, slack)]
    body = Webhook(SECRET).verify(one.raw, one.headers)
    assert list(body) == ["id", "timestamp", "event", "data"]
    assert (one.headers["webhook-id"], one.headers["x-team"]) == (body["id"], "a")
    assert (one.headers["content-type"], one.headers["user-agent"]) == ("application/json", f"mcp-hooks/{__version__}")
    assert verify(two.raw, two.headers, "newest") == body
    assert two.headers["x-evokore-nonce"] == body["id"]
    assert list(verify(three.raw, three.headers, "plain").items())[:7] == [
        ("event", "test.tick"),
        ("memory_id", None),
        ("namespace", None),
        ("agent_id", None),
        ("delivered_at", body["timestamp"].replace("Z", "+00:00")),
        ("correlation_id", three.headers["x-ai-memory-correlation-id"]),
        ("text", "é <b> & @all"),
    ]
    assert "nothing" not in three.body
    assert "x-evokore-timestamp" not in four.headers
    assert verify(four.raw, four.headers, "plain", require_timestamp=False) == body
    assert five.body == {"text": 'test.tick: text="é &lt;b&gt; &amp; @\u200ball" correlation_id="mine"'}


async def test_filters_choose_by_type_fields_namespace_and_agent(project, receivers):
    failures, team, anns = receivers(), receivers(), receivers()
    project.configure(
        webhooks=[
            webhook(failures, "tool_*", match={"tool": "git*", "is_error": True}),
            webhook(team, name="t", namespace_filter="team/*"),
            webhook(anns, name="a", agent_filter="ann"),
        ]
    )
    async with project.hooks() as hooks:
        for tool, failed, caller in [("git_push", True, None), ("git_push", False, ANN), ("ls", True, None)]:
            hooks.record(ToolResult(tool=tool, call_id="c", duration_ms=1, is_error=failed), caller)
        hooks.emit("test.tick", namespace="team/a")
        await hooks.emit("test.tick", namespace="other")
        await hooks.worker.drain()
    assert [(post.data["tool"], post.data["is_error"]) for post in failures.posts] == [("git_push", True)]
    assert [post.data["namespace"] for post in team.posts] == ["team/a"]
    assert [post.data["is_error"] for post in anns.posts] == [False]


async def test_every_attempt_sends_the_same_body_and_id_on_schedule(project, receivers):
    receiver = receivers(lambda post: (500, {"leak": "internal detail"}))
    project.configure(webhooks=[webhook(receiver, retry_schedule=[0.1, 0.3])])
    async with project.hooks() as hooks:
        await emit(hooks)
        [letter] = await dead_letters(hooks)
    assert len({(post.raw, post.headers["webhook-id"]) for post in receiver.posts}) == 1
    assert all(b.at - a.at > wait - 0.01 for (a, b), wait in zip(pairwise(receiver.posts), [0.1, 0.3], strict=True))
    assert (letter["retry_count"], letter["last_error"], letter["payload"]) == (
        3,
        "http-500",
        receiver.posts[0].raw.decode(),
    )
    assert letter["first_failed_at"] < letter["last_failed_at"]


@pytest.mark.parametrize(
    ("reply", "word"),
    [
        (None, "ack-decode:"),
        ({"status": "ok"}, "ack-status:"),
        ({"status": "ack", "correlation_id": "x"}, "ack-corr-mismatch:"),
    ],
)
async def test_a_wrong_ack_says_what_to_answer(project, receivers, reply, word):
    project.configure(webhooks=[webhook(receivers(lambda post: (200, reply)), format="ai-memory", retry_schedule=[])])
    async with project.hooks() as hooks:
        await emit(hooks)
        [letter] = await dead_letters(hooks)
    assert letter["last_error"].startswith(word)
    assert "require_ack: false" in letter["last_error"]


async def test_what_waits_is_tried_early_when_the_receiver_is_back_but_not_before_retry_after(project, receivers):
    receiver = receivers(lambda post: (429, None, {"Retry-After": "600"}) if post.data["n"] == 0 else 503)
    project.configure(webhooks=[webhook(receiver, retry_schedule=[3600])])
    async with project.hooks() as hooks:
        await emit(hooks, 3)
        await reaches(hooks, failure_count=3)
        receiver.answer = lambda post: 503 if post.data["n"] == 1 else 200
        await emit(hooks, start=3)
        await reaches(hooks, dispatch_count=6)
        await emit(hooks, start=4)
        await hooks.worker.drain()
        # 1 failed early: it has not used up its one wait, and is not tried early again so soon.
        await reaches(hooks, dispatch_count=7, pending_count=2, dlq_count=0)
    assert sorted(post.data["n"] for post in receiver.posts) == [0, 1, 1, 2, 2, 3, 4]


async def test_gone_pauses_a_standard_subscription_and_keeps_its_deliveries(project, receivers, caplog):
    receiver = receivers(lambda post: 410)
    project.configure(webhooks=[webhook(receiver)])
    async with project.hooks() as hooks:
        await emit(hooks, 1)
        await reaches(hooks, status="paused")
        await emit(hooks, 2)
        await reaches(hooks, pending_count=3, dispatch_count=1)
    async with project.hooks() as hooks:
        assert "mcp-hooks subscriptions resume audit" in caplog.text
        receiver.answer = ack
        await hooks.subscriptions.update(OPERATOR, "audit", paused=False)
        await reaches(hooks, status="active", pending_count=0, dispatch_count=4, dlq_count=0)


async def test_ordered_delivery_holds_through_failures_and_two_workers(project, receivers):
    receiver = receivers(lambda post: 500 if len(receiver.posts) % 4 == 1 else 200)
    project.configure(webhooks=[webhook(receiver, ordered=True, retry_schedule=[0.02] * 3)])
    async with project.hooks() as first, project.hooks() as second:
        for n in range(30):
            await emit((first, second)[n % 2], start=n)
        await reaches(first, pending_count=0)
    numbers = [post.data["n"] for post in receiver.posts]
    assert (numbers, set(numbers)) == (sorted(numbers), set(range(30)))


async def test_a_redirect_is_a_failure_and_is_not_followed(project, receivers):
    target = receivers()
    project.configure(
        webhooks=[webhook(receivers(lambda post: (307, None, {"Location": target.url})), retry_schedule=[])]
    )
    async with project.hooks() as hooks:
        await emit(hooks)
        [letter] = await dead_letters(hooks)
    assert (letter["last_error"].split()[0], target.posts) == ("http-307", [])


def endless(head, piece, pause):
    def write(out):
        out.write(head)
        for _ in range(100_000):
            out.write(piece)
            time.sleep(pause)

    return lambda post: write


OK = b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"


@pytest.mark.parametrize(
    ("answer", "word"),
    [
        (endless(b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a", 0.05), "timeout"),
        (endless(OK, b" ", 0.05), "timeout"),
        (endless(OK, b"x" * 65536, 0), "ack-decode:"),
        (lambda post: lambda out: out.write(b"PRIVATE garbage\r\n\r\n"), "network:"),
    ],
    ids=["drips headers", "drips body", "floods", "not HTTP"],
)
async def test_a_reply_that_never_ends_ends_the_attempt(project, receivers, answer, word):
    project.configure(webhooks=[webhook(receivers(answer), require_ack=True, timeout=1, retry_schedule=[])])
    async with project.hooks() as hooks:
        await emit(hooks)
        [letter] = await dead_letters(hooks)
    assert letter["last_error"].startswith(word)
    assert "PRIVATE" not in letter["last_error"]


async def test_two_dead_receivers_of_everything_do_not_keep_each_other_busy(project, receivers):
    a, b = receivers(lambda post: 500), receivers(lambda post: 500)
    project.configure(webhooks=[webhook(a, retry_schedule=[]), webhook(b, name="b", retry_schedule=[])])
    async with project.hooks() as hooks:
        await emit(hooks)
        await hooks.worker.drain()
    assert [(post.event, post.data.get("subscription_id")) for post in a.posts] == [
        ("test.tick", None),
        ("delivery_failed", "b"),
    ]
    assert len(b.posts) == 2


async def test_a_receiver_that_starts_to_hang_does_not_keep_the_pool_from_another(project, receivers):
    slow, healthy = receivers(), receivers()
    project.configure(
        delivery={"concurrency": 4},
        webhooks=[webhook(slow, "test.*", timeout=100), webhook(healthy, "other.*", name="h")],
    )
    async with project.hooks() as hooks:
        await emit(hooks)
        await reaches(hooks, dispatch_count=1)
        slow.answer = slow.hang
        await emit(hooks, 10)
        await slow.wait(5)
        for _ in range(10):
            hooks.emit("other.tick")
        await healthy.wait(10)
        assert len(slow.posts) == 5
        await eventually(lambda: time.time() > slow.posts[-1].at + 0.6)
        healthy.answer = healthy.hang
        for _ in range(10):
            hooks.emit("other.tick")
        await healthy.wait(12)  # Its fair half of the pool, although the other has all four in flight.
        healthy.released.set()
        slow.released.set()
        await reaches(hooks, pending_count=0)


async def test_a_lease_is_renewed_while_its_attempt_runs(project, receiver, monkeypatch):
    monkeypatch.setattr("mcp_hooks.store.tables.queue.LEASE_SECONDS", 2)
    monkeypatch.setattr("mcp_hooks.delivery.worker._RENEW_SECONDS", 0.1)
    receiver.answer = receiver.hang
    project.configure(webhooks=[webhook(receiver)])
    async with project.hooks() as first, project.hooks():
        await emit(first)
        [post] = await receiver.wait()
        await eventually(lambda: time.time() > post.at + 3)
        receiver.released.set()
        await reaches(first, pending_count=0)
    assert len(receiver.posts) == 1


async def test_a_corrected_url_keeps_its_backlog_and_gets_it_at_once(project, receivers):
    wrong, right = receivers(lambda post: 404), receivers()
    project.configure(webhooks=[webhook(wrong, retry_schedule=[3600])])
    async with project.hooks() as hooks:
        await emit(hooks, 3)
        await reaches(hooks, failure_count=3)
    project.configure(webhooks=[webhook(right)])
    async with project.hooks():
        assert {post.raw for post in await right.wait(3)} == {post.raw for post in wrong.posts}


async def test_a_held_subscriber_queues_until_a_start_that_has_its_variable(project, receiver, monkeypatch):
    project.configure(webhooks=[webhook(receiver, secret="${HOOK_SECRET}")])
    async with project.hooks() as hooks:
        await emit(hooks)
        await hooks.worker.drain()
        await reaches(hooks, status="held", pending_count=1, dispatch_count=0)
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    async with project.hooks():
        [post] = await receiver.wait()
    assert Webhook(SECRET).verify(post.raw, post.headers)["event"] == "test.tick"


async def test_rotation_signs_with_both_secrets_for_a_day(project, receiver, monkeypatch):
    async with project.hooks() as hooks:
        old = await hooks.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
        new = await hooks.subscriptions.update(ANN, old["id"], rotate_secret=True)
        await emit(hooks)
        [post] = await receiver.wait()
        assert Webhook(old["secret"]).verify(post.raw, post.headers) == Webhook(new["secret"]).verify(
            post.raw, post.headers
        )
        monkeypatch.setattr("mcp_hooks.destinations.receiver.ROTATION_SECONDS", -1)
        newest = await hooks.subscriptions.update(ANN, old["id"], rotate_secret=True)
        await emit(hooks)
        post = (await receiver.wait(2))[1]
    assert " " not in post.headers["webhook-signature"]
    assert verify(post.raw, post.headers, newest["secret"])


async def test_a_refusal_by_the_guard_is_final_at_once(project, receiver):
    async with project.hooks() as hooks:
        made = await hooks.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
    project.configure(subscriptions={"allow_loopback": False})
    async with project.hooks() as hooks:
        await emit(hooks)
        await reaches(hooks, made["id"], dlq_count=1, dispatch_count=1)
        assert (await state(hooks, made["id"]))["last_error"].startswith("ssrf-rejected:")
    assert receiver.posts == []


async def test_by_default_a_subscription_keeps_the_loopback_rule_of_the_process_that_took_it(project, receiver):
    exposed = InProcess(load(project.path))
    exposed.mark_exposed()
    async with project.hooks(deliver=False) as local, exposed.open(deliver=True):
        with pytest.raises(AddressRefused, match="allow_loopback"):
            await exposed.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
        await local.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
        await emit(exposed)
        await receiver.wait()


async def test_past_the_dlq_cap_a_failure_stays_in_replay_and_can_be_redelivered(
    project, receivers, monkeypatch, caplog
):
    monkeypatch.setattr("mcp_hooks.delivery.settlement.MAX_DEAD_LETTERS", 2)
    receiver = receivers(lambda post: 500)
    project.configure(webhooks=[webhook(receiver, retry_schedule=[])])
    async with project.hooks() as hooks:
        await emit(hooks, 5)
        await reaches(hooks, dlq_count=2, overflow_count=3, pending_count=0)
        failed, _ = await hooks.deliveries.replay(OPERATOR, "audit", status="failed")
        receiver.answer = ack
        assert await hooks.deliveries.redeliver(OPERATOR, "audit", ids=[each["id"] for each in failed]) == 5
        await reaches(hooks, dlq_count=0, pending_count=0, dispatch_count=10, failure_count=5)
    assert caplog.text.count("dlq_overflow") == 1


async def test_replay_pages_oldest_first_from_an_inclusive_time(project, receiver):
    project.configure(webhooks=[webhook(receiver)])
    async with project.hooks() as hooks:
        for n in range(5):
            await emit(hooks, start=n)
            await anyio.sleep(0.002)
        await reaches(hooks, pending_count=0)
        everything, end = await hooks.deliveries.replay(OPERATOR, "audit")
        since = everything[2]["delivered_at"]
        first, cursor = await hooks.deliveries.replay(OPERATOR, "audit", since=since, limit=2)
        second, last = await hooks.deliveries.replay(OPERATOR, "audit", since=since, limit=2, cursor=cursor)
        assert (first + second, end, last) == (everything[2:], None, None)
        assert [each["payload"].encode() for each in everything] == sorted(
            (p.raw for p in receiver.posts), key=lambda raw: raw.split(b'"n":')[1]
        )
        assert await hooks.deliveries.redeliver(OPERATOR, "audit", since=since) == 3
        assert sorted(post.data["n"] for post in (await receiver.wait(8))[5:]) == [2, 3, 4]


async def test_retention_prunes_what_is_settled_and_dead_letters_what_waits(project, receivers):
    receiver = receivers(lambda post: 500 if post.data["n"] == 1 else 200)
    project.configure(webhooks=[webhook(receiver, retry_schedule=[3600])])
    async with project.hooks() as hooks:
        await emit(hooks, 2)
        await reaches(hooks, dispatch_count=2)
        await hooks.retention.prune(older_than=-1)
        await hooks.retention.prune(older_than=-1)
        [kept], _ = await hooks.deliveries.replay(OPERATOR, "audit")
        assert [kept] == await dead_letters(hooks)
        receiver.answer = ack
        await hooks.deliveries.redeliver(OPERATOR, "audit")
        await reaches(hooks, dispatch_count=3, dlq_count=0, pending_count=0)
        await hooks.retention.prune(older_than=-1)
        assert await hooks.deliveries.replay(OPERATOR, "audit") == ([], None)
    assert receiver.posts[-1].raw.decode() == kept["payload"]


async def test_the_oldest_of_too_long_a_backlog_fail(project, receiver, monkeypatch):
    monkeypatch.setattr("mcp_hooks.delivery.retention.MAX_BACKLOG", 3)
    async with project.hooks(deliver=False) as hooks:
        made = await hooks.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
        await emit(hooks, 5)
        await hooks.retention.trim_backlogs()
        replayed, _ = await hooks.deliveries.replay(ANN, made["id"])
        await reaches(hooks, made["id"], pending_count=3, dlq_count=2)
    assert [each["delivery_status"] for each in replayed] == ["failed"] * 2 + ["pending"] * 3


async def test_a_subscription_made_in_one_process_is_matched_by_anothers_next_event(project, receiver):
    async with project.hooks(deliver=False) as emitter, project.hooks() as sender:
        await emit(emitter)
        made = await sender.subscriptions.create(ANN, receiver.url, None, Options(events="*"))
        await emit(emitter, start=1)
        await reaches(sender, made["id"], dispatch_count=1)
        assert await sender.subscriptions.remove(ANN, made["id"])
        await emit(emitter, start=2)
        await sender.worker.drain()
    assert [post.data["n"] for post in receiver.posts] == [1]


async def test_nothing_is_logged_or_sent_when_turned_off(project, receiver, monkeypatch):
    monkeypatch.setenv("MCP_HOOKS_ENABLED", "false")
    project.configure(webhooks=[webhook(receiver)])
    async with project.hooks() as hooks:
        await emit(hooks)
        assert (await hooks.deliveries.replay(OPERATOR, "audit"), hooks.stats.events) == (([], None), {})
