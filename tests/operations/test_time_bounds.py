"""A time bound taken just before or just after a call falls on the right side of that call."""

from datetime import UTC, datetime

import pytest

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from tests.support.project import call

pytestmark = pytest.mark.anyio


def now():
    return datetime.now(UTC).isoformat()


async def test_since_has_the_call_after_it_and_not_the_call_before_it(project, receiver):
    async with project.client() as client:
        wanted = {"events": "tool_call", "match": {"tool": "memory_list"}}
        mine = {"subscription_id": (await call(client, "memory_subscribe", url=receiver.url, **wanted))["id"]}
        for limit in range(1, 41):
            since = now()
            await call(client, "memory_list", limit=limit)
            after = now()
            assert (await call(client, "memory_subscription_replay", since=since, **mine))["count"] == 1
            assert (await call(client, "memory_subscription_replay", since=after, **mine))["count"] == 0
            [polled] = (await call(client, "memory_events_poll", since=since, **wanted))["events"]
            assert polled["data"]["arguments"] == {"limit": limit}
        await receiver.wait(40)
        assert (await call(client, "memory_subscription_replay", since="1h", **mine))["count"] == 40
        assert len((await call(client, "memory_events_poll", since="2 hours ago", **wanted))["events"]) == 40
        assert (await call(client, "memory_subscription_redeliver", since="0s", **mine))["queued"] == 0


async def test_since_and_until_go_by_an_events_own_time_even_if_it_was_logged_late(project_on_each_engine):
    async with project_on_each_engine.hooks() as hooks:

        async def between(since, until):
            bounds = {"since": times.parse_typed_time(since, ""), "until": times.parse_typed_end(until, "")}
            return [each["data"]["n"] for each in (await hooks.history.events(**bounds))[0]]

        for n in range(30):
            since = now()
            committed = hooks.emit("test.tick", n=n)
            until = now()
            await committed
            assert n in await between(since, until)
        shown = (await hooks.history.events())[0][0]["timestamp"]
        assert 29 in await between(shown, shown)
        late = hooks.emitter.prepare("test.tick", {"n": "late"})
        late.time -= 3600
        await hooks.emitter.add(late)
        assert await between("2h", "30m") == ["late"]


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), (" 15 MIN ", 900), ("1h", 3600), ("2 weeks ago", 1209600)])
def test_a_duration_means_that_long_ago(text, seconds, monkeypatch):
    monkeypatch.setattr(times, "now", lambda: 2e9)
    assert times.parse_since(text) == times.parse_typed_time(text, "--since") == 2e9 - seconds


@pytest.mark.parametrize("text", ["1 month", "-1h", "h", "ago"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(HooksError, match="or 1h for an hour ago"):
        times.parse_since(text)
