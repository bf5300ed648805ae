"""Subscribes through the MCP Events extension."""

from mcp_hooks.events.callers import Caller
from mcp_hooks.signatures import STANDARD
from mcp_hooks.subscriptions.options import Options
from tests.support.project import SECRET


def subscribe(hooks, receiver, cursor=None, expires_at=None):
    options = {"cursor": cursor, "since": None, "expires_at": expires_at}
    return hooks.event_webhooks.subscribe(
        Caller("ann"), receiver.url, STANDARD.key(SECRET), Options(events="test.tick"), **options
    )


def occurrences(receiver):
    return [each for each in receiver.posts if "eventId" in each.body]
