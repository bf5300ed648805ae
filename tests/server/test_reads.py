"""Reading a resource and getting a prompt each leave one event."""

import pytest
from mcp import Client, MCPError
from mcp.server import MCPServer

import mcp_hooks
from tests.servers import User, fixture
from tests.support.project import ERAS, command_line, webhook

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("mode", ["serve", "wrap"])
@pytest.mark.slow
async def test_the_proxy_records_each_read_once_and_before_its_answer(project, receiver, mode):
    project.configure(servers={"f": fixture()}, webhooks=[webhook(receiver, ordered=True)])
    wrap = ["wrap", "--config", str(project.path), "--", *command_line(fixture())]
    arguments, prefix = (["serve"], "f_") if mode == "serve" else (wrap, "")
    async with project.client(*arguments, **User().callbacks) as client:
        await client.read_resource("test://static-text")
        assert b'"uri":"test://static-text",' in project.stored_bytes()
        await client.read_resource("test://template/7/data")
        with pytest.raises(MCPError):
            await client.read_resource("test://none?password=hunter22")
        await client.get_prompt(f"{prefix}test_input_required_result_prompt")
        await client.get_prompt(f"{prefix}test_simple_prompt", {"password": "hunter22"})
    await receiver.wait(1, "session_end")
    reads, prompts = ([post.data for post in receiver.of(event)] for event in ("resource_read", "prompt_get"))
    assert [read["is_error"] for read in reads] == [False, False, True]
    assert (reads[0]["uri"], reads[2]["error"]) == ("test://static-text", "Resource not found")
    assert [prompt["arguments"] for prompt in prompts] == [{}, {"password": "[REDACTED]"}]
    server = receiver.of("server_connected")[0].data["server"]
    assert {data["server"] for data in reads[:2] + prompts} == {server}
    assert len({data["conversation_id"] for data in reads + prompts}) == 1
    assert b"hunter22" not in project.stored_bytes()


async def test_a_host_server_records_its_own_reads(project, receiver, era):
    project.configure(webhooks=[webhook(receiver, ["resource_read", "prompt_get"], ordered=True)])
    server = MCPServer("host", log_level=None)
    server.resource("notes://today", name="today")(lambda: "Tea.")
    server.prompt("greet")(lambda: "Hello.")
    mcp_hooks.attach(server, project.path)
    async with Client(server, mode=ERAS[era]) as client:
        await client.read_resource("notes://today")
        await client.get_prompt("greet")
        read, prompt = await receiver.wait(2)
    assert (read.data["uri"], prompt.data["prompt"], prompt.data["is_error"]) == ("notes://today", "greet", False)
    assert "server" not in read.data
