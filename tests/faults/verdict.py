"""Compares what the clients were told with what the receiver got and what the database has on record."""

from collections import Counter

from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.filters import Filter

_INDEXES = [
    "CREATE INDEX logged_by_id ON logged (event_id)",
    "CREATE INDEX logged_by_call ON logged (call_id, type)",
    "CREATE INDEX posts_by_event ON posts (event_id, subscriber, was_accepted)",
]
_IS_ACCEPTED = """EXISTS (
    SELECT 1 FROM posts WHERE (event_id, subscriber, was_accepted) = (owed.event_id, owed.subscriber, TRUE)
)"""
_IS_FAILED = "EXISTS (SELECT 1 FROM failed WHERE (subscriber, event_id) = (owed.subscriber, owed.event_id))"

# Each query finds what breaks one promise.
_VIOLATIONS = {
    "answered calls lack an event": """
        SELECT label FROM answered EXCEPT
        SELECT call.label FROM logged AS call JOIN logged AS result USING (call_id)
        WHERE call.type = 'tool_call' AND result.type = 'tool_result'""",
    "events were logged twice": "SELECT 1 FROM logged GROUP BY call_id, type HAVING count(*) > 1",
    "deliveries were neither acknowledged nor on record as failed": f"""
        SELECT 1 FROM owed WHERE NOT {_IS_ACCEPTED} AND NOT {_IS_FAILED}""",
    "deliveries were given up although their receiver works": f"""
        SELECT 1 FROM owed WHERE NOT is_refused AND {_IS_FAILED}""",
    "events were posted and are not owed": """
        SELECT event_id, subscriber FROM posts EXCEPT SELECT event_id, subscriber FROM owed""",
    "repeats had another id or body": """
        SELECT 1 FROM posts GROUP BY call_id, type, subscriber
        HAVING min(event_id) <> max(event_id) OR min(body_digest) <> max(body_digest)""",
}
_FIGURES = {
    "calls answered": "SELECT 1 FROM answered",
    "events logged": "SELECT 1 FROM logged",
    "deliveries owed": "SELECT 1 FROM owed",
    "of them ordered": "SELECT 1 FROM owed WHERE subscriber = 'ordered'",
    "of them always refused": "SELECT 1 FROM owed WHERE is_refused",
    "on record as failed": "SELECT 1 FROM failed",
    "posts": "SELECT 1 FROM posts",
    "deliveries acknowledged more than once": """
        SELECT 1 FROM posts WHERE was_accepted GROUP BY event_id, subscriber HAVING count(*) > 1""",
}
_ORDERED_POSTS = """
    SELECT seq, was_accepted FROM posts JOIN logged USING (event_id)
    WHERE subscriber = 'ordered' ORDER BY posts.rowid"""


async def read_database(hooks, evidence, subscribers):
    """Add the log, what it owes each subscriber, and the failed deliveries to the evidence, a page at a time."""
    cursor, has_more = None, True
    while has_more:
        batch = await hooks.feed.read(OPERATOR, Filter(["tool_call", "tool_result"]), cursor, since=0, limit=5000)
        for event in batch.events:
            _add_event(evidence, event, subscribers)
        cursor, has_more = batch.cursor, batch.has_more
    for subscriber in subscribers:
        cursor, has_more = None, True
        while has_more:
            page, cursor = await hooks.deliveries.replay(OPERATOR, subscriber.id, status="failed", cursor=cursor)
            for delivery in page:
                evidence.add("failed", subscriber.name, delivery["event_id"])
            has_more = cursor is not None


def _add_event(evidence, event, subscribers):
    text = event.data.get("arguments", {}).get("text")
    label = None if text is None else int(text)
    evidence.add("logged", event.seq, event.id, event.type, event.data["call_id"], label)
    for subscriber in subscribers:
        if subscriber.wants(event.type, label):
            evidence.add("owed", subscriber.name, event.id, subscriber.is_refused)


def judge(evidence):
    """Returns the run's figures, and how often each promise was broken."""
    for statement in _INDEXES:
        evidence.rows(statement)
    violations = Counter({name: evidence.count(query) for name, query in _VIOLATIONS.items()})
    violations.update(_late_posts(evidence))
    return {name: evidence.count(query) for name, query in _FIGURES.items()}, violations


def _late_posts(evidence):
    """Any post to the ordered subscriber after that of a later event is a violation, even one that is only a repeat."""
    late, accepted, newest = Counter(), set(), 0
    for seq, was_accepted in evidence.rows(_ORDERED_POSTS):
        if seq < newest and seq in accepted:
            late["ordered deliveries were repeated after a later one"] += 1
        elif seq < newest:
            late["ordered deliveries came after a later one"] += 1
        newest = max(newest, seq)
        if was_accepted:
            accepted.add(seq)
    return late
