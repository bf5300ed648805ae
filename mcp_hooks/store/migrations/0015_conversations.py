"""Gives each stored conversation the project and client of its first call, and each tool one name in `calls`."""

import json
import re
import time
from contextlib import suppress

from mcp_hooks.store.engine.database import Tx, storable

_FIRST_CALLS = """
SELECT firsts.caller, firsts.conversation_id, events.project, events.data
FROM (SELECT caller, conversation_id, MIN(seq) AS seq FROM calls GROUP BY caller, conversation_id) AS firsts
JOIN events ON events.seq = firsts.seq
"""
_UPDATE = "UPDATE conversations SET project = :project, client = :client WHERE caller = :caller AND id = :id"
_CLIENTS_PREFIX = re.compile(r"mcp__.+?__(?=.)|MCP:(?=.)")
_MERGE_HOURS = """
INSERT INTO call_hours (hour, tool, calls, failures, denials, waiting)
SELECT hour, :new, calls, failures, denials, waiting FROM call_hours WHERE tool = :old
ON CONFLICT (hour, tool) DO UPDATE
SET calls = call_hours.calls + excluded.calls, failures = call_hours.failures + excluded.failures,
    denials = call_hours.denials + excluded.denials, waiting = call_hours.waiting + excluded.waiting
"""


def backfill(tx: Tx) -> None:
    tx.run_sql("UPDATE subscriptions SET changed_at = :now", now=time.time())  # Earlier changes left no trace.
    for (tool,) in tx.run_sql("SELECT DISTINCT tool FROM call_hours"):
        if prefix := _CLIENTS_PREFIX.match(tool):
            tx.run_sql(_MERGE_HOURS, old=tool, new=tool[prefix.end() :])
            tx.run_sql("DELETE FROM call_hours WHERE tool = :old", old=tool)
            tx.run_sql("UPDATE calls SET tool = :new WHERE tool = :old", old=tool, new=tool[prefix.end() :])
    for caller, conversation, project, data in tx.run_sql(_FIRST_CALLS):
        client = None
        with suppress(LookupError, TypeError, ValueError, RecursionError):  # A damaged row must not stop the upgrade.
            client = storable(str(json.loads(data)["agent_id"]))
        tx.run_sql(_UPDATE, project=project, client=client, caller=caller, id=conversation)
