"""The console's routes, and the login and checks in front of every one."""

import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks._util.logs import log
from mcp_hooks.auth.rejections import BadToken, OnlyForApprovals, Rejected
from mcp_hooks.auth.tokens import OurToken
from mcp_hooks.config import LiveConfig
from mcp_hooks.console import areas, rendering
from mcp_hooks.console.sessions import Session, Sessions
from mcp_hooks.operations.bundle import Operations
from mcp_hooks.server.http.web import Routes, Site
from mcp_hooks.signatures import is_same_secret
from mcp_hooks.store.vault import Vault

Endpoint = Callable[[Request], Awaitable[Response]]

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_MAX_FORM_BYTES = 16 * 1024
_WRONG_TOKEN = "That is not an admin token or an approver token."
_ONLY_APPROVALS = "An approver can only see and decide requests for approval."


class Console:
    """The ASGI app of `/console`. An admin reaches every page and action, and an approver only the approvals."""

    def __init__(
        self, config: LiveConfig, operations: Operations, vault: Vault, site: Site, *, always_link: bool
    ) -> None:
        """Set up the routes, and log the console's URL.

        A server's log may have many readers, so the URL is a login link only with `always_link`, or if no admin token
        exists.
        """
        self._config = config
        self._operations = operations
        self._sessions = Sessions(config, vault, operations.spent_keys)
        self._authenticator = site.authenticator
        self._link_code = secrets.token_hex(24)
        link = f"login/{self._link_code}" if always_link or not self._authenticator.has_admin else ""
        log.info("Console at %s%s%s", site.url, self._home, link)
        self._router = Routes(
            [
                Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
                Route("/login", self._log_in, methods=["GET", "POST"]),
                Route("/login/{code}", self._log_in_by_link),
                Route("/logout", self._log_out, methods=["POST"]),
                *(Route(path, self._action(path), methods=["POST"]) for path in areas.ACTIONS),
                *(Route(path, self._page(path)) for path in areas.PAGES),
            ]
        )

    @property
    def _home(self) -> str:
        """The start of every link, form action and redirect. Templates have it as `home`."""
        return f"{self._config.current.settings.http.base_path}/console/"

    def routes(self) -> list[BaseRoute]:
        async def home(request: Request) -> Response:
            return RedirectResponse(self._home, 303)

        return [Route("/", home), Route("/console", home), Mount("/console", self)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await self._router(scope, receive, with_headers)
        except HTTPException as error:
            await self._problem(error.status_code, error.detail, None)(scope, receive, with_headers)
        except StoreError as error:
            await self._problem(503, str(error), None)(scope, receive, with_headers)

    def _page(self, path: str) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            session = await self._reader(request)
            update = request.headers.get("live-update")  # The page's script asks for the "page", or for its "title".
            if session is None and update:
                return Response(status_code=401)
            if session is None:
                return RedirectResponse(f"{self._home}login?next={quote(rendering.with_query(request))}", 303)
            if not session.is_admin and path == "/":
                return RedirectResponse(f"{self._home}approvals", 303)
            if (page := areas.pages(is_admin=session.is_admin).get(path)) is None:
                return self._problem(403, _ONLY_APPROVALS, session)
            try:
                template, values = await (areas.frame if update == "title" else page)(self._operations, request)
                values["badges"] = await areas.badges(self._operations, is_admin=session.is_admin)
            except HooksError as error:
                return self._problem(503 if isinstance(error, StoreError) else 404, str(error), session)
            if session.is_admin:
                values |= {"config_path": self._config.current.path, "config_notices": self._config.notices}
            notice = None if update else self._sessions.read(request, "notice")
            response = HTMLResponse(self._render(template, request=request, session=session, notice=notice, **values))
            if notice:
                self._sessions.write(request, response, "notice", None)
            return response

        return endpoint

    async def _reader(self, request: Request) -> Session | None:
        """Who asks for a page: a script with a bearer token, or a person who has logged in."""
        with suppress(Rejected):
            token = await self._authenticator.identify(request)
            if token.may_log_in:
                return Session(token.client_id, None, "", 0, is_admin=token.admin)
        return await self._sessions.of(request)

    def _action(self, path: str) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            fields = await _fields(request)
            has_token = request.headers.get("authorization", "").lower().startswith("bearer")
            if has_token or not (request.cookies or "csrf" in fields):
                return await self._for_script(request, path, fields)
            session = self._check_form(request, fields, await self._sessions.of(request))
            if (action := areas.actions(is_admin=session.is_admin).get(path)) is None:
                return self._problem(403, _ONLY_APPROVALS, session)
            try:
                if not await self._sessions.is_first_sending(request, fields):
                    raise HooksError("This form was already sent, so nothing more was done.")
                notice = (await action(self._operations, fields | request.path_params, session.name)).notice
            except HooksError as error:
                notice = "bad", str(error)
            response = RedirectResponse(self._inside(fields.get("next")), 303)
            self._sessions.write(request, response, "notice", notice)
            return response

        return endpoint

    async def _for_script(self, request: Request, path: str, fields: dict[str, Any]) -> Response:
        """Run an action for a script. Browsers never add a bearer token by themselves, so no CSRF token is needed."""
        try:
            token = await self._authenticator.identify(request)
        except Rejected as rejected:
            return self._authenticator.refusal(request, rejected)
        if not token.may_log_in:
            return JSONResponse({"error": "This needs an admin token, or an approver token for approvals."}, 403)
        if (action := areas.actions(is_admin=token.admin).get(path)) is None:
            return self._authenticator.refusal(request, OnlyForApprovals())
        try:
            return JSONResponse((await action(self._operations, fields | request.path_params, token.client_id)).result)
        except HooksError as error:
            return JSONResponse({"error": str(error)}, 503 if isinstance(error, StoreError) else 409)

    def _check_form(self, request: Request, fields: dict[str, Any], session: Session | None) -> Session:
        if session is None:
            typed = f" The reason that you typed: {fields['reason']}" if fields.get("reason") else ""
            raise HTTPException(401, f"You are not logged in, so nothing was changed.{typed}")
        if not (is_same_secret(session.csrf, fields.get("csrf")) and self._sessions.is_own_origin(request)):
            raise HTTPException(403, "This form is stale, or came from another site. Reload the page and try again.")
        return session

    async def _log_in(self, request: Request) -> Response:
        if request.method != "POST":
            wanted = request.query_params.get("next")
            response = self._login_page(wanted, None)
            if wanted:
                # The printed link cannot say which page was wanted, so the browser remembers it.
                self._sessions.write(request, response, "wanted", self._inside(wanted))
            return response
        fields = await _fields(request)
        try:
            token = await self._authenticator.identify(request, typed=str(fields.get("token", "")))
        except Rejected as rejected:
            is_providers = isinstance(rejected, BadToken) and rejected.reason != "unknown_token"
            return self._login_page(fields.get("next"), str(rejected) if is_providers else _WRONG_TOKEN)
        if not (token.may_log_in and self._sessions.is_own_origin(request)):
            return self._login_page(fields.get("next"), _WRONG_TOKEN)
        return self._admit(request, token, fields.get("next"))

    async def _log_in_by_link(self, request: Request) -> Response:
        if not is_same_secret(self._link_code, request.path_params["code"]):
            return self._login_page(
                None, "That link is not valid. A link lasts as long as the command that printed it."
            )
        return self._admit(request, None, self._sessions.read(request, "wanted"))

    async def _log_out(self, request: Request) -> Response:
        session = self._check_form(request, await _fields(request), self._sessions.in_cookie(request))
        response = RedirectResponse(f"{self._home}login", 303)
        await self._sessions.end(request, response, session)
        return response

    def _admit(self, request: Request, token: OurToken | None, wanted: object) -> Response:
        response = RedirectResponse(self._inside(wanted), 303)
        self._sessions.begin(request, response, token)
        if self._sessions.read(request, "wanted"):
            self._sessions.write(request, response, "wanted", None)
        return response

    def _login_page(self, wanted: object, error: str | None) -> Response:
        tokens = {"has_admin": self._authenticator.has_admin, "has_approver": self._authenticator.has_approver}
        page = self._render("login.html", next=self._inside(wanted), error=error, **tokens)
        return HTMLResponse(page, 401 if error else 200)

    def _problem(self, status: int, message: str, session: Session | None) -> Response:
        return HTMLResponse(self._render("problem.html", status=status, message=message, session=session), status)

    def _render(self, template: str, **values: Any) -> str:
        return rendering.render(template, home=self._home, once=secrets.token_urlsafe(12), **values)

    def _inside(self, path: object) -> str:
        """Return `path` if it is a console page, or else the home page. This prevents an open redirect."""
        return path if isinstance(path, str) and path.startswith(self._home) else self._home


async def _fields(request: Request) -> dict[str, Any]:
    """Read the request's fields from a form, or from a script's JSON object."""
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or int(length) > _MAX_FORM_BYTES:
        raise HTTPException(413, "The request needs a Content-Length of 16 KiB at most.")
    if not request.headers.get("content-type", "").startswith("application/json") or length == "0":
        async with request.form(max_files=0) as form:
            return dict(form)
    try:
        # Half a surrogate pair can be neither stored nor sent back, so it becomes a question mark.
        return dict(json.loads(json.dumps(await request.json(), ensure_ascii=False).encode(errors="replace")))
    except (ValueError, TypeError, RecursionError):
        raise HTTPException(400, "The body is not a JSON object.") from None
