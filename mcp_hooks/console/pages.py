"""What each page shows: its template, and the values for it."""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request

from mcp_hooks import times
from mcp_hooks.errors import HooksError
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.filters import event_names
from mcp_hooks.hooks import Hooks
from mcp_hooks.operations.views import DeliveryStatus, SubscriptionView

View = tuple[str, dict[str, Any]]
Page = Callable[[Hooks, Request], Awaitable[View]]

_PAGE = 50
_RANGES = {"24h": (24, 1), "7d": (168, 6), "30d": (720, 24)}
"""Hours in all, and hours to a bar."""
_STATUSES: dict[str | None, DeliveryStatus] = {"pending": "pending", "ack": "ack", "failed": "failed"}


async def badges(hooks: Hooks) -> dict[str, int]:
    waiting, dead = await hooks.deliveries.counts(OPERATOR)
    return {"waiting": waiting, "dlq": dead, "approvals": len(await hooks.approvals.pending())}


async def overview(hooks: Hooks, request: Request) -> View:
    chosen = next((name for name in _RANGES if name == request.query_params.get("range")), "24h")
    return "overview.html", {
        "ranges": _RANGES,
        "range": chosen,
        "bars": await hooks.history.activity(*_RANGES[chosen]),
        "subscriptions": await hooks.subscriptions.list(OPERATOR),
        "events": (await hooks.history.events(limit=6))[0],
        "oldest": max((await hooks.history.backlog_ages()).values(), default=0),
    }


async def subscriptions(hooks: Hooks, request: Request) -> View:
    return "subscriptions.html", {"subscriptions": await hooks.subscriptions.list(OPERATOR)}


async def subscription(hooks: Hooks, request: Request) -> View:
    view, query = await _subscription(hooks, request.path_params["id"]), request.query_params
    status = _STATUSES.get(query.get("status"))
    deliveries, cursor = await hooks.deliveries.replay(
        OPERATOR, view["id"], status=status, limit=_PAGE, cursor=query.get("cursor"), newest_first=True
    )
    values = {"subscription": view, "deliveries": deliveries, "cursor": cursor, "status": status}
    return "subscription.html", values | {"config_path": hooks.config.path}


async def events(hooks: Hooks, request: Request) -> View:
    query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
    found, cursor = await hooks.history.events(
        types=event_names(query.get("type", "")) or ["*"],
        tool=query.get("tool"),
        since=times.parse_typed_time(query["since"], "since") if "since" in query else None,
        text=query.get("q"),
        limit=_PAGE,
        cursor=query.get("cursor"),
    )
    return "events.html", {"events": found, "cursor": cursor, "query": query, "types": list(hooks.catalogue.types)}


async def event(hooks: Hooks, request: Request) -> View:
    view = await hooks.history.event(request.path_params["id"])
    deliveries = await hooks.deliveries.details(OPERATOR, [delivery["id"] for delivery in view["deliveries"]])
    return "event.html", {"event": view, "deliveries": deliveries}


async def delivery(hooks: Hooks, request: Request) -> View:
    found = await hooks.deliveries.details(OPERATOR, [min(request.path_params["id"], 2**62)])
    if not found:
        raise HooksError("There is no such delivery. It may be past delivery.retention_days.")
    return "delivery.html", {
        "delivery": found[0],
        "subscription": await _subscription(hooks, found[0]["subscription_id"]),
    }


async def dead_letters(hooks: Hooks, request: Request) -> View:
    letters, cursor = await hooks.deliveries.dead_letters(
        OPERATOR, limit=_PAGE, cursor=request.query_params.get("cursor")
    )
    affected = [view for view in await hooks.subscriptions.list(OPERATOR) if view["dlq_count"]]
    return "dlq.html", {"letters": letters, "cursor": cursor, "subscriptions": affected}


async def approvals(hooks: Hooks, request: Request) -> View:
    decided = [each for each in await hooks.approvals.recent(_PAGE) if each["status"] != "pending"]
    return "approvals.html", {"pending": await hooks.approvals.pending(), "decided": decided}


async def approval(hooks: Hooks, request: Request) -> View:
    return "approval.html", {"approval": await hooks.approvals.get(request.path_params["id"])}


async def not_found(hooks: Hooks, request: Request) -> View:
    raise HooksError("The console has no such page.")


async def _subscription(hooks: Hooks, subscription_id: str) -> SubscriptionView:
    for view in await hooks.subscriptions.list(OPERATOR):
        if view["id"] == subscription_id:
            return view
    raise HooksError("There is no such subscription. It may have been removed.")


ROUTES: dict[str, Page] = {
    "/": overview,
    "/subscriptions": subscriptions,
    "/subscriptions/{id:path}": subscription,
    "/events": events,
    "/events/{id}": event,
    "/deliveries/{id:int}": delivery,
    "/dlq": dead_letters,
    "/approvals": approvals,
    "/approvals/{id}": approval,
    "/{rest:path}": not_found,
}
