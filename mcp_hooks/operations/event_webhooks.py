"""Subscriptions made by `events/subscribe`: verified first, kept alive by refreshes, and replayed from a cursor."""

import hashlib
import json
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from mcp_hooks._util.errors import HooksError
from mcp_hooks.delivery import control
from mcp_hooks.delivery.backlogs import Backlogs
from mcp_hooks.destinations.receiver import Endpoint
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.event import Event
from mcp_hooks.events.filters import BUDGET, Filter
from mcp_hooks.events.time_slices import Pacer
from mcp_hooks.net.connections import Connections
from mcp_hooks.net.guard import host_of, parse_url
from mcp_hooks.operations import access, feed
from mcp_hooks.operations.holds import Holds
from mcp_hooks.operations.subscriptions import MAX_PER_CALLER, TooManySubscriptions
from mcp_hooks.store.cursors import Cursor
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import log, queue, subscriptions
from mcp_hooks.store.tables.subscriptions import PAUSED_BY_OPERATOR, Record
from mcp_hooks.subscriptions.options import Options
from mcp_hooks.subscriptions.registry import Registry
from mcp_hooks.subscriptions.subscription import Subscription, target_of

MAX_REPLAY = 10_000
"""The replay is queued in one transaction, so that the watermark is right from the first delivery."""
FAILURE_WINDOW_SECONDS = 60
_MOST_FAILURES = 10
_VERIFIED_SECONDS = 3600


class ChallengeFailed(HooksError):
    """The endpoint did not echo the verification challenge."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f'The endpoint was not verified ({reason}). It must answer 2xx with {{"challenge":<the one sent>}}.'
        )
        self.reason = reason


class TooManyChallenges(HooksError):
    """The caller's recent challenges to this host failed too often."""

    def __init__(self) -> None:
        super().__init__("Too many verifications of that host have failed. Try again in a minute.")


@dataclass(frozen=True)
class Granted:
    """A subscription that was made or refreshed, and the position from which it delivers."""

    id: str
    cursor: Cursor
    truncated: bool
    earlier: Record | None
    """The subscription as it was, if this is a refresh."""
    held_advice: str | None
    """While the subscription waits for the operator, what to tell the user."""


def subscription_id(caller: Caller, url: str, options: Options) -> str:
    key = [caller.name, url.strip(), options.events, options.match, options.namespace_filter, options.agent_filter]
    key += [caller.project] if caller.project else []
    return "sub_" + hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]


def _id_among(known: Mapping[str, Subscription], caller: Caller, url: str, options: Options) -> str:
    """A stored subscription that belongs to no one project keeps its id for as long as it is refreshed."""
    of_no_project = known.get(subscription_id(replace(caller, project=None), url, options))
    if of_no_project and not of_no_project.lapsed and access.may_change(caller, of_no_project):
        return of_no_project.id
    return subscription_id(caller, url, options)


class _Replay:
    """Gathers the positions of the events after a cursor. Past the limit it keeps the newest."""

    def __init__(self, subscription: Subscription, cursor: Cursor | None, since: float | None) -> None:
        self._subscription = subscription
        self._cursor = cursor
        self._since = since
        self.seqs: deque[int] = deque(maxlen=MAX_REPLAY)
        self.truncated = False

    async def catch_up(self, database: Database, pacer: Pacer) -> None:
        """Read to the end of the log, matching outside any transaction."""
        more = self._cursor is not None
        while more:
            events, self._cursor, more = await database.read(self._read)
            self._keep(await pacer.select(self._subscription.filter, events))

    def finish(self, tx: Tx) -> None:
        """Queue the replay, with what was logged since `catch_up`. Later events find the subscription themselves."""
        subscription, cost, more = self._subscription, 0.0, self._cursor is not None
        while more:
            events, self._cursor, more = self._read(tx)
            for event in events:
                cost += subscription.filter.data_cost(len(event.text))
                if cost > BUDGET:
                    queue.postpone(tx, subscription.owner.name, event.seq, [subscription.id])
                elif subscription.filter.wants_data(event.data):
                    self._keep([event])
        pruned = log.state(tx).pruned
        self.truncated |= bool(self.seqs) and self.seqs[0] <= pruned
        queue.add(tx, [(subscription.id, seq) for seq in self.seqs if seq > pruned])

    def _read(self, tx: Tx) -> tuple[list[Event], Cursor, bool]:
        start, skipped = feed.starting_point(tx, self._cursor, self._since)
        self.truncated |= skipped
        return feed.scan(tx, self._subscription.owner, Filter(self._subscription.options.events), start, MAX_REPLAY)

    def _keep(self, events: list[Event]) -> None:
        self.truncated |= len(self.seqs) + len(events) > MAX_REPLAY
        self.seqs += (event.seq for event in events)


class EventWebhooks:
    """Makes, refreshes and ends the webhook subscriptions of the MCP Events extension."""

    def __init__(
        self,
        database: Database,
        registry: Registry,
        backlogs: Backlogs,
        connections: Connections,
        pacer: Pacer,
        holds: Holds,
    ) -> None:
        self._holds = holds
        self._pacer = pacer
        self._database = database
        self._registry = registry
        self._backlogs = backlogs
        self._connections = connections
        self._verified_until: dict[tuple[str, str], float] = {}
        self._challenges: list[tuple[str, str, float]] = []
        """The caller, host and time of each recent challenge that has not succeeded."""

    async def subscribe(
        self,
        caller: Caller,
        url: str,
        key: bytes,
        options: Options,
        *,
        cursor: Cursor | None,
        since: float | None,
        expires_at: float | None,
    ) -> Granted:
        """Creates or refreshes. The cursor counts only if there is no live subscription."""
        guard = self._connections.guard
        await guard.check(parse_url(url))
        known = await self._known()
        its_id = _id_among(known, caller, url, options)
        endpoint = Endpoint(url.strip(), [key], {"X-MCP-Subscription-Id": its_id}, loopback=guard.allow_loopback)
        wanted = Subscription(its_id, "events", options, target_of(url), endpoint, caller, expires_at=expires_at)
        was_stopped = await self._database.read(lambda tx: self._holds.was_stopped(tx, wanted))
        needs_leave = was_stopped or self._holds.leaves_unasked(wanted)
        is_new = its_id not in known or known[its_id].lapsed
        # A held subscription's endpoint is verified when the operator allows it.
        if is_new and not needs_leave and not any(_vouches_for(other, wanted) for other in known.values()):
            await self._verify(wanted, endpoint)
        replay = _Replay(wanted, cursor, since)
        if is_new:
            await self._backlogs.end(its_id, only_lapsed=True)
            await replay.catch_up(self._database, self._pacer)
        granted = await self._database.write(partial(self._save, wanted, endpoint, replay, needs_leave))
        self._backlogs.wake(its_id)
        return granted

    async def unsubscribe(self, caller: Caller, url: str, options: Options) -> bool:
        known = await self._known()
        found = known.get(_id_among(known, caller, url, options))
        if found:
            await self._backlogs.end(found.id, by=caller)
        return found is not None and not found.lapsed

    async def end_for_plugin(self, prefix: str) -> None:
        """End the subscriptions to a removed plugin's events. Those with unsent deliveries are left to expire."""
        known = await self._known()
        for record in await self._database.read(subscriptions.every):
            subscription, unsent = known.get(record.id), record.pending_count + record.dlq_count
            if (
                subscription
                and record.kind == "events"
                and any(name.startswith(f"{prefix}.") for name in subscription.options.events)
                and not unsent
            ):
                await self._backlogs.end(record.id)
                await control.terminated(self._connections, subscription, control.TYPE_GONE)

    async def _known(self) -> dict[str, Subscription]:
        return (await self._database.read(self._registry.current)).by_id

    async def _verify(self, wanted: Subscription, endpoint: Endpoint) -> None:
        now, pair = time.monotonic(), (wanted.owner.name, endpoint.url)
        self._verified_until = {known: until for known, until in self._verified_until.items() if until > now}
        if pair in self._verified_until:
            return
        this = wanted.owner.name, host_of(endpoint.parsed), now
        self._challenges = [each for each in self._challenges if each[2] > now - FAILURE_WINDOW_SECONDS]
        if sum(each[:2] == this[:2] for each in self._challenges) >= _MOST_FAILURES:
            raise TooManyChallenges
        self._challenges.append(this)
        if reason := await control.challenge(self._connections, wanted):
            raise ChallengeFailed(reason)
        self._challenges = [each for each in self._challenges if each is not this]
        self._verified_until[pair] = now + _VERIFIED_SECONDS

    def _save(self, wanted: Subscription, endpoint: Endpoint, replay: _Replay, needs_leave: bool, tx: Tx) -> Granted:
        earlier, live = subscriptions.get(tx, wanted.id), self._registry.current(tx).by_id.get(wanted.id)
        if live and live.endpoint:
            same_key = live.endpoint.keys[0] == endpoint.keys[0]
            wanted = replace(wanted, endpoint=live.endpoint if same_key else live.endpoint.rotated(endpoint.keys[0]))
        if earlier is None and subscriptions.count_owned(tx, wanted.owner) >= MAX_PER_CALLER:
            raise TooManySubscriptions
        self._registry.save(tx, wanted)
        if earlier is None:
            replay.finish(tx)
            if needs_leave or self._holds.was_stopped(tx, wanted):
                self._holds.hold(tx, wanted)
        elif earlier.paused not in (None, PAUSED_BY_OPERATOR):
            subscriptions.set_paused(tx, wanted.id, None)
        advice = self._holds.advice(wanted) if self._registry.current(tx).by_id[wanted.id].awaits_operator else None
        return Granted(wanted.id, queue.watermark(tx, wanted.id), replay.truncated, earlier, advice)


def _vouches_for(other: Subscription, wanted: Subscription) -> bool:
    """A live subscription that is not held has had its URL verified for its owner."""
    same_url = other.endpoint and wanted.endpoint and other.endpoint.url == wanted.endpoint.url
    is_verified = other.kind == "events" and not other.lapsed and not other.awaits_operator
    return bool(is_verified and other.owner.name == wanted.owner.name and same_url)
