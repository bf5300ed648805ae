"""Requests for approval and grants, as the commands, the console and scripts see them."""

import json
from typing import Any

from mcp_hooks._util import liveness, times
from mcp_hooks.store.tables.approvals import Approval
from mcp_hooks.store.tables.grants import Grant

View = dict[str, Any]


def status_of(approval: Approval) -> str:
    """The stored status, or `expired` if the time is up and no process has noted that yet."""
    lapsed = approval.status in ("pending", "approved") and approval.expires_at <= times.now()
    return "expired" if lapsed else approval.status


def step(action: str, at: float, by: str | None = None, reason: str | None = None) -> View:
    return {"at": times.rfc3339(at), "action": action, "by": by, "reason": reason}


def steps_of(approval: Approval) -> list[View]:
    """What has happened to a request, oldest first.

    The actions are requested, repeated, approved, covered (by a grant), reopened, denied, withdrawn, used, expired
    and revoked (its grant).
    """
    steps: list[View] = json.loads(approval.steps)
    if steps:
        return steps
    # A new row has no steps yet, and a row from the first release has only its last decision.
    steps.append(step("requested", approval.requested_at, approval.owner))
    if approval.decided_by:
        action = "denied" if approval.status == "denied" else "approved"
        steps.append(step(action, approval.expires_at - approval.ttl_seconds, approval.decided_by, approval.reason))
    return steps


def request_view(approval: Approval) -> View:
    context, status, steps = json.loads(approval.context), status_of(approval), steps_of(approval)
    if status != approval.status:
        steps.append(step("expired", approval.expires_at))
    is_waited_for = status in ("pending", "approved") and (approval.waiting_until or 0) > times.now()
    return {
        "id": approval.id,
        "status": status,
        "tool": approval.tool,
        "server": approval.server,
        "arguments": json.loads(approval.arguments),
        "kind": context.get("kind"),
        "paths": context.get("paths") or [],
        "caller": approval.owner,
        "agent_id": approval.agent_id,
        "cwd": json.loads(approval.session).get("cwd"),
        "project": approval.project,
        "is_prompt": approval.is_prompt,
        "requested_at": times.rfc3339(approval.requested_at),
        "expires_at": times.rfc3339(approval.expires_at),
        "decided_by": approval.decided_by,
        "reason": approval.reason,
        "call_id": context.get("call_id"),
        "conversation_id": context.get("conversation_id"),
        "rule": context.get("rule"),
        "rule_reason": context.get("reason"),
        "steps": steps,
        "settled_at": None if status == "pending" else times.rfc3339(approval.settled_at),
        "is_waiting": is_waited_for and liveness.is_running(context.get("process")) is not False,
        "is_covered": status != "denied" and approval.is_under_anothers_grant,
        "grant_scope": approval.grant_scope,
        "grant_terms": context.get("grant_terms"),
        "is_grantable": status == "pending" and approval.grant_scope is not None,
        "ran_before_at": times.optional(approval.ran_before_at),
        "grant_id": approval.grant_id,
    }


def grant_view(grant: Grant, origin: Approval) -> View:
    request = request_view(origin)
    return {
        **{name: request[name] for name in ("id", "tool", "server", "caller", "agent_id", "conversation_id", "rule")},
        **{name: request[name] for name in ("project", "kind", "arguments", "grant_scope", "grant_terms")},
        "granted_by": grant.granted_by,
        "granted_at": times.rfc3339(grant.granted_at),
        "expires_at": times.rfc3339(grant.expires_at),
    }
