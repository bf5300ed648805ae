"""Gives each stored conversation the project and the client of its first call."""

import json
from contextlib import suppress

from mcp_hooks.store.engine.database import Tx, storable

_FIRST_CALLS = """
SELECT firsts.caller, firsts.conversation_id, events.project, events.data
FROM (SELECT caller, conversation_id, MIN(seq) AS seq FROM calls GROUP BY caller, conversation_id) AS firsts
JOIN events ON events.seq = firsts.seq
"""
_UPDATE = "UPDATE conversations SET project = :project, client = :client WHERE caller = :caller AND id = :id"


def backfill(tx: Tx) -> None:
    for caller, conversation, project, data in tx.run_sql(_FIRST_CALLS):
        client = None
        with suppress(LookupError, TypeError, ValueError, RecursionError):  # A damaged row must not stop the upgrade.
            client = storable(str(json.loads(data)["agent_id"]))
        tx.run_sql(_UPDATE, project=project, client=client, caller=caller, id=conversation)
