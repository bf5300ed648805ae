import anyio
import httpx2
import pytest

from tests.support import eventually
from tests.support.handshake import INITIALIZE
from tests.support.project import plain, webhook

pytestmark = pytest.mark.anyio


async def test_tokens_host_origin_and_size_are_checked_but_health_is_open(project, receiver):
    tokens = {"a": {"token": "a-token"}, "b": {"token": "b-token"}}
    project.configure(http={"tokens": tokens, "public_url": "https://hooks.test/"}, webhooks=[webhook(receiver)])
    accept = {"Accept": "application/json, text/event-stream", "Authorization": "Bearer a-token"}
    async with project.http() as server, httpx2.AsyncClient(base_url=server.url, headers=accept, timeout=30) as http:
        for headers, status in [
            ({}, 200),
            ({"Authorization": ""}, 401),
            ({"Authorization": "Bearer a-toke"}, 401),
            ({"Host": "evil.test"}, 421),
            ({"Host": "hooks.test", "Origin": "https://hooks.test"}, 200),
            ({"Host": "localhost:1", "Origin": "http://localhost:6274"}, 200),
            ({"Origin": "https://evil.test"}, 403),
            ({"Origin": "http://127.0.0.1.evil.test"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert (await http.post("/mcp", json=INITIALIZE, headers=headers)).status_code == status, headers
        session = (await http.post("/mcp", json=INITIALIZE)).headers["mcp-session-id"]
        stolen = {"Mcp-Session-Id": session, "Authorization": "Bearer b-token"}
        assert (
            await http.post("/mcp", json={"jsonrpc": "2.0", "id": 2, "method": "ping"}, headers=stolen)
        ).status_code == 404
        assert "32 MiB" in (await http.post("/mcp", json={"pad": "x" * (33 << 20)})).json()["error"]["message"]
        assert (await http.get("/health", headers={"Host": "evil.test", "Authorization": ""})).json()["status"] == "ok"
        [start] = await receiver.wait(1, "session_start")
    assert (start.data["transport"], f"http://{start.data['host']}:{start.data['port']}") == ("http", server.url)
    assert "cwd" not in start.data


async def test_a_stop_fails_health_first_and_lets_running_calls_finish(project, receiver, era):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, ordered=True)])
    async with project.http() as server, httpx2.AsyncClient() as http:

        async def is_stopping():
            return (await http.get(f"{server.url}/health")).status_code == 503

        async def stop_during_the_call():
            await eventually((project.folder / "started").exists)
            server.process.terminate()
            await eventually(is_stopping)
            (project.folder / "done").touch()

        async with server.client(era=era, validate_tool_results=False) as client, anyio.create_task_group() as group:
            group.start_soon(stop_during_the_call)
            assert not (await client.call_tool("p_wait", {"until": "done", "mark": "started"})).is_error
        assert await server.exited() == 0
    assert [post.event for post in receiver.posts[-2:]] == ["tool_result", "session_end"]
    assert "Traceback" not in server.stderr


async def test_listening_beyond_loopback_without_tokens_is_refused(project):
    done = await project.run("serve", "--http", "--host", "0.0.0.0", "--port", "0")
    assert (done.returncode, "Add http.tokens" in done.stderr) == (2, True)
