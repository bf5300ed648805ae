"""Every change that a request for approval can undergo, each with its step in the history and its event."""

import json
from dataclasses import dataclass, replace
from typing import Any

from mcp_hooks._util import liveness, times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.approvals.views import step, steps_of
from mcp_hooks.eventlog.publisher import Publisher
from mcp_hooks.events import models
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.event import EventFactory
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import approvals, grants
from mcp_hooks.store.tables.approvals import Approval
from mcp_hooks.store.tables.grants import Grant

CONTEXT_IN_EVENTS = ("call_id", "conversation_id", "rule", "reason")
GRANTED = "granted"
"""The status that only the one call that used an approval sees. Everyone else sees `used`."""


@dataclass(frozen=True)
class RequestingCall:
    """The call that wants a request's decision. It may be a repeat of the call that asked."""

    call_id: str | None
    conversation_id: str | None
    grant_scope: str | None


class ApprovalLedger:
    """Changes requests and grants inside a write transaction. Each method returns the request as it then stands."""

    def __init__(self, factory: EventFactory, publisher: Publisher) -> None:
        self._factory = factory
        self._publisher = publisher

    def join(self, tx: Tx, approval: Approval, repeat: Approval) -> Approval:
        """Hand the request to a repeat of its call. An earlier call that still waits can no longer use it."""
        is_from_elsewhere = repeat.conversation_id != approval.conversation_id
        if is_from_elsewhere and approval.status != "denied" and approval.grant_id != approval.id:
            # The pages must name the agent whose call will run. Whoever read of the other must not give it a grant.
            approval = replace(approval, agent_id=repeat.agent_id, context=repeat.context, grant_scope=None)
        context = json.dumps(json.loads(approval.context) | {"process": liveness.this_process()})
        return _save(
            tx, approval, "repeated", waiter=repeat.waiter, waiting_until=repeat.waiting_until, context=context
        )

    def take(self, tx: Tx, approval: Approval, requesting: RequestingCall) -> Approval:
        """Consume a decision. Each decision applies once, so repeating the call afterwards makes a new request."""
        if approval.digest is None:
            return approval
        if approval.status == "denied":
            approvals.update(tx, replace(approval, digest=None))
            return approval
        in_force = grants.live(tx, requesting.grant_scope) if requesting.grant_scope else []
        if _is_covered(approval) and approval.grant_id not in [grant.id for grant in in_force]:
            approval = _reopen(tx, approval)  # No person has read this request, and the grant is not for this call.
        if approval.status == "pending" and in_force:
            approval = _cover(tx, approval, in_force[0])
        return self._use(tx, approval, requesting) if approval.status == "approved" else approval

    def approve(self, tx: Tx, approval: Approval, by: str, reason: str | None) -> Approval:
        return _decide(tx, approval, "approved", "approved", by, reason)

    def deny(self, tx: Tx, approval: Approval, by: str, reason: str | None) -> Approval:
        """Denying an unused approval withdraws it, together with the grant that came with it."""
        action = "withdrawn" if approval.status == "approved" else "denied"
        approval = _decide(tx, approval, "denied", action, by, reason)
        self._publish(tx, models.ApprovalDenied, approval)
        for grant in grants.live(tx, approval.grant_scope) if approval.grant_id == approval.id else []:
            if grant.id == approval.id:
                approval = self.revoke(tx, grant, approval, by)
        return approval

    def grant(self, tx: Tx, approval: Approval, by: str, reason: str | None, seconds: float) -> Approval:
        """Approve a request, and with it the open and the coming requests of the same scope."""
        if approval.grant_scope is None:
            raise HooksError(
                f"The request {approval.id[:8]} can only be approved once, not for a while: it was not one rule "
                "alone that asked for it, that rule could not judge all of the call, or another conversation has "
                "taken it over. Nothing was decided."
            )
        now = times.now()
        grant = Grant(approval.id, approval.grant_scope, by, now, now + seconds)
        grants.add(tx, grant)
        approval = self.approve(tx, replace(approval, grant_id=grant.id), by, reason)
        self._publish(tx, models.GrantCreated, approval, expires_at=times.zulu(grant.expires_at))
        for other in approvals.open_in_scope(tx, grant.scope):
            if other.status == "pending" and other.expires_at > now:
                _cover(tx, other, grant)
        return approval

    def revoke(self, tx: Tx, grant: Grant, origin: Approval, by: str) -> Approval:
        """End a grant. The requests that it covered, and whose calls have not run, need a person again."""
        grants.end(tx, grant.id)
        origin = replace(origin, steps=_with_step(origin, "revoked", by))
        approvals.set_steps(tx, origin)
        self._publish(tx, models.GrantRevoked, replace(origin, decided_by=by, reason=None))
        for other in approvals.open_in_scope(tx, grant.scope):
            if _is_covered(other) and other.grant_id == grant.id:
                _reopen(tx, other)
        return origin

    def expire_lapsed(self, tx: Tx) -> None:
        for approval in approvals.lapsed(tx):
            self.close(tx, approval)

    def close(self, tx: Tx, approval: Approval) -> None:
        if approval.status == "denied":
            approvals.update(tx, replace(approval, digest=None))
        else:
            self._publish(tx, models.ApprovalExpired, _save(tx, approval, "expired", digest=None, status="expired"))

    def _use(self, tx: Tx, approval: Approval, requesting: RequestingCall) -> Approval:
        user = {"call_id": requesting.call_id, "conversation_id": requesting.conversation_id}
        context = json.dumps(json.loads(approval.context) | user)
        used = approvals.use(tx, replace(approval, context=context, steps=_with_step(approval, "used")))
        if used is None:
            return approvals.get(tx, approval.id) or replace(approval, status="expired")
        self._publish(tx, models.ApprovalGranted, used, here=True)
        return replace(used, status=GRANTED)

    def _publish(
        self, tx: Tx, model: type[models.ApprovalOutcome], approval: Approval, *, here: bool = False, **more: Any
    ) -> None:
        """Publish an event for the subscribers of the process that requested the approval.

        The event has that process's session fields, or this process's if `here` is true. Its `cwd` is the request's.
        """
        context = {name: value for name, value in json.loads(approval.context).items() if name in CONTEXT_IN_EVENTS}
        context["reason"] = approval.reason or context.get("reason")
        payload = model(
            tool=approval.tool,
            server=approval.server,
            approval_id=approval.id,
            decided_by=approval.decided_by,
            grant_id=approval.grant_id,
            **context,
            **more,
        )
        session = json.loads(approval.session)
        event = self._factory.built_in(
            payload,
            Caller(approval.owner, approval.agent_id, project=approval.project),
            redaction=self._factory.redactor.begin(known_only=True),  # Its only free text is what a person typed.
            session=self._factory.session_in(session.get("cwd")) if here else session,
        )
        event.also_for = json.loads(approval.subscribers)
        self._publisher.publish(tx, [event])


def _is_covered(approval: Approval) -> bool:
    """Whether the request is approved only through a grant that was made for another request."""
    return approval.status == "approved" and approval.is_under_anothers_grant


def _cover(tx: Tx, approval: Approval, grant: Grant) -> Approval:
    by, expires_at = grant.granted_by, min(grant.expires_at, times.now() + approval.ttl_seconds)
    return _save(
        tx, approval, "covered", by, status="approved", decided_by=by, grant_id=grant.id, expires_at=expires_at
    )


def _reopen(tx: Tx, approval: Approval) -> Approval:
    expires_at = approval.requested_at + approval.ttl_seconds
    return _save(tx, approval, "reopened", status="pending", decided_by=None, grant_id=None, expires_at=expires_at)


def _decide(tx: Tx, approval: Approval, status: str, action: str, by: str, reason: str | None) -> Approval:
    expires_at = times.now() + approval.ttl_seconds
    return _save(tx, approval, action, by, reason, status=status, decided_by=by, reason=reason, expires_at=expires_at)


def _save(
    tx: Tx, approval: Approval, action: str, by: str | None = None, why: str | None = None, /, **changes: Any
) -> Approval:
    changed = replace(approval, steps=_with_step(approval, action, by, why), **changes)
    if changed.status == "pending":
        changed.settled_at = changed.expires_at
    elif changed.status != approval.status and (changed.status != "expired" or approval.status == "pending"):
        changed.settled_at = min(times.now(), approval.expires_at)
    return approvals.update(tx, changed)


def _with_step(approval: Approval, action: str, by: str | None = None, reason: str | None = None) -> str:
    steps = steps_of(approval)
    if action == steps[-1]["action"] == "repeated":  # A client that repeats without end must not grow the row.
        steps.pop()
    return json.dumps([*steps, step(action, times.now(), by, reason)])
