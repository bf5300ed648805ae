"""What a write may need to itself. SQLite has one writer at a time anyway, so only PostgreSQL takes these locks."""

from typing import NamedTuple


class Lock(NamedTuple):
    """Held until the transaction ends. Holders of a shared lock wait only for someone who wants it alone."""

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
"""For a migration. Every write but an event's arrival shares this lock."""


def of_limit(counter: str) -> Lock:
    return Lock(f"limit {counter}")


def of_conversation(caller: str, conversation: str) -> Lock:
    return Lock(f"conversation {caller}\n{conversation}")
