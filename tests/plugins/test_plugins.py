import json
import shutil

import pytest
from mcp import MCPError

from tests.support import eventually
from tests.support.plugins import install
from tests.support.project import ROOT, call, plain, refusal, webhook

pytestmark = pytest.mark.anyio

GOOD = """
    version = "2.1"
    print("importing")

    async def register(context):
        context.emit("loaded")

        @context.tool
        def greet(who: str) -> str:
            '''Greet someone.'''
            print("greeting", flush=True)
            context.emit("greeted", {"who": who}, token="t0ps3cret")
            return f"hello {who}"

        @context.tool(name="forge")
        def emit_a_built_in() -> None:
            context.emit("tool_call", tool="forged")

        @context.tool
        def leave() -> None:
            raise SystemExit(3)

        @context.resource("good://{name}")
        def page(name: str) -> str:
            return f"page {name}"

        @context.on("good.*")
        def echo(event):
            context.emit("heard", of=event.type)

        @context.on("*")
        async def broken(event):
            raise ValueError("a listener's fault")
"""
HALFWAY = """
    def register(context):
        context.tool(lambda: 1, name="half")
        context.resource("half://x")(lambda: "x")
        context.event("never")
        context.emit("never")
        context.on("*")(lambda event: print("half heard"))
        raise RuntimeError("password=hunter22")
"""
BAD = {
    "halfway": HALFWAY,
    "syntax": "def register(:",
    "exits": "import sys; sys.exit(1)",
    "empty": "",
    "taken": "def register(c):\n c.tool(lambda: 1, name='fine')\n c.tool(lambda: 1, name='memory_store')",
    "hints": "def register(c): c.tool(lambda: 1, name='fine', annotations={'title': 3})",
    "model": "def register(c): c.event('x', 'd', dict)",
    "cancels": "import asyncio\nasync def register(c): raise asyncio.CancelledError",
    "bare": "def register(c): c.on(lambda event: None)",
    "twin": "name = 'good'\ndef register(c): pass",
}


async def test_a_plugin_adds_tools_resources_and_events_and_bad_ones_stop_nothing(project, receiver, era):
    install(project, good=GOOD, **BAD)
    project.configure(webhooks=[webhook(receiver, "plugin_*, good.*, halfway.*, tool_call, tool_error")])
    async with project.client(era=era) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert (tools["greet"].description, {"half", "fine"} & tools.keys()) == ("Greet someone.", set())
        assert await call(client, "greet", who="you") == {"result": "hello you"}
        assert "who: Field required" in await refusal(client, "greet")
        assert "built-in event type" in await refusal(client, "forge")
        assert "SystemExit" in await refusal(client, "leave")
        assert (await client.read_resource("good://one")).contents[0].text == "page one"
        assert [each.uri_template for each in (await client.list_resource_templates()).resource_templates] == [
            "good://{name}"
        ]
        with pytest.raises(MCPError, match="Unknown resource"):
            await client.read_resource("half://x")
        await call(client, "memory_subscribe", url=receiver.url, events="good.not_yet_emitted")
        assert "halfway.never" not in (await call(client, "memory_list_subscriptions"))["event_types"]
        await receiver.wait(2, "good.heard")
    [loaded], [greeted] = receiver.of("plugin_loaded"), receiver.of("good.greeted")
    assert loaded.data.items() >= {"plugin": "good", "version": "2.1", "toolCount": 3, "resourceCount": 1}.items()
    assert (greeted.data["who"], greeted.data["token"]) == ("you", "[REDACTED]")
    assert sorted(post.data["of"] for post in receiver.of("good.heard")) == ["good.greeted", "good.loaded"]
    errors = {post.data["file"]: post.data["error"] for post in receiver.of("plugin_load_error")}
    assert errors.keys() == {f"{name}.py" for name in BAD}
    assert '@context.on("tool_*")' in errors["bare.py"]
    assert errors["halfway.py"] == "RuntimeError: password=[REDACTED]"
    assert [post.data["tool"] for post in receiver.of("tool_error")] == ["leave"]
    assert {post.data["source"] for post in receiver.of("tool_call")} == {"plugin", "builtin"}
    assert (receiver.of("halfway.never"), "half heard" in project.stderr, "hunter22" in project.stderr) == (
        [],
        False,
        False,
    )


async def test_a_reload_sees_an_edit_to_a_helper_module(project):
    install(
        project, _limits="MOST = 1", uses="import _limits\ndef register(c): c.tool(lambda: _limits.MOST, name='most')"
    )
    async with project.client() as client:
        assert await call(client, "most") == "1"
        install(project, _limits="MOST = 2")
        await call(client, "reload_plugins")
        assert await call(client, "most") == "2"


async def test_a_reload_sees_the_edit_announces_it_and_prints_miss_the_wire(project, receiver):
    install(project, good=GOOD)
    package = project.folder / "site/extra-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[mcp_hooks.plugins]\npackaged = extra_plugin\n")
    (package.parent / "extra_plugin.py").write_text("import os\ndef register(context): os.write(1, b'raw write\\n')")
    project.configure(webhooks=[webhook(receiver, "plugin_*", ordered=True)])
    async with project.start("serve", env={"PYTHONPATH": str(package.parent)}) as server:
        await server.initialize()
        install(project, good=GOOD.replace("hello", "howdy"))
        assert (await server.call("reload_plugins"))["result"]["structuredContent"] == {
            "loaded": ["good", "packaged"],
            "errors": [],
        }
        assert (await server.call("greet", who="you"))["result"]["content"][0]["text"] == "howdy you"
        await server.request("ping")
        assert "notifications/tools/list_changed" in [message["method"] for message in server.unasked]
        posts = await receiver.wait(6)
    assert [post.event[7:] for post in posts] == ["loaded"] * 2 + ["unloaded"] * 2 + ["loaded"] * 2
    assert all(text in project.stderr for text in ("importing", "greeting", "raw write"))


async def test_a_plugin_hears_the_start_wakes_no_poll_and_its_stuck_thread_does_not_keep_the_process(project):
    source = """
        import pathlib, time
        from importlib.metadata import version
        from _helper import HEARD

        def register(context):
            context.on("session_start, tool_call")(lambda event: context.emit(HEARD, of=event.type))
            context.tool(lambda: pathlib.Path("stuck").touch() or time.sleep(600), name="stick")
    """
    install(project, busy=source, _helper="HEARD = 'heard'")
    async with project.start("serve") as server:
        await server.initialize()
        first = await server.call("memory_events_poll", events="busy.*", since="2020-01-01T00:00:00Z", wait_seconds=30)
        polled = first["result"]["structuredContent"]
        assert [each["data"]["of"] for each in polled["events"]] == ["session_start"]
        second = await server.call("memory_events_poll", cursor=polled["cursor"], wait_seconds=0.3)
        assert second["result"]["structuredContent"]["events"] == []
        await server.send({"id": "stuck", "method": "tools/call", "params": {"name": "stick"}})
        await eventually((project.folder / "stuck").exists)
        server.process.terminate()
        assert await server.exited() == 0
    assert (await project.json("events", "-t", "plugin_loaded"))[0]["data"]["version"] == "0.0.0"


async def test_with_tokens_only_an_admin_reloads(project):
    project.configure(http={"tokens": {"ann": {"token": "ann-token"}, "ops": {"token": "ops-token", "admin": True}}})
    async with project.http() as server, server.client("ann-token") as ann, server.client("ops-token") as ops:
        assert "needs an admin" in await refusal(ann, "reload_plugins")
        assert await call(ops, "reload_plugins") == {"loaded": [], "errors": []}


async def test_the_example_plugin_reports_a_streak_of_failures(project, receiver):
    shutil.copytree(ROOT / "examples/plugins", project.folder / "plugins")
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "streaks.detected")])
    async with project.client() as client:
        for _ in range(4):
            await refusal(client, "p_fail")

        async def counted():
            return await call(client, "tool_health", tool="p_fail") == {"calls": 4, "failures": 4}

        await eventually(counted)
        assert json.loads((await client.read_resource("streaks://failures")).contents[0].text) == {"p_fail": 4}
    assert [(post.data["tool"], post.data["failures"], post.data["agent_id"]) for post in receiver.posts] == [
        ("p_fail", 3, "mcp")
    ]
