"""An SDK server in a thread, which accepts only a provider's access tokens for its own URL.

`/mcp` and `/moved` are Streamable HTTP in both eras, and `/sse` is the older transport.
"""

import json
import socket
import threading

import jwt
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.support import DEADLINE

METADATA = "/.well-known/oauth-protected-resource"
STATIC_TOKEN = "a-static-token-for-tests"


def _tools():
    server = MCPServer("protected", log_level="CRITICAL")

    def token_of(ctx):
        return ctx.request_context.request.headers["authorization"].removeprefix("Bearer ")

    @server.tool(structured_output=False)
    def whoami(ctx: Context) -> str:
        token = token_of(ctx)
        return "static" if token == STATIC_TOKEN else jwt.decode(token, options={"verify_signature": False})["sub"]

    @server.tool(structured_output=False)
    def erase() -> str:
        """Needs the scope `admin`."""
        return "erased"

    @server.tool()
    def blab(ctx: Context) -> str:
        raise ToolError(f"I dislike {token_of(ctx)}")

    return server


class Protected:
    """Use it in a `with` block. `seen` has the path and the bearer token, or None, of each request."""

    def __init__(self, issuer):
        self.issuer = issuer
        self.seen = []
        self.refused_tokens = set()
        self._keys = jwt.PyJWKClient(f"{issuer}/jwks")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/mcp"
        tools = _tools()
        self._streamable, self._sse = tools.streamable_http_app(), tools.sse_app()

    @property
    def tokens(self):
        return {token for _, token in self.seen if token}

    def __enter__(self):
        options = {"ws": "none", "log_config": None, "log_level": "critical", "timeout_graceful_shutdown": 0}
        self._server = uvicorn.Server(uvicorn.Config(self._app, interface="asgi3", **options))
        self._thread = threading.Thread(target=self._server.run, args=[[self._listener]], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join(DEADLINE)

    async def _app(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._streamable(scope, receive, send)
        request, path = Request(scope, receive), scope["path"]
        if path.startswith(METADATA):
            metadata = {"resource": self.origin + path.removeprefix(METADATA), "authorization_servers": [self.issuer]}
            return await JSONResponse(metadata | {"scopes_supported": ["mcp"]})(scope, receive, send)
        endpoint, body = "/sse" if path.startswith("/messages") else path, await request.body()
        token = request.headers.get("authorization", "").removeprefix("Bearer ") or None
        self.seen.append((endpoint, token))
        if refusal := self._refusal(endpoint, token, json.loads(body or "{}")):
            return await refusal(scope, receive, send)
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        if endpoint == "/sse":
            return await self._sse(scope, replay, send)
        return await self._streamable(scope | {"path": "/mcp"}, replay, send)

    def _refusal(self, endpoint, token, message):
        if token == STATIC_TOKEN:
            return None
        challenge = f'Bearer resource_metadata="{self.origin}{METADATA}{endpoint}"'
        granted = self._scopes(token, self.origin + endpoint)
        if granted is None:
            return Response(status_code=401, headers={"WWW-Authenticate": challenge})
        if message.get("params", {}).get("name") == "erase" and "admin" not in granted:
            challenge += ', error="insufficient_scope", scope="admin"'
            return Response(status_code=403, headers={"WWW-Authenticate": challenge})
        return None

    def _scopes(self, token, audience):
        if token is None or token in self.refused_tokens:
            return None
        try:
            key = self._keys.get_signing_key_from_jwt(token)
            return jwt.decode(token, key, ["RS256"], audience=audience, issuer=self.issuer).get("scope", "").split()
        except jwt.PyJWTError:
            return None
