"""Bounds the legacy era's HTTP sessions, which most clients abandon without ending them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mcp.server.context import CallNext, HandlerResult
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from mcp_hooks.config.settings import ANONYMOUS
from mcp_hooks.protocol import eras, sdk_internals
from mcp_hooks.protocol.eras import Context

MAX_IDLE_PER_CALLER = 1000
MAX_IDLE = 5000
ALWAYS_ALLOWED = 10
"""How many idle sessions a caller may have even when other callers have filled the server."""
ACTIVE_SECONDS = 300
"""For this long after its last request, a session cannot be evicted to make room for another caller's."""


class SessionTable:
    """Knows whose each session is and since when it is idle, and chooses the sessions to evict."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.owners: dict[str, str] = {}
        self._requests: Counter[str] = Counter()
        # Both tables are in order of last use, oldest first.
        self._idle_since: dict[str, float] = {}
        self._idle_by_caller: dict[str, dict[str, None]] = {}

    @contextmanager
    def in_use(self, session: str) -> Iterator[None]:
        self._unmark_idle(session)
        self._requests[session] += 1
        try:
            yield
        finally:
            self._requests[session] -= 1
            if not self._requests[session]:
                del self._requests[session]
                if session in self.owners:
                    self._idle_since[session] = self._clock()
                    self._idle_by_caller.setdefault(self.owners[session], {})[session] = None

    def forget(self, session: str) -> None:
        self._unmark_idle(session)
        self.owners.pop(session, None)

    def next_to_evict(self, caller: str) -> str | None:
        """The session that must end after a request of this caller, or None if there is room."""
        own = self._idle_by_caller.get(caller, {})
        if len(own) > MAX_IDLE_PER_CALLER:
            return next(iter(own))
        if len(self._idle_since) <= MAX_IDLE:
            return None
        oldest, since = next(iter(self._idle_since.items()))
        if self._clock() - since > ACTIVE_SECONDS:
            return oldest
        return next(iter(own)) if len(own) > ALWAYS_ALLOWED else None

    def _unmark_idle(self, session: str) -> None:
        if self._idle_since.pop(session, None) is not None:
            caller = self.owners[session]
            del self._idle_by_caller[caller][session]
            if not self._idle_by_caller[caller]:
                del self._idle_by_caller[caller]


class BoundedSessions:
    """An ASGI layer in front of the SDK's manager that ends idle sessions, so that no new client is ever refused."""

    def __init__(self, manager: StreamableHTTPSessionManager) -> None:
        self._manager = manager
        self._table = SessionTable()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        table = self._table
        caller = scope["user"].username if "user" in scope else ANONYMOUS
        session = eras.session_id_in(scope)
        with ExitStack() as request:

            async def send_noting_new_session(message: Message) -> None:
                if session is None and message.get("status") == 200:
                    opened = Headers(raw=message["headers"]).get("mcp-session-id")
                    if opened:
                        table.owners[opened] = caller
                        request.enter_context(table.in_use(opened))
                await send(message)

            if session and table.owners.get(session) == caller:
                request.enter_context(table.in_use(session))
            await self._manager.handle_request(scope, receive, send_noting_new_session)
        if session and not sdk_internals.has_session(self._manager, session):
            table.forget(session)
        while evicted := table.next_to_evict(caller):
            table.forget(evicted)
            await sdk_internals.end_session(self._manager, evicted)

    async def keep_while_running(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """A server middleware. A legacy request runs on after its connection drops, and still needs its session."""
        session = eras.session_id_in(ctx.request.scope) if ctx.request else None
        if session is None:
            return await call_next(ctx)
        with self._table.in_use(session):
            return await call_next(ctx)
