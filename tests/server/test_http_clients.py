"""Clients, browsers and reverse proxies as they really speak HTTP."""

import json
import re
import sys
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest
from pydantic import ValidationError
from starlette.routing import Mount, Route

from mcp_hooks.config.models.config_file import Http
from mcp_hooks.server.http import sessions
from mcp_hooks.server.http.accept import JSON, STREAM
from mcp_hooks.server.http.sessions import SessionTable
from mcp_hooks.server.http.web import Routes
from tests.support import DEADLINE, eventually
from tests.support.project import ERAS, ROOT, plain, webhook

pytestmark = pytest.mark.anyio

HALF = "cut \ud83d"
MIRROR = {"command": sys.executable, "args": ["-S", str(ROOT / "tests/servers/mirror.py")]}
TOKENS = {"ann": {"token": "ann-token", "admin": True}, "bob": {"token": "bob-token"}}
ANN, BOB = ({"Authorization": f"Bearer {name}-token"} for name in TOKENS)
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"elicitation": {}},
    "clientInfo": {"name": "t", "version": "1"},
}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": ERAS["modern"],
    "io.modelcontextprotocol/clientCapabilities": {},
}
WITH_FEW_SESSIONS = """
import sys
from mcp_hooks.cli import main
from mcp_hooks.server.http import sessions
sessions.MAX_IDLE_PER_CALLER = 3
sys.argv[1:] = ["serve", "--http", "--port", "0"]
main()
"""


@asynccontextmanager
async def connected(serving):
    async with serving as server, httpx2.AsyncClient(base_url=server.url, timeout=DEADLINE) as http:
        del http.headers["accept"]
        yield http
    assert "Traceback" not in server.stderr


async def open_session(http, caller=ANN):
    headers = caller | {
        "Mcp-Session-Id": (await http.post("/mcp", json=INITIALIZE, headers=caller)).headers["mcp-session-id"]
    }
    await http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    return headers


async def post(http, session, params, accept=f"{JSON}, {STREAM}", method="tools/call", path="/mcp"):
    """Post a request in a legacy session, or in the modern era if there is none. `"DEEP"` is 5,000 levels."""
    modern = {"Mcp-Protocol-Version": ERAS["modern"], "Mcp-Method": method, "Mcp-Name": params.get("name", "")}
    headers = (session or ANN | modern) | {"Content-Type": JSON} | ({"Accept": accept} if accept else {})
    params = params | {"_meta": {"progressToken": 1} | ({} if session else ENVELOPE)}
    body = json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
    return await http.post(path, content=body.replace('"DEEP"', "[" * 5000 + "]" * 5000), headers=headers)


def mirrored(**arguments):
    return {"name": "m_back", "arguments": arguments}


def messages(response):
    if response.headers["content-type"].startswith(JSON):
        return [response.json()]
    return [json.loads(data) for data in re.findall(r"^data: (.*)$", response.text, re.MULTILINE)]


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.slow
async def test_half_an_emoji_deep_json_and_any_accept_header_are_served(project, receiver, era):
    hook = webhook(receiver, ordered=True)
    project.configure(servers={"m": MIRROR, "p": plain()}, http={"tokens": TOKENS}, webhooks=[hook])
    async with connected(project.http()) as http:
        session = await open_session(http) if era == "legacy" else None

        refusals = [
            await post(http, session, mirrored(deep=nested(248))),
            await post(http, session, mirrored(deep="DEEP")),
            await post(http, session, mirrored(), accept="text/html"),
        ]
        assert [(each.status_code, each.json()["id"]) for each in refusals] == [(400, 7), (400, 7), (406, 7)]
        assert all("250 levels" in each.json()["error"]["message"] for each in refusals[:2])
        await post(http, session, {"name": "p_echo"})
        await receiver.wait(1, "tool_result")
        recorded = [each.event for each in receiver.posts if each.event.startswith("tool_")]
        assert recorded == ["tool_call", "tool_error"] * 3 + ["tool_call", "tool_result"]

        for arguments in ({"text": HALF, HALF: {HALF: "\udc00😀"}}, {"deep": nested(200)}, {"deep": nested(247)}):
            [answer] = messages(await post(http, session, mirrored(**arguments)))
            assert answer["result"]["structuredContent"] == arguments
        [answer] = messages(await post(http, session, mirrored(error=HALF)))
        assert answer["error"] == {"code": -32050, "message": HALF, "data": {"error": HALF}}
        progress, answer = messages(await post(http, session, mirrored(progress=HALF)))
        assert (progress["params"]["message"], answer["result"]["structuredContent"]) == (HALF, {"progress": HALF})

        for accept, types in [
            (JSON, JSON),
            ("application/*", JSON),
            (f"*/*, {STREAM};q=0", JSON),
            (None, JSON),
            (STREAM, STREAM),
            ("*/*", (JSON, STREAM)),
        ]:
            for arguments in ({"n": 1}, {"progress": "half way"}):
                response = await post(http, session, mirrored(**arguments), accept, path="/mcp/")
                assert response.headers["content-type"].startswith(types), accept
                assert messages(response)[-1]["result"]["structuredContent"] == arguments
        assert (await post(http, session, {"name": "tool_call"}, JSON, "events/stream")).status_code == 406
        if session:
            asked = await post(http, session, {"name": "p_ask", "arguments": {"question": "Sure?"}}, JSON)
            assert "cannot be asked" in asked.json()["result"]["content"][0]["text"]


async def test_hosts_origins_and_the_base_path_are_honoured_and_follow_edits(project):
    page = {"Origin": "https://app.test"}
    preflight = page | {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    project.configure(http={"tokens": TOKENS})
    async with connected(project.http()) as http:

        async def status(**headers):
            return (await http.get("/metrics", headers=ANN | headers)).status_code

        async def knows_the_new_name():
            return await status(Host="a.internal:8080") == 200

        assert [await status(Host=host) for host in ("10.1.2.3:80", "[fd00::1]", "a.internal")] == [200, 200, 421]
        assert await status(Host="10.1.2.3", Origin="http://10.1.2.3") == 200
        assert await status(Origin="http://10.1.2.3") == await status(**page) == 403

        added = {"allowed_hosts": ["*.Internal"], "allowed_origins": ["https://App.test:443/"]}
        project.configure(http={"tokens": TOKENS, "public_url": "https://hooks.test/a%20b/hooks/", **added})
        await eventually(knows_the_new_name)
        allowed = await http.options("/mcp", headers=preflight)
        assert (allowed.status_code, allowed.headers["access-control-allow-headers"]) == (200, "authorization")
        for headers, expected in [(page, 401), (page | ANN, 200)]:
            answer = await http.post("/mcp", json=INITIALIZE, headers=headers)
            assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (expected, page["Origin"])
            assert answer.headers["access-control-expose-headers"] == "Mcp-Session-Id, WWW-Authenticate"

        base = "/a%20b/hooks"
        for prefix in ("", base):  # A proxy strips the base path, or passes it on.
            refused = await http.options(f"{prefix}/console/login", headers=preflight)
            assert (refused.status_code, "access-control-allow-origin" in refused.headers) == (403, False)
            assert (await http.get(f"{prefix}/health/")).status_code == 200
            assert (await http.post(f"{prefix}/mcp/", json=INITIALIZE, headers=ANN)).status_code == 200
            for path in ("/", "/console"):
                assert (await http.get(prefix + path)).headers["location"] == f"{base}/console/"
            http.cookies.clear()
            to_login = httpx2.URL((await http.get(f"{prefix}/console/dlq")).headers["location"])
            assert to_login.raw_path.decode().startswith(f"{base}/console/login?")
            login = await http.post(f"{prefix}/console/login", data={"token": "ann-token", **to_login.params})
            assert login.headers["location"] == f"{base}/console/dlq"
            assert f"Path={base}/console;" in login.headers["set-cookie"]
            for path in ("", "events", "subscriptions", "dlq", "approvals", "login", "events/none"):
                html = (await http.get(f"{prefix}/console/{path}", headers=ANN)).text
                links = re.findall(r'(?:href|src|action|value)="(/[^"]*)"', html)
                assert {link.startswith(f"{base}/console/") for link in links} == {True}
            assert (await http.get(f"{prefix}/console/static/console.css")).status_code == 200
            odd = await http.post(
                f"{prefix}/console/dlq/redeliver", content=json.dumps({HALF: 1}), headers=ANN | {"Content-Type": JSON}
            )
            assert odd.status_code == 409


def test_no_template_has_a_link_that_ignores_the_base_path():
    for template in (ROOT / "mcp_hooks/console/templates").iterdir():
        assert not re.search(r'(href|src|action)="/', template.read_text()), template.name


@pytest.mark.parametrize(
    ("base", "path", "below"),
    [
        ("/mcp", "/mcp", "/mcp"),
        ("/mcp", "/mcp/mcp/", "/mcp/"),
        ("/mcp", "/mcp/console/events", "/console/events"),
        ("/console", "/console/events", "/console/events"),
        ("/console", "/console/console/events", "/console/events"),
        ("/m", "/mcp", "/mcp"),
        ("/hooks", "/hooks", "/"),
    ],
)
def test_a_base_path_may_be_spelt_like_a_route(base, path, below):
    routes = Routes([Route("/mcp", Routes([])), Mount("/console", Routes([]))])
    assert routes.path_below(base, {"type": "http", "method": "GET", "path": path}) == below


@pytest.mark.parametrize("origin", ["*", "null", "app.test", "https://*.test", "https://app.test/page"])
def test_what_is_not_one_origin_is_refused_in_the_config(origin):
    with pytest.raises(ValidationError, match="must be one origin"):
        Http(allowed_origins=[origin])


async def test_abandoned_sessions_make_room_but_busy_ones_and_other_callers_stay(project):
    project.configure(servers={"p": plain()}, http={"tokens": TOKENS})
    async with connected(project.listening("-c", WITH_FEW_SESSIONS, program=sys.executable)) as http:
        bobs, abandoned, streaming, calling = [await open_session(http, caller) for caller in (BOB, ANN, ANN, ANN)]
        async with anyio.create_task_group() as group:
            group.start_soon(post, http, calling, {"name": "p_wait", "arguments": {"until": "done", "mark": "began"}})
            await eventually((project.folder / "began").exists)
            group.cancel_scope.cancel()  # The connection drops, and the call runs on.
        async with http.stream("GET", "/mcp", headers=streaming) as stream:
            assert stream.status_code == 200
            newest = [await open_session(http) for _ in range(8)][-1]
            sessions = (abandoned, bobs, streaming, calling, newest)
            ping = {"jsonrpc": "2.0", "id": 9, "method": "ping"}
            statuses = [(await http.post("/mcp", json=ping, headers=each)).status_code for each in sessions]
        (project.folder / "done").touch()
        assert statuses == [404, 200, 200, 200, 200]


def test_a_full_server_evicts_another_callers_session_only_once_it_is_long_unused():
    now = 0
    table = SessionTable(lambda: now)

    def open_sessions(caller, count):
        for session in (f"{caller}-{n}" for n in range(count)):
            table.owners[session] = caller
            with table.in_use(session):
                pass

    for caller in "abcde":
        open_sessions(caller, sessions.MAX_IDLE_PER_CALLER)
    open_sessions("few", sessions.ALWAYS_ALLOWED)
    open_sessions("many", sessions.ALWAYS_ALLOWED + 1)
    assert (table.next_to_evict("few"), table.next_to_evict("many")) == (None, "many-0")
    now = sessions.ACTIVE_SECONDS + 1
    assert table.next_to_evict("few") == "a-0"
