"""The entry point through which events are emitted."""

from collections.abc import Awaitable, Mapping
from typing import Any

from mcp_hooks.eventlog.journal import Journal
from mcp_hooks.eventlog.settings import CurrentSettings
from mcp_hooks.events.callers import Caller, current_caller
from mcp_hooks.events.catalogue import Catalogue, custom_type
from mcp_hooks.events.event import Event, EventFactory
from mcp_hooks.events.listeners import mark_if_from_listener
from mcp_hooks.events.models import Payload
from mcp_hooks.redaction.redactor import Redaction


class Emitter:
    """Makes events and hands them to the journal, from any thread. Await a method's result to wait for the commit."""

    def __init__(
        self, catalogue: Catalogue, factory: EventFactory, journal: Journal, settings: CurrentSettings
    ) -> None:
        self._catalogue = catalogue
        self._factory = factory
        self._journal = journal
        self._settings = settings

    def record(
        self,
        payload: Payload,
        caller: Caller | None = None,
        redaction: Redaction | None = None,
        *,
        cwd: str | None = None,
    ) -> Awaitable[None]:
        """Emit an event of a built-in type."""
        return self.add(
            self._factory.built_in(payload, caller, redaction=redaction, session=self._factory.session_in(cwd))
        )

    async def try_to_record(self, payload: Payload, caller: Caller, *, cwd: str | None = None) -> bool:
        """Like `record`, but returns False if events are on and neither the database nor the disk took this one."""
        event = self._factory.built_in(payload, caller, session=self._factory.session_in(cwd))
        await self.add(event)
        return event.is_stored or not self._settings().enabled

    def emit(self, name: str, data: Mapping[str, Any]) -> Awaitable[None]:
        """Emit an event of a plugin's or a host's own type. During a call, it belongs to that call's caller."""
        if "." not in name or name not in self._catalogue.types:
            self._catalogue.add(custom_type(name))
        return self.add(self._factory.custom(name, data, current_caller.get()))

    def prepare(self, name: str, data: Mapping[str, Any]) -> Event:
        """Make an event that belongs to no caller, to be given to `add` later."""
        return self._factory.custom(name, data, None)

    def add(self, event: Event) -> Awaitable[None]:
        if self._settings().enabled:
            mark_if_from_listener(event)
            self._journal.add(event)
        return self._journal

    def committed(self) -> Awaitable[None]:
        """Waits for the commit of everything that was emitted so far."""
        return self._journal
