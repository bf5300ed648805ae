"""Compares what servers list with what they listed before, and lets the operator accept a change."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import Json
from mcp_hooks.eventlog.publisher import Publisher
from mcp_hooks.events.event import EventFactory
from mcp_hooks.events.models import ToolChanged
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.tables import tool_definitions
from mcp_hooks.store.tables.tool_definitions import Definition
from mcp_hooks.store.vault import Vault


class ToolChanges:
    """The accepted definitions of upstream tools, and the changes that wait for the operator.

    A tool can have several accepted definitions, because a server may list differently for different clients.
    An `origin` names the server whose listings are compared with each other.
    """

    def __init__(self, database: Database, vault: Vault, factory: EventFactory, publisher: Publisher) -> None:
        self._database = database
        self._vault = vault
        self._factory = factory
        self._publisher = publisher

    async def pending(self) -> list[dict[str, Any]]:
        """The changes that are not accepted. `before` is None for an added tool. The texts are the server's own."""

        def read(tx: Tx) -> list[dict[str, Any]]:
            return [self._change(tx, definition) for definition in tool_definitions.pending(tx)]

        return await self._database.read(read, wait=PATIENT_SECONDS)

    async def accept(self, server: str, tool: str, digest: str | None = None) -> None:
        """Accept a tool's change. With a `digest` from `pending`, only the definition that was shown is accepted."""

        def write(tx: Tx) -> None:
            waiting = [each for each in tool_definitions.pending(tx) if (each.server, each.tool) == (server, tool)]
            if not waiting:
                raise HooksError(f"The tool {tool!r} of the server {server!r} has no change to accept.")
            chosen = [each for each in waiting if digest in (None, each.digest)]
            if not chosen:
                raise HooksError(
                    f"The tool {tool!r} of the server {server!r} has changed again, and was not accepted. "
                    "Read its new definition first."
                )
            for definition in chosen:
                tool_definitions.accept(tx, definition)

        await self._database.write(write, wait=PATIENT_SECONDS, lock=locks.TOOL_DEFINITIONS)

    async def compare(self, origin: str, server: str, tools: Mapping[str, Json]) -> set[str]:
        """Record a live listing, with an event for each new definition. Returns the names of the accepted tools."""

        def write(tx: Tx) -> set[str]:
            names = _names_by_digest(tools)
            is_first_listing = tool_definitions.add_origin(tx, origin)
            known = tool_definitions.states(tx, origin)
            for digest, name in names.items():
                if digest not in known:
                    definition = Definition(origin, digest, server, name, self._vault.seal(tools[name]))
                    tool_definitions.add(tx, definition, is_accepted=is_first_listing)
                    if not is_first_listing:
                        self._report(tx, definition)
            gone = [digest for digest, state in known.items() if state.is_listed and digest not in names]
            back = [digest for digest, state in known.items() if not state.is_listed and digest in names]
            tool_definitions.set_listed(tx, origin, gone, is_listed=False)
            tool_definitions.set_listed(tx, origin, back, is_listed=True)
            tool_definitions.delete_abandoned(tx, origin)
            if is_first_listing:
                return set(tools)
            return {name for digest, name in names.items() if digest in known and known[digest].is_accepted}

        return await self._database.write(write, lock=locks.TOOL_DEFINITIONS)

    async def accepted_among(self, origin: str, tools: Mapping[str, Json], *, is_live: bool) -> set[str]:
        """The names of those tools whose definitions are accepted by now.

        The others stay pending if they are from a live listing, even after another process got a different listing.
        """
        names = _names_by_digest(tools)
        states = await self._database.read(partial(tool_definitions.states, origin=origin))
        known = {digest: state for digest, state in states.items() if digest in names}
        displaced = [digest for digest, state in known.items() if not (state.is_listed or state.is_accepted)]
        if is_live and displaced:
            await self._database.write(
                lambda tx: tool_definitions.set_listed(tx, origin, displaced, is_listed=True),
                lock=locks.TOOL_DEFINITIONS,
            )
        return {names[digest] for digest, state in known.items() if state.is_accepted}

    def _report(self, tx: Tx, definition: Definition) -> None:
        fields = self._change(tx, definition)["fields"]
        payload = ToolChanged(server=definition.server, tool=definition.tool, fields=fields)
        self._publisher.publish(tx, [self._factory.built_in(payload)])

    def _change(self, tx: Tx, definition: Definition) -> dict[str, Any]:
        accepted = tool_definitions.last_accepted(tx, definition.origin, definition.tool)
        before = self._vault.unseal(accepted) if accepted else None
        after = self._vault.unseal(definition.sealed)
        return {
            "server": definition.server,
            "tool": definition.tool,
            "fields": _differing_fields(before or {}, after or {}),
            "before": before,
            "after": after,
            "digest": definition.digest,
        }


def _differing_fields(before: Json, after: Json) -> list[str]:
    return sorted(field for field in before.keys() | after.keys() if before.get(field) != after.get(field))


def digest_of(value: object) -> str:
    """A hash of a JSON value. It has no key, so that replacing the secret key makes no changed tool trusted."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _names_by_digest(tools: Mapping[str, Json]) -> dict[str, str]:
    return {digest_of(definition): name for name, definition in tools.items()}
