"""Notices when an upstream changes a tool and, with `on_tool_change: "hide"`, withholds the tool until accepted."""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import Throttle
from mcp_hooks.calls.decision import Decision
from mcp_hooks.config import LiveConfig
from mcp_hooks.gateway.directory import Directory
from mcp_hooks.gateway.listings.fetching import TOOLS, Listing
from mcp_hooks.gateway.upstream import Upstream
from mcp_hooks.operations.tool_changes import ToolChanges, digest_of

_LOOK_SECONDS = 0.5
_LISTING_SECONDS = 10  # How long a call waits for its server's up-to-date listing.
_RULE = "on_tool_change"
_CHANGED = Decision("deny", _RULE, "The tool is new or has changed, and the operator must accept it first.")
_UNLISTED = Decision("deny", _RULE, "Its server does not list the tool, so the operator cannot have accepted it.")
_NOT_COMPARED = Decision("deny", _RULE, "It cannot be told yet whether the tool has changed.", retry_after=0)


@dataclass
class _Findings:
    """The last listing of one upstream that was compared with the database, and its accepted definitions."""

    compared: Listing | None = None
    accepted: dict[str, Json] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def cover(self, listing: Listing) -> bool:
        compared = self.compared
        if compared is None or compared.is_live != listing.is_live:
            return False
        return compared.items is listing.items or compared.items == listing.items


class ChangeWatch:
    """Compares each tool listing with the stored definitions. Under "hide", it withholds all but accepted ones."""

    def __init__(self, directory: Directory, config: LiveConfig, changes: ToolChanges) -> None:
        self._directory = directory
        self._config = config
        self._changes = changes
        self._findings: WeakKeyDictionary[Upstream, _Findings] = WeakKeyDictionary()
        self._left_out: WeakKeyDictionary[Upstream, set[str]] = WeakKeyDictionary()
        self._throttle = Throttle()

    @property
    def hides(self) -> bool:
        return self._config.current.settings.permissions.on_tool_change == "hide"

    def withholds(self, upstream: Upstream, tool: str, definition: Json | None) -> bool:
        return self.hides and not (definition and self._findings_of(upstream).accepted.get(tool) == definition)

    def note_left_out(self, upstream: Upstream, tool: str) -> None:
        """Record that a listing omitted this tool, so that clients are notified once the tool is accepted."""
        self._left_out.setdefault(upstream, set()).add(tool)

    async def run(self) -> None:
        """Compare each new listing, and look for acceptances while a tool is withheld."""
        changed = self._directory.changed
        while True:
            heard = changed.rings
            is_settled = await self.catch_up()
            await changed.wait(heard, None if is_settled else _LOOK_SECONDS)

    async def catch_up(self) -> bool:
        """Bring the findings up to date. Returns whether nothing is left to wait for."""
        return all(await asyncio.gather(*map(self._catch_up_with, self._directory.upstreams)))

    async def objection(self, upstream: Upstream, tool: str, decided_on: Json) -> Decision | None:
        """A denial if the call may not run. Both the definition that the rules saw and the current one are checked."""
        if not self.hides:
            return None
        # A server that has restarted, or has announced a change, may be about to list something else.
        await upstream.until(lambda: upstream.link is None or upstream.listings.tools_are_current, _LISTING_SECONDS)
        if upstream.link and not upstream.listings.tools_are_current:
            upstream.listings.refresh(TOOLS, announce=True)
            return _NOT_COMPARED
        if not self._allows(upstream, tool, decided_on):
            await self._catch_up_with(upstream)
        if self._allows(upstream, tool, decided_on):
            return None
        listing = upstream.listings[TOOLS]
        if tool not in listing.items:
            return _UNLISTED
        is_listed_accepted = not self.withholds(upstream, tool, listing.items[tool])
        return _CHANGED if self._findings_of(upstream).cover(listing) and not is_listed_accepted else _NOT_COMPARED

    def _allows(self, upstream: Upstream, tool: str, decided_on: Json) -> bool:
        listed = upstream.listings[TOOLS].items.get(tool)
        return listed == decided_on and not self.withholds(upstream, tool, listed)

    def _findings_of(self, upstream: Upstream) -> _Findings:
        if upstream not in self._findings:
            self._findings[upstream] = _Findings()
        return self._findings[upstream]

    async def _catch_up_with(self, upstream: Upstream) -> bool:
        findings = self._findings_of(upstream)
        async with findings.lock:
            listing = upstream.listings[TOOLS]
            try:
                accepted = await self._newly_accepted(upstream, listing, findings)
            except StoreError as error:
                message = f"The tools of '{upstream.name}' cannot be checked for changes yet. {error}"
                self._throttle.warn("tools_not_compared", upstream.name, message)
                return False
            findings.compared = listing
            findings.accepted |= {name: listing.items[name] for name in accepted}
        left_out, withheld = self._left_out.get(upstream, set()), self._withheld(upstream, listing)
        if returned := (left_out & listing.items.keys()) - withheld.keys():
            left_out -= returned
            self._directory.announce(TOOLS)
        return not withheld

    async def _newly_accepted(self, upstream: Upstream, listing: Listing, findings: _Findings) -> set[str]:
        if listing.is_live and not findings.cover(listing):
            accepted = await self._changes.compare(self._origin(upstream), upstream.name, listing.items)
            if self.hides and (names := sorted(listing.items.keys() - accepted)):
                upstream.warn(f"these tools are new or have changed, and wait for `mcp-hooks tools accept`: {names}")
            return accepted
        if withheld := self._withheld(upstream, listing):
            return await self._changes.accepted_among(self._origin(upstream), withheld, is_live=listing.is_live)
        return set()

    def _withheld(self, upstream: Upstream, listing: Listing) -> dict[str, Json]:
        return {name: tool for name, tool in listing.items.items() if self.withholds(upstream, name, tool)}

    def _origin(self, upstream: Upstream) -> str:
        """The key of a server's history: its name, plus under `wrap` its command or URL, as default names collide."""
        entry = upstream.entry
        return digest_of(
            [upstream.name, entry.command, entry.args, entry.url] if self._directory.wrapped else upstream.name
        )
