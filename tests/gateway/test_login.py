"""Upstreams behind OAuth, with real processes and the real provider `oidc-provider`."""

import asyncio
import json
import re
import sys
import time
from itertools import dropwhile

import httpx2
import jwt
import pytest
from mcp import MCPError

from tests.servers import User
from tests.servers.protected import STATIC_TOKEN, Protected
from tests.support import DEADLINE, eventually
from tests.support.project import call, refusal
from tests.support.provider import CLIENT_ID, CLIENT_SECRET, Provider

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture(scope="module")
def provider():
    with Provider(scope="mcp admin") as provider:
        yield provider


@pytest.fixture
def protected(provider):
    with Protected(provider.issuer) as server:
        yield server


async def link_of(login):
    while not (line := await login.line()).startswith("http"):
        pass
    return line.strip()


async def log_in(project, provider, *arguments, person="alice"):
    async with project.start("login", *arguments, "--no-browser") as login:
        await provider.authorize(await link_of(login), person)
        assert await login.exited() == 0, login.stderr


async def outcome(client, tool):
    """The tool's answer, or the text of the error."""
    try:
        return await call(client, tool)
    except MCPError as error:
        return error.message


async def becomes(client, tool, text):
    async def has_text():
        return text in await outcome(client, tool)

    await eventually(has_text)


async def test_a_running_server_asks_for_a_login_uses_it_asks_for_more_scope_and_loses_it(project, provider, protected):
    project.configure(servers={"crm": {"url": protected.url}}, startup_seconds=40)
    advice, user = f"mcp-hooks login crm --config {project.path}", User()
    async with project.client(era="legacy", message_handler=user.on_message) as client:
        assert advice in client.instructions
        assert not [tool for tool in (await client.list_tools()).tools if tool.name.startswith("crm_")]
        asks_for_login = f"The server 'crm' needs a login. A person must run: {advice}"
        assert await outcome(client, "crm_whoami") == asks_for_login
        check = await project.run("check")
        assert (check.returncode, "needs a login" in check.stdout, advice in check.stderr) == (0, True, True)

        await log_in(project, provider, "crm")
        answers, deadline = [], time.monotonic() + DEADLINE
        while not answers or answers[-1] != "alice":
            answers.append(await asyncio.wait_for(outcome(client, "crm_whoami"), deadline - time.monotonic()))
        # Once the server has seen the login, no answer may ask for one again.
        assert not any("needs a login" in answer for answer in dropwhile(asks_for_login.__eq__, answers))
        await eventually(lambda: ("notifications/tools/list_changed", None) in user.notices)
        assert await call(client, "crm_whoami") == "alice"
        assert "I dislike" in await refusal(client, "crm_blab")

        assert "needs the scopes 'admin'" in await outcome(client, "crm_erase")
        assert await call(client, "crm_whoami") == "alice"
        await log_in(project, provider, "crm", person="bob")
        assert (await call(client, "crm_erase"), await call(client, "crm_whoami")) == ("erased", "bob")

        assert "the provider has revoked" in (await project.run("logout", "crm")).stdout
        assert "needs a login" in await outcome(client, "crm_whoami")
    written = project.stored_bytes().decode(errors="replace") + project.stderr
    assert "I dislike" in written and "Traceback" not in written
    assert len(protected.tokens) == 2 and not any(token[-40:] in written for token in protected.tokens)


async def test_two_processes_share_each_refresh_of_an_expired_token_until_it_is_revoked(project):
    with Provider(lifetime=2) as provider, Protected(provider.issuer) as protected:
        project.configure(servers={"crm": {"url": protected.url}}, startup_seconds=40)
        await log_in(project, provider, "crm")
        async with project.client() as first, project.client(era="legacy") as second, project.hooks(False) as hooks:

            async def stored():
                return json.loads(await hooks.logins.get(protected.url, "tokens"))["tokens"]

            async def has_expired():
                claims = jwt.decode((await stored())["access_token"], options={"verify_signature": False})
                return time.time() > claims["exp"] + 1

            await eventually(has_expired)
            before, began_at = len(await provider.token_requests()), time.monotonic()
            names = await asyncio.gather(*(call(client, "crm_whoami") for client in [first, second] * 5))
            assert names == ["alice"] * 10
            refreshes = (await provider.token_requests())[before:]
            assert {(each["grant_type"], each["error"]) for each in refreshes} == {("refresh_token", None)}
            # A new token serves for a second, so only a slow machine sees more than one refresh.
            assert len(refreshes) <= 1 + (time.monotonic() - began_at)

            tokens = await stored()
            async with httpx2.AsyncClient(trust_env=False) as http:
                form = {"token": tokens["refresh_token"], "client_id": tokens["client"]["client_id"]}
                (await http.post(tokens["authorization_server"]["revocation_endpoint"], data=form)).raise_for_status()
            for client in (first, second):
                await becomes(client, "crm_whoami", "needs a login. The provider refused to renew the last one")
            assert [each["error"] for each in await provider.token_requests() if each["error"]] == ["invalid_grant"]
    assert tokens["refresh_token"].encode() not in project.stored_bytes()


async def test_a_pasted_address_logs_in_a_wrapped_server_by_its_name(project, provider, protected):
    wrap = ["wrap", "--config", str(project.path), "--name", "old", "--url", f"{protected.origin}/sse"]
    async with project.start(*wrap) as wrapped:
        assert "mcp-hooks login old" in (await wrapped.initialize())["error"]["message"]
        async with project.start("login", "old") as login:
            link = await link_of(login)
            address = await provider.authorize(link, come_back=False)
            for line in ("nonsense", link, address.replace("state=", "state=x"), address.removeprefix("http://")):
                await login.send(line.encode())
            assert await login.exited() == 0, login.stderr
            assert (await login.process.stdout.read()).count(b"That is not the address") == 3

        async def is_greeted():
            return "result" in await wrapped.initialize()

        await eventually(is_greeted)
        assert (await wrapped.call("whoami"))["result"]["content"][0]["text"] == "alice"
    async with project.hooks(False) as hooks:
        assert (await hooks.logins.wanted(), [each.name for each in await hooks.logins.wrapped()]) == ([], ["old"])


async def test_each_entry_gets_only_the_credential_that_is_meant_for_it(project, provider, protected):
    robot = {"grantType": "client_credentials", "clientId": CLIENT_ID, "clientSecret": CLIENT_SECRET, "scopes": "mcp"}
    servers = {
        "crm": {"url": protected.url},
        "moved": {"url": f"{protected.origin}/moved"},
        "header": {"url": protected.url, "headers": {"authorization": f"Bearer {STATIC_TOKEN}"}},
        "off": {"url": protected.url, "oauth": False},
        "robot": {"url": protected.url, "oauth": robot},
        "impostor": {"url": f"{protected.origin}/sse", "oauth": robot | {"clientSecret": "not-the-right-one"}},
    }
    project.configure(servers=servers, startup_seconds=40)
    await log_in(project, provider, protected.url)
    async with project.http() as server, server.client() as client, httpx2.AsyncClient(trust_env=False) as browser:
        answers = {name: await outcome(client, f"{name}_whoami") for name in servers}
        assert [answers[name] for name in ("crm", "header", "robot")] == ["alice", "static", CLIENT_ID]
        assert "needs a login" in answers["moved"] and "HTTP 401" in answers["off"]
        assert "Check oauth.clientId and oauth.clientSecret" in answers["impostor"]
        assert {token for path, token in protected.seen if path == "/moved"} == {None}

        protected.refused_tokens |= protected.tokens
        assert [await call(client, f"{name}_whoami") for name in ("crm", "robot")] == ["alice", CLIENT_ID]

        link = re.search(r"Console at (\S+)", server.stderr)[1]
        page = (await browser.get(link, follow_redirects=True)).text
        assert re.findall(r"Server <b>(\w+)</b> needs a login", page) == ["moved"]
    written = project.stored_bytes().decode(errors="replace") + project.stderr + page + str(answers)
    assert CLIENT_SECRET not in written and "not-the-right-one" not in written


async def test_a_server_that_needs_no_login_does_not_load_the_oauth_package(project, protected):
    entry = {"url": protected.url, "headers": {"Authorization": f"Bearer {STATIC_TOKEN}"}}
    project.configure(servers={"crm": entry, "away": {"url": "http://127.0.0.1:9/mcp"}}, startup_seconds=40)
    command = "import sys; sys.modules['mcp.client.oauth'] = None; from mcp_hooks.cli import main; main()"
    async with project.client("-c", command, "serve", program=sys.executable) as client:
        assert await call(client, "crm_whoami") == "static"
        assert "ConnectError" in await outcome(client, "away_whoami")
