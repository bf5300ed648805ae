"""The calls table and the search index say what the log says, on both engines."""

import asyncio
import random
import time

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import MCPError

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import to_json
from mcp_hooks.eventlog import indexer
from mcp_hooks.events import stats
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import ApprovalRequested, ToolCall, ToolError, ToolResult
from mcp_hooks.events.search_text import SearchText, grams
from mcp_hooks.store.tables import calls
from mcp_hooks.store.tables import log as event_log
from tests.support import eventually
from tests.support.project import call, plain, refusal

pytestmark = pytest.mark.anyio

TEXTS = [
    "C:\\Users\\me\\notes.txt",
    "Привет, МИР",
    "ΟΔΥΣΣΕΥΣ",
    "明日は東京に行きます",
    'say "hi"\nthen 50%_off',
    "İstanbul",
]


def request(call_id, tool="read", conversation="talk", **arguments):
    return ToolCall(tool=tool, source="proxied", arguments=arguments, call_id=call_id, conversation_id=conversation)


def outcome(call_id, tool="read", conversation="talk", decision="allowed", error=None):
    common = {"tool": tool, "call_id": call_id, "conversation_id": conversation, "decision": decision, "duration_ms": 7}
    if decision == "denied":
        return ToolError(**common, arguments={}, error="denied", rule="no")
    return ToolResult(**common, is_error=error is not None, error=error)


async def log(hooks, *payloads, caller="local"):
    events = [hooks.factory.built_in(payload, Caller(caller)) for payload in payloads]
    await hooks.database.write(lambda tx: hooks.publisher.publish(tx, events))


async def log_filler(hooks, count, name="filler"):
    await log(hooks, *(make(f"{name}-{number}") for number in range(count) for make in (request, outcome)))


async def ids(hooks, limit=7, **filters):
    """The ids on every page."""
    found, cursor = await hooks.calls.list(limit=limit, **filters)
    while cursor:
        page, cursor = await hooks.calls.list(limit=limit, cursor=cursor, **filters)
        found += page
    return [view["id"] for view in found]


@given(st.text('aZ9 \\"\n\u03c3Σςßİ\u0131東я\u0307'), st.data())
def test_the_index_never_rules_out_a_part_of_a_text(text, data):
    start = data.draw(st.integers(0, len(text)))
    wanted, stored = SearchText(text[start : data.draw(st.integers(start, len(text)))].upper()), to_json({"t": text})
    assert wanted.is_in(stored)
    assert wanted.grams <= grams(stored)


async def test_every_combination_of_filters_pages_through_exactly_the_calls_that_fit(project_on_each_engine):
    chance, made = random.Random(1), []
    choices = {"caller": ["ann", "bob"], "conversation": ["one", "two", "twofold"], "tool": ["read", "write"]}
    choices |= {"decision": ["allowed", "approved", "denied"], "failed": [True, False], "search": ["apple", "pear"]}
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        for number in range(90):
            each = {name: chance.choice(values) for name, values in choices.items()} | {"id": f"call-{number}"}
            each["failed"] &= each["decision"] != "denied"
            names = each["id"], each["tool"], each["conversation"]
            ending = outcome(*names, each["decision"], "broke" if each["failed"] else None)
            await log(hooks, request(*names, text=each["search"]), ending, caller=each["caller"])
            made.append(each)
        for _ in range(40):
            filters = {
                name: chance.choice(choices[name]) for name in chance.sample(sorted(choices), chance.randrange(4))
            }
            fit = [each["id"] for each in made if all(each[name] == value for name, value in filters.items() if value)]
            assert await ids(hooks, 20, **filters) == fit[::-1], filters
            assert await ids(hooks, 20, oldest_first=True, **filters) == fit, filters
        assert await ids(hooks, tool="wr*") == await ids(hooks, tool="write")
        assert await ids(hooks, conversation="on") == await ids(hooks, conversation="one")
        assert await ids(hooks, tool="x*") == await ids(hooks, until=1) == await ids(hooks, since=4e9) == []
        earlier = [each["id"] for each in made[:-1] if all(each[k] == made[-1][k] for k in ("caller", "conversation"))]
        assert [view["id"] for view in await hooks.calls.before("call-89", 3)] == earlier[::-1][:3]
        summary = await hooks.calls.summary([time.time() - 7200])
        assert (summary["calls"], summary["failures"]) == (90, sum(each["failed"] for each in made))
        assert summary["denials"] == sum(each["decision"] == "denied" for each in made)
        for bad in ({"conversation": "tw"}, {"decision": "maybe"}, {"cursor": "x"}):
            with pytest.raises(HooksError):
                await hooks.calls.list(**bad)


async def test_a_search_finds_paths_scripts_and_parts_of_words_in_any_case(project_on_each_engine):
    searches = [["c:\\users\\ME", "C:\\\\Users", "ote"], ["привет", "мир", "РИВ"], ["οδυσσευς", "Σ"], ["東京", "京"]]
    searches += [['"hi"\nthen', "%_"], ["istanbul"]]
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        for number, text in enumerate(TEXTS):
            await log(hooks, request(f"text-{number}", text=text))
            await log_filler(hooks, 40, f"filler-{number}")
        await log(hooks, outcome("text-0", error="Quota exceeded"))
        await log_filler(hooks, 40)
        await log(hooks, outcome("text-1", error="Not yet in a block"))
        for number, texts in enumerate(searches):
            for text in texts:
                assert await ids(hooks, search=text) == [f"text-{number}"], text
                events, _ = await hooks.history.events(text=text)
                assert [event["data"]["call_id"] for event in events] == [f"text-{number}"], text
        assert await ids(hooks, search="QUOTA") == ["text-0"]
        assert await ids(hooks, search="yet in a") == ["text-1"]
        assert await ids(hooks, search="users\\you") == await ids(hooks, search="\0\ud800") == []
        assert len(set(await ids(hooks, 100, search="filler"))) == 280


async def test_several_indexers_count_each_call_once_and_retention_empties_the_index(project_on_each_engine):
    project = project_on_each_engine
    async with project.hooks(deliver=False) as hooks, project.hooks(deliver=False) as other:
        await log(hooks, request("slow"))
        asking = {"tokenPrefix": "a...", "approval_id": "a", "arguments": {}, "expires_at": "soon", "rule": "ask"}
        await log(hooks, ApprovalRequested(tool="read", call_id="slow", **asking))
        await log_filler(hooks, 100)
        assert await asyncio.gather(hooks.indexer.catch_up(), other.indexer.catch_up()) == [0, 0]
        slow = await hooks.calls.get("slo")
        assert (slow["decision"], slow["outcome"], slow["rule"]) == ("waiting", "unfinished", "ask")
        assert (await hooks.calls.summary([time.time() - 7200]))["waiting"] == 1
        await log(other, outcome("slow", decision="denied"))
        [totals] = (await hooks.calls.summary([time.time() - 7200]))["tools"]
        assert totals == {"tool": "read", "calls": 101, "failures": 0, "denials": 1, "waiting": 0}

        def indexed_blocks(tx):
            return tx.rows("blocks_with_grams", grams="fil")

        assert len(await hooks.database.read(indexed_blocks)) == 3
        await hooks.retention.prune(older_than=-7200)
        assert await hooks.database.read(indexed_blocks) == []
        assert (await ids(hooks), (await hooks.calls.summary([time.time() - 7200]))["calls"]) == ([], 0)
        await log_filler(hooks, 40)
        assert len(await ids(hooks, search="filler")) == 40


async def test_the_indexer_stands_back_while_busy_and_a_reader_admits_to_a_lag(project, monkeypatch):
    async with project.hooks(deliver=False) as hooks:
        await hooks.indexer.take_turn()
        await log_filler(hooks, 1000)
        await hooks.indexer.take_turn()
        assert (await hooks.database.read(calls.index_positions)).calls == 256
        monkeypatch.setattr(indexer, "READER_SECONDS", 0)
        assert len(await ids(hooks, 1000)) == 128
        assert "1,744 events behind" in hooks.calls.lag_notice

        async def caught_up():
            await hooks.indexer.take_turn()
            return len(await ids(hooks, 1000)) == 1000

        await eventually(caught_up)
        assert hooks.calls.lag_notice is None


async def indexed_upto(hooks):
    return (await hooks.database.read(calls.index_positions)).calls


async def test_a_busy_indexer_rests_after_a_batch(project, monkeypatch):
    monkeypatch.setattr(indexer, "_BUSY_SHARE", 1e-9)
    monkeypatch.setattr(indexer, "_BUSY_EVENTS_A_SECOND", 1)
    async with project.hooks(deliver=False) as hooks:
        for _ in range(3):
            await log_filler(hooks, 200)
            await hooks.indexer.take_turn()
        assert await indexed_upto(hooks) == 256


async def test_an_indexer_leaves_the_work_to_another_process_until_that_stops(project):
    async with project.hooks(deliver=False) as hooks, project.hooks(deliver=False) as other:
        await hooks.indexer.take_turn()
        await log_filler(other, 2, "first")
        await other.indexer.take_turn()
        await log_filler(other, 2, "second")
        await hooks.indexer.take_turn()
        assert await indexed_upto(hooks) == 4
        await hooks.indexer.take_turn()
        assert await indexed_upto(hooks) == 8


async def test_large_events_are_read_in_bounded_batches_and_none_is_skipped(project_on_each_engine):
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        await log(hooks, *(request(str(number), text="東京 " * 20_000) for number in range(30)))
        batch = await hooks.database.read(lambda tx: event_log.following_within(tx, 0, 30, 200_000))
        assert [event.seq for event in batch] == list(range(1, len(batch) + 1)) and 2 <= len(batch) <= 8
        assert await hooks.indexer.catch_up(60) == 0
        assert await ids(hooks, search="東京") == [str(number) for number in reversed(range(30))]


async def test_the_index_reaches_the_head_when_the_newest_events_are_pruned(project_on_each_engine):
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        await log_filler(hooks, 3)
        await hooks.database.write(lambda tx: event_log.prune(tx, 2, 6, 0))
        assert await hooks.indexer.catch_up() == 0
        assert await ids(hooks) == ["filler-0"]


def test_the_tools_in_metrics_are_bounded():
    counted = stats.CallStats()
    for number in range(stats.MAX_TOOLS + 5):
        for kind in ("tool_call", "tool_result"):
            counted.observe(Event("id", kind, 0, to_json({"tool": f"t{number}", "decision": "allowed"}), "ann"))
    series = counted.by_tool_and_decision()
    assert (len(series), sum(series["other", "allowed"].counts)) == (stats.MAX_TOOLS + 1, 5)


@pytest.mark.slow
async def test_real_calls_appear_in_the_command_and_in_metrics(project):
    tokens = {"ann": {"token": "a" * 32}, "bob": {"token": "b" * 32}, "root": {"token": "r" * 32, "admin": True}}
    project.configure(servers={"p": plain()}, permissions={"rules": {"p_mark": "deny"}}, http={"tokens": tokens})
    async with project.http() as server:
        async with server.client("a" * 32) as client:
            await call(client, "p_echo", label="Привет \x1b[2J")
            await refusal(client, "p_mark", mark="x")
            with pytest.raises(MCPError):
                await client.call_tool("invented", {})
        async with httpx2.AsyncClient(base_url=server.url.removesuffix("/mcp")) as http:
            ann, bob, root = [
                (await http.get("/metrics", headers={"Authorization": f"Bearer {letter * 32}"})).text
                for letter in "abr"
            ]
    for text in (ann, root):
        assert 'mcp_hooks_calls_total{decision="denied",tool="p_mark"} 1.0' in text
        assert 'mcp_hooks_call_duration_seconds_count{decision="allowed",tool="p_echo"} 1.0' in text
    assert "invented" not in root and "p_echo" not in bob and "p_mark" not in bob
    assert 'mcp_hooks_calls_total{decision="denied",tool="other"} 1.0' in bob

    [denied] = await project.json("calls", "--decision", "denied", "--caller", "ann", "--since", "1h")
    assert (denied["tool"], denied["arguments"], denied["outcome"]) == ("p_mark", {"mark": "x"}, "not_run")
    table, opened = await asyncio.gather(
        project.run("calls", "--search", "ПРИВЕТ"), project.run("calls", denied["id"][:8])
    )
    assert "p_echo" in table.stdout and "p_mark" not in table.stdout and "\x1b" not in table.stdout
    assert all(part in opened.stdout for part in ("Request", '"mark": "x"', "Decision", "denied", "Outcome", "not_run"))
