"""The nine memory tools. Arguments that they do not know, such as ai-memory's `format`, are ignored."""

import re
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import to_json
from mcp_hooks.calls.private_arguments import hide_content
from mcp_hooks.eventlog.publisher import Publisher
from mcp_hooks.events.callers import Caller, calling
from mcp_hooks.events.event import EventFactory
from mcp_hooks.operations.access import page_size
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import Database, Tx, storable
from mcp_hooks.store.tables import memories
from mcp_hooks.store.tables.memories import Memory
from mcp_hooks.tools.memories import changes
from mcp_hooks.tools.specs import ADDS, CHANGES, READS, ToolSpec

_MAX_BYTES = 64 * 1024
_AGENT_ID = re.compile(r"[A-Za-z0-9_:@./-]{1,128}")


def _text(most_characters: int) -> AfterValidator:
    def check(text: str) -> str:
        if not text.strip() or storable(text) != text:
            raise ValueError("must be text that is not empty and holds no NUL")
        if len(text) > most_characters or len(text.encode()) > _MAX_BYTES:
            raise ValueError(
                f"may be {'64 KiB' if most_characters == _MAX_BYTES else f'{most_characters} characters'} at most"
            )
        return text

    return AfterValidator(check)


def _path(namespace: str) -> str:
    return "/".join(part.strip() for part in namespace.split("/") if part.strip())


Tier = Literal["short", "mid", "long"]
Title = Annotated[str, _text(512)]
Content = Annotated[str, _text(_MAX_BYTES)]
Namespace = Annotated[str, AfterValidator(_path), _text(512)]
Relation = Annotated[str, _text(64)]


class Identified(TypedDict):
    """The base of the results that give a memory's id."""

    id: str


class Stored(Identified):
    """The result of `memory_store`."""

    tier: str
    title: str
    namespace: str


class Got(Identified):
    """The result of `memory_get`."""

    content: str
    links: list[Any]


class Listed(TypedDict):
    """The result of `memory_list`."""

    memories: list[Any]
    count: int


class Found(TypedDict):
    """The result of `memory_search`."""

    results: list[Any]
    count: int


class Promoted(TypedDict):
    """The result of `memory_promote`."""

    promoted: bool
    mode: str


class Deleted(TypedDict):
    """The result of `memory_delete`."""

    deleted: bool


class Linked(TypedDict):
    """The result of `memory_link`."""

    linked: bool


class Invalidated(TypedDict):
    """The result of `memory_kg_invalidate`."""

    found: bool


class Consolidated(Identified):
    """The result of `memory_consolidate`."""

    consolidated: int


class MemoryTools:
    """The tools of the memory store. A change and its event are committed together."""

    def __init__(self, database: Database, factory: EventFactory, publisher: Publisher) -> None:
        self._database = database
        self._factory = factory
        self._publisher = publisher

    def specs(self) -> list[ToolSpec]:
        hints: dict[Callable[..., Any], dict[str, bool]] = {
            self.memory_store: CHANGES,
            self.memory_get: READS,
            self.memory_list: READS,
            self.memory_search: READS,
            self.memory_promote: CHANGES,
            self.memory_delete: CHANGES,
            self.memory_link: ADDS,
            self.memory_kg_invalidate: CHANGES,
            self.memory_consolidate: CHANGES,
        }
        return [ToolSpec(tool.__name__, tool, hints[tool], hide=hide_content) for tool in hints]

    async def memory_store(
        self,
        title: Title,
        content: Content,
        tier: Tier = "mid",
        namespace: Namespace = "global",
        tags: list[str] | None = None,
        priority: Annotated[int, Field(ge=1, le=10, description="1 to 10")] = 5,
        metadata: dict[str, Any] | None = None,
        on_conflict: Literal["merge", "error", "version"] = "merge",
        agent_id: str | None = None,
        scope: Literal["private", "team", "unit", "org", "collective"] | None = None,
    ) -> Stored:
        """Store a memory that all callers share, unless scope is private. on_conflict applies to the same title in a
        namespace (a/b path). Tiers last: short 6h, mid 7d, long for ever."""
        if len(to_json([tags, metadata])) > _MAX_BYTES:
            raise HooksError("tags and metadata may be 64 KiB at most.")
        labels = {name: value for name, value in [("agent_id", agent_id), ("scope", scope)] if value}
        metadata = (metadata or {}) | labels
        caller, author = calling(), _named_author(agent_id, metadata)
        memory = changes.draft(namespace, title, content, tier, author or caller.label)
        memory = replace(memory, tags=tags or [], priority=priority, metadata=metadata)
        # The event's owner is always the real caller. A token's name is proven, so it also stays the event's label.
        if author and not caller.has_token:
            caller = replace(caller, label=author)
        return cast(Stored, await self._commit(changes.store, memory, on_conflict, caller=caller))

    async def memory_get(self, id: str) -> Got:
        """Get a memory and its links."""
        caller = calling()

        def read(tx: Tx) -> Any:
            memory = changes.require(tx, caller, id)
            return _view(memory) | {"links": [_with_times(link) for link in memories.links(tx, id, caller)]}

        return cast(Got, await self._database.read(read))

    async def memory_list(
        self, namespace: Namespace | None = None, tier: Tier | None = None, limit: int = 20
    ) -> Listed:
        """List memories, by priority and then newest first."""
        caller = calling()
        found = await self._database.read(lambda tx: memories.ranked(tx, caller, namespace, tier, page_size(limit)))
        return {"memories": [_view(memory) for memory in found], "count": len(found)}

    async def memory_search(
        self, query: str, namespace: Namespace | None = None, tier: Tier | None = None, limit: int = 20
    ) -> Found:
        """Find memories that have every word of the query, best first."""
        caller = calling()
        found = await self._database.read(
            lambda tx: memories.search(tx, caller, query, namespace, tier, page_size(limit))
        )
        return {"results": [_view(memory) for memory in found], "count": len(found)}

    async def memory_promote(
        self, id: str, target_tier: Tier = "long", to_namespace: Namespace | None = None
    ) -> Promoted:
        """Move a memory to a longer tier, or clone it to_namespace (an ancestor)."""
        change = changes.clone_upward if to_namespace else changes.promote
        return cast(Promoted, await self._commit(change, id, to_namespace or target_tier))

    async def memory_delete(self, id: str) -> Deleted:
        """Delete a memory and its links."""
        return cast(Deleted, await self._commit(changes.delete, id))

    async def memory_link(self, source_id: str, target_id: str, relation: Relation = "related_to") -> Linked:
        """Link two memories: related_to, supersedes, contradicts or derived_from."""
        return cast(Linked, await self._commit(changes.link, source_id, target_id, relation))

    async def memory_kg_invalidate(
        self, source_id: str, target_id: str, relation: str, valid_until: str | None = None
    ) -> Invalidated:
        """Mark a link untrue from now, or from valid_until (RFC 3339)."""
        until = times.parse_time(valid_until, "valid_until") if valid_until else times.now()
        return cast(Invalidated, await self._commit(changes.invalidate, source_id, target_id, relation, until))

    async def memory_consolidate(
        self, ids: list[str], title: Title, summary: Content, namespace: Namespace | None = None
    ) -> Consolidated:
        """Replace 2 to 100 memories by your summary, in the long tier."""
        if not 2 <= len(ids := list(dict.fromkeys(ids))) <= 100:
            raise HooksError("ids must name 2 to 100 different memories.")
        merged = changes.draft(namespace or "", title, summary, "long", calling().label)
        return cast(Consolidated, await self._commit(changes.consolidate, ids, merged))

    async def _commit(
        self, change: Callable[..., changes.Change], *arguments: Any, caller: Caller | None = None
    ) -> Any:
        acting = caller or calling()

        def write(tx: Tx) -> Any:
            memories.delete_expired(tx)
            result, payload, about = change(tx, acting, *arguments)
            if payload:
                is_private = any(memory.owner is not None for memory in about)
                self._publisher.publish(tx, [self._factory.built_in(payload, acting, is_private=is_private)])
            return result

        return await self._database.write(write, lock=locks.MEMORIES)


def _named_author(agent_id: str | None, metadata: dict[str, Any]) -> str | None:
    """The argument wins over the metadata, which is free-form and so is never refused."""
    named = metadata.get("agent_id")
    if isinstance(named, str) and _AGENT_ID.fullmatch(named):
        return named
    if agent_id:
        raise HooksError("agent_id may have 128 characters at most: ASCII letters, digits and _-:@./")
    return None


def _with_times(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: times.optional(value) if name.endswith(("_at", "_until")) else value for name, value in fields.items()
    }


def _view(memory: Memory) -> dict[str, Any]:
    return _with_times({name: value for name, value in asdict(memory).items() if name not in ("owner", "project")})
