"""On PostgreSQL, the events that are committed and have no position in the log yet.

Positions must commit in order, so writers that assigned them would have to wait for each other. Instead a writer adds
events to the table `arrivals`, in one statement and without a lock. The database function `number_arrivals` later moves
the committed ones into the log, and queues their deliveries. So an event that commits late gets a late position.

The engine calls that function before each read and each change to the queues, and soon after each arrival.
"""

from collections.abc import Sequence

from mcp_hooks._util import times
from mcp_hooks._util.json import encode_event
from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import log
from mcp_hooks.store.tables.queue import Matches


def add(tx: Tx, events: Sequence[Event], matches: Sequence[Matches], revision: str) -> None:
    """Commit events with their `matches`, which were found among the subscriptions of this revision."""
    rows = [
        {
            "id": event.id,
            "type": event.type,
            "time": event.time,
            "owner": event.owner,
            "project": event.project,
            "tool": log.indexed_tool(event),
            "data": event.text,
            "wanted_by": matched.wanted_by,
            "postponed": matched.postponed or None,
        }
        for event, matched in zip(events, matches, strict=True)
    ]
    tx.run_last(
        "insert_arrivals", rows=encode_event(rows).decode(), now=times.now(), revision=revision, format=tx.format
    )
    tx.has_arrivals = True
