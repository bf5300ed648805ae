"""Finds a request's route, whatever a reverse proxy or a trailing slash did to its path."""

from collections.abc import Sequence

from starlette.routing import BaseRoute, Match, Router
from starlette.types import Receive, Scope, Send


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
