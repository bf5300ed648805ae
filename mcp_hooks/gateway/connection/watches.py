"""Keeps an upstream sending list changes and the resource updates that clients want, in either era."""

import asyncio
from collections import Counter
from contextlib import suppress

from mcp import MCPError

from mcp_hooks._util.tasks import Bell, Tasks
from mcp_hooks.gateway.connection.link import Link

_LISTS = ("tools", "prompts", "resources")


class Watches:
    """The resources whose updates one upstream is asked to send, with how many clients want each."""

    def __init__(self, tasks: Tasks) -> None:
        self.acknowledged = Bell()
        self._tasks = tasks
        self.wanted: Counter[str] = Counter()
        self._listening: asyncio.Task[None] | None = None

    def __contains__(self, uri: str) -> bool:
        return uri in self.wanted

    def take_over(self, predecessor: "Watches") -> None:
        """Copy the subscriptions of the upstream that this upstream replaces after a config edit."""
        self.wanted = predecessor.wanted.copy()

    async def restore(self, link: Link) -> None:
        """Subscribe again to everything that clients want, after the upstream has connected."""
        if link.modern:
            return await self._listen_anew(link)
        for uri in list(self.wanted):
            with suppress(MCPError):
                await link.request("resources/subscribe", {"uri": uri})
        return None

    async def add(self, link: Link | None, uri: str) -> None:
        """Subscribe to a resource. If the upstream is down, the subscription is made when it reconnects."""
        if link and not link.modern:
            await link.request("resources/subscribe", {"uri": uri})
        self.wanted[uri] += 1
        if link and link.modern and self.wanted[uri] == 1:
            await self._listen_anew(link)

    async def remove(self, link: Link | None, uri: str) -> None:
        self.wanted -= Counter([uri])
        if link and uri not in self.wanted:
            with suppress(MCPError):
                await (self._listen_anew(link) if link.modern else link.request("resources/unsubscribe", {"uri": uri}))

    async def _listen_anew(self, link: Link) -> None:
        """Replace the listen stream, whose filter cannot be changed. The new stream opens before the old one closes."""
        offers = (link.capabilities.get(kind) or {} for kind in _LISTS)
        if not any(offer.get("listChanged") or offer.get("subscribe") for offer in offers):
            return
        old, self._listening = self._listening, self._tasks.start(self._listen(link))
        try:
            await self.acknowledged.wait(self.acknowledged.rings, 2)
        finally:
            if old:
                old.cancel()

    async def _listen(self, link: Link) -> None:
        wanted = {f"{kind}ListChanged": True for kind in _LISTS} | {"resourceSubscriptions": list(self.wanted)}
        pause = 1
        while not link.scope.cancel_called:
            with suppress(MCPError):
                await link.request("subscriptions/listen", {"notifications": wanted})
            if not await link.is_alive():
                link.drop()
            await asyncio.sleep(pause)
            pause = min(pause * 2, 30)
