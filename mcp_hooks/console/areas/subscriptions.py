"""The subscriptions, and the buttons that allow, pause, resume, test and remove them."""

from functools import partial

from starlette.requests import Request

from mcp_hooks._util.errors import HooksError
from mcp_hooks.console.handlers import PAGE_SIZE, Action, Done, Fields, Page, View
from mcp_hooks.console.rendering import unsegment
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.summary import counted
from mcp_hooks.operations.bundle import Operations
from mcp_hooks.operations.views import DeliveryStatus, SubscriptionView, health, troubled_first

_STATUSES: dict[str | None, DeliveryStatus] = {"pending": "pending", "ack": "ack", "failed": "failed"}


async def subscriptions(operations: Operations, request: Request) -> View:
    search = request.query_params.get("q", "").strip()
    found = [view for view in await operations.subscriptions.list(OPERATOR) if _matches(view, search)]
    sources = [each for each in operations.publishing.sources() if search.casefold() in f"source {each['name']}"]
    for source in sources:
        source["latest"], _ = await operations.history.events(types=[f"{source['name']}.*"], limit=1)
    return "subscriptions.html", {"subscriptions": troubled_first(found), "sources": sources, "search": search}


def _matches(view: SubscriptionView, search: str) -> bool:
    text = (
        f"{view['id']} {view['url']} {view['format']} {view['events']} {health(view)} {view['created_by']} "
        f"{view['project']}"
    ).casefold()
    return all(word in text for word in search.casefold().split())


async def subscription(operations: Operations, request: Request) -> View:
    view, query = await find_subscription(operations, request.path_params["id"]), request.query_params
    status = _STATUSES.get(query.get("status"))
    deliveries, cursor = await operations.deliveries.replay(
        OPERATOR, view["id"], status=status, limit=PAGE_SIZE, cursor=query.get("cursor"), newest_first=True
    )
    purged = await operations.deliveries.purged_among([each["id"] for each in deliveries])
    return "subscription.html", {
        "subscription": view,
        "deliveries": deliveries,
        "purged": purged,
        "cursor": cursor,
        "status": status,
    }


async def find_subscription(operations: Operations, subscription_id: str) -> SubscriptionView:
    for view in await operations.subscriptions.list(OPERATOR):
        if view["id"] == unsegment(subscription_id):
            return view
    if ended := await operations.subscriptions.get_ended(unsegment(subscription_id)):
        return ended
    raise HooksError("There is no such subscription. It may have been removed.")


async def set_paused(operations: Operations, fields: Fields, who: str, *, paused: bool) -> Done:
    view = await operations.subscriptions.update(OPERATOR, unsegment(fields["id"]), paused=paused)
    if paused:
        return Done(("good", "Paused. Its events queue until you resume it."), view)
    dead = f" It has {counted(view['dlq_count'], 'dead letter')}, for Redeliver all." if view["dlq_count"] else ""
    return Done(("good", f"Resumed. What waits is sent now.{dead}"), view)


async def allow(operations: Operations, fields: Fields, who: str) -> Done:
    view = await operations.subscriptions.allow(unsegment(fields["id"]))
    return Done(("good", "Allowed. What has queued is sent first."), view)


async def ask_to_remove(operations: Operations, request: Request) -> View:
    view = await find_subscription(operations, request.query_params.get("subscription", ""))
    return "remove.html", {"subscription": view}


async def remove(operations: Operations, fields: Fields, who: str) -> Done:
    subscription_id = unsegment(fields["id"])
    if not await operations.subscriptions.remove(OPERATOR, subscription_id):
        raise HooksError("There is no such subscription. It may have been removed.")
    return Done(("good", "Removed. What it sent stays on record."), {"id": subscription_id, "removed": True})


async def test(operations: Operations, fields: Fields, who: str) -> Done:
    result = await operations.subscriptions.test(OPERATOR, unsegment(fields["id"]))
    if result["ok"]:
        return Done(("good", f"The receiver acknowledged a ping in {result['duration_ms']} ms."), result)
    return Done(("bad", f"The ping failed: {result['error']}"), result)


PAGES: dict[str, Page] = {
    "/subscriptions": subscriptions,
    "/remove-subscription": ask_to_remove,
    "/subscriptions/{id:path}": subscription,
}
ACTIONS: dict[str, Action] = {
    "/subscriptions/{id:path}/pause": partial(set_paused, paused=True),
    "/subscriptions/{id:path}/resume": partial(set_paused, paused=False),
    "/subscriptions/{id:path}/test": test,
    "/subscriptions/{id:path}/allow": allow,
    "/subscriptions/{id:path}/remove": remove,
}
