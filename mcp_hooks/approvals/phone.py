"""Follows the questions that are on a phone: takes the presses of their buttons, and clears those that are settled."""

import asyncio
import uuid
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

import anyio

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks._util.logs import Throttle
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.approvals.requests import Approvals
from mcp_hooks.config import LiveConfig
from mcp_hooks.delivery import notifying
from mcp_hooks.destinations import ntfy
from mcp_hooks.net.connections import Connections
from mcp_hooks.net.guard import AddressRefused
from mcp_hooks.net.network_faults import NetworkFault
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import deliveries, shown_questions, subscriptions, tickets
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.store.tables.shown_questions import ShownQuestion
from mcp_hooks.subscriptions.subscription import Subscription

_LEASE_SECONDS = 6
_LOOK_SECONDS = 0.5
_MARGIN_SECONDS = 60
_CACHE_SECONDS = 12 * 3600
"""ntfy forgets a message after this long, so there is no use in trying longer to clear it."""
_SLOWEST_RETRY_SECONDS = 15


@dataclass(frozen=True)
class _Question:
    """A shown question as it stands now."""

    row: ShownQuestion
    delivery: Delivery | None
    """None if retention has removed it."""
    is_open: bool

    @property
    def has_buttons(self) -> bool:
        return self.is_open and self.row.deny_hash is not None


class Phones:
    """Of all processes, the one that holds a subscriber's lease attends to it, and only while it shows a question."""

    def __init__(self, config: LiveConfig, database: Database, connections: Connections, approvals: Approvals) -> None:
        self._config = config
        self._database = database
        self._connections = connections
        self._approvals = approvals
        self._holder = uuid.uuid4().hex
        self._tasks = Tasks()
        self._attended: set[str] = set()
        self._throttle = Throttle()

    @property
    def is_attending(self) -> bool:
        return bool(self._attended)

    async def look(self) -> None:
        """Begin to attend to each subscriber that shows a question."""
        for each in self._config.current.subscribers:
            is_ours_to_take = each.format.shows_questions and each.endpoint and each.id not in self._attended
            if is_ours_to_take and await self._questions(each) and await self._hold(each, _LEASE_SECONDS):
                self._attended.add(each.id)
                self._tasks.start(self._attend(each))

    async def stop(self) -> None:
        await self._tasks.cancel()

    async def _attend(self, subscriber: Subscription) -> None:
        config, jobs = self._config.current, Tasks()
        reading: asyncio.Task[None] | None = None
        clearing: asyncio.Task[None] | None = None
        renewed_at = times.now()
        try:
            while config is self._config.current and (questions := await self._questions(subscriber)):
                if times.now() - renewed_at > _LEASE_SECONDS / 3:
                    if not await self._hold(subscriber, _LEASE_SECONDS):
                        break
                    renewed_at = times.now()
                asked_at = [each.row.shown_at for each in questions if each.has_buttons]
                if asked_at and subscriber.approves and (reading is None or reading.done()):
                    reading = jobs.start(self._read(subscriber, min(asked_at)))
                elif reading and not asked_at:
                    reading.cancel()
                if (settled := [each for each in questions if not each.is_open]) and (not clearing or clearing.done()):
                    clearing = jobs.start(self._clear(subscriber, settled))
                await asyncio.sleep(_LOOK_SECONDS)
        except StoreError:
            pass  # `look` begins again when the database is back.
        finally:
            await jobs.cancel()
            with suppress(StoreError), anyio.CancelScope(shield=True):
                await self._hold(subscriber, 0)
            self._attended.discard(subscriber.id)

    async def _hold(self, subscriber: Subscription, seconds: float) -> bool:
        hold = partial(tickets.hold, digest=f"phone {subscriber.id}", holder=self._holder, seconds=seconds)
        return await self._database.write(hold, lock=None)

    async def _questions(self, subscriber: Subscription) -> list[_Question]:
        def read(tx: Tx) -> list[_Question]:
            rows = shown_questions.of_subscription(tx, subscriber.id)
            sent = {each.id: each for each in deliveries.by_ids(tx, [row.delivery_id for row in rows])}
            pairs = [(row, sent.get(row.delivery_id)) for row in rows]
            return [_Question(row, each, each is not None and notifying.is_open(tx, each.event)) for row, each in pairs]

        return await self._database.read(read, needs_log=False)

    async def _read(self, subscriber: Subscription, asked_at: float) -> None:
        """Each connection replays the topic from before the question, so that no press is lost between two."""
        pause = 1.0
        while True:
            began = times.now()
            posts = ntfy.answers(self._connections, subscriber.receiver(), began - asked_at + _MARGIN_SECONDS)
            try:
                async with aclosing(posts):
                    async for text in posts:
                        await self._press(subscriber, text)
            except (NetworkFault, AddressRefused, TimeoutError, StoreError) as error:
                message = f"The buttons of {subscriber.id} cannot be read ({error or 'timeout'}). Trying again."
                self._throttle.warn("buttons_unread", subscriber.id, message)
            pause = 1 if times.now() - began > _SLOWEST_RETRY_SECONDS else min(pause * 2, ntfy.REFILL_SECONDS + 1)
            await asyncio.sleep(pause)

    async def _press(self, subscriber: Subscription, text: str) -> None:
        pressed = shown_questions.hash_of(text)
        for question in await self._questions(subscriber):
            row = question.row
            if question.delivery and pressed in (row.approve_hash, row.deny_hash):
                approval_id, approve = question.delivery.event.data["approval_id"], pressed == row.approve_hash
                try:
                    # A pause is what one does for a lost phone. The code is spent, or it would count after a resume.
                    if not await self._is_paused(subscriber):
                        await self._approvals.decide(
                            approval_id, approve=approve, by=subscriber.id, expected_status="pending"
                        )
                except StoreError:
                    raise
                except HooksError:
                    pass  # Another answer came first.
                await self._database.write(partial(shown_questions.spend_codes, delivery_id=row.delivery_id), lock=None)

    async def _is_paused(self, subscriber: Subscription) -> bool:
        record = await self._database.read(lambda tx: subscriptions.get(tx, subscriber.id), needs_log=False)
        return record is None or bool(record.paused)

    async def _clear(self, subscriber: Subscription, settled: list[_Question]) -> None:
        for question in settled:
            delivery, is_recent = question.delivery, times.now() - question.row.shown_at < _CACHE_SECONDS
            if delivery and delivery.status == "pending" and is_recent:
                continue  # It is on its way, or is about to be skipped.
            if delivery and delivery.status == "ack":
                outcome = await ntfy.clear(self._connections, subscriber.receiver(), delivery.event)
                status = outcome.http_status or 500
                if (status == 429 or status >= 500) and is_recent:
                    return await asyncio.sleep(ntfy.REFILL_SECONDS + 1)
            with suppress(StoreError):
                await self._database.write(
                    partial(shown_questions.delete, delivery_id=question.row.delivery_id), lock=None
                )
        return None
