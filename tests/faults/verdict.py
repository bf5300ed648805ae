"""Compares what the clients were told with what the receiver got and what the database has on record."""

from collections import Counter, defaultdict
from itertools import pairwise

from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.filters import Filter

SUBSCRIBERS = {"everything": ["tool_call", "tool_result"], "ordered": ["tool_call"]}


async def read_log(hooks):
    events, cursor, more = [], None, True
    while more:
        batch = await hooks.feed.read(OPERATOR, Filter(["tool_*"]), cursor, since=0, limit=1000)
        events += batch.events
        cursor, more = batch.cursor, batch.has_more
    return events


def by_label(events):
    """For each call's label, its events by type."""
    labels = {event.data["call_id"]: event.data["arguments"]["label"] for event in events if event.type == "tool_call"}
    calls = defaultdict(dict)
    for event in events:
        calls[labels.get(event.data["call_id"])][event.type] = event
    return calls


def missing_from(events, answered):
    calls = by_label(events)
    return {label for label in answered if calls[label].keys() != {"tool_call", "tool_result"}}


async def _failed(hooks, name):
    page, cursor = await hooks.deliveries.replay(OPERATOR, name, status="failed")
    while cursor:
        more, cursor = await hooks.deliveries.replay(OPERATOR, name, status="failed", cursor=cursor)
        page += more
    return {(f"/hook/{name}", each["event_id"]) for each in page}


async def judge(hooks, answered, posts, acknowledged):
    events, violations = await read_log(hooks), Counter()
    calls, positions = by_label(events), {event.id: event.seq for event in events}
    failed = set().union(*[await _failed(hooks, name) for name in SUBSCRIBERS])
    owed = {
        (f"/hook/{name}", event.id)
        for name, types in SUBSCRIBERS.items()
        for label in answered
        for event in calls[label].values()
        if event.type in types
    }
    violations["answered calls lack an event"] = len(missing_from(events, answered))
    violations["deliveries were neither acknowledged nor on record as failed"] = len(owed - acknowledged - failed)
    sent = defaultdict(set)
    for post in posts:
        sent[post.path, post.event, post.data["call_id"]].add((post.headers["webhook-id"], post.raw))
    violations["repeats had another id or body"] = sum(len(versions) > 1 for versions in sent.values())
    order = [positions[post.headers["webhook-id"]] for post in posts if post.path == "/hook/ordered"]
    violations["ordered deliveries came after a later one"] = sum(a > b for a, b in pairwise(order))
    counts = {"calls answered": len(answered), "deliveries owed": len(owed), "on record as failed": len(owed & failed)}
    return counts | {"repeats": len(posts) - len(sent)}, violations
