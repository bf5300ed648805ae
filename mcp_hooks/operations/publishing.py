"""Logs the events that come from outside: from an agent's tool, from `mcp-hooks emit`, and from a source."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.eventlog.publisher import Publisher
from mcp_hooks.events.callers import SOURCE_PREFIX, Caller, current_conversation
from mcp_hooks.events.catalogue import Catalogue, custom_type
from mcp_hooks.events.event import Event, EventFactory
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import tickets

_REMEMBER_ID_SECONDS = 30 * 86400


class Publishing:
    """Each method returns once the event is on the disk, and raises otherwise."""

    def __init__(
        self,
        config: LiveConfig,
        catalogue: Catalogue,
        database: Database,
        factory: EventFactory,
        publisher: Publisher,
        emitter: Emitter,
    ) -> None:
        self._config = config
        self._catalogue = catalogue
        self._database = database
        self._factory = factory
        self._publisher = publisher
        self._emitter = emitter

    def sources(self) -> list[dict[str, Any]]:
        """The config's sources, without their secrets."""
        configured = self._config.current.settings.sources.items()
        return [{"name": name, "format": source.format, "share": source.share} for name, source in configured]

    async def publish(
        self, caller: Caller, name: str, data: Mapping[str, Any], origin: str, plugins: Collection[str] = ()
    ) -> Event:
        """`plugins` are the names of those that this process has not loaded."""
        name = custom_type(name.strip().lower()).name
        prefix = name.partition(".")[0]
        if prefix in self._config.current.settings.sources or prefix in plugins or self._catalogue.is_a_plugins(name):
            raise HooksError(f"Names that start with '{prefix}.' belong to a source or a plugin. Choose another.")
        conversation = current_conversation.get()
        ours = {"origin": origin} | ({"conversation_id": conversation.id} if conversation else {})
        event = self._made(name, data, caller, ours)
        await self._keep(event)
        return event

    async def receive(self, source: str, event_type: str, delivery_id: str | None, data: Mapping[str, Any]) -> Event:
        """A delivery that comes again gives the same event, and is not logged again."""
        name = custom_type(f"{source}.{event_type}").name
        event = self._made(name, data, Caller(SOURCE_PREFIX + source), {"origin": "source"})
        if delivery_id:
            event = replace(event, id=str(uuid.uuid5(uuid.NAMESPACE_URL, ascii((source, delivery_id)))))

        def write(tx: Tx) -> None:
            if tickets.spend(tx, event.id, _REMEMBER_ID_SECONDS):
                self._publisher.publish(tx, [event])

        try:
            await self._database.write(write)
        except StoreError:  # Some senders never try again, so the event waits in the spill.
            await self._keep(event)
        return event

    def _made(self, name: str, data: Mapping[str, Any], owner: Caller, ours: Mapping[str, str]) -> Event:
        if not self._config.current.enabled:
            raise HooksError("Events are turned off, by MCP_HOOKS_ENABLED or EVOKORE_WEBHOOKS_ENABLED.")
        return self._factory.from_outside(name, data, owner, ours)

    async def _keep(self, event: Event) -> None:
        await self._emitter.add(event)
        if not event.is_stored:
            raise StoreError("The event could be stored neither in the database nor on the disk.")
