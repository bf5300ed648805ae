"""Approvals: asked for by a call, given only by a person, and used once."""

import json
import re
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

from mcp_hooks._util import liveness, times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.approvals.ledger import CONTEXT_IN_EVENTS, ApprovalLedger, RequestingCall
from mcp_hooks.approvals.views import View, grant_view, request_view, status_of, steps_of
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.publisher import Publisher
from mcp_hooks.events import models
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.event import Event, EventFactory
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx, storable
from mcp_hooks.store.tables import approvals, grants
from mcp_hooks.store.tables.approvals import Approval
from mcp_hooks.store.vault import Vault

_JUST_RAN_SECONDS = 600
LONGEST_GRANT_SECONDS = 86400

TAKEN_OVER = "taken over"
"""The status that a waiting call sees once a repeat of it waits in its place."""


@dataclass(frozen=True, kw_only=True)
class ApprovalSubject:
    """The call that a person is asked about."""

    caller: Caller
    tool: str
    server: str | None
    shown_arguments: dict[str, Any]
    identity: tuple[Any, ...]
    """All that makes two calls of one caller the same call. Only its keyed hash is stored."""
    cwd: str | None = None
    """The folder that the call comes from. By default, this process's."""
    kind: str | None = None
    paths: list[str] | None = None
    subagent: str | None = None
    call_id: str | None = None
    conversation_id: str | None = None
    rule: str | None = None
    reason: str | None = None
    """The rule's reason for asking."""
    grant_key: tuple[Any, ...] | None = None
    """What tells the tool and the rule from all others. None if no grant may cover the call."""
    grant_terms: dict[str, Any] | None = None
    """The same for a person: the `patterns` that a covered call must meet, and its `folder`."""
    waiter: str | None = None
    """Names this wait. Of several identical calls, only the latest one's wait may use the decision."""
    waiting_until: float | None = None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    """The id that a new request gets."""
    ttl_seconds: float | None = None
    """By default, the config's."""


class Approvals:
    """Requests for a person's approval. They live in the database, so any process can show and decide them."""

    def __init__(
        self, config: LiveConfig, database: Database, vault: Vault, factory: EventFactory, publisher: Publisher
    ) -> None:
        self._config = config
        self._database = database
        self._vault = vault
        self._factory = factory
        self._publisher = publisher
        self._ledger = ApprovalLedger(factory, publisher)

    def url(self, approval_id: str) -> str | None:
        base = self._config.current.settings.http.public_url
        return f"{base.rstrip('/')}/console/approvals/{approval_id}" if base else None

    async def request(self, subject: ApprovalSubject) -> Approval:
        """Use the approval of exactly this call or a grant, or take over its pending request, or make a request."""
        requesting, most = self._requesting_call(subject), self._config.current.settings.approvals.max_pending
        cwd = subject.cwd or self._factory.session.get("cwd")
        digest = self._vault.digest(subject.caller.name, cwd, *subject.identity)
        new, event = self._draft(subject, digest, requesting.grant_scope)

        def write(tx: Tx) -> Approval:
            self._ledger.expire_lapsed(tx)
            if existing := approvals.open_for(tx, digest):
                return self._ledger.take(tx, self._ledger.join(tx, existing, new), requesting)
            if requesting.grant_scope and grants.live(tx, requesting.grant_scope):
                return self._ledger.take(tx, approvals.add(tx, new), requesting)
            if event.data.get("truncated"):
                raise HooksError("its arguments are too large or too deep for a person to read. Make the call smaller.")
            if approvals.count_pending(tx, owner=new.owner) >= most:
                raise HooksError(
                    f"this caller has as many undecided requests as approvals.max_pending allows ({most}). "
                    "Ask the user to decide those first."
                )
            ran_at = approvals.last_used_at(tx, digest, since=new.requested_at - _JUST_RAN_SECONDS)
            added = approvals.add(tx, replace(new, ran_before_at=ran_at))
            self._publisher.publish(tx, [self._requested(subject, new.id, new.expires_at, ran_at) if ran_at else event])
            return added

        return await self._database.write(write, lock=locks.APPROVALS)

    async def follow(self, waiting: Approval, subject: ApprovalSubject) -> Approval:
        """Return the current state of a waiting call's request. If a person has approved, this uses up the approval."""

        def write(tx: Tx) -> Approval:
            self._ledger.expire_lapsed(tx)
            approval = _as_seen_by(tx, waiting)
            is_ours = approval.status != TAKEN_OVER
            return self._ledger.take(tx, approval, self._requesting_call(subject)) if is_ours else approval

        return await self._database.write(write, lock=locks.APPROVALS)

    async def abandon(self, waiting: Approval) -> Approval:
        """Close a request that its call no longer needs. Returns the request as it was before."""

        def write(tx: Tx) -> Approval:
            approval = _as_seen_by(tx, waiting)
            if approval.status in ("pending", "approved"):
                self._ledger.close(tx, approval)
            return approval

        return await self._database.write(write, lock=locks.APPROVALS)

    async def decide(
        self,
        prefix: str,
        *,
        approve: bool,
        by: str,
        reason: str | None = None,
        grant_seconds: float | None = None,
        expected_status: str | None = None,
        may_decide_own: bool = True,
    ) -> View:
        """Approve or deny a request. Denying an approval that has not been used yet withdraws it.

        `expected_status` is the status that the person saw, and the decision is refused if it has changed since.
        Without `may_decide_own`, a request of the caller named `by` is refused.
        """
        if grant_seconds is not None and not (approve and 0 < grant_seconds <= LONGEST_GRANT_SECONDS):
            raise HooksError("A grant comes with an approval, and lasts for more than no time and at most 24 hours.")
        typed = self._factory.redactor.begin(known_only=True).text(storable(reason or ""))[:1000] or None

        def write(tx: Tx) -> Approval:
            approval = _find(tx, prefix)
            if approval.owner == by and not may_decide_own:
                raise HooksError(f"The request {approval.id[:8]} is your own, so someone else must decide it.")
            status = status_of(approval)
            is_open = status == "pending" or (status == "approved" and not approve)
            if not is_open or expected_status not in (None, status):
                raise HooksError(_too_late(approval))
            if not approve:
                return self._ledger.deny(tx, approval, by, typed)
            if grant_seconds:
                return self._ledger.grant(tx, approval, by, typed, grant_seconds)
            return self._ledger.approve(tx, approval, by, typed)

        return request_view(await self._database.write(write, wait=PATIENT_SECONDS, lock=locks.APPROVALS))

    async def get(self, prefix: str) -> View:
        return request_view(await self._database.read(lambda tx: _find(tx, prefix)))

    async def pending(self) -> list[View]:
        return [request_view(approval) for approval in await self._database.read(approvals.pending)]

    async def count_pending(self) -> int:
        return await self._database.read(lambda tx: approvals.count_pending(tx, now=times.now()))

    async def recent(self, limit: int) -> list[View]:
        return [request_view(each) for each in await self._database.read(lambda tx: approvals.newest(tx, limit))]

    async def history(self, limit: int = 50, cursor: str | None = None) -> tuple[list[View], str | None]:
        """A page of the requests that are no longer pending, last settled first, and the cursor of the next page."""
        before = _parse_cursor(cursor) if cursor else None
        found = await self._database.read(lambda tx: approvals.settled(tx, limit + 1, before))
        page = found[:limit]
        following = f"{page[-1].settled_at!r}_{page[-1].id}" if len(found) > limit else None
        return [request_view(approval) for approval in page], following

    async def grants(self) -> list[View]:
        """The grants that are in force."""
        return await self._database.read(lambda tx: [grant_view(each, _find(tx, each.id)) for each in grants.live(tx)])

    async def ways_past(self, scope: str | None) -> tuple[int, int]:
        """How many grants in force, and how many unused approvals, let calls of this grant scope run."""

        def read(tx: Tx) -> tuple[int, int]:
            unused = [each for each in approvals.open_in_scope(tx, scope or "") if status_of(each) == "approved"]
            return len(grants.live(tx, scope)), len(unused)

        return await self._database.read(read) if scope else (0, 0)

    async def revoke(self, prefix: str, *, by: str) -> View:
        """End a grant now. A grant has the id of the request whose approval made it."""
        start = _typed_id(prefix)

        def write(tx: Tx) -> View:
            found = [grant for grant in grants.live(tx) if start and grant.id.startswith(start)]
            if not found:
                raise HooksError(f"No grant in force has an id that starts with '{start[:50]}'. It may have ended.")
            if len(found) > 1:
                raise HooksError(f"{len(found)} grants have an id that starts with '{start}'. Give more of it.")
            origin = self._ledger.revoke(tx, found[0], _find(tx, found[0].id), by)
            return grant_view(replace(found[0], expires_at=times.now()), origin)

        return await self._database.write(write, wait=PATIENT_SECONDS, lock=locks.APPROVALS)

    async def sweep(self) -> None:
        if await self._database.read(approvals.lapsed, needs_log=False):
            await self._database.write(self._ledger.expire_lapsed, lock=locks.APPROVALS)

    def _requesting_call(self, subject: ApprovalSubject) -> RequestingCall:
        scope = None
        if subject.grant_key and subject.conversation_id:
            scope = self._vault.digest("grant", subject.caller.name, subject.conversation_id, *subject.grant_key)
        return RequestingCall(subject.call_id, subject.conversation_id, scope)

    def _draft(self, subject: ApprovalSubject, digest: str, grant_scope: str | None) -> tuple[Approval, Event]:
        """A new request and its event. Redacting them takes time, so it is done before the write lock is taken."""
        config, factory = self._config.current, self._factory
        approval_id, now, ttl = subject.id, times.now(), subject.ttl_seconds or config.settings.approvals.ttl_seconds
        event = self._requested(subject, approval_id, now + ttl)
        redaction = factory.redactor.for_tool(subject.tool, subject.server).begin(show_lengths=True)
        for_pages = {"process": liveness.this_process(), "kind": subject.kind, "paths": event.data.get("paths")}
        for_pages["grant_terms"] = factory.redactor.begin().value(subject.grant_terms)
        approval = Approval(
            id=approval_id,
            digest=digest,
            status="pending",
            owner=subject.caller.name,
            project=subject.caller.project,
            agent_id=subject.caller.label,
            tool=event.data["tool"],
            server=subject.server,
            arguments=json.dumps(redaction.value(subject.shown_arguments)),
            session=json.dumps(factory.session_in(subject.cwd)),
            subscribers=json.dumps([subscriber.id for subscriber in config.subscribers]),
            requested_at=now,
            ttl_seconds=ttl,
            expires_at=now + ttl,
            context=json.dumps({name: event.data.get(name) for name in CONTEXT_IN_EVENTS} | for_pages),
            waiter=subject.waiter,
            waiting_until=subject.waiting_until,
            grant_scope=grant_scope,
        )
        return approval, event

    def _requested(
        self, subject: ApprovalSubject, approval_id: str, expires_at: float, ran_at: float | None = None
    ) -> Event:
        payload = models.ApprovalRequested(
            tool=subject.tool,
            server=subject.server,
            kind=subject.kind,
            paths=subject.paths,
            subagent=subject.subagent,
            tokenPrefix=f"{approval_id[:8]}...",
            approval_id=approval_id,
            arguments=subject.shown_arguments,
            expires_at=times.zulu(expires_at),
            approval_url=self.url(approval_id),
            ran_before_at=times.zulu(ran_at) if ran_at else None,
            **{name: getattr(subject, name) for name in CONTEXT_IN_EVENTS},
        )
        return self._factory.built_in(payload, subject.caller, session=self._factory.session_in(subject.cwd))


def _as_seen_by(tx: Tx, waiting: Approval) -> Approval:
    approval = approvals.get(tx, waiting.id) or replace(waiting, status="expired", digest=None)
    is_taken_over = approval.waiter != waiting.waiter and approval.status in ("pending", "approved", "denied")
    return replace(approval, status=TAKEN_OVER) if is_taken_over else approval


def _too_late(approval: Approval) -> str:
    """Says what has become of a request, and who decided it first."""
    status = status_of(approval)
    if status == "pending":
        return f"The request {approval.id[:8]} is pending, which is not what you saw. Look at it again."
    verbs = {"approved": "approved it", "covered": "allowed it by a grant", "denied": "denied it"}
    verbs["withdrawn"] = "withdrew the approval"
    acts = [f"{step['by']} {verbs[step['action']]}" for step in steps_of(approval) if step["action"] in verbs]
    who = f" First {', then '.join(acts)}." if acts else ""
    return f"The request {approval.id[:8]} is already {status}.{who}"


def _parse_cursor(cursor: str) -> tuple[float, str]:
    found = re.fullmatch(r"([0-9]{1,12}\.[0-9]{1,20})_([0-9a-f-]{36})", cursor)
    if not found:
        raise HooksError("That cursor is not one that the list of requests gave. Leave it out to see the newest.")
    return float(found[1]), found[2]


def _typed_id(prefix: str) -> str:
    return storable(prefix).strip().rstrip(".").lower()


def _find(tx: Tx, prefix: str) -> Approval:
    prefix = _typed_id(prefix)
    found = approvals.starting_with(tx, prefix) if prefix else []
    found = [approval for approval in found if status_of(approval) == "pending"] or found
    if not found:
        raise HooksError(f"No request's id starts with '{prefix[:50]}'. Is this the server's config and database?")
    if len(found) > 1:
        raise HooksError(f"{len(found)} requests have an id that starts with '{prefix}'. Give more of it.")
    return found[0]
