"""The parts of a login that need no provider: the config's spellings, the store, and the commands' refusals."""

import asyncio
import json
import socket

import httpx2
import pytest
from click.testing import CliRunner
from mcp.client.oauth import StoreKey

from mcp_hooks import config
from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks.cli.group import main
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.config.models.oauth import OAuth
from mcp_hooks.gateway.oauth import callback, sdk_client, signing_in
from mcp_hooks.gateway.oauth.login import Login
from mcp_hooks.gateway.oauth.sdk_client import _Store
from mcp_hooks.operations.logins import TOKENS, Wanted
from mcp_hooks.store.tables import logins

URL = "http://127.0.0.1:9/mcp"
SECRET = "plain-looking-value"


def load(project, **entry):
    project.configure(servers={"up": {"url": URL, **entry}})
    return config.load(project.path)


def run(project, *arguments):
    return CliRunner().invoke(main, [*arguments, "--config", str(project.path)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            {"oauth": {"clientId": "a", "callbackPort": 8080, "scopes": "read write"}},
            {"clientId": "a", "callbackPort": 8080, "scopes": ["read", "write"]},
        ),
        (
            {"oauth": {"authServerMetadataUrl": "https://id.example.com/t/.well-known/openid-configuration"}},
            {"issuer": "https://id.example.com/t"},
        ),
        (
            {"auth": {"CLIENT_ID": 12, "CLIENT_SECRET": SECRET, "scopes": ["read"]}},
            {"clientId": "12", "clientSecret": SECRET, "scopes": ["read"]},
        ),
        ({"oauth": {"enabled": True, "clientId": "", "audiences": ["api"]}}, {"audience": "api"}),
        ({"oauth": {"client_id": "a", "scope": "read"}}, {"clientId": "a", "scopes": ["read"]}),
        ({"scopes": ["read"], "oauth_resource": "api://x"}, {"scopes": ["read"], "resource": "api://x"}),
        ({"auth": "oauth"}, {}),
        ({"oauth": True}, {}),
        ({"oauth": False}, {"enabled": False}),
        ({"oauth": {"enabled": False, "clientSecret": "${NOT_SET_ANYWHERE}"}}, {"enabled": False}),
    ],
)
def test_each_client_s_spelling_of_oauth_is_understood(project, entry, expected):
    loaded = load(project, **entry)
    assert (loaded.servers["up"].oauth.model_dump(exclude_defaults=True), loaded.problems) == (expected, [])


@pytest.mark.parametrize(
    ("oauth", "sentence"),
    [
        ("yes", "oauth: Input should be an object"),
        ({"clientSecret": SECRET}, "clientSecret needs a clientId"),
        ({"grantType": "client_credentials", "clientId": "a"}, "needs a clientId and a clientSecret"),
        ({"clientId": "a", "clientSecret": "$SECRET"}, "write ${NAME}"),
        ({"clientId": "a", "tokenUrl": URL}, "both authorizationUrl and tokenUrl"),
        ({"scopes": ['a"b']}, "without quotes"),
        ({"redirectUri": "http://localhost:1/{x}"}, "without a placeholder"),
        ({"clientMetadataUrl": URL}, "must be an https URL"),
        ({"clientIdd": "a"}, "Did you mean 'clientId'?"),
    ],
)
def test_a_wrong_oauth_block_gets_a_sentence(project, oauth, sentence):
    problem = load(project, oauth=oauth).problems[-1]
    assert sentence in problem.message and SECRET not in problem.message


def test_an_authorization_header_wins_even_over_a_faulty_oauth_block(project):
    loaded = load(project, headers={"Authorization": "Bearer x"}, oauth={"clientSecret": "${NOT_SET_ANYWHERE}"})
    assert not loaded.servers["up"].may_log_in
    assert [problem.drops for problem in loaded.problems] == [False]


def test_only_the_client_secret_is_redacted_and_kept_from_children(project, monkeypatch):
    monkeypatch.setenv("CRM", SECRET)
    oauth = {"clientId": "our-client", "clientSecret": "${CRM}", "grantType": "client_credentials"}
    loaded = load(project, oauth=oauth | {"scopes": ["contacts"]})
    harmless = "our-client uses client_credentials for contacts"
    assert loaded.redactor.text(f"{harmless} {SECRET}") == f"{harmless} [REDACTED]"
    assert "CRM" in loaded.private_variables


def test_a_learnt_token_is_masked_also_under_a_tool_s_own_rules(project):
    project.configure(redaction={"allow_keys": ["up_*:token"]})
    redactor = config.load(project.path).redactor
    variant = redactor.for_tool("up_run", None)
    redactor.learn(SECRET)
    assert [each.text(f"I dislike {SECRET}") for each in (redactor, variant)] == ["I dislike [REDACTED]"] * 2


@pytest.mark.parametrize(
    ("status", "challenge", "entry", "asks"),
    [
        (401, 'Bearer resource_metadata="x"', {"headers": {"X-Team": "a"}}, True),
        (401, "Bearer", {}, True),
        (401, "", {"oauth": {}}, True),
        (403, 'Bearer error="insufficient_scope"', {}, True),
        (401, "Bearer", {"headers": {"X-Api-Key": "a"}}, False),
        (401, 'Basic realm="x"', {}, False),
        (403, "Bearer", {}, False),
    ],
)
def test_a_refusal_of_an_api_key_does_not_ask_for_a_login(status, challenge, entry, asks):
    login = Login("up", ServerEntry(url=URL, **entry), None, None)
    assert login.is_asked_for(httpx2.Response(status, headers={"WWW-Authenticate": challenge})) is asks


@pytest.mark.anyio
async def test_of_many_writers_that_saw_one_value_only_one_replaces_it(project_on_each_engine):
    async with project_on_each_engine.hooks(False) as first, project_on_each_engine.hooks(False) as second:

        async def race(previous, values):
            # On PostgreSQL, `lease` transactions run side by side.
            def swap(hooks, value):
                return hooks.database.lease(lambda tx: logins.swap(tx, "s", "p", previous, value, None), wait=20)

            won = await asyncio.gather(*map(swap, [first, second] * 4, values))
            assert sum(won) == 1
            assert await first.database.read(lambda tx: logins.get(tx, "s", "p")) == values[won.index(True)]
            return values[won.index(True)]

        for turn in range(5):
            added = await race(None, [f"add {turn} {n}" for n in range(8)])
            await race(await race(added, [f"replace {turn} {n}" for n in range(8)]), [None] * 8)

        assert await first.logins.compare_and_set(URL, "p", None, "expired", -1)
        assert await first.logins.get(URL, "p") is None
        assert await second.logins.compare_and_set(URL, "p", None, "new", None)
        assert not await first.logins.compare_and_set(URL, "p", "expired", "newer", None)
        await first.logins.complete(URL)
        assert await first.logins.get(URL, "p") == "new"


@pytest.mark.anyio
async def test_a_token_outlasts_a_database_outage_but_is_not_refreshed_during_it(project):
    key = StoreKey(kind="tokens")
    async with project.hooks(False) as hooks:
        store = _Store(hooks.logins, URL)
        assert await store.compare_and_set(key, None, "tokens", None)
    assert await store.get(key) == "tokens"
    with pytest.raises(StoreError):
        await store.compare_and_set(key, "tokens", "tokens with a lock", None)


@pytest.mark.anyio
async def test_a_login_that_the_waiting_server_could_not_read_is_refused_until_a_logout(project, monkeypatch):
    entry = load(project).servers["up"]
    wanted = Wanted(name="up", url=URL, oauth=None, is_wrapped=False, reason="", challenge=None, is_partial=False)
    with monkeypatch.context() as server:
        server.setenv("MCP_HOOKS_SECRET_KEY", "the server's key, of more than 32 characters")
        async with project.hooks(False) as hooks:
            await hooks.logins.note_wanted(wanted, None)
    async with project.hooks(False) as hooks:
        with pytest.raises(HooksError, match="another secret key"):
            await signing_in.log_in("up", entry, hooks.logins, None)
        await signing_in.log_out("up", entry, hooks.logins)
        with pytest.raises(HooksError, match=r"A request to http://127\.0\.0\.1:9 failed"):
            await signing_in.log_in("up", entry, hooks.logins, None)


@pytest.mark.anyio
async def test_a_callback_port_that_is_taken_gets_a_sentence():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(HooksError, match="another login"):
        async with callback.listening(OAuth(redirectUri=f"http://127.0.0.1:{taken.getsockname()[1]}/back")):
            pass


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["login", "header2"], "Did you mean 'header'?"),
        (["login", "child"], "started by a command"),
        (["login", "header"], "its Authorization header is sent instead"),
        (["login", "header", "--oauth", "{}"], "--oauth goes with a URL"),
        (["login", URL, "--oauth", SECRET], "write a JSON object"),
        (["login", "ftp://127.0.0.1/"], "url"),
    ],
)
def test_a_login_that_cannot_be_gets_a_sentence(project, arguments, sentence):
    project.configure(servers={"child": {"command": "cat"}, "header": {"url": URL, "headers": {"Authorization": "x"}}})
    result = run(project, *arguments)
    assert result.exit_code == 2 and sentence in result.output and SECRET not in result.output


def test_check_asks_for_a_login_without_making_a_database(project):
    load(project, oauth={"clientId": "a"})
    result = run(project, "check", "--json")
    assert (result.exit_code, json.loads(result.stdout)[0]["login"]) == (0, "needs a login")
    assert not project.database.exists()


def test_install_wraps_a_server_that_signs_in_only_once_there_is_a_login(project, monkeypatch):
    async def store_login():
        async with project.hooks(False) as hooks:
            await hooks.logins.compare_and_set(URL, TOKENS, None, "tokens", None)

    monkeypatch.chdir(project.folder)
    settings = project.folder / ".cursor/mcp.json"
    settings.parent.mkdir()
    servers = {"up": {"url": URL, "oauth": {"enabled": True}}, "own": {"url": URL, "auth": {"CLIENT_ID": "a"}}}
    settings.write_text(json.dumps({"mcpServers": servers}))
    install = ["install", "cursor", "--project", "--wrap"]
    assert "Left 'up' unwrapped: it signs in with OAuth" in run(project, *install).output
    asyncio.run(store_login())
    output = run(project, *install).output
    assert "Wrapped 'up'" in output and "Left 'own' unwrapped" in output
    assert "oauth" not in json.loads(settings.read_text())["mcpServers"]["up"]
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"edited": True}))
    CliRunner().invoke(main, ["uninstall", "cursor", "--project"], catch_exceptions=False)
    assert json.loads(settings.read_text())["mcpServers"] == servers


@pytest.mark.anyio
@pytest.mark.parametrize("issuer", ["https://accounts.google.com", "https://login.example"])
async def test_only_google_is_asked_for_offline_access_in_its_own_way(project, monkeypatch, issuer):
    monkeypatch.setattr(sdk_client.OAuthClient, "_user_auth", lambda _, settings: settings)
    entry = load(project, oauth={"clientId": "a", "issuer": issuer}).servers["up"]
    settings = await sdk_client.OAuthClient(entry, None).configured()
    expected = {"access_type": "offline", "prompt": "consent"} if "google" in issuer else {}
    assert dict(settings.authorization_params) == expected
