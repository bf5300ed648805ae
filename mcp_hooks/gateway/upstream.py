"""Supervises one upstream server: connects, lists, notices its death, and starts it again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
from mcp import MCPError
from mcp.shared.dispatcher import Dispatcher
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import INTERNAL_ERROR

from mcp_hooks._util.errors import HooksError, describe
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import Throttle
from mcp_hooks._util.tasks import Bell, Tasks
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.folders import folders_of
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.models import ServerConnected, ServerDisconnected
from mcp_hooks.gateway.clients import Clients
from mcp_hooks.gateway.connection import transports
from mcp_hooks.gateway.connection.link import SUSPECT_ERRORS, Hello, Link
from mcp_hooks.gateway.connection.remote import NoTokenError, Remote, RequestFailed, SessionRefusedError
from mcp_hooks.gateway.connection.watches import Watches
from mcp_hooks.gateway.in_flight import RequestsInFlight
from mcp_hooks.gateway.listings import fetching
from mcp_hooks.gateway.listings.fetching import KINDS, Kind, Listing
from mcp_hooks.gateway.listings.kept import FETCH_SECONDS, KeptListings
from mcp_hooks.gateway.oauth.login import Login
from mcp_hooks.operations.logins import Logins
from mcp_hooks.protocol.eras import without_envelope

_GREETING_SECONDS = 120  # Long enough for npx or uvx to download the server.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_STABLE_SECONDS = 10
_HEARTBEAT_SECONDS = 30
_DRAIN_SECONDS = 5  # How long an expired session's open requests may take to get their own answers.


class Reservations:
    """Counts the calls routed to an upstream, which keeps running for them even if a config edit replaces it."""

    def __init__(self) -> None:
        self.count = 0

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1


class Upstream:
    """One entry of `servers`, through all its connections. A config edit of the entry makes a new `Upstream`."""

    def __init__(
        self,
        name: str,
        entry: ServerEntry,
        config: LiveConfig,
        emitter: Emitter,
        clients: Clients,
        on_listing: Callable[[Kind, bool], None],
        *,
        wrap: bool,
    ) -> None:
        """`on_listing` is called when a listing may have changed, with its kind and whether to notify the clients."""
        self.name = name
        self.prefix = entry.prefix_for(name)
        self.link: Link | None = None
        self.listed = False
        self.failure: str | None = None
        """Why the last connection ended. None again once the upstream has reconnected."""
        self.instructions = ""
        self.log_level: str | None = "debug" if clients.shared else None
        self.changed = Bell()
        self.tasks = Tasks()
        self.listings = KeptListings(
            name,
            link=lambda: self.link,
            tasks=self.tasks,
            changed=self.changed,
            on_listing=on_listing,
            warn=self.warn,
            portable=not wrap,
        )
        self.in_flight = RequestsInFlight(clients)
        self.watches = Watches(self.tasks)
        self.reservations = Reservations()
        self.entry = entry
        self.folders = folders_of(entry)
        self._protocol: str = entry.protocol
        self._call_awaits_session = False
        self._config = config
        self._emitter = emitter
        self._clients = clients
        self._on_listing = on_listing
        self._restart_at = 0.0
        self._connections = 0
        self._greeted: Link | None = None
        """The connection that has begun its handshake, until `greet_again` drops it."""
        self._throttle = Throttle(300)
        self._login: Login | None = None
        self._lacks_token = False
        """Whether `failure` is about the login. Such a message already names the server, and says what to do."""

    async def run(self, hello: Callable[[], Awaitable[Hello]], logins: Logins) -> None:
        pause, reason = _FIRST_PAUSE, "started"
        if self.entry.may_log_in:
            self._login = Login(self.name, self.entry, self._config, logins)
        try:
            while True:
                started = time.monotonic()
                if cause := await self._connect_somehow(hello, reason):
                    was_stable = self.listed and time.monotonic() - started > _STABLE_SECONDS
                    if was_stable or self._call_awaits_session:
                        pause, self._call_awaits_session = _FIRST_PAUSE, False
                    reason = "restarted" if self.listed else reason
                    self._lost(cause, pause)
                    pause = _FIRST_PAUSE if await self._rest(pause) else min(pause * 2, _LONGEST_PAUSE)
        finally:
            self.failure = self.failure or "It was stopped."
            self.changed.ring()
            await self.tasks.cancel()

    async def _rest(self, seconds: float) -> bool:
        """Wait before the next try at connecting. Returns True if a login or a logout has cut the wait short."""
        if self._login is None:
            await asyncio.sleep(seconds)
            return False
        with anyio.move_on_after(seconds) as waiting:
            await self._login.until_changed()
            # A call that comes before the new connection is ready must not ask for the login that was just made.
            self.failure, self._lacks_token = "Its login has changed, and it is connecting again.", False
            self._restart_at = time.monotonic()
        return not waiting.cancelled_caught

    def offer_remembered(self, items: Mapping[Kind, dict[str, Json]], instructions: str) -> None:
        """Offer what the server listed in an earlier run, unless it has connected meanwhile."""
        if self.link is None and not self.has_tried():
            self.instructions = instructions
            for kind, remembered in items.items():
                self.listings.take(kind, Listing(remembered, remembered=True), announce=True)

    async def wait_for_live(self, kind: Kind) -> None:
        """Wait until the upstream's own listing has replaced the remembered one, or its start has failed."""
        await self.until(lambda: not self.listings[kind].remembered or self.failure, None)

    def greet_again(self) -> None:
        """Drop the connection and make another at once, because a handshake cannot be repeated on one."""
        if self._greeted:
            self._greeted.scope.cancel()
            self._greeted, self.link, self.listed = None, None, False

    @property
    def is_idle(self) -> bool:
        return not self.reservations.count and self.in_flight.is_empty

    async def until(self, condition: Callable[[], object], seconds: float | None) -> None:
        with anyio.move_on_after(seconds):
            while not condition():
                await self.changed.wait(self.changed.rings)

    def has_tried(self) -> bool:
        """Whether the upstream has either listed what it offers or failed."""
        return bool(self.listed or self.failure)

    async def connected(self) -> Link:
        """Return the connection, waiting briefly if a restart is imminent. Raises MCPError if the upstream is down."""
        if self.link is None and self.listings.are_remembered:
            await self.until(lambda: self.link or self.failure, None)
        if self.link and self.link.expired.is_set():
            return await self._successor_of(self.link)
        if self.link is None and self._restart_at < time.monotonic() + 2:
            attempt, seconds = self._restart_at, self._config.current.settings.startup_seconds
            await self.until(lambda: self.link or self._restart_at != attempt, max(seconds, 2))
        if self.link is None:
            raise self.unavailable()
        return self.link

    def unavailable(self) -> MCPError:
        if self._lacks_token and self.failure:
            return MCPError(INTERNAL_ERROR, self.failure)
        state = f"is not running. {self.failure}" if self.failure else "has not answered yet."
        return MCPError(INTERNAL_ERROR, f"The server '{self.name}' {state}")

    async def _successor_of(self, expired: Link) -> Link:
        """Wait for the connection that replaces an expired one. Raises MCPError if the first try at it fails."""
        self._call_awaits_session |= self.link is expired
        await self.until(lambda: self.link is not expired and (self.link or self.failure), _DRAIN_SECONDS * 3)
        attempt = self._restart_at
        await self.until(lambda: self.link or self._restart_at != attempt, _LONGEST_PAUSE)
        if self.link is None or self.link is expired:
            raise self.unavailable()
        return self.link

    async def request(self, link: Link, method: str, params: Json, **options: Any) -> Json:
        """Send a client's request. Retry once only if its session has expired (404), as it then cannot have run."""
        with suppress(SessionNotFoundError):
            if not link.expired.is_set():
                return await self._request_once(link, method, params, **options)
        return await self._request_once(await self._successor_of(link), method, params, **options)

    async def _request_once(self, link: Link, method: str, params: Json, **options: Any) -> Json:
        attempt = self._restart_at
        try:
            return await link.request(method, params, **options)
        except SUSPECT_ERRORS as error:
            if link.over_http and await link.is_alive():
                if isinstance(error, SessionRefusedError):
                    raise
                cause = describe(error.__cause__) if error.__cause__ else error.message
                raise MCPError(INTERNAL_ERROR, f"The request to '{self.name}' failed: {cause}") from None
        link.drop()
        await self.until(lambda: self._restart_at != attempt or self.failure, 3)
        raise MCPError(
            INTERNAL_ERROR,
            f"The connection to the server '{self.name}' was lost during this call, which may or may not have run. "
            f"It was not repeated. {self.failure or ''}".strip(),
        )

    def warn(self, message: str) -> None:
        self._throttle.warn("upstream_fault", message[:60], f"Server '{self.name}': {message}")

    async def _connect_somehow(self, hello: Callable[[], Awaitable[Hello]], reason: str) -> str | None:
        """As `_connect`, but a URL that refuses the handshake of Streamable HTTP is also tried with the older SSE."""
        if self._login:
            await self._login.before_connecting()
        transport, before = transports.choose(self.name, self.entry, self._config, self._login), self._connections
        cause = await self._connect(transport, hello, reason)
        may_fall_back = self._connections == before and self.entry.protocol != "modern"
        if may_fall_back and isinstance(transport, Remote) and transport.may_speak_only_sse:
            fallback = Remote(self.name, self.entry, self._login, sse=True)
            fallback_cause = await self._connect(fallback, hello, reason)
            if self._connections != before:
                transport, cause = fallback, fallback_cause
        if cause and self._connections == before and self._login and self._login.refusal:
            return self._login.refusal  # The other era or transport may then have failed for a reason of its own.
        return cause and cause + transport.failure_details()

    async def _connect(
        self, transport: transports.Transport, hello: Callable[[], Awaitable[Hello]], reason: str
    ) -> str | None:
        """Serve one connection until it ends, and return the reason. None means to reconnect at once."""
        link, greeted, cause = None, None, "The connection closed."
        try:
            async with transport.connect() as dispatcher, anyio.create_task_group() as group:
                link = Link(dispatcher, group.cancel_scope, over_http=self.entry.type != "stdio")
                await group.start(self._dispatch, dispatcher, link)
                only_legacy = isinstance(transport, Remote) and transport.sse
                introduction = await hello()
                self._greeted = greeted = link
                await self._greet(link, introduction, "legacy" if only_legacy else self._protocol)
                await self._serve(link, reason)
        except Exception as error:
            cause = _cause_of(error)
        finally:
            self.link = None
            if self._login:
                self._login.after_disconnecting()
        await self.tasks.cancel()
        if greeted and self._greeted is None:
            return None
        if link and link.probing and not link.over_http and self._protocol == "auto":
            self._protocol = "legacy"  # The server crashed on the `server/discover` probe, as some legacy servers do.
            return None
        if not self.listed:
            self._protocol = self.entry.protocol
        return cause

    async def _dispatch(self, dispatcher: Dispatcher[Any], link: Link, *, task_status: Any) -> None:
        async def ignore(*_: object) -> None:
            pass

        await dispatcher.run(self._on_request, ignore, self._on_notification, task_status=task_status)
        link.scope.cancel()

    async def _greet(self, link: Link, hello: Hello, protocol: str) -> None:
        try:
            with anyio.fail_after(_GREETING_SECONDS):
                await link.greet(hello, protocol)
        except TimeoutError:
            raise HooksError(f"It did not answer within {_GREETING_SECONDS} s.") from None
        except ConnectionClosedError as error:
            raise HooksError(describe(error.__cause__) if error.__cause__ else "The connection closed.") from None

    async def _serve(self, link: Link, reason: str) -> None:
        self.link, self.failure = link, None
        self._connections += 1
        if self._login:
            self._login.forget_refusals()  # A server that lets us in may have refused only the probe of its era.
        instructions = link.greeting.get("instructions")
        self.instructions = instructions if isinstance(instructions, str) else ""
        self.changed.ring()
        self.tasks.start(self.watches.restore(link))
        self.tasks.start(self.set_log_level())
        fetches = {kind: self.listings.refresh(kind, announce=True, anew=True) for kind in KINDS.values()}
        await asyncio.wait(fetches.values(), timeout=FETCH_SECONDS)
        if self._login:
            tools = fetches[fetching.TOOLS]
            if tools.done() and isinstance(refusal := tools.result(), NoTokenError):
                raise refusal  # The server let us in, but lists its tools only with a token.
            await self._login.after_connecting()
        self.listed = True
        self.listings.drop_remembered()
        self._on_listing(fetching.TOOLS, False)
        self.changed.ring()
        self._emitter.record(ServerConnected(server=self.name, reason=reason))
        async with anyio.create_task_group() as group:
            if self._login:
                group.start_soon(self._watch_login, self._login, link)
            await self._watch(link)

    async def _watch_login(self, login: Login, link: Link) -> None:
        """End the connection after a login or a logout, since a session and its tools may belong to one account."""
        await login.until_changed()
        while not self.in_flight.is_empty:
            await asyncio.sleep(0.1)
        link.expired.set()  # From here on, requests wait for the next connection.
        if login.is_lost and login.refusal:
            raise NoTokenError(INTERNAL_ERROR, login.refusal)
        raise HooksError("Its login has changed.")

    async def _watch(self, link: Link) -> None:
        """Wait until an HTTP connection is dead, and raise the cause. A child's end cancels this instead."""
        while not link.expired.is_set():
            with anyio.move_on_after(_HEARTBEAT_SECONDS) as quiet:
                await link.expired.wait()
            if quiet.cancelled_caught and link.over_http and not (await link.is_alive() or link.expired.is_set()):
                raise HooksError("It no longer answers on this connection.")
        # Let each open request get its own 404, which proves that it is safe to retry.
        with anyio.move_on_after(_DRAIN_SECONDS):
            while link.open_requests:
                await asyncio.sleep(0.02)
        raise HooksError("It has forgotten the session.")

    async def set_log_level(self) -> None:
        if (link := self.link) and self.log_level and not link.modern and "logging" in link.capabilities:
            with suppress(MCPError):
                await link.request("logging/setLevel", {"level": self.log_level}, timeout=5)

    def _lost(self, cause: str, pause: float) -> None:
        self._lacks_token = self._login is not None and cause == self._login.refusal
        cause = self._config.redact(cause)
        if self.failure is None:  # One event for an outage, not one for each failed restart.
            self._emitter.record(ServerDisconnected(server=self.name, reason=cause))
        if self._lacks_token and self._login and self._login.is_needed:
            self._throttle.warn("login_needed", self.name, cause)
            if not any(listing.items for listing in self.listings.values()):
                # With no tool to call, the model would never learn why the server is missing.
                self.instructions = f"Its tools are not listed until this is done. {cause}"
        else:
            self.warn(f"it is down, and will be started again. {cause}")
        self.failure, self.listed, self._restart_at = cause, False, time.monotonic() + pause
        self.changed.ring()

    async def _on_request(self, _: object, method: str, params: Mapping[str, Any] | None) -> Json:
        return {} if method == "ping" else await self.in_flight.ask(method, dict(params) if params else None)

    def _on_notification(self, method: str, raw: Mapping[str, Any] | None) -> bool:
        """Handle a notification synchronously, so that a call's progress is forwarded before the call's result."""
        params = without_envelope(raw) or None
        changed = [kind for kind in KINDS.values() if method == f"notifications/{kind.capability}/list_changed"]
        for kind in changed:
            self.listings.note_change(kind)
        if changed or method == "notifications/resources/updated":
            self._clients.announce(method, params)
        elif method == "notifications/progress":
            self.in_flight.progress(params or {})
        elif method == "notifications/subscriptions/acknowledged":
            self.watches.acknowledged.ring()
        elif method != "notifications/cancelled":
            self.in_flight.relay(method, params)
        return True


def _cause_of(error: BaseException) -> str:
    """Why a connection ended, as a sentence."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    error = error.error if isinstance(error, RequestFailed) else error
    # A message about a login may end in a command, which a full stop would spoil.
    return error.message if isinstance(error, NoTokenError) else describe(error).rstrip(".") + "."
