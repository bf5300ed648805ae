"""The clients of the gateway, and the notifications that are sent to them."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, get_args

from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.dispatcher import Outbound
from mcp.shared.subscriptions import event_from_wire
from mcp_types import LoggingLevel

from mcp_hooks._util.json import Json
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.protocol.eras import Context, is_modern
from mcp_hooks.protocol.sdk_internals import connection_of

_LOG_LEVELS = get_args(LoggingLevel)
_MAX_WAITING = 10_000


def passes(level: Any, threshold: Any) -> bool:
    """Whether a client that asked for log lines from `threshold` upwards wants a line of this level."""
    return threshold in _LOG_LEVELS and level in _LOG_LEVELS[_LOG_LEVELS.index(threshold) :]


class Client:
    """A legacy connection, the one client on stdio, or one modern request over HTTP."""

    def __init__(self, tasks: Tasks, channel: Outbound | None) -> None:
        self.channel = channel
        """The channel for messages that belong to no request. A modern client has no such channel."""
        self.capabilities: Json = {}
        self.info: Json | None = None
        self.log_level: str | None = None
        self.uris: set[str] = set()
        self.ready = asyncio.Event()
        self._tasks = tasks
        self._outbox: deque[tuple[Outbound, str, Mapping[str, Any] | None]] = deque(maxlen=_MAX_WAITING)
        self._sending: asyncio.Task[None] | None = None

    def post(self, channel: Outbound, method: str, params: Mapping[str, Any] | None) -> None:
        """Queue a notification in order, so that the upstream does not wait for a slow client."""
        self._outbox.append((channel, method, params))
        if self._sending is None:
            self._sending = self._tasks.start(self._send())

    async def flush(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])

    async def _send(self) -> None:
        try:
            await self.ready.wait()
            while self._outbox:
                channel, method, params = self._outbox.popleft()
                await channel.notify(method, params)
        finally:
            self._sending = None


class Clients:
    """All the clients in front of the gateway. `shared` is true over HTTP, where several use each upstream."""

    def __init__(self, tasks: Tasks, *, shared: bool, on_leave: Callable[[Client], None]) -> None:
        self.shared = shared
        self.only: Client | None = None
        """The single client on stdio. None over HTTP."""
        self._tasks = tasks
        self._on_leave = on_leave
        self._legacy: dict[object, Client] = {}
        self._bus = InMemorySubscriptionBus()
        self.listen = ListenHandler(self._bus)

    def of(self, ctx: Context) -> Client:
        if is_modern(ctx):
            client = self.only or Client(self._tasks, None)
        else:
            connection = connection_of(ctx)
            if connection not in self._legacy:
                self._legacy[connection] = Client(self._tasks, connection)
                connection.exit_stack.callback(self._leave, connection)
            client = self._legacy[connection]
        if not self.shared:
            self.only = client
        if ctx.method not in ("initialize", "ping"):
            client.ready.set()
        return client

    def announce(self, method: str, params: Json | None = None) -> None:
        """Notify legacy and modern clients of a list change or a resource update."""
        uri = str((params or {}).get("uri")) if method == "notifications/resources/updated" else None
        for client in self._legacy.values():
            if client.channel and (uri is None or not self.shared or uri.startswith(tuple(client.uris))):
                client.post(client.channel, method, params)
        if event := event_from_wire(method, params):
            self._tasks.start(self._bus.publish(event))

    def _leave(self, connection: object) -> None:
        client = self._legacy.pop(connection)
        client.ready.set()
        self._on_leave(client)
