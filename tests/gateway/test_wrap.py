"""`wrap` around one server: a client cannot tell, and the hooks still run."""

import asyncio
import json
import re
import sys

import pytest
from standardwebhooks import Webhook

from mcp_hooks.cli.serving import server_name
from tests.servers import FIXTURE, User
from tests.support import eventually
from tests.support.project import SECRET, call, command_line, node_module, plain, webhook

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

EVERYTHING = "@modelcontextprotocol/server-everything/dist/index.js"
FILESYSTEM = "@modelcontextprotocol/server-filesystem/dist/index.js"
LISTINGS = [(f"{kind}/list", None) for kind in ("tools", "prompts", "resources", "resources/templates")]
ODDITIES = [("ping", None), ("no/such-method", {}), ("tools/call", {"name": "no-such-tool"})]


def tool(name, /, **arguments):
    return "tools/call", {"name": name, "arguments": arguments, "_meta": {"progressToken": name}}


class Conversation:
    """Plays a client by hand, and keeps every message of the server's."""

    def __init__(self, server, root):
        self.server, self.messages, self._ids = server, [], iter(range(100, 1000))
        self._answers = {
            "roots/list": {"roots": [{"uri": root.as_uri(), "name": "root"}]},
            "elicitation/create": {"action": "accept", "content": {"name": "Ada"}},
            "sampling/createMessage": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}},
        }

    async def until(self, condition):
        while not any(map(condition, self.messages)):
            message = await self.server.receive()
            if "method" in message and "id" in message:  # The id of a question is the one thing that may differ.
                await self.server.send({"id": message.pop("id"), "result": self._answers[message["method"]]})
            self.messages.append(message)

    async def request(self, method, params):
        request_id = next(self._ids)
        await self.server.send({"id": request_id, "method": method} | ({} if params is None else {"params": params}))
        await self.until(lambda message: message.get("id") == request_id)
        return self.messages[-1]

    async def greet(self):
        capabilities = {"roots": {"listChanged": True}, "sampling": {}, "elicitation": {}}
        hello = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "by-hand", "version": "1"}}
        await self.request("initialize", hello | {"capabilities": capabilities})
        await self.server.send({"method": "notifications/initialized"})
        await self.until(lambda message: message.get("method") == "roots/list")

    def transcript(self):
        """Less the clock times that server-everything puts in its texts."""
        return json.loads(re.sub(r"\d+:\d\d:\d\d(\s|\\u202f)?[AP]M", "TIME", json.dumps(self.messages)))


async def direct_and_wrapped(project, command, talk):
    transcripts = []
    for start in (project.start(*command[1:], program=command[0]), project.start("wrap", "--", *command)):
        async with start as server:
            conversation = Conversation(server, project.folder / "root")
            await conversation.greet()
            await talk(conversation)
            transcripts.append(conversation.transcript())
    return transcripts


async def test_server_everything_says_the_same_wrapped_message_for_message(project):
    document, template = "demo://resource/static/document/features.md", "demo://resource/dynamic/text/{resourceId}"
    department = {"name": "department", "value": "E"}
    script = [
        *LISTINGS,
        ("logging/setLevel", {"level": "debug"}),
        tool("echo", message="é\u2028🙂"),
        tool("get-sum", a=1.5, b=2),
        tool("get-sum", a="one"),
        tool("get-tiny-image"),
        tool("get-annotated-message", messageType="error", includeImage=True),
        tool("get-resource-links", count=3),
        tool("get-resource-reference", resourceType="Text", resourceId=2),
        tool("get-structured-content", location="Chicago"),
        tool("trigger-long-running-operation", duration=0.1, steps=4),
        tool("trigger-sampling-request", prompt="Hello"),
        tool("trigger-elicitation-request"),
        tool("get-roots-list"),
        tool("gzip-file-as-resource", name="a.gz", data="data:text/plain,hello"),
        ("resources/list", None),
        ("resources/read", {"uri": "demo://resource/session/a.gz"}),
        ("resources/read", {"uri": document}),
        ("resources/read", {"uri": template.format(resourceId=3)}),
        ("resources/read", {"uri": "demo://nothing"}),
        ("resources/subscribe", {"uri": document}),
        ("resources/unsubscribe", {"uri": document}),
        ("resources/unsubscribe", {"uri": document}),
        ("prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}}),
        ("prompts/get", {"name": "args-prompt"}),
        ("prompts/get", {"name": "no-such-prompt"}),
        ("completion/complete", {"ref": {"type": "ref/prompt", "name": "completable-prompt"}, "argument": department}),
        (
            "completion/complete",
            {"ref": {"type": "ref/resource", "uri": template}, "argument": {"name": "resourceId", "value": "1"}},
        ),
        ("tasks/list", None),
        *ODDITIES,
    ]

    async def talk(conversation):
        await conversation.until(lambda message: message.get("method") == "notifications/message")
        for request in script:
            await conversation.request(*request)

    direct, wrapped = await direct_and_wrapped(project, ["node", node_module(EVERYTHING)], talk)
    assert wrapped == direct
    unasked = {"roots/list", "sampling/createMessage", "elicitation/create", "notifications/progress"}
    assert unasked < {message.get("method") for message in direct}


async def test_server_filesystem_says_the_same_wrapped_message_for_message(project):
    (root := project.folder / "root").mkdir()
    (root / "pixel.png").write_bytes(bytes(range(256)))
    note = str(root / "note.txt")
    script = [
        *LISTINGS,
        ("logging/setLevel", {"level": "debug"}),
        ("resources/read", {"uri": "file:///nothing"}),
        ("prompts/get", {"name": "nothing"}),
        tool("list_allowed_directories"),
        tool("write_file", path=note, content="één\r\n" * 20_000),
        tool("read_text_file", path=note),
        tool("write_file", path=note, content="one\ntwo\n"),
        tool("edit_file", path=note, edits=[{"oldText": "two", "newText": "three"}]),
        tool("read_media_file", path=str(root / "pixel.png")),
        tool("directory_tree", path=str(root)),
        tool("read_text_file", path=str(project.path)),
        tool("read_text_file"),
        *ODDITIES,
    ]

    async def talk(conversation):
        await eventually(lambda: "Updated allowed directories" in conversation.server.stderr)
        for request in script:
            await conversation.request(*request)

    direct, wrapped = await direct_and_wrapped(project, ["node", node_module(FILESYSTEM)], talk)
    assert wrapped == direct
    assert sum(message.get("result", {}).get("isError", False) for message in direct) == 3


async def test_a_task_of_a_wrapped_server_can_be_followed(project):
    async with project.start("wrap", "--", "node", node_module(EVERYTHING)) as server:
        await server.initialize({"tasks": {}})
        params = {"name": "simulate-research-query", "arguments": {"topic": "tea"}, "task": {"ttl": 60_000}}
        task = {"taskId": (await server.request("tools/call", params))["result"]["task"]["taskId"]}
        assert (await server.request("tasks/get", task))["result"]["taskId"] == task["taskId"]
        assert (await server.request("tasks/cancel", task))["result"]["status"] == "cancelled"


@pytest.mark.parametrize("command", ["wrap", "serve"])
async def test_a_modern_client_s_roots_reach_server_filesystem(project, command):
    (root := project.folder / "root").mkdir()
    (root / "note.txt").write_text("hello")
    entry = {"command": "node", "args": [node_module(FILESYSTEM)], "prefix": ""}
    project.configure(servers={"fs": entry}, startup_seconds=40)
    arguments = ["wrap", "--", *command_line(entry)] if command == "wrap" else ["serve"]
    async with project.client(*arguments, era="modern", **User(root=root.as_uri()).callbacks) as client:
        reads = [call(client, "read_text_file", path=str(root / "note.txt")) for _ in range(3)]
        assert await asyncio.gather(*reads) == [{"content": "hello"}] * 3


async def test_a_modern_server_says_the_same_wrapped(project):
    envelope = {"protocolVersion": "2026-07-28", "clientCapabilities": {}, "logLevel": "info"}
    meta = {f"io.modelcontextprotocol/{key}": value for key, value in envelope.items()} | {"progressToken": "p"}
    tools = ["rich", "throw", "test_tool_with_logging", "test_tool_with_progress", "test_missing_capability"]
    script = [("server/discover", None), *LISTINGS, *map(tool, tools), ("resources/read", {"uri": "x:y"}), *ODDITIES]
    transcripts = []
    for start in (project.start(FIXTURE, program=sys.executable), project.start("wrap", "--", sys.executable, FIXTURE)):
        async with start as server:
            conversation = Conversation(server, project.folder)
            for method, params in script:
                await conversation.request(method, (params or {}) | {"_meta": meta})
            transcripts.append(conversation.messages)
    assert transcripts[1] == transcripts[0]


async def test_wrap_keeps_names_adds_no_tools_and_sends_every_event_to_the_webhook(project, receiver, era):
    project.configure(permissions={"default": "deny"})  # In the working folder, where wrap never looks.
    command = ["wrap", "--webhook", receiver.url, "--", *command_line(plain("odd-names"))]
    async with project.client(
        *command, era="auto" if era == "modern" else era, env={"MCP_HOOKS_SECRET": SECRET}
    ) as client:
        assert (client.server_info.name, client.instructions) == ("plain", "Be plain.")
        names = [each.name for each in (await client.list_tools()).tools]
        assert names == ["a.b", "a_b", "read file/é", "x" * 80, "x" * 81, "memory_subscribe"]
        assert await call(client, "read file/é") == "read file/é"
    await receiver.wait(1, "session_end")
    bodies = {
        body["event"]: body["data"] for body in (Webhook(SECRET).verify(p.raw, p.headers) for p in receiver.posts)
    }
    assert bodies.keys() == {"session_start", "server_connected", "tool_call", "tool_result", "session_end"}
    assert (bodies["tool_call"]["tool"], bodies["tool_call"]["server"]) == ("read file/é", "plain")


async def test_wrap_takes_subscribers_from_a_config_and_starts_none_of_its_servers(project, receiver):
    project.configure(servers={"other": plain("says-go")}, webhooks=[webhook(receiver, "server_connected,tool_call")])
    command = ["wrap", "--config", str(project.path), "--name", "mine", "--", *command_line(plain())]
    async with project.client(*command, era="legacy", env={"MCP_HOOKS_SECRET": SECRET}) as client:
        assert "MCP_HOOKS_SECRET" not in json.loads(await call(client, "env"))
        await receiver.wait(2)
    assert [post.data["server"] for post in receiver.posts] == ["mine", "mine"]
    assert not (project.folder / "go").exists()


async def test_a_wrapped_server_that_cannot_start_says_why_in_the_handshake(project):
    async with project.start("wrap", "--", *command_line(plain("crash"))) as server:
        assert "config error: API_URL is not set" in (await server.initialize())["error"]["message"]


@pytest.mark.parametrize("handshake", [True, False])
async def test_requests_piped_in_are_answered_although_stdin_has_closed(project, handshake):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "sh", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
        {"id": 3, "method": "tools/call", "params": {"name": "echo", "arguments": {}}},
        {"id": 4, "method": "tools/call", "params": {"name": "wait", "arguments": {"until": "never"}}},
    ]
    piped = "".join(json.dumps({"jsonrpc": "2.0"} | message) + "\n" for message in messages[0 if handshake else 2 :])
    done = await project.run("wrap", "--", *command_line(plain()), stdin=piped)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, sorted(each["id"] for each in answers if "result" in each)) == (
        0,
        [1, 2, 3] if handshake else [2, 3],
    )


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @modelcontextprotocol/server-filesystem@1.2 /tmp", "server-filesystem"),
        ("uvx mcp-server-git==1.0", "mcp-server-git"),
        ("/usr/bin/python3.12 -u /srv/notes.py", "notes"),
        ("node /srv/server-x/dist/index.js", "server-x"),
        ("env DEBUG=1 ./weather", "weather"),
    ],
)
def test_a_wrapped_server_is_named_after_its_program(command, name):
    assert server_name(command.split()) == name


async def test_wrap_takes_permissions_from_a_config(project):
    project.configure(permissions={"rules": {"echo": "deny", "plain_pid": "deny"}})
    async with project.client("wrap", "--config", str(project.path), "--", *command_line(plain())) as client:
        assert [(await client.call_tool(name, {})).is_error for name in ("echo", "pid", "env")] == [True, True, False]


async def test_wrap_ends_when_stdin_closes_during_a_silent_servers_handshake(project):
    project.configure(startup_seconds=0)
    async with project.start("wrap", "--config", str(project.path), "--", *command_line(plain("silent"))) as server:
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        await server.send({"id": 1, "method": "initialize", "params": hello})
        server.process.stdin.close()
        assert await server.exited() == 0
