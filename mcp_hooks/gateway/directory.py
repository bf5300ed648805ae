"""What all the upstreams offer together, and which of them a name or a URI belongs to."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping

from mcp import MCPError
from mcp_types import INVALID_PARAMS

from mcp_hooks._util import process
from mcp_hooks._util.errors import suggest
from mcp_hooks._util.tasks import Bell
from mcp_hooks._util.tool_names import kept_beginning
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.gateway import names
from mcp_hooks.gateway.clients import Clients
from mcp_hooks.gateway.listings.fetching import KINDS, RESOURCES, TEMPLATES, TOOLS, Kind
from mcp_hooks.gateway.names import Offer
from mcp_hooks.gateway.upstream import Upstream

_REFRESH_SECONDS = 2  # How long a listing waits for a slow upstream before using that upstream's previous listing.
# Codex gives a server 10 s from its launch. This leaves time to answer within 8 s of the process's start.
_FIRST_ANSWERS_SECONDS = 7.3
_SHORTEST_REFRESH_SECONDS = 0.2


class Directory:
    """The upstreams, and what they offer under which names. Under `wrap`, the single upstream's names are kept."""

    def __init__(
        self, servers: Mapping[str, ServerEntry], config: LiveConfig, emitter: Emitter, clients: Clients, *, wrap: bool
    ) -> None:
        self._config = config
        self._emitter = emitter
        self._clients = clients
        self._wrap = wrap
        self.changed = Bell()
        """Rings when an upstream has connected, and when what is offered may have changed."""
        self.upstreams = [self._upstream_for(name, entry, None) for name, entry in servers.items()]
        self.wrapped = self.upstreams[0] if wrap else None
        self.offers: dict[Kind, dict[str, Offer]] = {kind: {} for kind in KINDS.values()}
        self.own_tools: Collection[str] = ()
        self._listed_to_clients: set[Kind] = set()
        self.start_clock()

    def set_servers(self, servers: Mapping[str, ServerEntry]) -> None:
        """Apply a config edit. An upstream whose entry is unchanged is kept."""
        before = {upstream.name: upstream for upstream in self.upstreams}
        self.upstreams = [self._upstream_for(name, entry, before.get(name)) for name, entry in servers.items()]
        self.start_clock()
        for kind, offered in list(self.offers.items()):
            self.rebuild(kind, announce=False)
            if self.offers[kind] != offered:
                self.announce(kind)

    def _upstream_for(self, name: str, entry: ServerEntry, predecessor: Upstream | None) -> Upstream:
        if predecessor and predecessor.entry == entry:
            return predecessor
        upstream = Upstream(name, entry, self._config, self._emitter, self._clients, self.rebuild, wrap=self._wrap)
        if predecessor:
            upstream.log_level = predecessor.log_level
            upstream.watches.take_over(predecessor.watches)
        return upstream

    def start_clock(self) -> None:
        """Set how long requests wait for upstreams that are starting.

        That is `startup_seconds` from now. If the setting is left out, the time counts from the process's start, as
        a client's own limit does, unless that time has already passed.
        """
        settings, now = self._config.current.settings, time.monotonic()
        self._hurried = not self._wrap and "startup_seconds" not in settings.model_fields_set
        if not self._hurried:
            self._deadline = now + settings.startup_seconds
            return
        remaining = _FIRST_ANSWERS_SECONDS - process.age()
        self._deadline = now + (remaining if remaining > 0 else _FIRST_ANSWERS_SECONDS)

    @property
    def starting(self) -> bool:
        """Whether requests may still be waiting for an upstream's start."""
        return time.monotonic() < self._deadline and not all(each.has_tried() for each in self.upstreams)

    def rebuild(self, kind: Kind, announce: bool) -> None:
        taken = self.own_tools if kind is TOOLS else ()
        rename, longest = kind.key == "name" and not self.wrapped, self._config.current.settings.max_tool_name_length
        self.offers[kind] = names.offers(self.upstreams, kind, taken, rename=rename, longest=longest)
        self.changed.ring()
        if announce:
            self.announce(kind)

    def announce(self, kind: Kind) -> None:
        """Tell the clients that a listing has changed, if any of them has asked for it."""
        if kind in self._listed_to_clients:
            self._clients.announce(f"notifications/{kind.capability}/list_changed")

    async def started(self, enough: Callable[[Upstream], object], at_most: float = float("inf")) -> None:
        """Wait until each upstream satisfies `enough` or fails. The startup deadline applies, except under `wrap`."""
        limit = min(self._deadline, time.monotonic() + at_most)
        for upstream in self.upstreams:
            seconds = None if self.wrapped else limit - time.monotonic()
            if not (enough(upstream) or upstream.failure) and (seconds is None or seconds > 0):
                await upstream.until(lambda each=upstream: enough(each) or each.failure, seconds)  # type: ignore[misc]

    async def listing(self, kind: Kind) -> dict[str, Offer]:
        """Return a fresh listing. The upstreams are asked again, because not all of them announce their changes."""
        is_early = self._hurried and time.monotonic() < self._deadline
        await self.started(lambda upstream: upstream.listed or upstream.listings.are_remembered)
        patience: float = _REFRESH_SECONDS
        if is_early:
            patience = min(patience, max(self._deadline - time.monotonic(), _SHORTEST_REFRESH_SECONDS))
        fetches = [upstream.listings.refresh(kind) for upstream in self.upstreams if upstream.listed]
        if fetches:
            await asyncio.wait(fetches, timeout=None if self.wrapped else patience)
        if self.wrapped and fetches and not fetches[0].cancelled() and (error := fetches[0].result()):
            raise error
        self._listed_to_clients.add(kind)
        return self.offers[kind]

    async def find(self, kind: Kind, name: str) -> Offer | None:
        """Find a name in the live listings. If it is known only from an earlier run, wait for its server."""
        while (offer := await self._find_offered(kind, name)) and offer.upstream.listings[kind].remembered:
            upstream = offer.upstream
            await upstream.wait_for_live(kind)
            if upstream.listings[kind].remembered and upstream in self.upstreams:
                raise upstream.unavailable()
        return offer

    async def _find_offered(self, kind: Kind, name: str) -> Offer | None:
        if name not in self.offers[kind]:
            await self.started(lambda upstream: upstream.listed or name in self.offers[kind])
            if pending := [task for upstream in self.upstreams for task in upstream.listings.pending_refresh(kind)]:
                await asyncio.wait(pending, timeout=_REFRESH_SECONDS)
        return self.offers[kind].get(name)

    async def resource_owners(self, uri: str) -> list[Upstream]:
        """Return the upstreams that may have this resource, the likeliest first.

        A tool's result can link to a resource that no listing shows.
        """
        if self.wrapped:
            return [self.wrapped]
        if offer := await self.find(RESOURCES, uri):
            return [offer.upstream]
        fitting = [
            offer.upstream for template, offer in self.offers[TEMPLATES].items() if names.fits_template(template, uri)
        ]
        offering = [
            upstream for upstream in self.upstreams if upstream.link and "resources" in upstream.link.capabilities
        ]
        scheme = uri.partition(":")[0] + ":"
        alike = {
            offer.upstream
            for kind in (RESOURCES, TEMPLATES)
            for listed, offer in self.offers[kind].items()
            if listed.startswith(scheme)
        }
        return list(dict.fromkeys(fitting)) or sorted(offering, key=lambda upstream: upstream not in alike)

    def unknown(self, kind: Kind, name: str, may_suggest: Callable[[str], bool] | None = None) -> MCPError:
        longest = self._config.current.settings.max_tool_name_length
        for upstream in self.upstreams:
            beginning = kept_beginning(f"{upstream.prefix}_", longest)
            if not upstream.listed and upstream.prefix and name.startswith(beginning):
                return upstream.unavailable()
        known = filter(may_suggest, [*self.offers[kind], *(self.own_tools if kind is TOOLS else ())])
        return MCPError(INVALID_PARAMS, f"Unknown {kind.field[:-1]}: {name[:200]}.{suggest(name, known)}")
