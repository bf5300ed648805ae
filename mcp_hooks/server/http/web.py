"""What every HTTP listener of mcp-hooks has: its socket, its Host and Origin checks, CORS, `/health` and `/ready`."""

import ipaddress
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import unquote, urlsplit

import anyio
import uvicorn
from starlette.datastructures import Headers
from starlette.middleware.cors import ALL_METHODS, CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import BaseRoute, Match, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_hooks._util.errors import HooksError
from mcp_hooks.auth.authenticator import Authenticator
from mcp_hooks.auth.resource_metadata import metadata_route
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.filters import glob
from mcp_hooks.net.guard import is_loopback_host
from mcp_hooks.operations.status import StorageState
from mcp_hooks.version import __version__

# A load balancer that reuses a connection just as we close it answers 502, so ours must outlast theirs. Most keep an
# idle connection for 60 s, and Google's for 600 s.
_KEEP_ALIVE_SECONDS = 620

REFUSAL_KEY = "mcp_hooks.refusal"
"""Where the ASGI scope of a request to `/hooks/` has the status and reason with which the route must refuse it."""


class Routes:
    """A router that serves `/mcp/` as `/mcp`. A redirect would have to guess the scheme and host that clients see."""

    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].endswith("/") and not self._matches(scope):
            scope["path"] = scope["path"].rstrip("/")
        await self._router(scope, receive, send)

    def path_below(self, base: str, scope: Scope) -> str:
        """The request's path without `base`, which the reverse proxy may or may not have stripped already."""
        path: str = scope["path"]
        if not base or not f"{path}/".startswith(f"{base}/"):
            return path
        rest = path.removeprefix(base).rstrip("/")
        # The base may be spelt like one of our routes, such as `/mcp`, so the reading that names a route wins.
        rest_is_route = bool(rest) and self._matches({**scope, "path": rest})
        if not rest_is_route and self._matches({**scope, "path": path.rstrip("/")}):
            return path
        return path.removeprefix(base) or "/"

    def _matches(self, scope: Scope) -> bool:
        return any(route.matches(scope)[0] != Match.NONE for route in self._router.routes)


class _Uvicorn(uvicorn.Server):
    """A server that leaves the signals to us."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Shutdown follows our own order, in which the listener stops last.


def _host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _with_cors(app: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """Let pages of these origins call the app. A preflight is answered here, because it never carries a token."""
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],  # A tool may declare any `Mcp-Param-*` header.
        allow_private_network=True,
        expose_headers=["Mcp-Session-Id", "WWW-Authenticate"],
    )


class Site:
    """A listening socket, and the checks that every request to it must pass before it reaches a route."""

    def __init__(self, config: LiveConfig, storage: StorageState, emitter: Emitter) -> None:
        self.authenticator = Authenticator(config, emitter)
        self._config = config
        self._storage = storage
        settings = config.current.settings.http
        settings.refuse_if_open()
        try:
            family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
            self._socket = socket.create_server((settings.host.strip("[]"), settings.port), family=family, backlog=1024)
        except OSError as error:
            reason = (error.strerror or str(error)).partition(" (while")[0]
            raise HooksError(
                f"Cannot listen on {settings.host}:{settings.port}: {reason}. Choose another --port."
            ) from None
        self.host = settings.host
        self.port: int = self._socket.getsockname()[1]
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host).strip("[]")
        self.url = f"http://{f'[{shown}]' if ':' in shown else shown}:{self.port}"
        self.healthy = True
        self._own_name = shown.lower()
        self._routes = Routes([])

    @asynccontextmanager
    async def serving(self, routes: Sequence[BaseRoute]) -> AsyncIterator[None]:
        health = Route("/health", self._health, methods=ALL_METHODS)
        ready = Route("/ready", self._ready, methods=ALL_METHODS)
        self._routes = Routes([health, ready, metadata_route(self._config), *routes])
        config = uvicorn.Config(
            self,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=1,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            interface="asgi3",
        )
        server = _Uvicorn(config)
        async with self.authenticator.running(), anyio.create_task_group() as group:
            group.start_soon(server.serve, [self._socket], name="serve HTTP")
            try:
                yield
            finally:
                server.should_exit = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        settings = self._config.current.settings.http
        base = unquote(settings.base_path)
        path = self._routes.path_below(base, scope)
        scope.update(root_path=base, path=base + path)
        # The console trusts a cookie, so no other site's page may call it.
        is_console = path.split("/")[1:2] in ([""], ["console"])
        is_agent_hook = path.startswith("/hooks/")
        cors_origins = [] if is_console or is_agent_hook else settings.allowed_origins
        is_probe = path.rstrip("/") in ("/health", "/ready")
        refusal = None if is_probe else self._refusal(Headers(scope=scope), cors_origins)
        if refusal and is_agent_hook:
            # An agent runs its tool on an error status, so the route refuses in the agent's own form.
            scope[REFUSAL_KEY] = refusal.status_code, bytes(refusal.body).decode()
            refusal = None
        app: ASGIApp = refusal or self._routes
        if cors_origins and not refusal:
            app = _with_cors(app, cors_origins)
        await app(scope, receive, send)

    async def _health(self, request: Request) -> JSONResponse:
        return self._state("ok" if self.healthy else "stopping")

    async def _ready(self, request: Request) -> JSONResponse:
        if not self.healthy:
            return self._state("stopping")
        return self._state("ok" if self._storage.status == "up" else "unavailable")

    def _state(self, status: str) -> JSONResponse:
        body = {
            "status": status,
            "version": __version__,
            "database": self._storage.status,
            "events_waiting": self._storage.events_waiting,
        }
        return JSONResponse(body, 200 if status == "ok" else 503)

    def _refusal(self, headers: Headers, cors_origins: Sequence[str]) -> PlainTextResponse | None:
        host = headers.get("host", "").lower()
        if not self._accepts_host(_host_name(f"//{host}")):
            return PlainTextResponse("Unknown Host. To use this name, add it to http.allowed_hosts.", 421)
        for origin in headers.getlist("origin"):
            is_same_origin = origin in (f"http://{host}", f"https://{host}")
            if not (is_same_origin or origin in cors_origins or self._is_own_name(_host_name(origin))):
                return PlainTextResponse("Requests from this Origin are not accepted. See http.allowed_origins.", 403)
        return None

    def _accepts_host(self, name: str) -> bool:
        """The check is against DNS rebinding, which needs a name, so any IP address passes."""
        allowed = self._config.current.settings.http.allowed_hosts
        is_listed = any(glob(pattern.lower().rstrip("."))(name) for pattern in allowed)
        return is_listed or self._is_own_name(name) or _is_address(name)

    def _is_own_name(self, name: str) -> bool:
        public_name = _host_name(self._config.current.settings.http.public_url or "")
        return bool(name) and (name in (self._own_name, public_name) or is_loopback_host(name))
