"""Knows every subscription, and matches events to them."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from mcp_hooks.destinations.receiver import Endpoint
from mcp_hooks.events.callers import OIDC_PREFIX, OPERATOR, Caller
from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import keys, log, subscriptions
from mcp_hooks.store.tables.queue import Matches
from mcp_hooks.store.tables.subscriptions import Record
from mcp_hooks.store.vault import Vault
from mcp_hooks.subscriptions.matching import Index, may_receive
from mcp_hooks.subscriptions.options import Options
from mcp_hooks.subscriptions.subscription import GONE, Subscription

_RECENT_SECONDS = 2
_NOT_ALLOWED_YET = "the operator has not allowed it yet"
_UNREADABLE = "its stored {} cannot be read; remove it and subscribe again"


class Snapshot:
    """The subscriptions at one revision of the database and one version of the config."""

    def __init__(self, revision: str, declarations: "Declarations | None", known: Iterable[Subscription]) -> None:
        self.revision = revision
        self.declarations = declarations
        self.by_id = {subscription.id: subscription for subscription in known}
        self.has_all_declared = declarations is not None and declarations.subscribers.keys() <= self.by_id.keys()
        self.has_callers = any(each.kind != "config" for each in self.by_id.values())
        """Whether any of the subscriptions is a caller's, and not the config's."""
        self.by_conversation: dict[tuple[str, str], list[Subscription]] = {}
        for each in self.by_id.values():
            if each.conversation:
                self.by_conversation.setdefault((each.owner.name, each.conversation), []).append(each)
        self._index = Index(each for each in self.by_id.values() if each.matched_here)

    def match(self, event: Event) -> Matches:
        matches = self._index.match(event)
        if event.was_spilled:  # This process may declare subscribers that the event's own process did not.
            matches.wanted_by = [
                name for name in matches.wanted_by if self.by_id[name].kind != "config" or name in event.also_for
            ]
        for each in (self.by_id[name] for name in event.also_for if name in self.by_id):
            if each.matched_here or not may_receive(each, event):
                continue
            if each.filter.wants_type(event.type) and each.filter.wants_data(event.data):
                matches.wanted_by.append(each.id)
        return matches


@dataclass(frozen=True, eq=False)
class Declarations:
    """What this process's config says about subscriptions."""

    subscribers: Mapping[str, Subscription]
    admins_by_token: Mapping[str, bool]
    """Each token's name, and whether it is an admin's."""
    has_identity_provider: bool = False
    """Whether `oidc:` owners are let in. Their roles are known only during a request, so none counts as an admin."""
    every_project: bool = False
    """Whether local callers read their events of all projects."""
    source_shares: Mapping[str, Collection[str]] = field(default_factory=dict)


class Registry:
    """Joins the stored subscriptions with the config's, and keeps the result until either changes."""

    def __init__(self, declarations: Declarations, vault: Vault) -> None:
        self.declarations = declarations
        """Replaced when the config is edited."""
        self._vault = vault
        self.snapshot = Snapshot("", None, ())
        """The newest snapshot that this process has seen."""
        self._checked_at = 0.0
        self._loaded: dict[object, Subscription] = {}

    def current(self, tx: Tx, revision: str | None = None) -> Snapshot:
        """`revision` saves a query for a caller that has just read it."""
        declarations, snapshot = self.declarations, self.snapshot
        revision = log.revision(tx) if revision is None else revision
        if snapshot.revision != revision or snapshot.declarations is not declarations:
            snapshot = self.snapshot = Snapshot(revision, declarations, self._load_all(tx, declarations))
        self._checked_at = time.monotonic()
        return snapshot

    def recent(self, tx: Tx) -> Snapshot:
        """Usually needs no query. It has all of the config's subscribers, but may lack a caller's latest change."""
        snapshot, declarations = self.snapshot, self.declarations
        is_whole = snapshot.declarations is declarations and snapshot.has_all_declared
        return snapshot if is_whole and time.monotonic() - self._checked_at < _RECENT_SECONDS else self.current(tx)

    def save(self, tx: Tx, subscription: Subscription) -> None:
        """Store a caller's subscription, with its endpoint encrypted."""
        keys.bind_key(tx, self._vault)
        subscriptions.save(tx, subscription.columns(self._vault))

    def ended(self, tx: Tx, subscription_id: str) -> tuple[Subscription, Record] | None:
        """A subscription that has ended, for showing its deliveries. No snapshot has it."""
        record = subscriptions.get_ended(tx, subscription_id)
        if record is None:
            return None
        return replace(self._stored(record, self.declarations), held="it has ended", paused=None), record

    def stale_declarations(self, tx: Tx) -> list[tuple[Subscription, Record | None]]:
        """The config's subscribers whose rows are missing or out of date."""
        stale = []
        for declared in self.declarations.subscribers.values():
            record, columns = subscriptions.get(tx, declared.id), declared.columns(self._vault)
            # A held entry is only partly known, so it does not replace what a fuller start stored.
            if record is None or (not declared.held and any(getattr(record, k) != v for k, v in columns.items())):
                stale.append((declared, record))
        return stale

    def save_declarations(self, tx: Tx) -> list[str]:
        """Bring the rows of the config's subscribers up to date. Returns the ids whose endpoint was corrected."""
        corrected, key_id = [], self._vault.key_id
        for declared, record in self.stale_declarations(tx):
            columns = declared.columns(self._vault)
            subscriptions.save(tx, columns)
            # A fingerprint under another key says nothing about the endpoint.
            comparable = record and (record.fingerprint or key_id).startswith(key_id)
            if record and comparable and record.fingerprint != columns["fingerprint"]:
                corrected.append(declared.id)
                if record.paused == GONE:
                    subscriptions.set_paused(tx, declared.id, None)
        return corrected

    def _load_all(self, tx: Tx, declarations: Declarations) -> Iterable[Subscription]:
        """Rows that have not changed keep their objects, so that their filters are not built again."""
        loaded: dict[object, Subscription] = {}
        for record in subscriptions.every(tx):
            settings = record.options, record.endpoint, record.target, record.paused, record.expires_at
            key = record.id, record.subscribed_at, record.awaits_operator, settings, declarations
            loaded[key] = self._loaded.get(key) or self._load(record, declarations)
        self._loaded = loaded
        return loaded.values()

    def _load(self, record: Record, declarations: Declarations) -> Subscription:
        if record.kind == "config" and record.id in declarations.subscribers:
            return replace(declarations.subscribers[record.id], paused=record.paused)
        stored = self._stored(record, declarations)
        if not stored.matched_here:
            return replace(stored, held=_UNREADABLE.format("options"))
        if record.kind == "config":
            return replace(stored, held="only the config or `wrap` that declares it sends for it", matched_here=False)
        try:
            secret_half = self._vault.unseal(record.endpoint or "")
            if secret_half is None:
                return replace(stored, held="it was stored under another secret key, or its endpoint is damaged")
            endpoint = Endpoint.from_json(secret_half)
        except (AttributeError, KeyError, TypeError, ValueError):
            return replace(stored, held=_UNREADABLE.format("endpoint"))
        is_known = record.owner in declarations.admins_by_token or (
            declarations.has_identity_provider and record.owner.startswith(OIDC_PREFIX)
        )
        if record.has_token and not is_known:
            return replace(stored, endpoint=endpoint, held="its owner's token is not in the config")
        return replace(stored, endpoint=endpoint, held=_NOT_ALLOWED_YET if record.awaits_operator else None)

    def _stored(self, record: Record, declarations: Declarations) -> Subscription:
        """All of a subscription but its endpoint."""
        has_token, options = bool(record.has_token), _read_options(record)
        caller = Caller(
            record.owner,
            admin=has_token and declarations.admins_by_token.get(record.owner, False),
            has_token=has_token,
            project=record.project,
            every_project=bool(record.every_project) or declarations.every_project,
        ).with_sources(declarations.source_shares)
        return Subscription(
            record.id,
            record.kind,
            options or Options.model_construct(events=[]),
            record.target,
            None,
            OPERATOR if record.kind == "config" else caller,
            paused=record.paused,
            awaits_operator=bool(record.awaits_operator),
            matched_here=options is not None,
            expires_at=record.expires_at,
        )


def _read_options(record: Record) -> Options | None:
    try:
        return Options.from_stored(record.options)
    except ValueError:
        return None
