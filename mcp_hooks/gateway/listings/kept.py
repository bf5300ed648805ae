"""Caches one upstream's listings, and fetches them again when they may have changed."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import anyio
from mcp import MCPError
from mcp_types import CONNECTION_CLOSED, METHOD_NOT_FOUND, REQUEST_TIMEOUT

from mcp_hooks._util.tasks import Bell, Tasks
from mcp_hooks.gateway.connection.link import SUSPECT_ERRORS, Link
from mcp_hooks.gateway.listings import fetching
from mcp_hooks.gateway.listings.fetching import KINDS, TOOLS, Kind, Listing

FETCH_SECONDS = 120


class KeptListings(Mapping[Kind, Listing]):
    """The latest listing of each kind. They are kept while the upstream is down, so that its tools keep their names."""

    def __init__(
        self,
        server: str,
        *,
        link: Callable[[], Link | None],
        tasks: Tasks,
        changed: Bell,
        on_listing: Callable[[Kind, bool], None],
        warn: Callable[[str], None],
        portable: bool,
    ) -> None:
        """`link` gives the upstream's connection, if it has one. `changed` rings for each listing that arrives."""
        self._server = server
        self._link = link
        self._tasks = tasks
        self._changed = changed
        self._on_listing = on_listing
        self._warn = warn
        self._portable = portable
        self._by_kind = {kind: Listing() for kind in KINDS.values()}
        self._refreshing: dict[Kind, asyncio.Task[MCPError | None]] = {}
        self._tools_listed_on: Link | None = None

    def __getitem__(self, kind: Kind) -> Listing:
        return self._by_kind[kind]

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._by_kind)

    def __len__(self) -> int:
        return len(self._by_kind)

    @property
    def are_remembered(self) -> bool:
        """Whether listings of an earlier run still stand in for the upstream's own."""
        return any(listing.remembered for listing in self._by_kind.values())

    @property
    def tools_are_current(self) -> bool:
        """Whether the tools were listed on this connection, and after the last change that the server announced."""
        return self._tools_listed_on is not None and self._tools_listed_on is self._link()

    def take(self, kind: Kind, listing: Listing, *, announce: bool) -> None:
        """Every listing arrives here, whether live or remembered."""
        previous, self._by_kind[kind] = self._by_kind[kind], listing
        differs = listing.items != previous.items
        if differs or previous.remembered:
            self._on_listing(kind, announce and differs)
        self._changed.ring()

    def drop_remembered(self) -> None:
        """Clear the listings of an earlier run that the upstream failed to replace, as no call can rely on them."""
        for kind, listing in self._by_kind.items():
            if listing.remembered:
                self.take(kind, Listing(), announce=True)

    def note_change(self, kind: Kind) -> None:
        """The server has announced that this listing has changed."""
        if kind is TOOLS:
            self._tools_listed_on = None
        self.refresh(kind, anew=True)

    def refresh(self, kind: Kind, *, announce: bool = False, anew: bool = False) -> "asyncio.Task[MCPError | None]":
        """Fetch a listing again, joining a fetch that is under way unless `anew`."""
        running = self._refreshing.get(kind)
        if running is None or running.done() or anew:
            running = self._refreshing[kind] = self._tasks.start(self._fetch(kind, announce, running))
        return running

    def pending_refresh(self, kind: Kind) -> "list[asyncio.Task[MCPError | None]]":
        return [task for task in [self._refreshing.get(kind)] if task and not task.done()]

    async def _fetch(self, kind: Kind, announce: bool, earlier: "asyncio.Task[Any] | None") -> MCPError | None:
        if earlier:
            await asyncio.wait([earlier])
        if (link := self._link()) is None:
            return None
        if kind.capability not in link.capabilities:
            self._take_fetched(link, kind, Listing(is_live=True), announce)
            return None
        try:
            with anyio.fail_after(FETCH_SECONDS):
                listing = await fetching.fetch(link, kind, self._warn, portable=self._portable)
        except TimeoutError:
            return MCPError(REQUEST_TIMEOUT, f"The server '{self._server}' did not answer {kind.method}.")
        except MCPError as error:
            if link.over_http and isinstance(error, SUSPECT_ERRORS) and not await link.is_alive():
                link.drop()
            elif error.code not in (METHOD_NOT_FOUND, CONNECTION_CLOSED) and not link.expired.is_set():
                self._warn(f"{kind.method} failed: {error}")
            return error
        self._take_fetched(link, kind, listing, announce)
        return None

    def _take_fetched(self, link: Link, kind: Kind, listing: Listing, announce: bool) -> None:
        if kind is TOOLS:
            # If a newer fetch is queued, this answer may predate the change that the server announced.
            self._tools_listed_on = link if self._refreshing[kind] is asyncio.current_task() else None
        self.take(kind, listing, announce=announce)
