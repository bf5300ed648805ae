"""The locks that a write can take. SQLite has one writer at a time anyway, so only PostgreSQL takes them."""

from typing import NamedTuple


class Lock(NamedTuple):
    """A lock that is held until the transaction ends. Shared holders wait only for an exclusive holder."""

    name: str
    is_shared: bool = False


QUEUES = Lock("queues")
"""For changing subscriptions, or deliveries that may be another worker's."""
OWN_DELIVERIES = Lock("queues", is_shared=True)
"""For leasing, renewing and acknowledging deliveries, which all workers do side by side."""
APPROVALS = Lock("approvals")
LOGINS = Lock("logins")
MEMORIES = Lock("memories")
TOOL_DEFINITIONS = Lock("tool definitions")
WHOLE_DATABASE = Lock("whole database")
"""A migration takes this lock exclusively. Every other write, except an event's arrival, takes it shared."""


def of_limit(counter: str) -> Lock:
    return Lock(f"limit {counter}")


def of_conversation(caller: str, conversation: str) -> Lock:
    return Lock(f"conversation {caller}\n{conversation}")
