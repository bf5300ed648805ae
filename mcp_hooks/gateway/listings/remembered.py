"""Keeps the upstreams' listings between runs, so that a server that starts slowly is offered at once."""

from functools import partial
from weakref import WeakKeyDictionary

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import log
from mcp_hooks.gateway.directory import Directory
from mcp_hooks.gateway.listings.fetching import KINDS
from mcp_hooks.gateway.upstream import Upstream
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import listings
from mcp_hooks.store.vault import Vault

_RETRY_SECONDS = 5


class RememberedListings:
    """Saves each upstream's listings, and restores them at a later start if its name and entry are unchanged."""

    def __init__(self, directory: Directory, database: Database, vault: Vault) -> None:
        self._directory = directory
        self._database = database
        self._vault = vault
        self._saved: WeakKeyDictionary[Upstream, Json] = WeakKeyDictionary()

    async def recall(self) -> None:
        """Offer the remembered listings of the upstreams that are still starting."""
        starting = {self._digest(each): each for each in self._directory.upstreams if not each.has_tried()}
        if not starting:
            return
        try:
            found = await self._database.read(partial(listings.load, digests=list(starting)))
        except StoreError as error:
            log.debug("The remembered listings cannot be read: %s", error)
            return
        for digest, sealed in found.items():
            if snapshot := self._vault.unseal(sealed):
                items = {kind: snapshot["listings"].get(method, {}) for method, kind in KINDS.items()}
                starting[digest].offer_remembered(items, snapshot["instructions"])

    async def keep_saving(self) -> None:
        """Save each upstream's listings once it has connected, and again whenever they change."""
        changed = self._directory.changed
        while True:
            heard, retry_after = changed.rings, None
            try:
                for upstream in self._directory.upstreams:
                    if upstream.listed:
                        await self._save(upstream)
            except StoreError as error:
                log.debug("A listing will be saved later: %s", error)
                retry_after = _RETRY_SECONDS
            await changed.wait(heard, retry_after)

    async def _save(self, upstream: Upstream) -> None:
        items = {kind.method: listing.items for kind, listing in upstream.listings.items()}
        snapshot = {"listings": items, "instructions": upstream.instructions}
        if snapshot != self._saved.get(upstream):
            sealed = self._vault.seal(snapshot)
            await self._database.write(partial(listings.save, digest=self._digest(upstream), sealed=sealed), lock=None)
            self._saved[upstream] = snapshot

    def _digest(self, upstream: Upstream) -> str:
        return self._vault.digest("listings", upstream.name, upstream.entry.model_dump())
