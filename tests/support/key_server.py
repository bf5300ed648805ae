"""An issuer on loopback whose keys and answers a test chooses, for tokens that a real provider would never sign."""

import functools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import DEADLINE

AUDIENCE = "api://mcp-hooks"
DISCOVERY = "/.well-known/openid-configuration"


@functools.cache
def rsa_key(name, bits=2048):
    return rsa.generate_private_key(65537, bits)


def public_jwk(name, key=None, algorithm="RS256", **more):
    public = (key or rsa_key(name)).public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True) | {"kid": name} | more


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        issuer.requests.append(self.path)
        issuer.may_answer.wait(DEADLINE)
        document = issuer.documents.get(self.path)
        self.send_response(503 if issuer.is_away else 404 if document is None else 200)
        self.end_headers()
        self.wfile.write(document if isinstance(document, bytes) else json.dumps(document).encode())

    def log_message(self, *_):
        pass


class KeyServer:
    """Use it in a `with` block. It starts with one RSA key, named `first`."""

    def __init__(self, tls=None):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.issuer, self._server.handle_error = self, lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{self._server.server_port}"
        self.documents = {DISCOVERY: {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}}
        self.requests = []
        self.is_away = False
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.publish(public_jwk("first"))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def downloads(self):
        return self.requests.count("/keys")

    def publish(self, *entries):
        self.documents["/keys"] = {"keys": list(entries)}

    def settings(self, **more):
        """The config's `http.oidc` for this issuer."""
        return {"issuer": self.url, "audience": AUDIENCE, **more}

    def claims(self, **changes):
        """Those of a good token for `alice`. A change to None leaves that claim out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "alice", "exp": int(time.time()) + 600} | changes
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, *, kid="first", key=None, algorithm="RS256", header=None, **changes):
        headers = ({"kid": kid} if kid else {}) | (header or {})
        payload = json.dumps(self.claims(**changes)).encode()
        return jwt.PyJWS().encode(payload, key or rsa_key(kid or "first"), algorithm, headers)
