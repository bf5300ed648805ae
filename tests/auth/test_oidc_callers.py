"""Real servers whose callers come from an identity provider."""

import asyncio
import hashlib
import hmac
import json
import re
import time
from contextlib import asynccontextmanager

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from jwt.utils import base64url_encode
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from mcp_hooks.signatures import new_secret
from tests.support import DEADLINE, eventually
from tests.support.agent_payloads import denial_in, shell
from tests.support.editing import HELLO, Editor, OpenRequest, headers_of, modern_request
from tests.support.key_server import AUDIENCE, KeyServer, public_jwk, rsa_key
from tests.support.nginx import free_port
from tests.support.project import ERAS, call, plain, refusal, webhook
from tests.support.provider import SCOPE, Provider

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

METADATA = "/.well-known/oauth-protected-resource"
ROLES = {"admin_role": "ops", "approver_role": "reviewer"}


@pytest.fixture
def issuer():
    with KeyServer() as server:
        yield server


@asynccontextmanager
async def serving(project, **options):
    async with project.http(**options) as server, httpx2.AsyncClient(base_url=server.url, timeout=DEADLINE) as http:
        yield server, http
    assert "Traceback" not in server.stderr


async def status_of(http, token):
    return (await http.send(modern_request(http, token, "tools/list"))).status_code


@asynccontextmanager
async def logged_in(provider, url, person, era):
    """The official client, which is given only the URL, and the browser in which `person` agrees."""
    visits = []

    async def open_url(local_url):
        async def visit():
            async with httpx2.AsyncClient() as browser:
                authorization_url = (await browser.get(local_url)).headers["location"]
            await provider.authorize(authorization_url, person)

        visits.append(asyncio.create_task(visit()))

    async with httpx2.AsyncClient(auth=BrowserAuth("tests", open_url=open_url), timeout=DEADLINE) as http:
        transport = streamable_http_client(url, http_client=http)
        async with Client(transport, mode=ERAS[era], read_timeout_seconds=DEADLINE) as client:
            yield client
    assert len(await asyncio.gather(*visits)) == 1


async def test_the_official_client_logs_in_at_a_real_provider_and_a_role_decides_its_call(project, receiver):
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    with Provider(roles={"alice": ["staff"], "ivan": ["intern"], "robot": ["staff"]}) as provider:
        project.configure(
            servers={"p": plain()},
            http={"port": port, "oidc": {"issuer": provider.issuer, "audience": url, "scopes": SCOPE}},
            permissions={"default": "deny", "rules": [{"match": {"role": "staff"}, "action": "allow"}]},
            webhooks=[webhook(receiver, "tool_call")],
        )
        async with project.listening("serve", "--http") as server:
            for era in ERAS:
                async with logged_in(provider, url, "alice", era) as alice:
                    assert "hello" in await call(alice, "p_echo", text="hello")
            async with logged_in(provider, url, "ivan", "modern") as ivan:
                assert "denied" in await refusal(ivan, "p_echo")
            token, for_another_server = await provider.client_token(url), await provider.client_token(f"{url}-other")
            provider.stop()
            async with server.client(token) as robot, httpx2.AsyncClient(base_url=server.url) as http:
                await call(robot, "p_echo")
                assert await status_of(http, for_another_server) == 401
            callers = sorted(post.data["agent_id"] for post in await receiver.wait(4))
    assert callers == ["oidc:alice", "oidc:alice", "oidc:ivan", "oidc:robot"]
    assert token.rpartition(".")[2].encode() not in project.stored_bytes() + project.stderr.encode()


def signed_with_the_public_key(issuer):
    """An HMAC whose secret is the published key. PyJWT refuses to make one."""
    spelling = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    parts = [{"alg": "HS256", "kid": "first"}, issuer.claims()]
    message = b".".join(base64url_encode(json.dumps(part).encode()) for part in parts)
    signature = hmac.digest(rsa_key("first").public_key().public_bytes(*spelling), message, hashlib.sha256)
    return f"{message.decode()}.{base64url_encode(signature).decode()}"


def forgeries(issuer):
    """Each token that must be refused, after the reason that `auth_failed` gives for it."""
    header, _, signature = issuer.token().split(".")
    as_admin = issuer.token(roles=["ops"]).split(".")[1]
    own_key = {"jwk": public_jwk("second"), "jku": f"{issuer.url}/forged-keys"}
    return [
        ("algorithm", jwt.encode(issuer.claims(), None, "none")),
        ("algorithm", signed_with_the_public_key(issuer)),
        ("algorithm", base64url_encode(b'{"alg": ["RS256"]}').decode() + ".e30.e30"),
        ("signature", f"{header}.{as_admin}."),
        ("signature", f"{header}.{as_admin}.{signature}"),
        ("signature", issuer.token(key=rsa_key("second"))),
        ("signature", issuer.token(kid="second", header=own_key)),
        ("issuer", issuer.token(iss="https://other.example")),
        ("audience", issuer.token(aud="api://other")),
        ("expired", issuer.token(exp=int(time.time()) - 1)),
        ("not_yet_valid", issuer.token(nbf=int(time.time()) + 500)),
        *[("claims", issuer.token(**{claim: None})) for claim in ("exp", "iss", "aud", "sub")],
        ("unknown_token", "opaque"),
        ("unknown_token", "a.b.c"),
        ("unknown_token", base64url_encode(b"[" * 9000).decode() + ".e30.e30"),
    ]


async def test_forged_tokens_get_401_everywhere_and_are_reported_without_a_flood(project, issuer):
    project.configure(http={"oidc": issuer.settings(**ROLES), "tokens": {"ci": {"token": "ci-token"}}})
    forged, before_tool = forgeries(issuer), shell("claude-code", "before", "ls")
    async with serving(project) as (server, http):
        assert [await status_of(http, token) for token in (issuer.token(), "ci-token")] == [200, 200]
        for _, token in forged:
            headers = headers_of(token)
            answers = [
                await http.send(modern_request(http, token, "tools/list")),
                await http.get("/metrics", headers=headers),
                await http.post("/console/dlq/redeliver", json={}, headers=headers),
            ]
            assert [answer.status_code for answer in answers] == [401] * 3, token
            assert all('error="invalid_token"' in answer.headers["www-authenticate"] for answer in answers)
            assert (await http.post("/console/login", data={"token": token})).status_code == 401
            hook = await http.post("/hooks/claude-code", json=before_tool, headers=headers)
            assert denial_in("claude-code", hook.json())
        no_token = await http.post("/mcp", json={})
        challenge = f'Bearer realm="mcp-hooks", resource_metadata="{server.url}{METADATA}/mcp"'
        assert (no_token.status_code, no_token.headers["www-authenticate"]) == (401, challenge)
        assert (
            await http.post("/hooks/claude-code", json=before_tool, headers=headers_of(issuer.token()))
        ).json() == {}
    reasons = [reason for reason, _ in forged]
    reported = [event["data"] for event in await project.json("events", "--type", "auth_failed")]
    for reason in set(reasons):
        counts = sorted(each["count"] for each in reported if each["reason"] == reason)
        assert counts == [1, 5 * reasons.count(reason) - 1], reason
    assert server.stderr.count(" refused") == len(reported) + 1  # The hooks' route has one warning of its own.
    assert "Its 'aud' is 'api://other'" in server.stderr
    assert "/forged-keys" not in issuer.requests
    assert not any(token.encode() in project.stored_bytes() + server.stderr.encode() for _, token in forged[:12])
    assert "/console/login/" not in server.stderr


async def check_approvals(server, http, issuer):
    async with server.client(issuer.token()) as alice:
        request = re.search(r"request (\w+)", await refusal(alice, "p_mark"))[1]

        async def approve(**claims):
            headers = headers_of(issuer.token(**claims))
            return await http.post(f"/console/approvals/{request}/approve", json={}, headers=headers)

        assert (await approve(sub="bob")).status_code == 403
        assert (await approve(sub="alice", roles=["reviewer"])).status_code == 409
        assert (await approve(sub="rita", roles=["reviewer"])).json()["decided_by"] == "oidc:rita"
        await call(alice, "p_mark")
    assert await status_of(http, issuer.token(roles=["reviewer"])) == 403
    assert await status_of(http, issuer.token(roles=["reviewer", "ops"])) == 200


async def open_session(http, token):
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    session = (await http.post("/mcp", json=hello, headers=headers_of(token))).headers["mcp-session-id"]
    headers = {"Mcp-Session-Id": session, "MCP-Protocol-Version": "2025-11-25"}
    initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    await http.post("/mcp", json=initialized, headers=headers | headers_of(token))
    return headers


async def open_streams(http, token, session):
    requests = [
        http.build_request("GET", "/mcp", headers=session | headers_of(token)),
        modern_request(http, token, "events/stream", name="memory_store"),
    ]
    streams = [OpenRequest(http, request) for request in requests]
    await eventually(lambda: all(stream.status for stream in streams))
    assert [stream.status for stream in streams] == [200, 200]
    return streams


async def log_in(http, token):
    """Returns a function that says whether the console still accepts that login."""
    cookie = (await http.post("/console/login", data={"token": token})).headers["set-cookie"].partition(";")[0]
    http.cookies.clear()

    async def is_logged_in():
        return (await http.get("/console/events", headers={"Cookie": cookie})).status_code == 200

    assert await is_logged_in()
    return is_logged_in


async def test_roles_make_admins_and_approvers_and_an_expiry_ends_streams_and_logins(project, issuer):
    project.configure(
        servers={"p": plain()},
        http={"oidc": issuer.settings(**ROLES), "tokens": {"alice": {"token": "static-token"}}},
        permissions={"rules": {"p_mark": "require_approval"}},
        approvals={"wait_seconds": 0},
    )
    async with serving(project) as (server, http):
        session = await open_session(http, issuer.token())
        brief = issuer.token(roles=["ops"], exp=int(time.time()) + 3)
        streams, is_logged_in = await open_streams(http, brief, session), await log_in(http, brief)
        await check_approvals(server, http, issuer)
        await eventually(lambda: all(stream.task.done() for stream in streams))

        async def is_logged_out():
            return not await is_logged_in()

        await eventually(is_logged_out)
        # The session outlasts the token, for the same person only.
        ping, tokens = {"jsonrpc": "2.0", "id": 2, "method": "ping"}, [issuer.token(sub="bob"), "static-token"]
        answers = [
            await http.post("/mcp", json=ping, headers=session | headers_of(t)) for t in [*tokens, issuer.token()]
        ]
        assert [answer.status_code for answer in answers] == [404, 404, 200]

        async def sees_alices_calls(token):
            async with server.client(token) as client:
                return bool((await call(client, "memory_events_poll", events="approval_granted", since="1h"))["events"])

        readers = [issuer.token(), issuer.token(sub="olga", roles=["ops"]), *tokens]
        assert [await sees_alices_calls(token) for token in readers] == [True, True, False, False]


async def test_keys_and_settings_are_followed_while_the_server_runs(project, issuer, receivers):
    editor, inbox, static = Editor(project, receivers()), receivers(), {"ci": {"token": "ci-token"}}
    editor.write(http={"oidc": issuer.settings(**ROLES)})

    async def edit(**http):
        edits = len(editor.receiver.of("config_reloaded"))
        editor.write(http=http)
        await editor.receiver.wait(edits + 1, "config_reloaded")

    async with serving(project) as (server, http):
        first, second = issuer.token(roles=["ops"]), issuer.token(kid="second", roles=["ops"])
        streams = await open_streams(http, first, await open_session(http, first))
        issuer.publish(public_jwk("second"))
        assert [await status_of(http, token) for token in (second, first)] == [200, 401]
        await eventually(lambda: all(stream.task.done() for stream in streams))

        streams, is_logged_in = (
            await open_streams(http, second, await open_session(http, second)),
            await log_in(http, second),
        )
        delivery = {"mode": "webhook", "url": inbox.url, "secret": new_secret()}
        await http.send(modern_request(http, second, "events/subscribe", name="tool_call", delivery=delivery))
        issuer.is_away = True
        public = {"public_url": "https://hooks.example.com/team", "tokens": static}
        await edit(oidc=issuer.settings(**ROLES, scopes="a b"), **public)
        assert not any(stream.task.done() for stream in streams)
        challenge = (await http.post("/mcp", json={})).headers["www-authenticate"]
        assert challenge.endswith(f'resource_metadata="https://hooks.example.com/team{METADATA}/mcp", scope="a b"')
        for path in (f"/team{METADATA}/mcp", f"{METADATA}/mcp", f"{METADATA}/team/mcp", METADATA):
            document = (await http.get(path)).json()
            assert document["resource"] == "https://hooks.example.com/team/mcp"
            assert (document["authorization_servers"], document["scopes_supported"]) == ([issuer.url], ["a", "b"])

        await edit(oidc=issuer.settings(admin_role="ops", audience=[AUDIENCE, server.url]), tokens=static)
        await eventually(lambda: all(stream.task.done() for stream in streams))
        assert not await is_logged_in()
        assert (await http.get(METADATA)).json()["resource"] == server.url
        # A subscription outlives its owner's token, so it never has an admin's view of other callers' events.
        for token in ("ci-token", second):
            async with server.client(token) as client:
                await call(client, "memory_list_subscriptions")
        await inbox.wait(2)

        await edit(tokens=static)
        assert [await status_of(http, second), (await http.get(METADATA)).status_code] == [401, 404]
        async with project.hooks(deliver=False) as operator:
            known = (await operator.database.read(operator.registry.current)).by_id.values()
        assert [each.held for each in known if each.kind == "events"] == ["its owner's token is not in the config"]
    assert [post.data["agent_id"] for post in inbox.posts[1:]] == ["oidc:alice"]


async def test_a_provider_that_hangs_at_the_start_stops_nothing_else_and_no_agent_runs_unchecked(project, issuer):
    project.configure(http={"oidc": issuer.settings(), "tokens": {"ci": {"token": "ci-token"}}})
    issuer.may_answer.clear()
    async with (
        project.listening("console", "--port", "0") as server,
        httpx2.AsyncClient(base_url=server.url, timeout=DEADLINE) as http,
    ):
        assert (await http.get("/metrics", headers=headers_of("ci-token"))).status_code == 200
        headers, before_tool = headers_of(issuer.token()), shell("claude-code", "before", "ls")
        hook = await http.post("/hooks/claude-code?timeout=0.1", json=before_tool, headers=headers)
        assert "did not arrive in time" in denial_in("claude-code", hook.json())
        issuer.is_away = True
        issuer.may_answer.set()
        answer = await http.get("/metrics", headers=headers)
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")
    assert server.stderr.count("Its tokens get 503") == 1


async def test_a_server_without_a_provider_does_not_import_pyjwt(project):
    project.configure(http={"tokens": {"ci": {"token": "ci-token"}}})
    async with serving(project, env={"PYTHONPROFILEIMPORTTIME": "1"}) as (server, http):
        assert await status_of(http, "a.b.c") == 401
    imported = re.findall(r"^import time:.*\| +(\S+)$", server.stderr, re.MULTILINE)
    assert "mcp_hooks.auth.authenticator" in imported
    assert "jwt" not in imported


async def test_an_unnamed_stdio_caller_on_postgres_is_warned_and_told_the_cure(project_on_postgres):
    unnamed = await project_on_postgres.run("serve")
    named = await project_on_postgres.run("serve", env={"MCP_HOOKS_AGENT_ID": "ann"})
    assert ["Set MCP_HOOKS_AGENT_ID" in done.stderr for done in (unnamed, named)] == [True, False]
