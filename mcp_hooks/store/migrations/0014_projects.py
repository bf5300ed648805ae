"""Gives stored events, requests and private memories their project, which takes a look at the file system.

A migration must do the same in every later release, so it has its own SQL and its own copy of each constant.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from mcp_hooks._util.projects import project_of
from mcp_hooks.store.engine.database import Tx

_SHARED_TYPES = ("memory_", "session_", "plugin_", "server_")
_PAGE = 500

ProjectOf = Callable[[str], str]


def backfill(tx: Tx) -> None:
    cached = cache(project_of)
    _place_events(tx, "events", "seq", cached)
    if tx.engine == "postgres":
        _place_events(tx, "arrivals", "number", cached)
    for approval_id, session in tx.run_sql("SELECT id, session FROM approvals"):
        if project := _project_in(_fields(session), cached):
            tx.run_sql("UPDATE approvals SET project = :project WHERE id = :id", project=project, id=approval_id)
    _close_private_memories(tx, cached)
    _restore_format_names(tx)


def _fields(text: str) -> dict[str, Any]:
    """A damaged row must not keep the rest of the database from opening."""
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError, RecursionError):
        return {}


def _project_in(fields: dict[str, Any], project_of: ProjectOf) -> str | None:
    cwd = fields.get("cwd")
    return project_of(cwd) if isinstance(cwd, str) and cwd else None


def _place_events(tx: Tx, table: str, key: str, project_of: ProjectOf) -> None:
    batches = _keys_by_project(tx, table, key, project_of)
    if tx.engine == "sqlite":
        for project, keys in batches:
            tx.run_sql(f"UPDATE {table} SET project = :project WHERE {key} IN :keys", project=project, keys=keys)
        return
    # An UPDATE would add every row to every index again. Having the table rewritten takes half as long.
    tx.run_sql("CREATE UNLOGGED TABLE placed (key BIGINT PRIMARY KEY, project TEXT)")
    for project, keys in batches:
        tx.run_sql("INSERT INTO placed SELECT unnest(:keys::bigint[]), :project", project=project, keys=keys)
    lookup = "SELECT project FROM placed WHERE key = $1"
    tx.run_sql(f"CREATE FUNCTION placed_in(BIGINT) RETURNS TEXT LANGUAGE sql STABLE AS '{lookup}'")
    tx.run_sql(f"ALTER TABLE {table} ALTER COLUMN project TYPE TEXT USING placed_in({key})")
    tx.run_sql("DROP FUNCTION placed_in; DROP TABLE placed")


def _keys_by_project(tx: Tx, table: str, key: str, project_of: ProjectOf) -> Iterator[tuple[str, list[int]]]:
    """A page at a time, so a project comes up again and again."""
    select = f"SELECT {key}, type, data FROM {table} WHERE {key} > :after ORDER BY {key} LIMIT {_PAGE}"
    after = 0
    while page := tx.run_sql(select, after=after):
        keys = defaultdict(list)
        for position, event_type, data in page:
            is_shared = event_type.startswith(_SHARED_TYPES) and "." not in event_type
            if not is_shared and (project := _project_in(_fields(data), project_of)):
                keys[project].append(position)
        yield from keys.items()
        after = page[-1][0]


def _close_private_memories(tx: Tx, project_of: ProjectOf) -> None:
    """Keep each memory that was stored as private, and its events, to whoever stored it last."""
    events_about, calls_about = _events_by_memory(tx), _calls_by_title(tx)
    callers: set[str] | None = None
    # Of a memory that was deleted, only the events are left. The last of them has its title.
    memories = {key: ("", str(events[-1][1].get("title")), None, "{}") for key, events in events_about.items()}
    memories |= {row[0]: row[1:] for row in tx.run_sql("SELECT id, namespace, title, agent_id, metadata FROM memories")}
    for memory_id, (namespace, title, author, metadata) in memories.items():
        events = events_about[memory_id]
        seq, data = next(((seq, data) for seq, data, has_stored in reversed(events) if has_stored), (0, {}))
        owner, arguments = _call_before(calls_about[title], seq, data)
        # Format 1 did not keep the scope, so there only the call tells.
        if "private" not in (_fields(metadata).get("scope"), arguments.get("scope")):
            continue
        if owner is None:  # The author's label is all that is left. It is a caller's name if the caller had one.
            callers = callers or {name for (name,) in tx.run_sql("SELECT DISTINCT owner FROM events")} | {"local"}
            owner = author if author and author in callers else "local"
        project = _project_in(data, project_of)
        place = hashlib.sha256(json.dumps([namespace, title, owner, project]).encode()).hexdigest()
        change, whose = "SET owner = :owner, project = :project", {"owner": owner, "project": project}
        tx.run_sql(f"UPDATE memories {change}, place = :place WHERE id = :id", id=memory_id, place=place, **whose)
        if events:
            tx.run_sql(f"UPDATE events {change} WHERE seq IN :seqs", seqs=[each[0] for each in events], **whose)


def _events_by_memory(tx: Tx) -> dict[str, list[tuple[int, dict[str, Any], bool]]]:
    """For each memory, the position and data of each event that names it, and whether that event stored it."""
    found = defaultdict(list)
    types = ["memory_store", "memory_delete", "memory_promote", "memory_link_created", "memory_link_invalidated"]
    for seq, event_type, text in tx.run_sql("SELECT seq, type, data FROM events WHERE type IN :types", types=types):
        data = _fields(text)
        for field in ("memory_id", "target_id", "clone_id"):
            if isinstance(memory_id := data.get(field), str):
                found[memory_id].append((seq, data, event_type == "memory_store" or field == "clone_id"))
    for events in found.values():
        events.sort(key=lambda event: event[0])
    return found


def _calls_by_title(tx: Tx) -> dict[str, list[tuple[int, str, dict[str, Any]]]]:
    """The position, caller and data of each call of `memory_store`, newest first."""
    found = defaultdict(list)
    select = "SELECT seq, owner, data FROM events WHERE tool = 'memory_store' AND type = 'tool_call' ORDER BY seq DESC"
    for seq, owner, text in tx.run_sql(select):
        data = _fields(text)
        if isinstance(data.get("arguments"), dict):
            found[str(data["arguments"].get("title"))].append((seq, owner, data))
    return found


def _call_before(
    calls: list[tuple[int, str, dict[str, Any]]], seq: int, data: dict[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """A memory's event names no caller. The call before it in the same session does, and has the arguments."""
    for call_seq, owner, call in calls:
        if call_seq < seq and call.get("session_id") == data.get("session_id"):
            return owner, call["arguments"]
    return None, {}


def _restore_format_names(tx: Tx) -> None:
    """Format 13 kept some subscriptions' `format` under another key."""
    for subscription_id, text in tx.run_sql("SELECT id, options FROM subscriptions"):
        if "later_format" in (options := _fields(text)):
            options["format"] = options.pop("later_format")
            values = {"id": subscription_id, "options": json.dumps(options)}
            tx.run_sql("UPDATE subscriptions SET options = :options WHERE id = :id", **values)
