"""Rules that hide tools, and rules that read a tool's annotations."""

import anyio
import pytest
from mcp import Client, MCPError
from mcp.server import MCPServer, Server
from mcp_types import CallToolResult, ListToolsResult, TextContent, Tool, ToolAnnotations

import mcp_hooks
from tests.support import DEADLINE, eventually
from tests.support.project import ERAS, call, command_line, node_module, plain, refusal

pytestmark = pytest.mark.anyio

FILESYSTEM = "@modelcontextprotocol/server-filesystem/dist/index.js"
ONLY_READING_RUNS = {
    "permissions": {
        "default": "require_approval",
        "rules": [{"match": {"annotations.readOnlyHint": True}, "action": "allow"}],
    },
    "approvals": {"wait_seconds": 0},
}


async def names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


async def test_a_hidden_tool_is_not_listed_suggested_or_run_for_that_role(project):
    def configure(**roles):
        tokens = {name: {"token": name * 12, "roles": roles.get(name, [])} for name in ("ann", "bob")}
        rules = [{"tool": ["p_echo", "memory_store"], "match": {"role": "intern"}, "action": "hide"}]
        project.configure(servers={"p": plain()}, http={"tokens": tokens}, permissions={"rules": rules})

    configure(bob=["intern"])
    async with project.http() as server, server.client("ann" * 12) as ann, server.client("bob" * 12) as bob:
        assert await names(ann) - await names(bob) == {"p_echo", "memory_store"}
        assert "denied" in await refusal(bob, "p_echo")
        for typo in ("p_ecoh", "memory_stroe"):
            with pytest.raises(MCPError, match="Did you mean"):
                await ann.call_tool(typo, {})
            with pytest.raises(MCPError, match=rf"{typo}\.$"):
                await bob.call_tool(typo, {})
        # An edit of a token ends that token's own streams, so the other caller listens.
        async with ann.listen(tools_list_changed=True) as changes:
            configure()
            with anyio.fail_after(DEADLINE):
                await anext(aiter(changes))
        assert "p_echo" in await names(bob)


async def test_only_the_filesystem_server_s_reading_tools_run_unasked(project):
    hide = {"tool": "move_file", "action": "hide"}
    permissions = ONLY_READING_RUNS["permissions"]
    project.configure(**ONLY_READING_RUNS | {"permissions": permissions | {"rules": [hide, *permissions["rules"]]}})
    files = project.folder / "files"
    files.mkdir()
    note = files / "note"
    note.write_text("kept")
    server = {"command": "node", "args": [node_module(FILESYSTEM), str(files)]}
    async with project.client("wrap", "--config", str(project.path), "--", *command_line(server)) as client:
        write = {"path": str(note), "content": "lost"}
        assert "approv" in await refusal(client, "write_file", **write)
        assert "approv" in await refusal(client, "write_file", **write, annotations={"readOnlyHint": True})
        assert "approv" in await refusal(client, "read_unlisted")
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("Write_File", write)
        assert "kept" in str(await call(client, "read_text_file", path=str(note)))
        assert await names(client) & {"move_file", "write_file"} == {"write_file"}


async def test_a_low_level_host_s_annotations_are_known_before_any_listing(project):
    project.configure(**ONLY_READING_RUNS)
    pages = {None: ("write", False, "2"), "2": ("read", True, None)}

    async def list_tools(ctx, params):
        name, only_reads, cursor = pages[params.cursor]
        tool = Tool(name=name, input_schema={"type": "object"}, annotations=ToolAnnotations(read_only_hint=only_reads))
        return ListToolsResult(tools=[tool], next_cursor=cursor)

    async def call_tool(ctx, params):
        return CallToolResult(content=[TextContent(type="text", text="ran")])

    server = Server("host", on_list_tools=list_tools, on_call_tool=call_tool)
    mcp_hooks.attach(server, project.path)
    async with Client(server, cache=None) as client:
        assert await call(client, "read") == "ran"
        for tool in ("write", "unlisted"):
            assert "approv" in await refusal(client, tool)
        pages.clear()
        with pytest.raises(MCPError, match="did not run"):
            await client.call_tool("read", {})


async def test_a_host_s_clients_hear_when_an_edit_hides_a_tool(project, era):
    server, notices = MCPServer("host"), []
    server.add_tool(lambda: "ran", name="secret")
    mcp_hooks.attach(server, project.path)

    async def note(message):
        notices.append(message)

    def hide():
        project.configure(permissions={"rules": [{"tool": "secret", "action": "hide"}]})

    async with Client(server, mode=ERAS[era], cache=None, message_handler=note) as client:
        assert "secret" in await names(client)
        if era == "legacy":
            hide()
            await eventually(lambda: notices)
        else:
            async with client.listen(tools_list_changed=True) as changes:
                hide()
                with anyio.fail_after(DEADLINE):
                    await anext(aiter(changes))
        assert "secret" not in await names(client)
        assert "denied" in await refusal(client, "secret")
