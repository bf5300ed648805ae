"""What each engine keeps in its own way, so that a copy cannot take it row by row: sequences and search indexes.

A migration that gives one engine a table, column or free-standing sequence of its own must add it here.
"""

from mcp_hooks.events.event import Event
from mcp_hooks.store.bulk.connection import BulkConnection, Progress, reporting
from mcp_hooks.store.tables import calls, log, memories, search

REBUILT = {"search_blocks", "search_grams", "memory_words", "memories.number", "memories.words", "arrivals"}
"""What is not copied: the parts that `rebuild_indexes` fills, and `arrivals`, which is first moved into the log."""

_PAGE = 32

Numbers = dict[tuple[str, str], int]
"""The last value of each sequence, by table and column."""


def arrivals(source: BulkConnection) -> int:
    """How many committed events have no position yet, as after their process was killed."""
    return source.count("arrivals") if "arrivals" in source.tables() else 0


def numbers_given_out(source: BulkConnection) -> Numbers:
    """The last number that each numbered column has had, even if that row is gone."""
    sequences = source.tx.rows("bulk_sequences")
    numbers = {(row["table_name"], row["column_name"]): row["last_value"] or 0 for row in sequences}
    head = source.identity().head
    numbers["events", "seq"] = max(head, numbers.get(("events", "seq"), 0))
    return numbers


def advance_sequences(target: BulkConnection, given_out: Numbers) -> list[str]:
    """Advance the sequences past every number used. Returns those that no column owns, which are left unset."""
    unknown = []
    for sequence in target.tx.rows("bulk_sequences"):
        column = sequence["table_name"], sequence["column_name"]
        if sequence["table_name"] is None:
            unknown.append(sequence["name"])
        elif last_value := max(given_out.get(column, 0), target.largest(*column)):
            target.tx.run("bulk_forget_sequence", name=sequence["name"])
            target.tx.run("bulk_set_sequence", name=sequence["name"], last_value=last_value)
    return unknown


def rebuild_indexes(target: BulkConnection, progress: Progress) -> None:
    """The target must have the newest schema."""
    advance = progress("Indexing memories", target.count("memories"))
    for memory_id in reporting([memory_id for (memory_id,) in target.rows("memories", ["id"])], advance):
        if memory := memories.get(target.tx, memory_id, reader=None):  # An expired memory is never searched.
            memories.save(target.tx, memory)
    _rebuild_event_search(target, progress)


def _rebuild_event_search(target: BulkConnection, progress: Progress) -> None:
    """Index the events up to the position of the copied `calls` table. The indexer continues from there."""
    tx = target.tx
    old = calls.index_positions(tx)
    advance = progress("Indexing events", log.events_between(tx, 0, old.calls))
    waiting: list[Event] = []
    read_upto = indexed_upto = 0
    while page := [event for event in log.following(tx, read_upto, _PAGE) if event.seq <= old.calls]:
        read_upto = page[-1].seq
        waiting += page
        if blocks := list(search.full_blocks(waiting)):
            search.add(tx, blocks)
            indexed_upto = blocks[-1].last_seq
            waiting = [event for event in waiting if event.seq > indexed_upto]
        advance(len(page))
    calls.move_index_positions(tx, old, calls.IndexPositions(old.calls, indexed_upto, old.head))
