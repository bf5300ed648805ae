"""Writes events to the log together with their deliveries."""

from collections.abc import Callable, Sequence
from functools import partial

from mcp_hooks.eventlog.settings import CurrentSettings
from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import arrivals, log, queue
from mcp_hooks.subscriptions.registry import Registry

AfterCommit = Callable[[Sequence[Event], set[str]], None]
"""A callback that takes the committed events, and the ids of the subscriptions that have new deliveries."""


class Publisher:
    """Matches events to subscriptions inside a transaction, so that an event is never logged without its deliveries."""

    def __init__(self, registry: Registry, settings: CurrentSettings, after_commit: AfterCommit) -> None:
        self._registry = registry
        self._settings = settings
        self._after_commit = after_commit

    def publish(self, tx: Tx, events: Sequence[Event]) -> None:
        """Log events and queue their deliveries, as part of whatever else the transaction does."""
        if not (events and self._settings().enabled):
            return
        if tx.engine == "sqlite":
            snapshot = self._registry.current(tx, revision=log.append(tx, events))
            matches = [snapshot.match(event) for event in events]
            queue.add_matches(tx, events, matches)
        else:
            # If the snapshot is stale, the database matches callers' subscriptions again, but not those of a config.
            names_other_config = any(event.also_for for event in events)
            snapshot = self._registry.current(tx) if names_other_config else self._registry.recent(tx)
            matches = [snapshot.match(event) for event in events]
            arrivals.add(tx, events, matches, snapshot.revision)
        queued_for = {subscription_id for matched in matches for subscription_id in matched.wanted_by}
        tx.after_commit.append(partial(self._after_commit, events, queued_for))
