"""The events around tool calls, through a real server and client."""

import json
import random
import string

import anyio
import pytest
from mcp import MCPError
from standardwebhooks import Webhook

from tests.support import eventually
from tests.support.hiding_places import HIDING_PLACES
from tests.support.project import SECRET, call, plain, refusal, webhook

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_each_way_that_a_call_ends_has_its_event(project, receiver, era):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, ordered=True)])
    async with project.client(era=era) as client:
        assert json.loads(await call(client, "p_echo", text="hi", token="t0ps3cret")) == {
            "text": "hi",
            "token": "t0ps3cret",
        }
        await refusal(client, "p_fail", password="hunter22")
        with pytest.raises(MCPError) as thrown:
            await client.call_tool("p_throw", {})
        with pytest.raises(MCPError, match=r"Unknown tool: p_ecko\. Did you mean 'p_echo'"):
            await client.call_tool("p_ecko", {})
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "p_wait", {"until": "never", "mark": "started"})
            await eventually((project.folder / "started").exists)
            group.cancel_scope.cancel()
        await receiver.wait(3, "tool_result")
        await eventually(lambda: "[p] cancelled" in project.stderr)
    assert (thrown.value.code, thrown.value.data) == (-32050, {"n": 1})
    bodies = [Webhook(SECRET).verify(post.raw, post.headers) for post in receiver.posts]
    assert (bodies[0]["event"], bodies[-1]["event"]) == ("session_start", "session_end")
    assert len({(body["data"]["session_id"], body["data"]["cwd"]) for body in bodies}) == 1
    calls = [body for body in bodies if body["event"].startswith("tool_")]
    began, ended = [body["data"] for body in calls[::2]], [body["data"] for body in calls[1::2]]
    assert [each["call_id"] for each in began] == [each["call_id"] for each in ended]
    assert [each["source"] for each in began] == ["proxied"] * 3 + ["unknown", "proxied"]
    assert (began[0]["arguments"], began[0]["server"], began[0]["agent_id"]) == (
        {"text": "hi", "token": "[REDACTED]"},
        "p",
        "mcp",
    )
    assert [(body["event"], body["data"]["is_error"], body["data"].get("cancelled")) for body in calls[1::2]] == [
        ("tool_result", False, False),
        ("tool_result", True, False),
        ("tool_error", True, None),
        ("tool_error", True, None),
        ("tool_result", False, True),
    ]
    assert ended[1]["error"] == '{"password":"[REDACTED]"}'


async def test_tool_call_is_committed_before_the_tool_runs_and_the_outcome_before_the_answer(project):
    project.configure(servers={"p": plain()})

    def logged():
        with project.sqlite() as database:
            return [row[0] for row in database.execute("SELECT type FROM events WHERE tool = 'p_wait' ORDER BY seq")]

    async def on_progress(*_):
        during.extend(logged())
        (project.folder / "done").touch()

    during = []
    async with project.client() as client:
        await client.call_tool("p_wait", {"until": "done"}, progress_callback=on_progress)
        assert (during, logged()) == (["tool_call"], ["tool_call", "tool_result"])


@pytest.mark.slow
async def test_a_planted_secret_is_in_no_body_log_line_or_database_file(project, receivers):
    rng = random.Random(7)
    secrets = [
        "q7" + "".join(rng.choices(string.ascii_letters + string.digits, k=28)) for _ in range(len(HIDING_PLACES) + 4)
    ]
    in_url, in_env, signing, in_config_url = secrets[-4:]
    receiver, failing = receivers(), receivers(lambda post: 500)
    subscribers = [
        webhook(receiver),
        webhook(failing, name="f", url=f"{failing.url}/{in_config_url}", retry_schedule=[]),
    ]
    project.configure(servers={"p": plain(env={"API_TOKEN": in_env})}, webhooks=subscribers)
    async with project.client() as client:
        await call(client, "memory_subscribe", url=f"{failing.url}/{in_url}", secret=signing)
        await refusal(client, "memory_subscribe", webhook_url=f"{failing.url}/{in_url}")
        await refusal(client, "p_fail", note=f"it is {in_env}, sent to {failing.url}/{in_config_url}")
        for hide, secret in zip(HIDING_PLACES, secrets, strict=False):
            assert json.loads(await refusal(client, "p_fail", **hide(secret))) == hide(secret)
            with pytest.raises(MCPError):
                await client.call_tool("p_throw", hide(secret))
        await receiver.wait(len(HIDING_PLACES), "tool_error")
        stored = project.stored_bytes()
    everything = (
        stored
        + project.stored_bytes()
        + project.stderr.encode()
        + b"".join(p.raw for p in receiver.posts + failing.posts)
    )
    assert b"[REDACTED]" in stored
    assert [secret for secret in [*secrets, SECRET] if secret.encode() in everything] == []


async def test_a_password_that_is_also_a_servers_name_does_not_hide_its_events(project, receiver):
    server = plain(env={"POSTGRES_PASSWORD": "postgres"})
    project.configure(
        servers={"postgres": server}, webhooks=[webhook(receiver, "tool_call", match={"tool": "postgres_*"})]
    )
    async with project.client() as client:
        await call(client, "postgres_echo")
        assert (await receiver.wait())[0].data["server"] == "postgres"


@pytest.mark.slow
async def test_huge_or_deep_arguments_give_a_cut_event_and_an_untouched_call(project, receiver):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "tool_call")])
    async with project.client() as client:
        for arguments in ({"text": "é" * 3_000_000}, json.loads('{"a":' * 100 + "1" + "}" * 100)):
            assert json.loads(await call(client, "p_echo", **arguments)) == arguments
        posts = await receiver.wait(2)
    assert [(post.data["truncated"], len(post.raw) <= 256 * 1024) for post in posts] == [(True, True)] * 2


async def test_listen_verifies_acknowledges_and_prints(project):
    async with project.listening("listen", "--port", "0", env={"MCP_HOOKS_SECRET": SECRET}) as listener:
        good = {"name": "good", "url": listener.url, "events": "test.*", "secret": SECRET, "format": "ai-memory"}
        project.configure(webhooks=[good, good | {"name": "bad", "secret": "wrong", "retry_schedule": []}])
        async with project.hooks() as hooks:
            await hooks.emit("test.tick", tool="\x1b[2Jwipe")
            await hooks.worker.drain()
        lines = sorted([(await listener.line())[9:], (await listener.line())[9:]])
    assert hooks.stats.attempts == {"ack": 1, "http-401": 1}
    assert lines[0].startswith("rejected   The signature does not match")
    assert lines[1].split() == ["verified", "test.tick", "\\u001b[2Jwipe"]


async def test_a_bad_config_stops_the_command_with_a_sentence_and_exit_2(project):
    project.path.write_text('{"permisions": {}}')
    done = await project.run("serve")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"mcp-hooks: error: {project.path}: unknown key 'permisions'. Did you mean 'permissions'?\n"


@pytest.mark.parametrize("first", ["legacy", "modern"])
@pytest.mark.slow
async def test_bad_lines_get_errors_and_a_connection_keeps_its_era(project, first):
    envelope = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    async with project.start("serve") as server:
        for line, code in [
            (b'{"jsonrpc":"2.0","id":"a","method":"ping","params":{', -32700),
            (b'{"jsonrpc":"2.0","id":"a","method":"ping","params":[]}', -32600),
        ]:
            for each in (b"", b"not json", b'{"jsonrpc":"2.0","id":[],"result":{}}', line):
                await server.send(each)
            answer = await server.receive()
            assert (answer["id"], answer["error"]["code"]) == ("a", code)
        if first == "legacy":
            await server.initialize()
            assert (await server.request("tools/list", {"_meta": envelope}))["error"]["code"] == -32600
        else:
            assert "result" in await server.request("tools/list", {"_meta": envelope})
            assert (await server.initialize())["error"]["data"]["supported"] == ["2026-07-28"]
            assert (await server.request("tools/list"))["error"]["code"] == -32602
