"""The MCP Events extension's poll and push modes, and the poll tool."""

import asyncio
import json
import re
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import pytest

from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.events.filters import Filter
from mcp_hooks.store.cursors import Cursor
from tests.support import DEADLINE, eventually
from tests.support.certificates import certificate_for
from tests.support.mcp_events import ECHOES, META, ask, post
from tests.support.plugins import install
from tests.support.project import COMMAND, ROOT, SECRET, call, node_module, plain, refusal

pytestmark = pytest.mark.anyio

TOKENS = {"ann": {"token": "ann-token"}, "bob": {"token": "bob-token"}, "ops": {"token": "ops-token", "admin": True}}


async def open_stream(server, **params):
    await server.send({"id": "stream", "method": "events/stream", "params": params | {"_meta": META}})
    return await next_of(server, "active")


async def next_of(server, kind):
    def is_it(message):
        return message.get("method") == f"notifications/events/{kind}"

    async with asyncio.timeout(DEADLINE):  # Heartbeats would keep the wait going for ever.
        while not any(map(is_it, server.unasked)):
            server.unasked.append(await server.receive())
    server.unasked.remove(message := next(filter(is_it, server.unasked)))
    assert message["params"]["_meta"] == {"io.modelcontextprotocol/subscriptionId": "stream"}
    return message["params"]


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.slow
async def test_the_typescript_client_receives_proxied_calls_in_every_mode(project, transport):
    node_module("@modelcontextprotocol/client")
    project.configure(servers={"p": plain()}, http={"tokens": TOKENS})
    env = {"SSL_CERT_FILE": str(certificate_for("localhost", project.folder))}
    async with AsyncExitStack() as stack:
        target = (
            COMMAND if transport == "stdio" else f"{(await stack.enter_async_context(project.http(env=env))).url}/mcp"
        )
        script = project.start(ROOT / "tests/node/events_client.mjs", target, project.folder, program="node", env=env)
        received = await (await stack.enter_async_context(script)).receive()
    assert received == {"types": len(Catalogue().types), "errors": []} | {
        mode: [0, 1, 2] for mode in ("poll", "push", "webhook")
    }


@pytest.mark.slow
async def test_a_poller_and_a_stream_resume_after_kill_9_while_two_other_processes_write(project_on_each_engine):
    project = project_on_each_engine
    project.configure(servers={"p": plain()})
    polled, streamed, written, writing = [], [], [], True

    async def write(writer, name):
        await writer.initialize()
        while writing:
            written.append(label := f"{name}{len(written)}")
            await writer.call("p_echo", label=label)
            await asyncio.sleep(0.02)

    async def read(reader, cursors, enough):
        await open_stream(reader, **ECHOES, cursor=cursors["push"])
        while not enough(polled):
            page = await ask(reader, "events/poll", **ECHOES, cursor=cursors["poll"], maxEvents=7)
            polled.extend(page["events"])
            cursors["poll"] = page["cursor"]
            assert page["truncated"] is False
        while not enough(streamed):
            streamed.append(await next_of(reader, "event"))
            cursors["push"] = streamed[-1]["cursor"]

    async with project.start("serve") as one, project.start("serve") as two:
        async with project.start("serve") as reader:
            cursors = dict.fromkeys(["poll", "push"], (await ask(reader, "events/poll", **ECHOES))["cursor"])
            writers = asyncio.gather(write(one, "a"), write(two, "b"))
            await read(
                reader, cursors, lambda events: {each["data"]["arguments"]["label"][0] for each in events} == {"a", "b"}
            )
            reader.process.kill()
        async with project.start("serve") as reader:
            await read(reader, cursors, lambda events: len(events) >= 60)
            writing = False
            await writers
            await reader.send({"method": "notifications/cancelled", "params": {"requestId": "stream"}})
            await ask(reader, "events/list")
            reader.unasked.clear()
            await read(reader, cursors, lambda events: len(events) >= len(written))
    async with project.hooks(deliver=False) as hooks:
        logged = (await hooks.feed.read(OPERATOR, Filter(["tool_call"]), None, since=0, limit=10_000)).events
    assert sorted(event.data["arguments"]["label"] for event in logged) == sorted(written)
    assert (
        [each["eventId"] for each in polled] == [each["eventId"] for each in streamed] == [event.id for event in logged]
    )


async def test_a_caller_who_is_not_an_admin_gets_no_other_callers_events_in_any_mode(project, receiver):
    project.configure(servers={"p": plain()}, http={"tokens": TOKENS})
    async with project.http() as server, httpx2.AsyncClient(base_url=server.url, timeout=30) as http:

        async def result(token, method, **params):
            return (await http.send(post(http, token, method, **params))).json()["result"]

        def callers(events):
            return [each["data"]["agent_id"] for each in events]

        chosen = ECHOES | {"cursor": (await result("ann-token", "events/poll", **ECHOES))["cursor"]}
        async with server.client("ann-token") as ann, server.client("bob-token") as bob:
            await call(bob, "p_echo")
            await call(ann, "p_echo")
            await result("ann-token", "events/subscribe", **chosen, delivery={"url": receiver.url, "secret": SECRET})
            await call(bob, "p_echo")
            await call(ann, "p_echo")
            by_tool = await call(ann, "memory_events_poll", events="tool_call", cursor=chosen["cursor"])
        assert (
            callers(by_tool["events"])
            == callers((await result("ann-token", "events/poll", **chosen))["events"])
            == ["ann"] * 2
        )
        assert callers((await result("ops-token", "events/poll", **chosen))["events"]) == ["bob", "ann"] * 2
        assert callers(each.body for each in (await receiver.wait(3))[1:]) == ["ann"] * 2
        mismatch = await http.send(post(http, "ann-token", "events/poll", {"Mcp-Name": "tool_error"}, **ECHOES))
        assert (mismatch.status_code, mismatch.json()["error"]["code"]) == (400, -32020)
        stream, pushed = (
            await http.send(post(http, "ann-token", "events/stream", **chosen, heartbeatMs=100), stream=True),
            [],
        )
        async for line in stream.aiter_lines():
            if "events/event" in line:
                pushed.append(json.loads(line[5:])["params"])
            elif "events/heartbeat" in line:
                server.process.terminate()
            elif line.startswith("data:"):
                last = json.loads(line[5:])
        assert (callers(pushed), last["result"]["resultType"]) == (["ann"] * 2, "complete")


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux, to read a process's memory")
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.slow
async def test_a_reader_that_stops_reading_does_not_make_the_server_grow(project, transport):
    def megabytes():
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024

    install(project, big="def register(context): pass")
    async with AsyncExitStack() as stack:
        if transport == "stdio":
            server = await stack.enter_async_context(project.start("serve"))
            await open_stream(server, name="big.blob")
            (pipe := server.process.stdout._transport).pause_reading()
            stack.callback(pipe.resume_reading)
        else:
            server = await stack.enter_async_context(project.http())
            http = await stack.enter_async_context(httpx2.AsyncClient(base_url=server.url, timeout=30))
            stream = await http.send(post(http, "none", "events/stream", name="big.blob"), stream=True)
            stack.push_async_callback(stream.aclose)
        before = megabytes()
        async with project.hooks(deliver=False) as hooks:
            for n in range(500):
                await hooks.emit("big.blob", n=n, text=" " * 200_000)
        await asyncio.sleep(1)  # Two of the server's looks at the log, in which it could take in all 100 MB.
        assert megabytes() - before < 25
        if transport == "stdio":
            pipe.resume_reading()
            assert [(await next_of(server, "event"))["data"]["n"] for _ in range(500)] == list(range(500))


async def test_discovery_errors_and_a_plugins_types(project, receiver):
    source = """
        def register(context):
            context.event("made", "Made.")

            @context.tool
            async def make() -> None:
                await context.emit("made")
    """
    install(project, shop=source)
    async with project.start("serve") as server:
        offered = (await ask(server, "server/discover"))["capabilities"]
        assert (offered["extensions"], offered["events"]) == ({"io.modelcontextprotocol/events": {}}, {})
        listed = {each["name"]: each for each in (await ask(server, "events/list"))["events"]}
        assert (listed["shop.made"]["description"], listed["shop.made"]["delivery"]) == (
            "Made.",
            ["poll", "push", "webhook"],
        )
        assert "call_id" in listed["tool_call"]["payloadSchema"]["required"]
        for params, code in [
            ({"name": "tool_cal"}, -32023),
            ({"name": "tool_*"}, -32023),
            ({}, -32602),
            ({"name": "tool_call", "arguments": {"tool": "x"}}, -32602),
            ({"name": "tool_call", "arguments": {"match": {"tol": "x"}}}, -32602),
            ({"name": "tool_call", "cursor": "nonsense"}, -32602),
        ]:
            assert [(await ask(server, f"events/{mode}", **params))["code"] for mode in ("poll", "stream")] == [
                code
            ] * 2
        opened = await open_stream(server, name="shop.made", heartbeatMs=1)
        await ask(server, "events/subscribe", name="shop.made", delivery={"url": receiver.url, "secret": SECRET})
        for text in ("a typo(", source):
            install(project, shop=text)
            await ask(server, "tools/call", name="reload_plugins")
        while (await next_of(server, "heartbeat"))["cursor"] == opened["cursor"]:
            pass
        await ask(server, "tools/call", name="make")
        assert (opened["heartbeatMs"], (await next_of(server, "event"))["name"]) == (100, "shop.made")
        await receiver.wait(2)
        await project.emit(0)
        (project.folder / "plugins/shop.py").unlink()
        await ask(server, "tools/call", name="reload_plugins")
        assert (await next_of(server, "terminated"))["error"] == receiver.posts[2].body["error"]
        assert receiver.posts[2].body["error"]["data"] == {"kind": "event"}


async def test_a_cursor_is_truncated_only_when_events_may_be_missing(project_on_each_engine):
    async with project_on_each_engine.hooks() as hooks:

        async def read(cursor, **options):
            batch = await hooks.feed.read(OPERATOR, Filter(["test.*"]), cursor, limit=2, **options)
            return [event.data["n"] for event in batch.events], batch.truncated, batch.has_more

        start = (await hooks.feed.read(OPERATOR, Filter(["*"]), None, limit=1)).cursor
        for n in range(3):
            await hooks.emit("test.tick", n=n)
        assert await read(start) == ([0, 1], False, True)
        assert await read(start._replace(seq=1)) == ([1, 2], False, False)
        assert await read(start, since=2e10) == ([], True, False)
        assert await read(Cursor("00000000", 1)) == await read(start._replace(seq=99)) == ([], True, False)
        await hooks.retention.prune(older_than=-1)
        await hooks.emit("test.tick", n=3)
        assert await read(start) == await read(None, since=0) == ([3], True, False)
        assert await read(start._replace(seq=3)) == ([3], False, False)


@pytest.mark.slow
async def test_the_poll_tool_waits_for_an_event_and_no_poll_wakes_another(project, era):
    project.configure(servers={"p": plain()})
    async with project.client(era=era) as client, project.hooks(deliver=False) as hooks:
        await call(client, "p_echo", n=0)
        past = await call(client, "memory_events_poll", events="tool_*", since="2020-01-01T00:00:00Z")
        assert [each["event"] for each in past["events"]] == ["tool_call", "tool_result"]
        waiting = asyncio.create_task(
            call(client, "memory_events_poll", cursor=past["cursor"], wait_seconds=50, limit=1)
        )

        async def is_waiting():
            return len((await hooks.history.events(tool="memory_events_poll"))[0]) == 3

        await eventually(is_waiting)
        assert (await call(client, "memory_events_poll", cursor=past["cursor"], wait_seconds=0.3))["events"] == []
        assert "less than or equal to 50" in await refusal(client, "memory_events_poll", wait_seconds=51)
        await call(client, "p_echo", n=1)
        assert [each["data"]["arguments"] for each in (await waiting)["events"]] == [{"n": 1}]
