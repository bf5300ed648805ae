"""Tracks the requests in flight to one upstream, and routes its progress, logs and questions to their clients."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mcp import MCPError
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    INVALID_REQUEST,
    LOG_LEVEL_META_KEY,
    METHOD_NOT_FOUND,
)
from mcp_types.methods import INPUT_REQUIRED_METHODS

from mcp_hooks._util.json import Json
from mcp_hooks._util.tasks import Bell
from mcp_hooks.gateway.clients import Client, Clients, passes
from mcp_hooks.protocol.eras import Context, is_modern, meta_of
from mcp_hooks.protocol.sdk_internals import request_channel

QUESTIONS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
_LINGER_SECONDS = 5  # For this long, what an upstream says may still come from a cancelled call.
_numbers = itertools.count(1)


class ForwardedRequest:
    """A client's request that an upstream is working on, and the way back to that client."""

    def __init__(self, ctx: Context, client: Client) -> None:
        self.number = next(_numbers)
        """The progress token used upstream.

        The client's own token will not do, because two clients may pick the same.
        """
        self.modern = is_modern(ctx)
        self.method = ctx.method
        self.origin = client
        self.questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        """The upstream's questions that a modern client has yet to answer."""
        self.changed = Bell()
        self.bind(ctx, client)

    def bind(self, ctx: Context, client: Client) -> None:
        """Attach to the client's current request. A modern client sends a new request for each round of questions."""
        meta = meta_of(ctx.params)
        self.client = client
        self.channel = request_channel(ctx)
        self.progress_token = meta.get("progressToken")
        self.capabilities: Json = meta.get(CLIENT_CAPABILITIES_META_KEY, {}) if self.modern else client.capabilities
        self.info = meta.get(CLIENT_INFO_META_KEY) if self.modern else client.info
        self.log_level = meta.get(LOG_LEVEL_META_KEY) if self.modern else client.log_level or "debug"

    def envelope(self) -> Json:
        who = {CLIENT_INFO_META_KEY: self.info, LOG_LEVEL_META_KEY: self.log_level}
        return {CLIENT_CAPABILITIES_META_KEY: self.capabilities} | {key: value for key, value in who.items() if value}

    @property
    def takes_questions(self) -> bool:
        in_time = not self.modern or self.method in INPUT_REQUIRED_METHODS
        return in_time and not self.capabilities.keys().isdisjoint(QUESTIONS.values())

    async def ask(self, method: str, params: Json | None) -> Json:
        if not self.takes_questions or QUESTIONS.get(method) not in self.capabilities:
            raise MCPError(METHOD_NOT_FOUND, f"The client does not support {method}.")
        if not self.modern:
            await self.client.flush()
            return await self.channel.send_raw_request(method, params)
        key = f"question-{next(_numbers)}"
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self.questions[key] = {"method": method} | ({"params": params} if params else {}), answer
        self.changed.ring()
        try:
            return await answer
        finally:
            self.questions.pop(key, None)


class RequestsInFlight:
    """The requests that one upstream is working on. It routes the upstream's progress, logs and questions to them.

    A legacy upstream does not say which request caused a log line or a question. This class never guesses between
    clients.
    """

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._running: dict[int, ForwardedRequest] = {}
        self._cancelled: dict[Client, float] = {}
        self._first_client: Client | None = None
        self._had_several = False
        self.missed_roots = False
        """The upstream asked a modern client for its roots between calls, when such a client cannot be asked."""
        self.roots_settled = asyncio.Event()
        """This event is unset while a request carries the upstream's `roots/list` question to the client."""
        self.roots_settled.set()

    @property
    def is_empty(self) -> bool:
        return not self._running

    @contextmanager
    def tracking(self, forwarded: ForwardedRequest) -> Iterator[None]:
        self._running[forwarded.number] = forwarded
        self._first_client = self._first_client or forwarded.origin
        self._had_several |= forwarded.origin is not self._first_client
        try:
            yield
        except asyncio.CancelledError:
            self._cancelled = self._lingering() | {forwarded.origin: time.monotonic() + _LINGER_SECONDS}
            raise
        finally:
            self._running.pop(forwarded.number, None)

    def progress(self, params: Json) -> None:
        token = params.get("progressToken")
        forwarded = self._running.get(token) if isinstance(token, int) else None
        if forwarded and forwarded.progress_token is not None:
            forwarded.client.post(
                forwarded.channel, "notifications/progress", params | {"progressToken": forwarded.progress_token}
            )

    def relay(self, method: str, params: Json | None) -> None:
        """Pass on a log line or another notification, but only if it is certain which client should get it."""
        candidates = self._requests_of_sole_client()
        client = self._clients.only or (None if self._had_several else self._first_client)
        if candidates and (self._clients.shared or candidates[-1].modern):
            forwarded = next((each for each in reversed(candidates) if each.log_level), candidates[-1])
            client, channel, threshold = forwarded.client, forwarded.channel, forwarded.log_level
        elif client and client.channel:
            channel, threshold = client.channel, client.log_level or "debug"
        else:
            return
        if method != "notifications/message" or passes((params or {}).get("level"), threshold):
            client.post(channel, method, params)

    async def ask(self, method: str, params: Json | None) -> Json:
        if (only := self._clients.only) and only.channel:
            await only.ready.wait()
            await only.flush()
            return await only.channel.send_raw_request(method, params)
        candidates = self._requests_of_sole_client()
        if candidates:
            forwarded = next((each for each in reversed(candidates) if each.takes_questions), candidates[-1])
            return await forwarded.ask(method, params)
        self.missed_roots |= method == "roots/list" and not self._clients.shared
        if not self._running:
            raise MCPError(INVALID_REQUEST, "No call is in flight, so mcp-hooks has no client to ask.")
        raise MCPError(
            INVALID_REQUEST,
            "Several clients are calling this server, and mcp-hooks cannot tell whose question this is. Try again.",
        )

    def _requests_of_sole_client(self) -> list[ForwardedRequest]:
        """Return the requests in flight if they all belong to one client, or else an empty list."""
        candidates = list(self._running.values())
        clients = {forwarded.origin for forwarded in candidates} | self._lingering().keys()
        return candidates if len(clients) == 1 else []

    def _lingering(self) -> dict[Client, float]:
        return {client: until for client, until in self._cancelled.items() if until > time.monotonic()}
