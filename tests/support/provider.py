"""A real identity provider on loopback: the npm package `oidc-provider`."""

import json
import subprocess
import tempfile

import httpx2

from tests.support import DEADLINE
from tests.support.project import ROOT, node_module

SCOPE = "mcp"
CLIENT_ID, CLIENT_SECRET = "robot", "the-secret-of-the-test-robot"
MAX_REDIRECTS = 10


class Provider:
    """Use it in a `with` block. Its `issuer` is its URL.

    Clients may register themselves, and `CLIENT_ID` is already registered for the client credentials grant.
    An access token is a JWT that lasts `lifetime` seconds. Its `aud` is the `resource` that was asked for, and its
    `roles` are what `roles` gives for the person or the client. Each refresh token works once: a second use revokes
    the whole login. `clients` are more registered clients, as RFC 7591 spells them.
    """

    def __init__(self, *, lifetime=600, roles=None, scope=SCOPE, clients=()):
        robot = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "grant_types": ["client_credentials"]}
        robot |= {"redirect_uris": [], "response_types": []}
        self._settings = {"lifetime": lifetime, "roles": roles or {}, "scope": scope, "clients": [robot, *clients]}

    def __enter__(self):
        node_module("oidc-provider")
        command = ["node", ROOT / "tests/node/provider.mjs", json.dumps(self._settings)]
        self._log = tempfile.TemporaryFile("w+")
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, text=True
        )
        for line in self._process.stdout:
            if line.startswith("issuer "):
                self.issuer = line.split()[1]
                return self
        self._log.seek(0)
        raise AssertionError(f"The provider did not start: {self._log.read()}")

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._process.returncode is None:
            self._process.terminate()
            self._process.communicate(timeout=DEADLINE)
            self._log.close()

    async def authorize(self, url, person="alice", *, come_back=True):
        """Play `person` in a browser at an authorization URL, and give the URL that leads back to the client.

        A person of None refuses. With `come_back`, the browser also opens that last URL, as a real one would.
        """
        async with httpx2.AsyncClient(timeout=DEADLINE, trust_env=False) as browser:
            for _ in range(MAX_REDIRECTS):
                is_form = httpx2.URL(url).path.startswith("/interaction/")
                page = await browser.get(url, params={"person": person or ""} if is_form else None)
                assert page.is_redirect, f"The provider answered {page.status_code}: {page.text}"
                url = str(page.url.join(page.headers["location"]))
                if not url.startswith(f"{self.issuer}/"):
                    if come_back:
                        await browser.get(url)
                    return url
        raise AssertionError("The provider never sent the browser back to the client.")

    async def client_token(self, resource):
        """An access token of `CLIENT_ID` for `resource`."""
        form = {"grant_type": "client_credentials", "resource": resource, "scope": self._settings["scope"]}
        async with httpx2.AsyncClient(timeout=DEADLINE, trust_env=False) as http:
            answer = await http.post(f"{self.issuer}/token", data=form, auth=(CLIENT_ID, CLIENT_SECRET))
        assert answer.is_success, answer.text
        return answer.json()["access_token"]

    async def token_requests(self):
        """The `grant_type` and `error` of each request to the token endpoint so far."""
        async with httpx2.AsyncClient(timeout=DEADLINE, trust_env=False) as http:
            return (await http.get(f"{self.issuer}/token-requests")).json()
