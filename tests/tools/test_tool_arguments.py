"""The built-in tools' arguments as models and ai-memory's clients fill them."""

import json

import pytest

from mcp_hooks.events.callers import Caller, current_caller
from mcp_hooks.tools.memories import MemoryTools
from tests.support.project import call, refusal

pytestmark = pytest.mark.anyio


async def test_empty_optional_arguments_count_as_not_given(project, receiver):
    async with project.client() as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        subscription = await call(client, "memory_subscribe", url=receiver.url, events="ping", retry_schedule=[])
        assert "no retries" in subscription["note"]
        for empty in ("", [], {}, None):
            first, second = [(await call(client, "memory_store", title=each, content="x"))["id"] for each in "ab"]
            values = {"url": receiver.url, "subscription_id": subscription["id"], "ids": [first, second]}
            values |= {"source_id": first, "target_id": second, "relation": "related_to", "event": "a.b"}
            values |= dict.fromkeys(["title", "content", "query"], "x") | {"summary": "x"}
            for name, tool in tools.items():
                required = tool.input_schema.get("required", [])
                optional = {each: empty for each in tool.input_schema.get("properties", {}) if each not in required}
                values |= {"id": subscription["id"] if "subscri" in name else first, "title": f"{name} {empty}"}
                if optional:
                    result = await client.call_tool(name, optional | {each: values[each] for each in required})
                    assert not result.is_error, (name, empty, result.content)
        assert "title" in await refusal(client, "memory_store", title="", content="x")
        nothing = await call(client, "memory_subscription_redeliver", subscription_id=subscription["id"], ids=[])
        assert (nothing["queued"], "leave ids out" in nothing["note"]) == (0, True)
    listing = json.dumps(
        [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools.values()], separators=",:"
    )
    assert len(listing) < 12_500
    assert {"id", "secret"} < tools["memory_subscribe"].output_schema["properties"].keys()
    # The MCP Inspector warns of a list of types, and of a schema that says nothing.
    assert ('"type":[' in listing, '"items":{}' in listing) == (False, False)


async def test_memory_store_honours_on_conflict_agent_id_and_scope(project):
    async with project.client() as client:
        memory = {"title": "plan", "content": "first"}
        first = await call(client, "memory_store", **memory, agent_id="ai:ann", scope="team", on_conflict="error")
        memory["content"] = "second"
        assert (await refusal(client, "memory_store", **memory, on_conflict="error")).startswith("CONFLICT")
        versions = [await call(client, "memory_store", **memory, on_conflict="version") for _ in range(2)]
        assert [each["title"] for each in versions] == ["plan (2)", "plan (3)"]
        got = await call(client, "memory_get", id=first["id"])
        assert (got["content"], got["metadata"]) == ("first", {"agent_id": "ai:ann", "scope": "team"})
        await call(client, "memory_store", **memory, agent_id="bob")
        got = await call(client, "memory_get", id=first["id"])
        assert (got["content"], got["agent_id"], got["metadata"]) == ("second", "ai:ann", {"agent_id": "ai:ann"})
        for name in ("on_conflict", "agent_id", "scope"):
            assert name in await refusal(client, "memory_store", **memory, **{name: "not this"})


@pytest.mark.parametrize(("has_token", "label"), [(False, "bob"), (True, "ann")])
async def test_an_agent_id_never_changes_whose_event_it_is(project, monkeypatch, has_token, label):
    async with project.hooks() as hooks:
        callers, built_in = [], hooks.factory.built_in

        def recording(payload, caller=None, **options):
            callers.append(caller)
            return built_in(payload, caller, **options)

        monkeypatch.setattr(hooks.factory, "built_in", recording)
        current_caller.set(Caller("ann", "ann", has_token=has_token))
        stored = await MemoryTools(hooks.database, hooks.factory, hooks.publisher).memory_store(
            "a", "b", agent_id="bob"
        )
        assert (stored["agent_id"], callers) == ("bob", [Caller("ann", label, has_token=has_token)])
