"""Reading the record of deliveries, and sending them again."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import to_json
from mcp_hooks.delivery.backlogs import Backlogs
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.search_text import SearchText
from mcp_hooks.operations import access
from mcp_hooks.operations.views import DeliveryStatus, DeliveryView, delivery_view
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.tables import deliveries, log, queue, subscriptions
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.subscriptions.registry import Registry
from mcp_hooks.subscriptions.subscription import Subscription

Page = tuple[list[DeliveryView], str | None]
"""The items, and the cursor of the next page if there is one."""
Progress = Callable[[int], object]
"""Told how many more deliveries are done."""
Change = Callable[[Tx, str, list[int]], int]

_SEARCH_SECONDS = 2
_STORED_AS = {
    None: deliveries.STATUSES,
    "pending": ("pending",),
    "ack": ("ack",),
    "failed": ("dead", "failed", "purged"),
}


class Deliveries:
    """The deliveries of the subscriptions that a caller may see: replay, dead letters and redelivery."""

    def __init__(self, database: Database, registry: Registry, backlogs: Backlogs) -> None:
        self._database = database
        self._registry = registry
        self._backlogs = backlogs

    async def replay(
        self,
        caller: Caller,
        subscription_id: str,
        *,
        since: str | None = None,
        status: DeliveryStatus | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        newest_first: bool = False,
    ) -> Page:
        size, position = access.page_size(limit), access.position(cursor)
        find = partial(
            deliveries.positions,
            after=0 if newest_first else position or 0,
            before=position if newest_first else None,
            since=times.parse_since(since) if since else None,
            newest_first=newest_first,
            reader=caller,
        )

        def read(tx: Tx) -> Page:
            found = find(tx, subscription_id, _STORED_AS[status], size + 1)
            views = self._views(tx, caller, [delivery_id for _, delivery_id in found[:size]])
            return views[:: -1 if newest_first else 1], str(found[size - 1][0]) if views and found[size:] else None

        return await self._database.read(read)

    async def dead_letters(
        self, caller: Caller, subscription_id: str | None = None, *, limit: int | None = None, cursor: str | None = None
    ) -> Page:
        size, after = access.page_size(limit), access.position(cursor) or 0

        def read(tx: Tx) -> Page:
            ids = deliveries.dead_letter_ids(tx, self._chosen(tx, caller, subscription_id), after, size + 1, caller)
            return self._views(tx, caller, ids[:size]), str(ids[size - 1]) if ids[size:] else None

        return await self._database.read(read)

    async def search_dead_letters(
        self, text: str, subscription_id: str | None, *, limit: int, cursor: str | None
    ) -> tuple[list[dict[str, Any]], str | None]:
        """The operator's dead letters that have the text, each with its `match`. A long search stops with a cursor."""
        search, give_up_at = SearchText(text), time.monotonic() + _SEARCH_SECONDS

        def read(tx: Tx) -> tuple[list[dict[str, Any]], str | None]:
            chosen, after = self._chosen(tx, OPERATOR, subscription_id), access.position(cursor) or 0
            found: list[dict[str, Any]] = []
            while ids := deliveries.dead_letter_ids(tx, chosen, after, queue.BATCH, OPERATOR):
                for subscription, each in self._readable(tx, OPERATOR, ids):
                    about = {"event": each.event.type, "subscription": subscription.id, "last_error": each.last_error}
                    if search.is_in(each.event.text) or search.is_in(to_json([*about.values(), each.event.id])):
                        if len(found) == limit:
                            return found, str(found[-1]["id"])
                        found.append({**delivery_view(subscription, each), "match": search.excerpt(each.event.data)})
                after = ids[-1]
                if time.monotonic() > give_up_at:
                    return found, str(after)
            return found, None

        return await self._database.read(read)

    async def purged_among(self, ids: list[int]) -> set[int]:
        return await self._database.read(lambda tx: deliveries.purged_among(tx, ids))

    async def last_dead_letters_cursor(self, caller: Caller, subscription_id: str | None, *, limit: int) -> str | None:
        """The cursor of the page that holds the newest `limit` dead letters, or None if that is the first page."""

        def read(tx: Tx) -> str | None:
            before = deliveries.newest_dead_letter_id(tx, self._chosen(tx, caller, subscription_id), skipped=limit)
            return None if before is None else str(before)

        return await self._database.read(read)

    async def retry_afters(self, subscription_ids: list[str]) -> dict[str, str]:
        """For each of these subscriptions whose receiver's Retry-After has not ended, the time when it ends."""
        ends = await self._database.read(lambda tx: deliveries.retry_afters(tx, subscription_ids, times.now()))
        return {subscription_id: times.rfc3339(end) for subscription_id, end in ends.items()}

    async def counts(self, caller: Caller, subscription_id: str | None = None) -> tuple[int, int]:
        """How many deliveries wait to be sent, and how many are dead letters. A conversation fetches its own."""

        def read(tx: Tx) -> tuple[int, int]:
            chosen = set(self._chosen(tx, caller, subscription_id))
            records = [record for record in subscriptions.every(tx) if record.id in chosen]
            waiting = sum(record.pending_count for record in records if record.kind != "conversation")
            return waiting, sum(record.dlq_count for record in records)

        return await self._database.read(read)

    async def details(self, caller: Caller, ids: list[int]) -> list[dict[str, Any]]:
        """Deliveries with every attempt."""

        def read(tx: Tx) -> list[dict[str, Any]]:
            return [
                {
                    **delivery_view(subscription, delivery),
                    "sends_to": subscription.target,
                    "in_dlq": delivery.status == "dead",
                    "is_purged": delivery.status == "purged",
                    "body_note": subscription.format.body_note,
                    "settings_changed_at": times.optional(_changed_at(tx, subscription)),
                    "next_attempt_at": times.optional(delivery.due_at if delivery.status == "pending" else None),
                    "attempts": [
                        {
                            "started_at": times.optional(attempt["started_at"]),
                            "duration_ms": round(attempt["seconds"] * 1000),
                            "http_status": attempt["http_status"],
                            "error": attempt["error"],
                        }
                        for attempt in deliveries.attempts(tx, delivery.id)
                    ],
                }
                for subscription, delivery in self._readable(tx, caller, ids)
            ]

        return await self._database.read(read)

    async def redeliver(
        self,
        caller: Caller,
        subscription_id: str | None = None,
        *,
        ids: Sequence[int] | None = None,
        since: str | None = None,
        progress: Progress = int,
    ) -> int:
        """Send again these ids, or everything since a time, or else the DLQ and what waits. Returns how many."""
        chosen = await self._database.read(lambda tx: self._chosen(tx, caller, subscription_id))
        if ids is not None:
            queued = await self._change_ids(caller, chosen, ids, queue.requeue)
        else:
            start = times.parse_since(since) if since else None
            statuses = ("ack", "dead", "failed", "purged") if since else ("dead",)
            queued = 0
            for each in chosen:
                queued += await self._backlogs.make_due(each)
                queued += await self._change_all(caller, each, statuses, start, queue.requeue, progress)
        self._backlogs.wake(*chosen)
        return queued

    async def redeliver_as_seen(self, caller: Caller, delivery_id: int, seen_attempts: str) -> str:
        """Send a delivery again for someone whose view of it may be stale. Returns its subscription's id.

        It is refused if it is queued, or has been delivered since it had `seen_attempts` attempts.
        """

        def write(tx: Tx) -> str:
            found = self._readable(tx, caller, [min(delivery_id, 2**62)])
            if not found:
                raise HooksError("There is no such delivery. It may be past delivery.retention_days.")
            [(_, delivery)] = found
            if not self._chosen(tx, caller, delivery.subscription_id):
                raise HooksError(f"Delivery #{delivery.id} cannot be sent, because its subscription has ended.")
            if delivery.status == "ack" and str(delivery.attempts) != seen_attempts:
                raise HooksError(f"Delivery #{delivery.id} was already delivered, so it was not sent again.")
            if not queue.requeue(tx, delivery.subscription_id, [delivery.id]):
                raise HooksError(f"Delivery #{delivery.id} is already queued.")
            return delivery.subscription_id

        subscription_id = await self._database.write(write, wait=PATIENT_SECONDS)
        self._backlogs.wake(subscription_id)
        return subscription_id

    async def purge(
        self,
        caller: Caller,
        subscription_id: str | None = None,
        *,
        ids: Sequence[int] | None = None,
        progress: Progress = int,
    ) -> int:
        chosen = await self._database.read(lambda tx: self._chosen(tx, caller, subscription_id))
        if ids is not None:
            return await self._change_ids(caller, chosen, ids, deliveries.purge)
        return sum(
            [await self._change_all(caller, each, ("dead",), None, deliveries.purge, progress) for each in chosen]
        )

    async def _change_ids(self, caller: Caller, subscription_ids: list[str], ids: Sequence[int], change: Change) -> int:
        def write(tx: Tx) -> int:
            groups = defaultdict(list)
            for delivery_id, owner in deliveries.owners(tx, [each for each in ids if 0 < each < 2**63], caller).items():
                groups[owner].append(delivery_id)
            return sum(change(tx, owner, group) for owner, group in groups.items() if owner in subscription_ids)

        return await self._database.write(write, wait=PATIENT_SECONDS)

    async def _change_all(
        self,
        caller: Caller,
        subscription_id: str,
        statuses: Sequence[str],
        since: float | None,
        change: Change,
        progress: Progress,
    ) -> int:
        def write(after: int, tx: Tx) -> tuple[int, int]:
            found = deliveries.positions(
                tx, subscription_id, statuses, queue.BATCH, after=after, before=end, since=since, reader=caller
            )
            reached = found[-1][0] if found else end
            return change(tx, subscription_id, [delivery_id for _, delivery_id in found]), reached

        # Bounded by the log as it is now, so that what fails again meanwhile is not taken twice.
        total, after, end = 0, 0, (await self._database.read(log.state)).head + 1
        while after < end:
            changed, after = await self._database.write(partial(write, after), wait=PATIENT_SECONDS)
            total += changed
            progress(changed)
            await asyncio.sleep(queue.BREATH_SECONDS)
        return total

    def _chosen(self, tx: Tx, caller: Caller, subscription_id: str | None) -> list[str]:
        return [each for each in access.visible(self._registry, tx, caller) if subscription_id in (None, each)]

    def _views(self, tx: Tx, caller: Caller, ids: list[int]) -> list[DeliveryView]:
        return [delivery_view(*each) for each in self._readable(tx, caller, ids)]

    def _readable(self, tx: Tx, caller: Caller, ids: list[int]) -> list[tuple[Subscription, Delivery]]:
        """Those of the deliveries that the caller may read.

        The operator also reads those of ended subscriptions, and their owner those that went to a conversation.
        """
        known, found = access.visible(self._registry, tx, caller), deliveries.by_ids(tx, ids)
        for missing in {each.subscription_id for each in found} - known.keys():
            ended = self._registry.ended(tx, missing)
            if ended and (
                caller == OPERATOR or (ended[0].kind == "conversation" and access.may_change(caller, ended[0]))
            ):
                known[missing] = ended[0]
        return [
            (known[each.subscription_id], each)
            for each in found
            if each.subscription_id in known and caller.receives(each.event.owner, each.event.project)
        ]


def _changed_at(tx: Tx, subscription: Subscription) -> float | None:
    record = subscriptions.get(tx, subscription.id) or subscriptions.get_ended(tx, subscription.id)
    return record.changed_at if record else None
