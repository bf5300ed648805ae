"""Counts that may read much of the log, and so suit only long commands."""

from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import log


def events_between(tx: Tx, after: int, upto: int | None = None) -> int:
    return int(tx.value("bulk_count_events", after=after, upto=upto))


def calls_since(tx: Tx, moment: float) -> int:
    return int(tx.value("bulk_count_events", after=log.seq_before(tx, moment), type="tool_call"))
