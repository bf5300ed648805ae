"""An outbound proxy, private certificate authorities, and replies with large heads. Everything stays on loopback."""

import asyncio
import socket
import ssl
from dataclasses import replace

import pytest

from mcp_hooks import config
from mcp_hooks._util.errors import ConfigError
from mcp_hooks.config import Config, watcher
from mcp_hooks.config.models.rules import Hook
from mcp_hooks.destinations.receiver import Endpoint
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.net import guard
from mcp_hooks.net.guard import AddressRefused, Guard, parse_url
from mcp_hooks.net.network import Network
from mcp_hooks.net.network_faults import MAX_HEADER_BYTES, MAX_HEADERS, NetworkFault
from mcp_hooks.rules.outside_hooks import OutsideHooks
from tests.support import eventually
from tests.support.certificates import certificate_for
from tests.support.nginx import free_port
from tests.support.project import webhook
from tests.support.tinyproxy import PASSWORD, forward_proxy

pytestmark = pytest.mark.anyio

# The resolver of these tests is a table, and the only name that a proxy ever resolves is localhost.
NAMES = {
    "right.test": ["127.0.0.2", "127.0.0.1"],  # Nothing listens on the first.
    "wrong.test": ["127.0.0.1"],
    "public.test": ["93.184.216.34", "2606:2800:220:1::1"],
    "private.test": ["10.0.0.7"],
    "link-local.test": ["169.254.0.7"],
}


async def resolver(host):
    if host == "slow.test":
        await asyncio.Event().wait()
    if host not in NAMES:
        raise socket.gaierror
    return NAMES[host]


@pytest.fixture
def loopback_is_proxied(monkeypatch):
    real_guard = Config.guard
    monkeypatch.setattr(
        Config, "guard", lambda config, **where: replace(real_guard(config, **where), resolver=resolver)
    )
    monkeypatch.setattr("mcp_hooks.net.guard.bypasses_proxy", lambda host: False)


@pytest.fixture
def tls_receiver(project, receivers):
    """Starts a receiver whose certificate is in the project's receiver.pem."""

    def start(host):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate_for(host, project.folder))
        return receivers(tls=context)

    return start


async def post(hooks, url, *, trusted=True):
    """The reply's status, or the network's fault."""
    endpoint = Endpoint(url, loopback=True)
    try:
        async with hooks.connections.post(
            endpoint.parsed, {}, b"{}", trusted=trusted, loopback=endpoint.loopback, timeout=10
        ) as response:
            return response.status
    except NetworkFault as fault:
        return str(fault)


async def choose(host, *, trusted):
    url = parse_url(f"https://{host}/")
    return await guard.choose_targets(Guard(resolver=resolver), url, trusted=trusted, has_proxy=True)


async def test_the_proxy_gets_checked_addresses_for_a_model_and_names_for_the_operator(monkeypatch):
    monkeypatch.setattr(guard, "_LOOK_UP_SECONDS", 0.02)
    assert await choose("public.test", trusted=False) == [(address, True) for address in NAMES["public.test"]]
    for host in ("public.test", "private.test", "unknown.test", "slow.test"):
        assert await choose(host, trusted=True) == [(host, True)]
    for trusted in (True, False):
        for host in ("wrong.test", "127.0.0.1", "[::ffff:127.0.0.1]"):
            assert await choose(host, trusted=trusted) == [("127.0.0.1", False)]


async def test_a_proxy_does_not_get_a_url_past_the_guard():
    for host, trusted in [("private.test", False), ("link-local.test", False), ("link-local.test", True)]:
        with pytest.raises(AddressRefused):
            await choose(host, trusted=trusted)
    with pytest.raises(socket.gaierror):
        await choose("unknown.test", trusted=False)


async def test_a_models_tunnel_goes_to_the_checked_address_and_tls_is_verified_against_the_name(
    project, tls_receiver, loopback_is_proxied
):
    receiver = tls_receiver("right.test")
    port = receiver.port
    async with forward_proxy(project.folder) as proxy:
        project.configure(delivery={"proxy": proxy.url, "ca_file": "receiver.pem"})
        async with project.hooks() as hooks:
            assert await post(hooks, f"https://right.test:{port}/", trusted=False) == 200
            assert "Hostname mismatch" in await post(hooks, f"https://wrong.test:{port}/", trusted=False)
        assert proxy.requests == [f"CONNECT 127.0.0.{last}:{port}" for last in (2, 1, 1)]
    [received] = receiver.posts
    assert received.headers["host"] == f"right.test:{port}"
    assert "proxy-authorization" not in received.headers


async def test_webhooks_and_outside_hooks_work_where_only_the_proxy_resolves_names(
    project, receiver, tls_receiver, loopback_is_proxied
):
    secure = tls_receiver("localhost")
    urls = {"secure": f"https://localhost:{secure.port}/", "plain": f"http://localhost:{receiver.port}/hook"}
    async with forward_proxy(project.folder) as proxy:
        webhooks = [webhook(receiver, "test.*", name=name, url=url) for name, url in urls.items()]
        project.configure(delivery={"proxy": proxy.url, "ca_file": "receiver.pem"}, webhooks=webhooks)
        async with project.hooks() as hooks:
            for name in urls:
                assert (await hooks.subscriptions.test(OPERATOR, name))["ok"]
            outside_hooks = OutsideHooks(hooks.config, hooks.connections)
            assert b"ack" in await outside_hooks._post(Hook(url=urls["secure"] + "policy"), b"{}")
        tunnel = f"CONNECT localhost:{secure.port}"
        assert proxy.requests == [tunnel, f"POST {urls['plain']}", tunnel]
    assert not any("proxy-authorization" in each.headers for each in receiver.posts + secure.posts)


async def test_a_proxy_may_itself_speak_tls(project, receiver, tls_receiver, loopback_is_proxied):
    proxy = tls_receiver("localhost")
    project.configure(delivery={"proxy": f"https://u:p@localhost:{proxy.port}", "ca_file": "receiver.pem"})
    async with project.hooks() as hooks:
        assert await post(hooks, receiver.url) == 200
    assert (proxy.posts[0].path, proxy.posts[0].headers["proxy-authorization"]) == (receiver.url, "Basic dTpw")


async def test_a_proxys_refusal_is_a_network_error_that_quotes_nothing(project, receiver, loopback_is_proxied):
    closed, secure = free_port(), f"https://127.0.0.1:{receiver.port}/"
    refused, advice = "the proxy refused the request", "; check the user and password in delivery.proxy"
    async with forward_proxy(project.folder, f"ConnectPort {closed}") as proxy:
        for proxy_url, url, error in [
            (proxy.url, secure, f"{refused} (HTTP 403)"),
            (f"http://{proxy.address}", secure, f"{refused} (HTTP 407){advice}"),
            (f"http://{proxy.address}", receiver.url, f"{refused} (HTTP 407){advice}"),
            (proxy.url, f"https://127.0.0.1:{closed}/", "the proxy could not reach the receiver (HTTP 500)"),
            (f"http://127.0.0.1:{closed}", secure, "the proxy cannot be reached: connection refused"),
        ]:
            project.configure(delivery={"proxy": proxy_url}, webhooks=[webhook(receiver, "test.*", url=url)])
            async with project.hooks(deliver=False) as hooks:
                assert (await hooks.subscriptions.test(OPERATOR, "audit"))["error"] == f"network: {error}"
    assert receiver.connections == []


async def test_loopback_bypasses_the_proxy(project, receivers):
    receiver, proxy = receivers(), receivers()
    project.configure(delivery={"proxy": f"http://u:p@127.0.0.1:{proxy.port}"})
    async with project.hooks() as hooks:
        assert [await post(hooks, receiver.url, trusted=trusted) for trusted in (True, False)] == [200, 200]
    assert proxy.connections == []
    assert "proxy-authorization" not in receiver.posts[0].headers


async def test_edits_of_the_proxy_and_the_authorities_are_followed_and_proxy_variables_are_not(
    project, tls_receiver, loopback_is_proxied, monkeypatch
):
    monkeypatch.setattr(watcher, "_LOOK_SECONDS", 0.02)
    monkeypatch.setattr(watcher, "_SETTLE_SECONDS", 0.02)
    url = f"https://right.test:{tls_receiver('right.test').port}/"
    authority = project.folder / "receiver.pem"
    right = authority.read_bytes()
    async with forward_proxy(project.folder) as proxy, project.hooks() as hooks:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "*")

        async def post_after(edit):
            before = hooks.config.current.network
            edit()
            await eventually(lambda: hooks.config.current.network != before)
            return await post(hooks, url, trusted=False)

        assert "TLS failed" in await post(hooks, url, trusted=False)
        assert await post_after(lambda: project.configure(delivery={"ca_file": "receiver.pem"})) == 200
        assert "TLS failed" in await post_after(lambda: certificate_for("right.test", project.folder))
        assert await post_after(lambda: authority.write_bytes(right)) == 200
        assert proxy.requests == []
        delivery = {"ca_file": "receiver.pem", "proxy": proxy.url}
        assert await post_after(lambda: project.configure(delivery=delivery)) == 200
        assert proxy.requests


@pytest.mark.parametrize("source", ["ca_file", "environment", ".env"])
def test_authorities_are_added_to_the_systems(project, monkeypatch, source):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    path = certificate_for("right.test", project.folder)
    path.write_bytes("# Főtanúsítvány\n".encode() + path.read_bytes())
    if source == "ca_file":
        project.configure(delivery={"ca_file": path.name})
    elif source == "environment":
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
    else:
        (project.folder / ".env").write_text(f"SSL_CERT_FILE={path.name}\n")
    trusted = config.load(project.path).network.tls.cert_store_stats()["x509"]
    assert trusted == Network().tls.cert_store_stats()["x509"] + 1


def test_a_bad_setting_is_a_config_error_that_shows_no_password(project):
    (project.folder / "empty.pem").touch()
    (project.folder / "binary.pem").write_bytes(bytes(range(256)))
    for delivery, error in [
        ({"ca_file": "absent.pem"}, "delivery.ca_file: there is no file"),
        ({"ca_file": "."}, "delivery.ca_file: there is no file"),
        ({"ca_file": "empty.pem"}, "must hold PEM certificates"),
        ({"ca_file": "binary.pem"}, "must hold PEM certificates"),
        ({"proxy": f"socks5://u:{PASSWORD}@127.0.0.1:1"}, "must start with http"),
        ({"proxy": f"http://u:{PASSWORD}/x@127.0.0.1:1"}, "percent-encode"),
        ({"proxy": f"http://u:1/{PASSWORD}@127.0.0.1:1"}, "percent-encode"),
    ]:
        project.configure(delivery=delivery)
        with pytest.raises(ConfigError, match=error) as raised:
            config.load(project.path)
        assert PASSWORD not in str(raised.value)


def test_a_bad_ssl_cert_file_is_only_a_warning_and_an_empty_proxy_is_none(project, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(project.folder / "absent.pem"))
    project.configure(delivery={"proxy": "${NO_SUCH_PROXY:-}"})
    loaded = config.load(project.path)
    assert loaded.network.proxy is None
    assert [each.message for each in loaded.problems] == [
        f"SSL_CERT_FILE: there is no file {project.folder / 'absent.pem'}. It is ignored."
    ]


def test_the_proxys_password_is_a_secret_of_the_config(project, monkeypatch):
    monkeypatch.setenv("WORD", "tiny%2Fwalnut-4821")
    monkeypatch.setenv("GATEWAY", "127.0.0.1:1")
    project.configure(delivery={"proxy": "http://hooks:${WORD}@${GATEWAY}"})
    loaded = config.load(project.path)
    assert "walnut" not in str(loaded.redactor.begin().value(["tiny/walnut-4821", "tiny%2Fwalnut-4821"]))
    assert "walnut" not in repr(loaded)
    assert loaded.private_variables == {"WORD"}


async def test_a_reply_may_have_large_and_many_headers_up_to_the_bounds(project, receiver):
    def many(count):
        return {f"x-{n}": "v" for n in range(count - 3)}  # The receiver adds three of its own.

    async with project.hooks() as hooks:
        for headers, result in [
            ({"x-policy": "v" * 9000}, 200),
            ({"x-policy": "v" * (MAX_HEADER_BYTES - 20)}, 200),
            (many(MAX_HEADERS), 200),
            ({"x": "v" * (MAX_HEADER_BYTES + 1)}, "a line of the reply's head is too long (a header may have 32 KiB)"),
            (many(MAX_HEADERS + 10), "the reply has more than 256 headers"),
        ]:
            receiver.answer = lambda post, headers=headers: (200, {}, headers)
            assert await post(hooks, receiver.url) == result
