"""Each change to the memories. It returns its result and its event, which are committed together."""

import uuid
from dataclasses import replace
from typing import Any, NamedTuple

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.events import models
from mcp_hooks.events.callers import Caller
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import memories
from mcp_hooks.store.tables.memories import Memory

LIFETIMES = {"short": 6 * 3600, "mid": 7 * 86400, "long": None}
_MOST_VERSIONS = 1024


class Change(NamedTuple):
    """What a change gives its caller, and its event."""

    result: Any
    event: models.Payload | None
    about: list[Memory]
    """The memories that the event tells of. If one is private, so is the event."""


def require(tx: Tx, caller: Caller, memory_id: str) -> Memory:
    """Another caller's private memory looks like none."""
    if memory := memories.get(tx, memory_id, caller):
        return memory
    raise HooksError("memory not found")


def draft(namespace: str, title: str, content: str, tier: str, agent_id: str | None) -> Memory:
    now = times.now()
    return Memory(str(uuid.uuid4()), namespace, title, content, tier, [], 5, {}, agent_id, now, now, None)


def _kept_to(caller: Caller, memory: Memory) -> Memory:
    return replace(memory, owner=caller.name, project=caller.project, metadata=memory.metadata | {"scope": "private"})


def _longest(*tiers: str) -> str:
    return max(tiers, key=list(LIFETIMES).index)


def _put(tx: Tx, memory: Memory) -> Memory:
    """Insert or update a memory, identified by its namespace and title. An update never shortens its lifetime."""
    if existing := memories.in_place_of(tx, memory):
        kept = {name: getattr(existing, name) for name in ("id", "agent_id", "created_at", "project")}
        memory = replace(memory, tier=_longest(memory.tier, existing.tier), **kept)
    now, lifetime = times.now(), LIFETIMES[memory.tier]
    memory = replace(memory, updated_at=now, expires_at=lifetime and now + lifetime)
    memories.save(tx, memory)
    return memory


def _versioned_title(tx: Tx, memory: Memory) -> str:
    for number in range(2, _MOST_VERSIONS + 1):
        title = f"{memory.title} ({number})"
        if not memories.in_place_of(tx, replace(memory, title=title)):
            return title
    raise HooksError(f"This title already has {_MOST_VERSIONS} versions. Choose another title.")


def _with_first_author(memory: Memory, existing: Memory) -> Memory:
    """Where the metadata names the memory's author, an update neither changes that name nor drops it."""
    for version in (memory, existing):
        if version.agent_id and version.metadata.get("agent_id") == version.agent_id:
            return replace(memory, metadata=memory.metadata | {"agent_id": existing.agent_id})
    return memory


def store(tx: Tx, caller: Caller, memory: Memory, on_conflict: str) -> Change:
    scope, private = memory.metadata.get("scope"), _kept_to(caller, memory)
    # An update that names no scope must not publish what was private.
    if scope == "private" or (scope is None and memories.in_place_of(tx, private)):
        memory = private
    if existing := memories.in_place_of(tx, memory):
        if on_conflict == "error":
            raise HooksError(
                f"CONFLICT: the title '{memory.title}' already exists in namespace '{memory.namespace}' "
                f"(existing id: {existing.id}). Use on_conflict 'merge' to update it, or 'version' to keep both."
            )
        if on_conflict == "version":
            memory = replace(memory, title=_versioned_title(tx, memory))
        else:
            memory = _with_first_author(memory, existing)
    saved = _put(tx, memory)
    result = {name: getattr(saved, name) for name in ("id", "tier", "title", "namespace", "agent_id")}
    duplicate = {"duplicate": True} if saved.id != memory.id else {}
    return Change(result | duplicate, models.MemoryStore(memory_id=saved.id, namespace=saved.namespace), [saved])


def promote(tx: Tx, caller: Caller, memory_id: str, tier: str) -> Change:
    memory = require(tx, caller, memory_id)
    if _longest(tier, memory.tier) != tier:
        raise HooksError(f"The memory's tier is {memory.tier}, and a promotion cannot shorten that to {tier}.")
    _put(tx, replace(memory, tier=tier))
    event = models.MemoryPromote(memory_id=memory.id, namespace=memory.namespace, mode="tier", tier=tier)
    return Change({"promoted": True, "mode": "tier", "id": memory.id, "tier": tier}, event, [memory])


def clone_upward(tx: Tx, caller: Caller, memory_id: str, namespace: str) -> Change:
    memory = require(tx, caller, memory_id)
    if not memory.namespace.startswith(f"{namespace}/"):
        raise HooksError(f"to_namespace must be an ancestor of '{memory.namespace}', as 'a' is of 'a/b'.")
    clone = _put(tx, replace(memory, id=str(uuid.uuid4()), namespace=namespace, created_at=times.now()))
    memories.save_link(tx, clone.id, memory.id, "derived_from")
    details = {"clone_id": clone.id, "to_namespace": namespace}
    event = models.MemoryPromote(memory_id=memory.id, namespace=memory.namespace, mode="vertical", **details)
    return Change({"promoted": True, "mode": "vertical", "source_id": memory.id, **details}, event, [memory])


def delete(tx: Tx, caller: Caller, memory_id: str) -> Change:
    memory = require(tx, caller, memory_id)
    memories.delete(tx, [memory.id])
    event = models.MemoryDelete(memory_id=memory.id, namespace=memory.namespace, title=memory.title, tier=memory.tier)
    return Change({"deleted": True}, event, [memory])


def link(tx: Tx, caller: Caller, source_id: str, target_id: str, relation: str) -> Change:
    if source_id == target_id:
        raise HooksError("A memory cannot be linked to itself.")
    source, target = require(tx, caller, source_id), require(tx, caller, target_id)
    memories.save_link(tx, source_id, target_id, relation)
    event = models.MemoryLinkCreated(
        memory_id=source_id, namespace=source.namespace, target_id=target_id, relation=relation
    )
    result = {"linked": True, "source_id": source_id, "target_id": target_id, "relation": relation}
    return Change(result, event, [source, target])


def invalidate(tx: Tx, caller: Caller, source_id: str, target_id: str, relation: str, valid_until: float) -> Change:
    key = {"source_id": source_id, "target_id": target_id, "relation": relation}
    found = next((row for row in memories.links(tx, source_id, caller) if row.items() >= key.items()), None)
    until, previous = times.rfc3339(valid_until), times.optional(found["valid_until"] if found else None)
    result = {"found": found is not None, **key, "valid_until": until, "previous_valid_until": previous}
    if found is None:
        return Change(result, None, [])
    memories.save_link(tx, source_id, target_id, relation, valid_until)
    source, target = require(tx, caller, source_id), require(tx, caller, target_id)
    event = models.MemoryLinkInvalidated(
        memory_id=source_id,
        namespace=source.namespace,
        target_id=target_id,
        relation=relation,
        valid_until=until,
        previous_valid_until=previous,
    )
    return Change(result, event, [source, target])


def consolidate(tx: Tx, caller: Caller, ids: list[str], merged: Memory) -> Change:
    """`merged` takes the sources' tags and highest priority, and the first one's namespace if it has none."""
    sources = [require(tx, caller, memory_id) for memory_id in ids]
    memories.delete(tx, ids)  # The sources are deleted first, because the merged memory may reuse a source's title.
    tags = list(dict.fromkeys(tag for source in sources for tag in source.tags))
    namespace, priority = merged.namespace or sources[0].namespace, max(source.priority for source in sources)
    merged = replace(merged, namespace=namespace, tags=tags, priority=priority)
    if any(source.owner is not None for source in sources):
        merged = _kept_to(caller, merged)
    if memories.in_place_of(tx, merged):
        raise HooksError("Another memory in that namespace has this title. Add its id to ids, or choose another title.")
    saved = _put(tx, merged)
    event = models.MemoryConsolidated(memory_id=saved.id, namespace=namespace, source_ids=ids, source_count=len(ids))
    return Change({"id": saved.id, "consolidated": len(ids)}, event, [saved])
