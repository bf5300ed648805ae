"""Memories, their links, and their full-text index."""

import hashlib
import json
import re
import unicodedata
from dataclasses import asdict, dataclass
from typing import Any

from mcp_hooks._util import times
from mcp_hooks.events.callers import Caller
from mcp_hooks.store.engine.database import Row, Tx

# Chinese and Japanese have no spaces, so each of their characters is a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]{{1,100}}")
_ACCENT = re.compile("[\u0300-\u036f]")
_MOST_QUERY_WORDS = 500


@dataclass
class Memory:
    """The stored row of one memory."""

    id: str
    namespace: str
    title: str
    content: str
    tier: str
    tags: list[str]
    priority: int
    metadata: dict[str, Any]
    agent_id: str | None
    created_at: float
    updated_at: float
    expires_at: float | None
    owner: str | None = None
    """The caller who alone may read a private memory, and only in its `project`."""
    project: str | None = None


def _words(text: str) -> list[str]:
    """Split text into words in Python, so that both engines see the same words and no search operator gets through."""
    return _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold())


def _place(namespace: str, title: str, owner: str | None, project: str | None) -> str:
    """The unique key of a title. A private memory's key includes its owner, so that others' titles cannot collide."""
    whose = [] if owner is None else [owner, project]
    return hashlib.sha256(json.dumps([namespace, title, *whose]).encode()).hexdigest()


def _readable_by(reader: Caller | None) -> Row:
    return {"owner": reader.name, "project": reader.project or ""} if reader else {}


def _select(tx: Tx, statement: str, reader: Caller | None, **conditions: object) -> list[Memory]:
    rows = tx.rows(statement, now=times.now(), **_readable_by(reader), **conditions)
    for row in rows:
        row["tags"], row["metadata"] = json.loads(row["tags"]), json.loads(row["metadata"])
    return [Memory(**row) for row in rows]


def get(tx: Tx, memory_id: str, reader: Caller | None) -> Memory | None:
    """Look up a memory by id. With no `reader`, every caller's private memories are found too."""
    return next(iter(_select(tx, "select_memories", reader, id=memory_id, limit=1)), None)


def in_place_of(tx: Tx, memory: Memory) -> Memory | None:
    """The stored memory with the same namespace and title, among the shared ones or among the owner's private ones."""
    # A private memory that has no project is its owner's in every project.
    places = [_place(memory.namespace, memory.title, memory.owner, project) for project in (memory.project, None)]
    return next(
        (found for place in places for found in _select(tx, "select_memories", None, place=place, limit=1)), None
    )


def ranked(tx: Tx, reader: Caller, namespace: str | None, tier: str | None, limit: int) -> list[Memory]:
    return _select(tx, "select_memories", reader, namespace=namespace, tier=tier, limit=limit)


def search(tx: Tx, reader: Caller, query: str, namespace: str | None, tier: str | None, limit: int) -> list[Memory]:
    words = " ".join(list(dict.fromkeys(_words(query)))[:_MOST_QUERY_WORDS])
    if not words:
        return []
    return _select(tx, "search_memories", reader, words=words, namespace=namespace, tier=tier, limit=limit)


def save(tx: Tx, memory: Memory) -> None:
    encoded = {"tags": json.dumps(memory.tags), "metadata": json.dumps(memory.metadata)}
    place = _place(memory.namespace, memory.title, memory.owner, memory.project)
    tx.run("save_memory", place=place, **asdict(memory) | encoded)
    body = " ".join([memory.content, *memory.tags])
    tx.run("index_memory", id=memory.id, title=" ".join(_words(memory.title)), body=" ".join(_words(body)))


def delete(tx: Tx, ids: list[str]) -> None:
    for statement in ("unindex_memories", "delete_memory_links", "delete_memories") if ids else ():
        tx.run(statement, ids=ids)


def delete_expired(tx: Tx) -> None:
    delete(tx, [row["id"] for row in tx.rows("expired_memories", now=times.now())])


def save_link(tx: Tx, source_id: str, target_id: str, relation: str, valid_until: float | None = None) -> None:
    ends = {"source_id": source_id, "target_id": target_id}
    tx.run("save_link", relation=relation, now=times.now(), valid_until=valid_until, **ends)


def links(tx: Tx, memory_id: str, reader: Caller) -> list[Row]:
    return tx.rows("links_of_memory", id=memory_id, now=times.now(), **_readable_by(reader))
