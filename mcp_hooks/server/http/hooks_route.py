"""`POST /hooks/CLIENT`: one central policy for coding agents that have HTTP hooks.

These clients run the tool on any status but 2xx, so every refusal before a tool is a 200 with the client's denial.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from mcp_hooks._util.logs import Throttle, log
from mcp_hooks.agents import clients
from mcp_hooks.agents.hooks.agent_calls import AgentCalls
from mcp_hooks.agents.reports import HookAnswer, HookReport
from mcp_hooks.auth.authenticator import Authenticator
from mcp_hooks.auth.identity import CREDENTIAL_KEY, caller_from
from mcp_hooks.auth.rejections import OnlyForApprovals, Rejected
from mcp_hooks.auth.tokens import OurToken
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.settings import ANONYMOUS
from mcp_hooks.events.callers import Caller
from mcp_hooks.protocol.lines import MAX_MESSAGE_BYTES, TOO_LARGE
from mcp_hooks.server.http.web import REFUSAL_KEY

DEFAULT_TIMEOUT_SECONDS = 30
"""The shortest default time-out of any client, which is assumed unless the URL has `?timeout=`."""

_NO_SUCH_CLIENT = f"The URL must end in one of these clients: {', '.join(clients.CLIENTS)}."
_STOPPING = "The server is shutting down."
# Of a refused request, only enough is read to tell who sent it and whether a tool is waiting.
_REFUSED_BYTES = 64 * 1024
_REFUSED_SECONDS = 1


class _Refused(Exception):
    """A request that is not judged. `status` is for a hook that no tool is waiting for."""

    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason


class HooksEndpoint:
    """The ASGI app of `/hooks/CLIENT`."""

    def __init__(
        self, config: LiveConfig, authenticator: Authenticator, agent_calls: AgentCalls, is_serving: Callable[[], bool]
    ) -> None:
        self._config = config
        self._authenticator = authenticator
        self._agent_calls = agent_calls
        self._is_serving = is_serving
        self._warnings = Throttle()
        self._unanswered = 0

    def route(self) -> Route:
        return Route("/hooks/{client:path}", self, methods=["POST"])

    async def drain(self, seconds: float = 5) -> None:
        """Wait for the last answers, because a client runs the tool if its connection just closes."""
        with anyio.move_on_after(seconds):
            while self._unanswered:
                await asyncio.sleep(0.02)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hook = _HookRequest(Request(scope, receive))
        self._unanswered += 1
        try:
            response = await self._answer(hook)
        except asyncio.CancelledError:
            await hook.refusal(503, _STOPPING)(scope, receive, send)
            raise
        except Exception:
            log.exception("A hook over HTTP could not be answered.")
            response = hook.refusal(500, "The server failed. Its log has the cause.")
        finally:
            self._unanswered -= 1
        await response(scope, receive, send)

    async def _answer(self, hook: "_HookRequest") -> Response:
        try:
            deadline = time.monotonic() + hook.seconds_to_answer()
            caller = await self._admit(hook, deadline)
        except _Refused as refused:
            with suppress(_Refused):
                await hook.read_body(_REFUSED_BYTES, _REFUSED_SECONDS)
            self._warnings.warn("refuse_hook", str(refused.status), f"A hook over HTTP was refused. {refused.reason}")
            return hook.refusal(refused.status, refused.reason)
        try:
            await hook.read_body(MAX_MESSAGE_BYTES, deadline - time.monotonic())
        except _Refused as refused:
            return hook.refusal(refused.status, refused.reason)
        handle = partial(self._handle, caller, deadline)
        answer = await clients.respond(hook.client, hook.event, hook.body, handle, is_local=False)
        return Response(answer or b"{}", media_type="application/json")

    async def _admit(self, hook: "_HookRequest", deadline: float) -> Caller:
        """Identify the caller from the headers alone. Raises `_Refused`."""
        request = hook.request
        if site_refusal := request.scope.get(REFUSAL_KEY):
            raise _Refused(*site_refusal)
        # Browsers name the Origin of every POST, and agents do not. A page on loopback passes the site's own check.
        if "origin" in request.headers:
            raise _Refused(403, "A request with an Origin comes from a web page, which cannot report an agent's calls.")
        token = await self._token_of(request, deadline)
        # A page cannot send this type to another site without a preflight, which this route never grants.
        is_json = request.headers.get("content-type", "").lower().startswith("application/json")
        if token is None and not is_json:
            raise _Refused(415, "The Content-Type must be application/json.")
        if hook.client not in clients.CLIENTS:
            raise _Refused(404, _NO_SUCH_CLIENT)
        identity = {
            "user": AuthenticatedUser(token) if token else None,
            CREDENTIAL_KEY: token.credential if token else ANONYMOUS,
        }
        return caller_from(identity, hook.client, self._config.current)

    async def _token_of(self, request: Request, deadline: float) -> OurToken | None:
        try:
            # A token with a new key waits for the identity provider, but never until the agent gives up.
            with anyio.fail_after(deadline - time.monotonic()):
                return await self._authenticator.admit(request)
        except TimeoutError:
            raise _Refused(503, "The identity provider's keys did not arrive in time.") from None
        except Rejected as rejected:
            problem = "An approver token cannot make calls." if isinstance(rejected, OnlyForApprovals) else rejected
            advice = (
                "Try again." if rejected.status == 503 else "Send a caller's token as 'Authorization: Bearer <token>'."
            )
            raise _Refused(rejected.status, f"{problem} {advice}") from None

    async def _handle(self, caller: Caller, deadline: float, report: HookReport) -> HookAnswer:
        if report.stage == "before" and not self._is_serving():
            return HookAnswer("deny", f"mcp-hooks did not check this call. {_STOPPING}")
        return await self._agent_calls.handle(report, caller, is_local=False, seconds=deadline - time.monotonic())


class _HookRequest:
    """One request, with as much of its body as has been read."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.client: str = request.path_params["client"].rstrip("/")
        self.event = request.query_params.get("event")
        self.body = b""

    def seconds_to_answer(self) -> float:
        """A little less than the client's own time-out, after which the client would run the tool."""
        try:
            timeout = float(self.request.query_params.get("timeout", DEFAULT_TIMEOUT_SECONDS))
        except ValueError:
            timeout = math.nan
        if not 0 < timeout < math.inf:
            raise _Refused(400, "The URL's timeout must be a number of seconds above 0.")
        return timeout - min(5, timeout / 5)

    async def read_body(self, most_bytes: int, seconds: float) -> None:
        chunks, size = [], 0
        try:
            with anyio.fail_after(seconds):
                async for chunk in self.request.stream():
                    size += len(chunk)
                    if size > most_bytes:
                        raise _Refused(413, TOO_LARGE)
                    chunks.append(chunk)
        except (TimeoutError, ClientDisconnect):
            raise _Refused(408, "The request's body did not arrive in time.") from None
        self.body = b"".join(chunks)

    def refusal(self, status: int, reason: str) -> Response:
        if self.client not in clients.CLIENTS and clients.names_no_hook(self.event, self.body):
            # No tool is waiting, and a sender of webhooks would take a 200 for delivered.
            return JSONResponse({"error": _NO_SUCH_CLIENT}, 404)
        # A mistyped URL must deny too. Claude Code's reader also knows the other clients that have HTTP hooks.
        client = self.client if self.client in clients.CLIENTS else "claude-code"
        if denial := clients.refuse(client, self.event, self.body, f"mcp-hooks did not check this call. {reason}"):
            return Response(denial, media_type="application/json")
        return JSONResponse({"error": reason}, status)
