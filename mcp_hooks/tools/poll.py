"""The event log as a tool, for clients that do not speak the MCP Events extension."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from mcp_hooks._util import times
from mcp_hooks._util.globs import Steps
from mcp_hooks.events.callers import calling
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.events.filters import Filter, event_names
from mcp_hooks.events.models import POLL_TOOL, is_about_poll
from mcp_hooks.operations.access import page_size
from mcp_hooks.operations.feed import Feed
from mcp_hooks.operations.views import EventView, event_view
from mcp_hooks.store import cursors
from mcp_hooks.subscriptions.options import Match
from mcp_hooks.tools.specs import READS, ToolSpec


class Polled(TypedDict):
    """The result of `memory_events_poll`."""

    events: list[EventView]
    cursor: str
    truncated: bool
    has_more: bool


class _WithoutPolls(Filter):
    """Leaves out the events of polls, or each poll would wake the next."""

    def wants_data(self, data: Mapping[str, Any]) -> bool:
        return not is_about_poll(data) and super().wants_data(data)

    def data_steps(self, data: Mapping[str, Any]) -> Steps[bool]:
        return not is_about_poll(data) and (yield from super().data_steps(data))


def poll_tool(catalogue: Catalogue, feed: Feed) -> ToolSpec:
    async def memory_events_poll(
        events: str | list[str] = "*",
        match: Match | None = None,
        cursor: str | None = None,
        since: str | None = None,
        wait_seconds: Annotated[float, Field(ge=0, le=50)] = 0,
        limit: int | None = None,
    ) -> Polled:
        """Read events, oldest first, with no webhook; events and match as in memory_subscribe. Starts after cursor
        (from the last result), at since (RFC 3339, or 1h), or now. wait_seconds: up to 50. truncated: some expired."""
        names = event_names(events) or ["*"]
        catalogue.check(names, match or {})
        start = times.parse_since(since) if since and not cursor else None
        wanted, position = _WithoutPolls(names, match), cursors.parse(cursor)
        batch = await feed.read(calling(), wanted, position, since=start, limit=page_size(limit), wait=wait_seconds)
        views = [event_view(event) for event in batch.events]
        return {"events": views, "cursor": str(batch.cursor), "truncated": batch.truncated, "has_more": batch.has_more}

    return ToolSpec(POLL_TOOL, memory_events_poll, READS, strict=True)
