"""Deliveries and dead letters, and the buttons that redeliver and purge them."""

import re
from functools import partial
from typing import Any

from starlette.requests import Request

from mcp_hooks._util.errors import HooksError
from mcp_hooks.console.areas.subscriptions import find_subscription
from mcp_hooks.console.handlers import PAGE_SIZE, Action, Done, Fields, Page, View
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.summary import counted
from mcp_hooks.operations.bundle import Operations
from mcp_hooks.operations.views import SubscriptionView, troubled_first


def _id_in(fields: Fields) -> int:
    if not re.fullmatch("[0-9]{1,18}", fields["id"]):
        raise HooksError("There is no such delivery.")
    return int(fields["id"])


async def delivery(operations: Operations, request: Request) -> View:
    found = await operations.deliveries.details(OPERATOR, [_id_in(request.path_params)])
    if not found:
        raise HooksError("There is no such delivery. It may be past delivery.retention_days.")
    return "delivery.html", {
        "delivery": found[0],
        "subscription": await find_subscription(operations, found[0]["subscription_id"]),
    }


async def dead_letters(operations: Operations, request: Request) -> View:
    chosen, cursor = request.query_params.get("subscription") or None, request.query_params.get("cursor")
    search = request.query_params.get("q", "").strip()
    letters, next_cursor = await (
        operations.deliveries.search_dead_letters(search, chosen, limit=PAGE_SIZE, cursor=cursor)
        if search
        else _page_or_last(operations, chosen, cursor)
    )
    views = troubled_first(await _subscriptions(operations, chosen))
    return "dlq.html", {
        "search": search,
        "letters": letters,
        "cursor": next_cursor,
        "chosen": chosen,
        "affected": [view for view in views if view["dlq_count"]],
        "on_the_way": [view for view in views if view["pending_count"]],
    }


async def _page_or_last(operations: Operations, chosen: str | None, cursor: str | None) -> tuple[list[Any], str | None]:
    """A later page may have been emptied by its own buttons."""
    page = partial(operations.deliveries.dead_letters, OPERATOR, chosen, limit=PAGE_SIZE)
    letters, next_cursor = await page(cursor=cursor)
    if letters or not cursor:
        return letters, next_cursor
    return await page(cursor=await operations.deliveries.last_dead_letters_cursor(OPERATOR, chosen, limit=PAGE_SIZE))


async def ask_to_redeliver(operations: Operations, request: Request) -> View:
    chosen = request.query_params.get("subscription") or None
    included, left_out = await _plan_redelivery(operations, chosen)
    return "redeliver.html", {"chosen": chosen, "included": included, "left_out": left_out}


async def ask_to_purge(operations: Operations, request: Request) -> View:
    chosen = request.query_params.get("subscription") or None
    affected = [view for view in await _subscriptions(operations, chosen) if view["dlq_count"]]
    return "purge.html", {"chosen": chosen, "affected": affected}


async def redeliver_one(operations: Operations, fields: Fields, who: str) -> Done:
    if "csrf" not in fields:
        return _queued(await operations.deliveries.redeliver(OPERATOR, ids=[_id_in(fields)]), [])
    subscription_id = await operations.deliveries.redeliver_as_seen(
        OPERATOR, _id_in(fields), str(fields.get("attempts"))
    )
    return _queued(1, await _subscriptions(operations, subscription_id))


async def redeliver_many(operations: Operations, fields: Fields, who: str) -> Done:
    chosen = await _chosen(operations, fields)
    if "csrf" not in fields:
        return _queued(await operations.deliveries.redeliver(OPERATOR, chosen), [])
    included, left_out = await _plan_redelivery(operations, chosen)
    count = sum([await operations.deliveries.redeliver(OPERATOR, view["id"]) for view in included])
    return _queued(count, included, len(left_out))


async def purge_one(operations: Operations, fields: Fields, who: str) -> Done:
    if not await operations.deliveries.purge(OPERATOR, ids=[_id_in(fields)]):
        raise HooksError("This delivery is not a dead letter, so nothing was purged.")
    return _purged(1)


async def purge_many(operations: Operations, fields: Fields, who: str) -> Done:
    return _purged(await operations.deliveries.purge(OPERATOR, await _chosen(operations, fields)))


async def _chosen(operations: Operations, fields: Fields) -> str | None:
    """The id of the subscription that an action on many dead letters names, or None for all."""
    # Ignoring a misspelt field would act on the dead letters of every subscription.
    if unknown := fields.keys() - {"subscription", "csrf", "once", "next"}:
        raise HooksError(f"Unknown field '{min(unknown)}'. Give `subscription`, or nothing for all.")
    chosen: str | None = fields.get("subscription") or None
    await _subscriptions(operations, chosen)
    return chosen


async def _subscriptions(operations: Operations, chosen: str | None) -> list[SubscriptionView]:
    views = [view for view in await operations.subscriptions.list(OPERATOR) if chosen in (None, view["id"])]
    if chosen and not views:
        raise HooksError("There is no such subscription.")
    return views


async def _plan_redelivery(
    operations: Operations, chosen: str | None
) -> tuple[list[SubscriptionView], list[tuple[SubscriptionView, str]]]:
    """The subscriptions to redeliver to, and those that are left out, each with the end of its Retry-After."""
    views = troubled_first(await _subscriptions(operations, chosen))
    views = [view for view in views if view["dlq_count"] or (chosen and view["pending_count"])]
    busy_until = await operations.deliveries.retry_afters([view["id"] for view in views])
    included = [view for view in views if view["id"] not in busy_until]
    return included, [(view, busy_until[view["id"]]) for view in views if view["id"] in busy_until]


def _queued(count: int, subscriptions: list[SubscriptionView], left_out: int = 0) -> Done:
    sentences = [f"Queued {counted(count, 'delivery', 'deliveries')}."]
    stopped = [view for view in subscriptions if view["status_reason"]]
    if stopped:
        # The notice travels in a cookie, which has room for only so much.
        first = stopped[0]
        sentences.append(
            f"Nothing will be sent to {first['id'][:100]} while it is {first['status']}: {first['status_reason']}."
        )
    if stopped[1:]:
        sentences.append(f"The same goes for {counted(len(stopped) - 1, 'other subscription')}.")
    if left_out:
        sentences.append(f"Left out {counted(left_out, 'receiver')} that asked for time with Retry-After.")
    return Done(("warn" if stopped or left_out else "good", " ".join(sentences)), {"queued": count})


def _purged(count: int) -> Done:
    return Done(("good", f"Purged {counted(count, 'dead letter')}."), {"purged": count})


PAGES: dict[str, Page] = {
    "/deliveries/{id}": delivery,
    "/dlq": dead_letters,
    "/dlq/redeliver": ask_to_redeliver,
    "/dlq/purge": ask_to_purge,
}
ACTIONS: dict[str, Action] = {
    "/deliveries/{id}/redeliver": redeliver_one,
    "/deliveries/{id}/purge": purge_one,
    "/dlq/redeliver": redeliver_many,
    "/dlq/purge": purge_many,
}
