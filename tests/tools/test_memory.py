"""The memory tools as the server calls them, on real databases."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_hooks._util import times
from mcp_hooks.events.callers import Caller, current_caller
from mcp_hooks.tools.memories import MemoryTools
from mcp_hooks.tools.toolbox import Toolbox
from tests.support.project import call, webhook

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def opened(project):
    async with project.hooks() as hooks:
        toolbox = Toolbox()
        toolbox.add(MemoryTools(hooks.database, hooks.factory, hooks.publisher).specs(), "builtin")

        async def use(tool, **arguments):
            current_caller.set(Caller("ann", "ann"))
            result = await toolbox[f"memory_{tool}"].call(arguments)
            return result["content"][0]["text"] if result["isError"] else result["structuredContent"]

        use.hooks = hooks
        yield use


@pytest.fixture
async def memory(project_on_each_engine, receiver):
    project_on_each_engine.configure(webhooks=[webhook(receiver, format="ai-memory", ordered=True)])
    async with opened(project_on_each_engine) as use:
        yield use


async def store(memory, title, content="text", **more):
    return (await memory("store", title=title, content=content, **more))["id"]


async def titles(memory, query, **more):
    return [each["title"] for each in (await memory("search", query=query, **more))["results"]]


async def test_each_change_has_its_event_in_ai_memorys_shape(memory, receiver):
    a, b = await store(memory, "a", "private words", namespace="team/x", format="toon"), await store(memory, "b")
    link = {"source_id": a, "target_id": b, "relation": "supersedes"}
    assert await memory("promote", id=a) == {"promoted": True, "mode": "tier", "id": a, "tier": "long"}
    clone = (await memory("promote", id=a, to_namespace="team"))["clone_id"]
    assert await memory("link", **link) == {"linked": True, **link}
    until = (await memory("kg_invalidate", **link, valid_until="2030-01-01T01:00:00+01:00"))["valid_until"]
    later = (await memory("kg_invalidate", **link))["valid_until"]
    assert (await memory("kg_invalidate", **link | {"relation": "other"}))["found"] is False
    assert {each["relation"]: each["valid_until"] for each in (await memory("get", id=a))["links"]} == {
        "derived_from": None,
        "supersedes": later,
    }
    merged = (await memory("consolidate", ids=[a, b], title="a", summary="private summary"))["id"]
    assert (await memory("get", id=a), (await memory("get", id=merged))["tier"]) == ("memory not found", "long")
    assert await memory("delete", id=clone) == {"deleted": True}
    common = {"delivered_at", "correlation_id", "session_id", "agent_id"}
    assert [
        list({k: v for k, v in post.body.items() if k not in common}.values()) for post in await receiver.wait(9)
    ] == [
        ["memory_store", a, "team/x"],
        ["memory_store", b, "global"],
        ["memory_promote", a, "team/x", "tier", "long"],
        ["memory_promote", a, "team/x", "vertical", "team", clone],
        ["memory_link_created", a, "team/x", b, "supersedes"],
        ["memory_link_invalidated", a, "team/x", b, "supersedes", "2030-01-01T00:00:00.000+00:00"],
        ["memory_link_invalidated", a, "team/x", b, "supersedes", later, until],
        ["memory_consolidated", merged, "team/x", [a, b], 2],
        ["memory_delete", clone, "team", "a", "long"],
    ]


async def test_the_same_title_updates_and_tiers_expire(memory, monkeypatch):
    first = await store(memory, "kept", "old", tier="long")
    again = await memory("store", title="kept", content="new", tier="short")
    assert (again["id"], again["duplicate"], again["tier"], await titles(memory, "old")) == (first, True, "long", [])
    short, _ = await store(memory, "short", tier="short"), await store(memory, "mid")
    start = times.now()
    for hours, left in [(5, 3), (7, 2), (24 * 7 + 1, 1)]:
        monkeypatch.setattr(times, "now", lambda hours=hours: start + hours * 3600)
        assert ((await memory("list"))["count"], len(await titles(memory, "text"))) == (left, left - 1)
    assert await memory("get", id=short) == "memory not found"
    assert await store(memory, "short") != short


async def test_search_needs_every_word_and_ranks_the_title_first(memory):
    await store(memory, "notes", "how to read-file in the café, NOT near 東京", namespace="a")
    await store(memory, "read a file", "open it", tags=["howto"])
    await store(memory, "other", "read only")
    assert await titles(memory, "read-file") == ["read a file", "notes"]
    for query in ("CAFE", '"the" NOT (café*', "東京"):
        assert await titles(memory, query) == ["notes"]
    assert (await titles(memory, "howto"), await titles(memory, "read", namespace="a")) == (["read a file"], ["notes"])


async def test_any_text_is_a_query(memory):
    await store(memory, "t")
    loop = asyncio.get_running_loop()

    @given(st.text() | st.text("\"'*:()-&|!^\0 ANDORt"))
    def search(query):
        assert asyncio.run_coroutine_threadsafe(titles(memory, query), loop).result() in ([], ["t"])

    await asyncio.to_thread(search)


async def test_mistakes_change_nothing(memory):
    a, b, _ = await store(memory, "a", tier="long"), await store(memory, "b"), await store(memory, "c")
    for tool, arguments, message in [
        ("store", {"title": "x" * 513, "content": "c"}, "512 characters"),
        ("store", {"title": "t", "content": "é" * 40_000}, "64 KiB"),
        ("store", {"title": "t", "content": "c", "tier": "forever"}, "'short', 'mid' or 'long'"),
        ("link", {"source_id": a, "target_id": a}, "itself"),
        ("promote", {"id": a, "target_tier": "mid"}, "cannot shorten"),
        ("promote", {"id": a, "to_namespace": "glob"}, "ancestor"),
        ("consolidate", {"ids": [a, a], "title": "t", "summary": "s"}, "2 to 100"),
        ("consolidate", {"ids": [a, "gone"], "title": "t", "summary": "s"}, "memory not found"),
        ("consolidate", {"ids": [a, b], "title": "c", "summary": "s"}, "has this title"),
    ]:
        assert message in await memory(tool, **arguments)
    assert ((await memory("list"))["count"], memory.hooks.stats.events) == (3, {"memory_store": 3})


async def test_a_change_whose_event_cannot_be_written_is_not_made(project):
    async with opened(project) as memory:
        with project.sqlite() as database:
            database.execute("CREATE TRIGGER fault BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'fault'); END")
        with pytest.raises(Exception, match="fault"):
            await store(memory, "t")
        assert (await memory("list"))["count"] == 0


async def test_content_is_stored_as_given_and_sent_nowhere(project, receiver):
    project.configure(webhooks=[webhook(receiver)])
    async with project.client() as client:
        stored = await call(client, "memory_store", title="t", content="diary, password=hunter22")
        assert (await call(client, "memory_get", id=stored["id"]))["content"] == "diary, password=hunter22"
    assert len(receiver.of("memory_store")) == 1
    assert not any(b"diary" in post.raw for post in receiver.posts)
    project.configure(memory=False)
    async with project.client() as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
    assert ("memory_store" in names, "memory_subscribe" in names) == (False, True)
