"""The event log."""

from starlette.requests import Request

from mcp_hooks._util import times
from mcp_hooks.console.handlers import PAGE_SIZE, Action, Page, View, zone_of
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.filters import event_names
from mcp_hooks.operations.bundle import Operations


async def events(operations: Operations, request: Request) -> View:
    query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
    found, cursor = await operations.history.events(
        types=event_names(query.get("type", "")) or ["*"],
        tool=query.get("tool"),
        since=times.parse_typed_time(query["since"], "since", zone_of(request)) if "since" in query else None,
        text=query.get("q"),
        limit=PAGE_SIZE,
        cursor=query.get("cursor"),
    )
    purged = await operations.deliveries.purged_among([each["id"] for event in found for each in event["deliveries"]])
    types = list(operations.catalogue.types)
    return "events.html", {"events": found, "purged": purged, "cursor": cursor, "query": query, "types": types}


async def event(operations: Operations, request: Request) -> View:
    view = await operations.history.event(request.path_params["id"])
    deliveries = await operations.deliveries.details(OPERATOR, [delivery["id"] for delivery in view["deliveries"]])
    return "event.html", {
        "event": view,
        "deliveries": deliveries,
        "purged": {each["id"] for each in deliveries if each["is_purged"]},
    }


PAGES: dict[str, Page] = {"/events": events, "/events/{id}": event}
ACTIONS: dict[str, Action] = {}
