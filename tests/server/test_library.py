"""`mcp_hooks.attach` on servers of the official SDK."""

import asyncio
import json
import sys
from importlib.resources import files

import anyio
import pytest
from mcp import Client, MCPError
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Context
from mcp_types import CallToolResult, InputRequiredResult, ListToolsResult, TextContent, Tool
from standardwebhooks import Webhook

import mcp_hooks
from tests.servers import User
from tests.servers.fixture_tools import form
from tests.support import eventually
from tests.support.project import ERAS, ROOT, SECRET, call, refusal, webhook

pytestmark = pytest.mark.anyio

EXAMPLE = str(ROOT / "examples/library_server.py")
EVENTS = {"orders.shipped": "An order left."}


def events(receiver):
    return [post.event for post in receiver.posts]


@pytest.mark.slow
async def test_the_example_sends_the_lifecycle_and_its_own_event_and_takes_subscriptions(project, receivers, era):
    audit, agents = receivers(), receivers()
    project.configure(webhooks=[webhook(audit, ordered=True)])
    async with project.client(EXAMPLE, program=sys.executable, env=project.env, era=era) as client:
        assert {"ship", "memory_subscribe"} < {tool.name for tool in (await client.list_tools()).tools}
        subscription = await call(client, "memory_subscribe", url=agents.url, events="orders.shipped")
        assert await call(client, "ship", order_id=7) == {"result": "Shipped a teapot."}
        await refusal(client, "ship", order_id=7)
        await refusal(client, "no_such_tool")
        [post] = await agents.wait()
        await audit.wait(2, "tool_error")
    await audit.wait(1, "session_end")
    assert Webhook(subscription["secret"]).verify(post.raw, post.headers)["data"]["goods"] == "a teapot"
    assert events(audit) == [
        *["session_start", "tool_call", "tool_result"],
        *["tool_call", "orders.shipped", "tool_result"],
        *["tool_call", "tool_error"] * 2,
        "session_end",
    ]
    assert [post.data["source"] for post in audit.of("tool_call")] == ["builtin", "native", "native", "unknown"]
    assert "KeyError" in audit.of("tool_error")[0].data["error"]
    assert (audit.posts[0].data["transport"], audit.posts[-1].data["reason"]) == ("stdio", "stdin_closed")


async def test_a_low_level_server_in_process(project, receiver, era):
    async def list_tools(ctx, params):
        name, more = ("second", None) if params and params.cursor else ("ship", "more")
        return ListToolsResult(tools=[Tool(name=name, input_schema={"type": "object"})], next_cursor=more)

    async def call_tool(ctx, params):
        await hooks.emit("orders.shipped", order_id=params.arguments["order_id"], api_key="hunter22")
        return CallToolResult(content=[TextContent(text="Shipped.")])

    project.configure(webhooks=[webhook(receiver, ordered=True)])
    server = Server("orders", on_list_tools=list_tools, on_call_tool=call_tool)
    hooks = mcp_hooks.attach(server, project.path, events=EVENTS)
    running = asyncio.all_tasks()
    async with Client(server, mode=ERAS[era]) as client:
        pages = [(await client.list_tools(cursor=cursor)).tools for cursor in (None, "more")]
        assert ([tool.name for tool in pages[0]], [tool.name for tool in pages[1][:2]]) == (
            ["ship"],
            ["second", "memory_subscribe"],
        )
        assert "orders.shipped" in (await call(client, "memory_list_subscriptions"))["event_types"]
        assert await call(client, "ship", order_id=7) == "Shipped."
        with pytest.raises(MCPError):
            await client.call_tool("ship", {})
        await receiver.wait(1, "tool_error")
    await eventually(lambda: asyncio.all_tasks() <= running)
    assert events(receiver)[3:] == [
        "tool_call",
        "orders.shipped",
        "tool_result",
        "tool_call",
        "tool_error",
        "session_end",
    ]
    shipped = Webhook(SECRET).verify(receiver.posts[4].raw, receiver.posts[4].headers)["data"]
    assert (shipped["order_id"], shipped["api_key"], shipped["agent_id"]) == (7, "[REDACTED]", "mcp")
    assert "KeyError" in receiver.of("tool_error")[0].data["error"]


async def test_an_mcp_server_in_process_with_threads_rounds_and_an_early_event(project, receiver):
    project.configure(webhooks=[webhook(receiver, "tool_*,orders.*", ordered=True)])
    server = MCPServer("orders", log_level="CRITICAL")
    hooks = mcp_hooks.attach(server, project.path, events=EVENTS)

    @server.tool()
    def in_a_thread() -> str:
        hooks.emit("orders.shipped", {"order_id": 7})
        return "Done."

    @server.tool()
    async def asks(ctx: Context) -> str | InputRequiredResult:
        if ctx.request_state != "asked":
            return InputRequiredResult(input_requests={"who": form("Who?", name="string")}, request_state="asked")
        return ctx.input_responses["who"].content["name"]

    @server.tool()
    async def throws(password: str) -> str:
        raise ValueError(f"{password} is wrong")

    with anyio.fail_after(40):
        await hooks.emit("orders.opened")
    async with Client(server, **User().callbacks) as client:
        await call(client, "in_a_thread")
        assert await call(client, "asks") == {"result": "ada"}
        await refusal(client, "throws", password="hunter22")
        [error] = await receiver.wait(1, "tool_error")
    assert events(receiver) == [
        *["orders.opened", "tool_call", "orders.shipped", "tool_result"],
        *["tool_call", "tool_result", "tool_call", "tool_error"],
    ]
    assert error.data["error"] == "ValueError: [REDACTED] is wrong"


async def test_connections_share_one_worker_which_ends_with_the_last_and_can_start_again(project, receiver):
    project.configure(webhooks=[webhook(receiver, "session_*,tool_result", ordered=True)])
    mcp_hooks.attach(server := Server("no-tools"), project.path)
    first_is_in, second_is_in = anyio.Event(), anyio.Event()

    async def first():
        async with Client(server, mode="legacy") as client:
            assert client.server_capabilities.tools
            first_is_in.set()
            await second_is_in.wait()

    task = asyncio.create_task(first())
    await first_is_in.wait()
    async with Client(server) as second:
        second_is_in.set()
        await task
        await call(second, "memory_list_subscriptions")
        await receiver.wait(2)
    async with Client(server) as third:
        await call(third, "memory_list_subscriptions")
        await receiver.wait(5)
    assert events(receiver) == ["session_start", "tool_result", "session_end"] * 2


async def test_a_rule_that_matches_no_tool_of_the_host_gets_a_warning(project, caplog):
    project.configure(permissions={"rules": {"shipp": "deny", "ship": "allow", "memory_subscribe": "deny"}})
    mcp_hooks.attach(server := MCPServer("orders", log_level=None), project.path)
    server.add_tool(lambda: "Shipped.", "ship")
    async with Client(server):
        warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["The permission rule 'shipp' matches no tool. Did you mean 'ship'?"]


def test_the_package_says_that_it_is_typed():
    assert files("mcp_hooks").joinpath("py.typed").is_file()


SERVER = """
from mcp.server import MCPServer
import mcp_hooks

server = MCPServer("same name")
mcp_hooks.attach(server)
server.run()
"""


def attached(project, name, **options):
    script = project.folder / name / "server.py"
    script.parent.mkdir(exist_ok=True)
    script.write_text(SERVER)
    return project.client(str(script), program=sys.executable, **options)


@pytest.mark.slow
async def test_a_server_takes_the_config_beside_its_script_and_never_the_working_folders(project, receivers):
    strangers, own = receivers(), receivers()
    project.configure(webhooks=[webhook(strangers)])
    async with attached(project, "app") as client:
        assert (await call(client, "memory_list_subscriptions"))["count"] == 0
    (project.folder / "app/mcp.config.json").write_text(json.dumps({"webhooks": [webhook(own)]}))
    async with attached(project, "app") as client:
        await own.wait(1, "session_start")
    assert (strangers.posts, project.database.exists()) == ([], False)


@pytest.mark.slow
async def test_unrelated_servers_without_a_config_each_keep_a_log_of_their_own(project):
    async def calls_seen_by(name):
        async with attached(project, name) as client:
            await call(client, "memory_list_subscriptions")
            return len((await call(client, "memory_events_poll", events="tool_call", since="1h"))["events"])

    assert [await calls_seen_by(name) for name in ("one", "other", "one")] == [1, 1, 2]


def test_attach_says_what_it_takes():
    with pytest.raises(TypeError, match=r"takes the official SDK's mcp\.server\.MCPServer.*not a builtins\.object"):
        mcp_hooks.attach(object())
