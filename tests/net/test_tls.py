import ssl
from dataclasses import replace

import pytest

from mcp_hooks.config import Config
from mcp_hooks.events.callers import OPERATOR
from tests.support.certificates import certificate_for
from tests.support.project import webhook

pytestmark = pytest.mark.anyio


async def test_tls_is_verified_against_the_name_while_the_connection_goes_to_the_checked_address(
    project, receivers, monkeypatch
):
    async def resolver(host):
        return ["127.0.0.2", "127.0.0.1"]  # Nothing listens on the first.

    path, context = certificate_for("right.test", project.folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    receiver, proxy, guard = receivers(tls=context), receivers(), Config.guard
    monkeypatch.setattr(Config, "guard", lambda config, **where: replace(guard(config, **where), resolver=resolver))
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    hosts = ["right.test", "wrong.test"]
    project.configure(
        webhooks=[webhook(receiver, name=host, url=f"https://u:p@{host}:{receiver.port}/") for host in hosts]
    )
    async with project.hooks() as hooks:
        right, wrong = [await hooks.subscriptions.test(OPERATOR, host) for host in hosts]
    assert right["ok"], right
    assert wrong["error"].startswith("network: TLS failed (Hostname mismatch")
    [post] = receiver.posts
    assert (post.headers["host"], post.headers["authorization"]) == (f"right.test:{receiver.port}", "Basic dTpw")
    assert proxy.connections == []
