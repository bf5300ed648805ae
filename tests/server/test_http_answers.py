"""Whether a legacy POST is answered with plain JSON or with a stream."""

import httpx2
import pytest

from tests.support.pipeline import HELLO
from tests.support.project import plain

pytestmark = pytest.mark.anyio


async def test_a_quick_answer_is_json_and_progress_or_a_long_wait_makes_a_stream(project):
    permissions = {"rules": {"p_mark": "require_approval"}}
    project.configure(servers={"p": plain()}, permissions=permissions, approvals={"wait_seconds": 3})
    headers = {"Accept": "application/json, text/event-stream"}
    async with project.http() as server, httpx2.AsyncClient(base_url=server.url, headers=headers, timeout=40) as http:

        def post(method, params):
            return http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

        http.headers["Mcp-Session-Id"] = (await post("initialize", HELLO)).headers["mcp-session-id"]
        await post("tools/list", {})
        assert (await post("ping", {})).json() == {"jsonrpc": "2.0", "id": 1, "result": {}}
        ping, stream_first = {"jsonrpc": "2.0", "id": 2, "method": "ping"}, "text/event-stream, application/json"
        streamed = await http.post("/mcp", json=ping, headers={"Accept": stream_first})
        assert streamed.headers["content-type"].startswith("text/event-stream") and '"result"' in streamed.text
        with_progress = {"name": "p_wait", "arguments": {"until": "/"}, "_meta": {"progressToken": "t"}}
        for params, texts in [(with_progress, ["progress", "result"]), ({"name": "p_mark"}, ["has not run"])]:
            answer = await post("tools/call", params)
            assert answer.headers["content-type"].startswith("text/event-stream")
            events = [line for line in answer.text.splitlines() if line.startswith("data: ")]
            assert all(text in event for text, event in zip(texts, events, strict=True))
