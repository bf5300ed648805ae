"""The checks of a provider's token, its keys and its settings, without a server."""

import asyncio
import ssl
import time
from functools import partial

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from starlette.requests import HTTPConnection

from mcp_hooks import config
from mcp_hooks._util.errors import ConfigError, HooksError
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.auth import key_download, provider_keys
from mcp_hooks.auth.claims import caller_name, roles_in
from mcp_hooks.auth.key_download import check_discovered_uri, download_keys
from mcp_hooks.auth.provider_keys import ProviderKeys
from mcp_hooks.auth.provider_tokens import verify
from mcp_hooks.auth.rejections import BadToken, FailureReports, NoToken
from mcp_hooks.auth.resource_metadata import challenge
from mcp_hooks.calls.call import Route
from mcp_hooks.config import edits
from mcp_hooks.config.models.config_file import Http
from mcp_hooks.config.models.oidc import Oidc
from mcp_hooks.daemon import answers
from mcp_hooks.daemon.messages import HookFailed, Request
from mcp_hooks.inspection.survey import caller_named, imagined_call
from mcp_hooks.net.network import Network
from tests.support import eventually
from tests.support.certificates import certificate_for
from tests.support.key_server import AUDIENCE, DISCOVERY, KeyServer, public_jwk, rsa_key
from tests.support.tinyproxy import forward_proxy

pytestmark = pytest.mark.anyio

OIDC = {"issuer": "https://login.example.com", "audience": AUDIENCE}
NETWORK = Network()


class Verifier:
    """Verifies the tokens of a `KeyServer`, with a clock for the key cache that the test moves."""

    def __init__(self, issuer):
        self.now = 0
        self.settings = Oidc(**issuer.settings())
        download = partial(download_keys, issuer.url, None, NETWORK)
        self.keys = ProviderKeys(download, Tasks(), lambda: None, lambda: self.now)

    async def verdict(self, token):
        try:
            return (await verify(token, self.settings, self.keys)).client_id
        except BadToken as refused:
            return refused.reason


@pytest.fixture
def issuer():
    with KeyServer() as server:
        yield server


@pytest.fixture
def verifier(issuer):
    return Verifier(issuer)


def read(project, **settings):
    project.configure(**settings)
    return config.load(project.path)


async def test_each_kind_of_public_key_verifies_and_unusable_entries_spoil_nothing(issuer, verifier):
    curve, edwards, short = (
        ec.generate_private_key(ec.SECP384R1()),
        ed25519.Ed25519PrivateKey.generate(),
        rsa_key("s", 1024),
    )
    issuer.publish(
        *[None, "text", {}, {"kty": "RSA"}, {"kty": "RSA", "n": 5, "e": []}, {"kty": "EC", "alg": ["ES256"]}],
        {"kty": "RSA", "alg": "none"},
        {"kty": "oct", "kid": "shared", "k": "c2VjcmV0"},
        public_jwk("first"),
        public_jwk("pinned", rsa_key("second"), alg="RS256"),
        public_jwk("curve", curve, "ES384"),
        public_jwk("edwards", edwards, "EdDSA"),
        public_jwk("encrypts", rsa_key("third"), use="enc"),
        public_jwk("leaked", rsa_key("third"), d="AQAB"),
        public_jwk("short", short),
    )
    good = [
        issuer.token(),
        issuer.token(algorithm="PS512"),
        issuer.token(kid=None, key=rsa_key("second")),
        issuer.token(kid="curve", key=curve, algorithm="ES384"),
        issuer.token(kid="edwards", key=edwards, algorithm="EdDSA"),
    ]
    assert [await verifier.verdict(token) for token in good] == ["oidc:alice"] * len(good)
    bad = [
        issuer.token(kid="pinned", key=rsa_key("second"), algorithm="PS256"),
        issuer.token(kid="encrypts", key=rsa_key("third")),
        issuer.token(kid="leaked", key=rsa_key("third")),
    ]
    assert [await verifier.verdict(token) for token in bad] == ["signature"] * len(bad)
    assert verifier.keys.candidates("RS256", "short") == verifier.keys.candidates("HS256", "shared") == []


async def test_a_provider_whose_clock_is_ahead_is_tolerated_but_an_expiry_is_exact(issuer, verifier):
    now = int(time.time())
    cases = [
        ({"iat": now + 40, "nbf": now + 40}, "oidc:alice"),
        ({"nbf": now + 300}, "not_yet_valid"),
        ({"exp": now - 1}, "expired"),
        ({"exp": 10**400}, "oidc:alice"),
        ({"exp": float("inf")}, "claims"),
        ({"exp": "never"}, "claims"),
        ({"exp": [now + 600]}, "claims"),
        ({"aud": ["account", AUDIENCE]}, "oidc:alice"),
        ({"aud": ["account"]}, "audience"),
        ({"aud": AUDIENCE + "/more"}, "audience"),
        ({"aud": {AUDIENCE: 1}}, "audience"),
        ({"iss": issuer.url[:-1]}, "issuer"),
        ({"iss": [issuer.url]}, "issuer"),
    ]
    assert [(claims, await verifier.verdict(issuer.token(**claims))) for claims, _ in cases] == cases


async def test_a_flood_of_unknown_keys_causes_one_download_and_a_new_key_is_found_after_it(issuer, verifier):
    await verifier.keys.refresh_if_due()
    flood = [issuer.token(kid=f"guess-{n}", key=rsa_key("second")) for n in range(50)]
    assert set(await asyncio.gather(*map(verifier.verdict, flood))) == {"signature"}
    assert {await verifier.verdict(token) for token in flood} == {"signature"}
    assert issuer.downloads == 2
    issuer.publish(public_jwk("first"), public_jwk("second"))
    verifier.now += provider_keys.COOLDOWN_SECONDS
    rotated = [issuer.token(kid="second")] * 10
    assert set(await asyncio.gather(*map(verifier.verdict, rotated))) == {"oidc:alice"}
    assert issuer.downloads == 3


async def test_a_key_that_is_replaced_under_its_name_or_removed_stops_working(issuer, verifier):
    await verifier.keys.refresh_if_due()
    issuer.publish(public_jwk("first", rsa_key("second")))
    replaced = issuer.token(key=rsa_key("second"))
    assert [await verifier.verdict(token) for token in (replaced, issuer.token())] == ["oidc:alice", "signature"]
    issuer.publish()
    verifier.now += await verifier.keys.refresh_if_due()
    assert await verifier.verdict(replaced) == "oidc:alice"
    await verifier.keys.refresh_if_due()
    assert await verifier.verdict(replaced) == "signature"


async def test_a_provider_that_is_away_locks_out_only_keys_that_are_not_known(issuer, verifier, caplog):
    issuer.is_away = True
    assert await verifier.verdict(issuer.token()) == "provider_unavailable"
    issuer.is_away = False
    verifier.now += provider_keys.COOLDOWN_SECONDS
    assert await verifier.verdict(issuer.token()) == "oidc:alice"
    issuer.is_away = True
    for _ in range(3):
        verifier.now += 86400
        assert await verifier.keys.refresh_if_due() == provider_keys.RETRY_SECONDS
    tokens = [issuer.token(), issuer.token(kid="second"), issuer.token(key=rsa_key("second"))]
    assert [await verifier.verdict(token) for token in tokens] == ["oidc:alice", "provider_unavailable", "signature"]
    assert caplog.text.count("The keys from before stay in use") == 1


async def test_a_known_key_does_not_wait_for_a_download_and_a_cancelled_request_does_not_end_one(issuer, verifier):
    await verifier.keys.refresh_if_due()
    issuer.publish(public_jwk("first"), public_jwk("second"))
    issuer.may_answer.clear()
    impatient = asyncio.create_task(verifier.verdict(issuer.token(kid="second")))
    await eventually(lambda: issuer.requests.count(DISCOVERY) == 2)
    assert await verifier.verdict(issuer.token()) == "oidc:alice"
    impatient.cancel()
    issuer.may_answer.set()
    assert await verifier.verdict(issuer.token(kid="second")) == "oidc:alice"
    assert issuer.downloads == 2


async def test_each_way_in_which_a_download_fails_is_a_sentence(issuer, monkeypatch):
    good = dict(issuer.documents)
    faults = [
        (DISCOVERY, None, "openid-configuration answered 404"),
        (DISCOVERY, b"<html>", "did not answer with a JSON object"),
        (DISCOVERY, good[DISCOVERY] | {"issuer": f"{issuer.url}/"}, "issuer must be exactly that"),
        (DISCOVERY, {"issuer": issuer.url}, "has no jwks_uri"),
        (DISCOVERY, {"issuer": issuer.url, "jwks_uri": "file:///keys"}, "must start with http"),
        ("/keys", b"[" * 100_000, "did not answer with a JSON object"),
        ("/keys", b" " * (2 << 20), "more than 1 MiB"),
        ("/keys", {"keys": "none"}, "no list of keys"),
    ]
    for path, document, sentence in faults:
        issuer.documents = good | {path: document}
        with pytest.raises(HooksError, match=sentence):
            await download_keys(issuer.url, None, NETWORK)
    monkeypatch.setattr(key_download, "TIMEOUT_SECONDS", 0.05)
    issuer.may_answer.clear()
    with pytest.raises(HooksError, match="did not answer within"):
        await download_keys(issuer.url, None, NETWORK)


async def test_keys_are_found_through_plain_oauth_metadata_or_a_given_uri(issuer):
    metadata = {"issuer": f"{issuer.url}/tenant", "jwks_uri": f"{issuer.url}/keys"}
    issuer.documents["/.well-known/oauth-authorization-server/tenant"] = metadata
    assert await download_keys(metadata["issuer"], None, NETWORK) == [public_jwk("first")]
    assert await download_keys(f"{issuer.url}/unpublished", metadata["jwks_uri"], NETWORK) == [public_jwk("first")]


async def test_the_providers_certificate_is_checked_against_the_configs_authorities(project):
    certificate, tls = certificate_for("localhost", project.folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    trusting = read(project, delivery={"ca_file": certificate.name}).network
    with KeyServer(tls) as issuer:
        with pytest.raises(HooksError, match="CERTIFICATE_VERIFY_FAILED"):
            await download_keys(issuer.url, None, NETWORK)
        assert await download_keys(issuer.url, None, trusting) == [public_jwk("first")]


async def test_the_download_takes_the_outbound_proxy_except_to_loopback(project, issuer, monkeypatch):
    async with forward_proxy(project.folder) as proxy:
        network = read(project, delivery={"proxy": proxy.url}).network
        await download_keys(issuer.url, None, network)
        assert proxy.requests == []
        monkeypatch.setattr(key_download, "_is_local", lambda url: False)
        assert await download_keys(issuer.url, f"{issuer.url}/keys", network) == [public_jwk("first")]
        assert proxy.requests == [f"GET {issuer.url}/keys"]


@pytest.mark.parametrize(
    ("jwks_uri", "issuer_url"),
    [
        ("http://login.example.com/keys", "https://login.example.com"),
        ("http://127.0.0.1:9000/keys", "https://login.example.com"),
        ("http://login.example.com/keys", "http://127.0.0.1:9000"),
    ],
)
def test_metadata_cannot_send_the_download_to_plain_http(jwks_uri, issuer_url):
    with pytest.raises(HooksError, match="does not use https"):
        check_discovered_uri(jwks_uri, issuer_url)


@pytest.mark.parametrize(
    ("claim", "claims", "roles"),
    [
        ("roles", {}, []),
        ("role", {"role": "Team Lead"}, ["Team Lead"]),
        ("groups", {"groups": ["dev", 7]}, ["dev", "7"]),
        ("scp", {"scp": "read write"}, ["read", "write"]),
        ("realm_access.roles", {"realm_access": {"roles": ["dev"]}}, ["dev"]),
        ("realm_access.roles", {"realm_access": "none"}, []),
        ("resource_access.a.b.roles", {"resource_access": {"a": {}, "a.b": {"roles": ["dev"]}}}, ["dev"]),
        ("https://example.com/roles", {"https://example.com/roles": ["dev"]}, ["dev"]),
        ("https://example.com/app.roles", {"https://example.com/app": {"roles": ["dev"]}}, ["dev"]),
    ],
)
def test_roles_are_read_from_plain_nested_and_url_named_claims(claim, claims, roles):
    assert roles_in(claims, claim) == roles


@pytest.mark.parametrize(
    "claims",
    [
        {"groups": {"dev": 1}},
        {"groups": [["dev"]]},
        {"groups": True},
        {"_claim_names": {"groups": "a"}},
        {"hasgroups": True},
    ],
)
def test_roles_that_cannot_be_read_refuse_the_token(claims):
    with pytest.raises(BadToken):
        roles_in(claims, "groups")


def test_a_callers_name_is_printable_text_behind_the_prefix():
    assert [caller_name({"id": name}, "id") for name in ("local", 7, "auth0|é")] == [
        "oidc:local",
        "oidc:7",
        "oidc:auth0|é",
    ]
    for name in (None, "", " ", "a\nb", "a\0", "\ud800", "\u202eabc", "x" * 256, ["a"], True):
        with pytest.raises(BadToken):
            caller_name({"id": name}, "id")
    with pytest.raises(BadToken):
        caller_name({"email": "boss@example.com", "email_verified": False}, "email")


async def test_failures_are_reported_once_for_each_reason_and_the_rest_are_counted(caplog):
    events = []
    reports = FailureReports(events.append, quiet_seconds=0.05)
    for n in range(1000):
        reports.note(BadToken("expired" if n else "issuer"), f"address-{n}")
    assert [(event.reason, event.count) for event in events] == [("issuer", 1), ("expired", 1)]
    await eventually(lambda: len(events) == 3)
    reports.close()
    assert (events[2].reason, events[2].count, events[2].address) == ("expired", 998, "address-999")
    assert len(caplog.records) == 3


def test_a_host_header_cannot_break_out_of_the_challenge():
    request = HTTPConnection({"type": "http", "scheme": "http", "headers": [(b"host", b'x", scope="all@localhost')]})
    assert challenge(request, Http(oidc=OIDC), NoToken()).count('"') == 4


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        ({"audience": []}, "audience"),
        ({"audience": " "}, "audience"),
        ({"issuer": "login.example.com"}, "must start with http"),
        ({"issuer": "http://login.example.com"}, "must use https"),
        ({"issuer": f"https://login.example.com{DISCOVERY}"}, "the part before /.well-known/"),
        ({"issuer": "https://login.example.com?tenant=1"}, "no query"),
        ({"role_claim": "groups"}, "Did you mean 'roles_claim'"),
        ({"scopes": ['a"b']}, "without quotes"),
    ],
)
def test_a_mistake_in_the_settings_stops_the_start(project, changes, sentence):
    with pytest.raises(ConfigError, match=sentence):
        read(project, http={"oidc": OIDC | changes})


def test_keys_over_plain_http_must_be_asked_for_and_are_warned_of(project):
    oidc = OIDC | {"issuer": "http://keycloak:8080/realms/a", "jwks_uri": "http://keycloak:8080/certs"}
    [problem] = read(project, http={"oidc": oidc}).problems
    assert "can forge tokens" in problem.message


async def test_no_other_caller_may_be_named_like_one_of_the_provider(project, monkeypatch):
    tokens = {"oidc:alice": {"token": "t"}}
    assert "oidc:alice" in read(project, http={"tokens": tokens}).settings.http.tokens
    with pytest.raises(ConfigError, match=r"http\.tokens\.oidc:alice"):
        read(project, http={"tokens": tokens, "oidc": OIDC})
    project.configure(http={"oidc": OIDC})
    request = Request("claude-code")
    request.agent_id = "oidc:alice"
    async with project.hooks(deliver=False) as runtime:
        with pytest.raises(HookFailed, match="starts with 'oidc:'"):
            await answers.answer(runtime, request)
    monkeypatch.setenv("MCP_HOOKS_AGENT_ID", "oidc:alice")
    with pytest.raises(ConfigError, match="MCP_HOOKS_AGENT_ID"):
        config.load(project.path)


def test_a_provider_counts_as_tokens_for_an_exposed_host_and_for_an_edit(project):
    read(project, http={"oidc": OIDC, "host": "0.0.0.0"}).settings.http.refuse_if_open()
    with_provider, with_tokens = (
        read(project, http={"oidc": OIDC}),
        read(project, http={"tokens": {"a": {"token": "t"}}}),
    )
    assert edits.plan(with_tokens, with_provider, [], serves_http=True).sections == ["http"]
    with pytest.raises(ConfigError, match="would let anyone in"):
        edits.plan(with_provider, read(project), [], serves_http=True)


def test_evokores_static_token_is_adopted_and_kept_secret(project, monkeypatch):
    monkeypatch.setenv("EVOKORE_AUTH_TOKEN", "walnut-harbour-17")
    assert not read(project).settings.http.needs_token
    monkeypatch.setenv("EVOKORE_AUTH_REQUIRED", "true")
    adopted = read(project)
    assert adopted.settings.http.tokens["evokore"].token == "walnut-harbour-17"
    assert "walnut" not in adopted.redactor.text("say walnut-harbour-17")
    assert "EVOKORE_AUTH_TOKEN" in adopted.private_variables
    own = read(project, http={"tokens": {"a": {"token": "t"}}})
    assert list(own.settings.http.tokens) == ["a"]
    assert "EVOKORE_AUTH_TOKEN is ignored" in own.problems[0].message


async def test_evokores_jwt_mode_is_adopted_and_its_roles_decide(project, monkeypatch):
    variables = {"AUTH_REQUIRED": "true", "AUTH_MODE": "jwt", "AUTH_TOKEN": "unused", "OAUTH_ISSUER": OIDC["issuer"]}
    for name, value in variables.items():
        monkeypatch.setenv(f"EVOKORE_{name}", value)
    with pytest.raises(ConfigError, match="needs EVOKORE_OAUTH_AUDIENCE"):
        read(project)
    monkeypatch.setenv("EVOKORE_OAUTH_AUDIENCE", AUDIENCE)
    monkeypatch.setenv("EVOKORE_OAUTH_JWKS_URI", "https://login.example.com/keys")
    (project.folder / "permissions.yml").write_text(
        "rules: {}\nroles: {admin: {default_permission: allow}, readonly: {default_permission: deny}}"
    )
    adopted = read(project)
    assert adopted.settings.http.oidc == Oidc(**OIDC, jwks_uri="https://login.example.com/keys", roles_claim="role")
    assert not adopted.settings.http.tokens
    expected = {
        ("admin", "other"): "roles.admin.default_permission",
        ("admin", "readonly"): "roles.readonly.default_permission",
        ("read-only",): "roles.unknown",
        (): "default",
    }
    async with project.hooks(deliver=False) as runtime:
        for roles, rule in expected.items():
            call = imagined_call("fs_write", Route(source="proxied"), caller_named(adopted, "oidc:alice", roles), {})
            assert (await runtime.gate.decide(call)).rule == rule
