"""`POST /hooks/CLIENT`, with the six clients' sample payloads, against real servers."""

import asyncio
import json

import httpx2
import pytest

from mcp_hooks.protocol.lines import MAX_MESSAGE_BYTES
from tests.support import DEADLINE
from tests.support.agent_payloads import SHELLS, denial_in, payload, shell
from tests.support.project import webhook

pytestmark = pytest.mark.anyio

TOKENS = {"dev": {"token": "dev-token"}, "amy": {"token": "amy-token", "approver": True}}
RULES = [
    {"match": {"kind": "shell", "arguments.command": {"command": "rm *"}}, "action": "deny", "reason": "Keep it."},
    {"match": {"kind": "shell", "arguments.command": {"command": "git push*"}}, "action": "require_approval"},
    {"match": {"paths": {"path": "/home/dev/.ssh/**"}}, "action": "deny", "reason": "No keys."},
]
AS_DEV = {"Authorization": "Bearer dev-token"}


async def post(http, client, sent, headers=AS_DEV, **query):
    body = sent if isinstance(sent, bytes) else json.dumps(sent)
    headers = {"Content-Type": "application/json", **headers}
    response = await http.post(f"/hooks/{client}", content=body, headers=headers, params=query)
    assert response.status_code == 200, response.text
    assert "access-control-allow-origin" not in response.headers
    return response.json()


async def check_a_session(http, client):
    assert await post(http, client, payload(client, "start")) == {}
    no_objection = {"permission": "allow"} if client == "cursor" else {}
    assert await post(http, client, shell(client, "before", "ls")) == no_objection
    assert await post(http, client, shell(client, "after", "ls")) == {}
    assert "Keep it." in denial_in(client, await post(http, client, shell(client, "before", "ls; rm x", use="use-2")))
    assert await post(http, client, payload(client, "end")) == {}


async def check_refusals(http, client):
    sent = shell(client, "before", "echo refused")
    for headers, reason in [
        ({}, "missing or wrong"),
        ({"Authorization": "Bearer wrong"}, "missing or wrong"),
        ({"Authorization": "Bearer amy-token"}, "approver"),
        (AS_DEV | {"Host": "other.example"}, "allowed_hosts"),
        (AS_DEV | {"Origin": "https://other.example"}, "Origin"),
    ]:
        assert reason in denial_in(client, await post(http, client, sent, headers))
    assert "not JSON" in denial_in(client, await post(http, client, b"{"))
    assert "timeout" in denial_in(client, await post(http, client, sent, timeout="nan"))


async def check_stopping_denies_a_waiting_call(server, http, receiver):
    asked = len(receiver.of("approval_requested"))
    sent = shell("claude-code", "before", "git push --tags", use="last")
    waiting = asyncio.create_task(post(http, "claude-code", sent))
    await receiver.wait(asked + 1, "approval_requested")
    server.process.terminate()
    assert denial_in("claude-code", await waiting)
    assert await server.exited() == 0


async def test_one_server_judges_and_records_all_six_clients_and_denies_whatever_it_refuses(project, receiver):
    project.configure(
        http={"tokens": TOKENS},
        permissions={"rules": RULES},
        approvals={"ask_in_client": True},
        webhooks=[webhook(receiver)],
    )
    async with project.http() as server, httpx2.AsyncClient(base_url=server.url, timeout=DEADLINE) as http:
        for client in SHELLS:
            await check_refusals(http, client)
            await check_a_session(http, client)
        calls = [sent.data for sent in await receiver.wait(12, "tool_call")]
        assert sorted(call["tool"] for call in calls) == sorted([*SHELLS.values()] * 2)
        assert {(call["source"], call["kind"]) for call in calls} == {("agent", "shell")}
        results = [sent.data for sent in await receiver.wait(6, "tool_result")]
        assert {result["call_id"] for result in results} < {call["call_id"] for call in calls}
        starts = await receiver.wait(6, "conversation_start")
        assert {sent.data["conversation_id"] for sent in starts} == {call["conversation_id"] for call in calls}
        assert len(await receiver.wait(5, "conversation_end")) == 5

        key = payload("claude-code", "before", "Read", {"file_path": "../.ssh/id"}, use="use-3")
        assert "No keys." in denial_in("claude-code", await post(http, "claude-code", key))
        assert "claude-code" in denial_in("claude-code", await post(http, "claude", key))
        assert denial_in("copilot", await post(http, "claude-code", shell("copilot", "before", "ls"), {}))
        too_large = b" " * (MAX_MESSAGE_BYTES + 1)
        assert "MiB" in denial_in("claude-code", await post(http, "claude-code", too_large))
        assert "missing or wrong" in denial_in("claude-code", await post(http, "claude-code", too_large[:200_000], {}))
        assert (await http.post("/hooks/claude-code", json=shell("claude-code", "after", "ls"))).status_code == 401

        # A token's holder could answer a question itself, so the call waits, and is denied before the time-out.
        push = shell("claude-code", "before", "git push", use="use-4")
        assert denial_in("claude-code", await post(http, "claude-code", push, timeout=0.8))
        await receiver.wait(1, "approval_requested")
        await check_stopping_denies_a_waiting_call(server, http, receiver)
    assert b"echo refused" not in project.stored_bytes()
    assert "Traceback" not in project.stderr


async def test_a_web_page_cannot_forge_calls_on_a_console_without_tokens(project, receiver):
    allowed = "https://app.example"
    project.configure(http={"allowed_origins": [allowed]}, permissions={"rules": RULES}, webhooks=[webhook(receiver)])
    async with (
        project.listening("console", "--port", "0") as server,
        httpx2.AsyncClient(base_url=server.url, timeout=DEADLINE) as http,
    ):
        forged = shell("claude-code", "before", "echo forged")
        for origin in ("http://localhost:3000", server.url, allowed, "null"):
            assert "Origin" in denial_in("claude-code", await post(http, "claude-code", forged, {"Origin": origin}))
        as_form = await post(http, "claude-code", forged, {"Content-Type": "text/plain"})
        assert "Content-Type" in denial_in("claude-code", as_form)
        preflight = {"Origin": allowed, "Access-Control-Request-Method": "POST"}
        assert (await http.options("/hooks/claude-code", headers=preflight)).status_code == 405

        assert await post(http, "claude-code", shell("claude-code", "before", "ls"), {}) == {}
        assert [sent.data["tool"] for sent in await receiver.wait(1, "tool_call")] == ["Bash"]
        await check_stopping_denies_a_waiting_call(server, http, receiver)
    assert b"echo forged" not in project.stored_bytes()


async def test_a_webhook_with_the_wrong_url_is_not_told_that_it_was_delivered(project):
    project.configure()
    async with (
        project.listening("serve", "--http", "--port", "0") as server,
        httpx2.AsyncClient(base_url=server.url) as http,
    ):
        assert (await http.post("/hooks/github", json={"zen": "Keep it simple.", "hook_id": 1})).status_code == 404
        assert denial_in("claude-code", await post(http, "claude", shell("claude-code", "before", "ls"), headers={}))
