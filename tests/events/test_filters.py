import fnmatch
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.filters import glob
from mcp_hooks.events.models import ToolCall
from mcp_hooks.store.tables import queue
from mcp_hooks.subscriptions.options import Options

pytestmark = pytest.mark.anyio

ANN, BOB = Caller("ann"), Caller("bob")


def tool_call(tool, **arguments):
    return ToolCall(tool=tool, source="proxied", arguments=arguments, call_id="1")


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*"ab**?[]é", "[a-c]", "[!a]", "[]a]", "[a-]", "[c-a]"]), max_size=5).map("".join),
    st.lists(st.text("ab-]![é\n", max_size=4), min_size=10, max_size=10),
)
def test_a_glob_means_what_it_means_to_fnmatch(pattern, texts):
    for text in texts:
        assert glob(pattern)(text) == (text == pattern or fnmatch.fnmatchcase(text, pattern))


@pytest.mark.parametrize("value", [float("inf"), float("nan"), [1, float("-inf")], "\ud800"], ids=ascii)
def test_a_match_that_would_not_survive_storage_is_refused(value):
    with pytest.raises(ValidationError, match="finite numbers"):
        Options(events="*", match={"tool": value})


async def test_unreadable_rows_are_held_can_be_removed_and_affect_no_other(project, receiver):
    async with project.hooks(deliver=False) as hooks:
        damage = [
            ("options", "{"),
            ("options", json.dumps({"events": ["*"], "match": {"tool": None}})),
            ("options", json.dumps({"events": ["*"], "format": "telex"})),
            ("endpoint", "garbage"),
            ("endpoint", None),
            ("endpoint", hooks.vault.seal({"url": 1, "keys": []})),
        ]
        made = [await hooks.subscriptions.create(ANN, receiver.url, None, Options(events="*")) for _ in range(7)]
    sound, *damaged = [each["id"] for each in made]
    with project.sqlite() as database:
        for name, (column, value) in zip(damaged, damage, strict=True):
            database.execute(f"UPDATE subscriptions SET {column} = ? WHERE id = ?", (value, name))
    await project.emit()
    assert len(receiver.of("test.tick")) == 1
    listing = await project.run("subscriptions", "list")
    assert listing.stdout.count("held") >= len(damaged), listing.stderr
    async with project.hooks() as hooks:
        listed = await hooks.subscriptions.list(ANN)
        assert {each["id"] for each in listed if each["status"] == "held" and each["status_reason"]} == set(damaged)
        for name in damaged:
            assert await hooks.subscriptions.remove(ANN, name)
        assert [each["id"] for each in await hooks.subscriptions.list(OPERATOR)] == [sound]


async def test_filters_that_need_minutes_hold_up_neither_calls_nor_another_callers_matching(project, receiver):
    slow = Options(events="tool_call", match={"arguments.text": [f"*{'a?' * 450}b{n}*" for n in range(10)]})
    many = Options(events="tool_call", match={"tool": [f"t{n}_*" for n in range(900)]})
    async with project.hooks() as hooks:
        for _ in range(100):
            await hooks.subscriptions.create(ANN, receiver.url, None, slow)
        await hooks.subscriptions.create(BOB, receiver.url, None, many)
        await hooks.record(tool_call("big", text="a " * 100_000 + "a" * 1000), ANN)
        await hooks.record(tool_call("t899_x"), BOB)
        await receiver.wait(1)
        assert "ann" in await hooks.database.read(queue.owners_with_postponed)


async def test_order_and_the_watermark_wait_for_a_postponed_event(project_on_each_engine, receiver):
    options = Options(events="test.tick", match={"text": "*yes*"}, ordered=True, format="standard")
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        await hooks.emit("test.tick")
        name = (await hooks.subscriptions.create(ANN, receiver.url, None, options))["id"]
        for n, text in enumerate(["so " * 30_000 + "yes", "no " * 30_000, "yes"]):
            await hooks.emit("test.tick", n=n, text=text)
        assert (await hooks.subscriptions.list(ANN))[0]["pending_count"] == 1
        assert (await hooks.database.read(lambda tx: queue.watermark(tx, name))).seq == 1
        assert await hooks.database.lease(lambda tx: queue.lease(tx, "test", name, 1, True)) == []
        await hooks.subscriptions.create(ANN, receiver.url, None, options)  # Too late for these events.
    async with project_on_each_engine.hooks() as hooks:
        await hooks.late_matcher.drain()
        await hooks.worker.drain()
    assert [post.data["n"] for post in receiver.of("test.tick")] == [0, 2]
