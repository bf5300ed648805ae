"""Spares a person what they do not need: a question that is settled, and the end of a turn that they watched."""

import secrets

from mcp_hooks._util import times
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import QUESTIONS
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import approvals, conversations, queue, shown_questions
from mcp_hooks.store.tables.deliveries import Codes, Delivery
from mcp_hooks.subscriptions.subscription import Subscription

_CODE_BYTES = 24
_LATEST_DECISIONS = 20
_HOOK_SECONDS = 1
"""An event is made at most about this long after its hook fired."""


def admit(tx: Tx, subscription: Subscription, leased: Delivery) -> bool:
    """Whether to send a leased delivery now. If not, it has been skipped, or put off until `wait_seconds` are over."""
    event, wait = leased.event, subscription.wait_seconds
    if wait is None:
        return True
    # A question is judged only after its wait, since a busy database may store its event before its agent's state.
    if event.type in QUESTIONS and times.now() < event.time + wait:
        queue.put_off(tx, leased, event.time + wait)
        return False
    if reason := _reason_to_skip(tx, subscription, event, wait):
        queue.skip(tx, leased, reason)
        return False
    if event.type in QUESTIONS and subscription.format.shows_questions:
        if subscription.approves and event.type == "approval_requested":
            leased.codes = Codes(secrets.token_urlsafe(_CODE_BYTES), secrets.token_urlsafe(_CODE_BYTES))
        shown_questions.save(tx, leased)
    return True


def is_open(tx: Tx, question: Event) -> bool:
    """Whether one of the `QUESTIONS` still waits for its answer."""
    if approval_id := question.data.get("approval_id"):
        approval = approvals.get(tx, approval_id)
        return approval is not None and approval.status == "pending" and approval.expires_at > times.now()
    row = conversations.get(tx, question.owner or "", question.data["conversation_id"])
    return row is not None and row.state == "waiting" and (row.since or 0) <= question.time


def _reason_to_skip(tx: Tx, subscription: Subscription, event: Event, wait: float) -> str | None:
    if event.type == "turn_end" and event.data.get("duration_ms", wait * 1000) < wait * 1000:
        return None if _was_answered_by(tx, subscription, event) else "the turn was shorter than wait_seconds"
    if event.type not in QUESTIONS:
        return None
    has_request = event.type == "input_needed" and "approval_id" in event.data
    if has_request and subscription.filter.wants_type("approval_requested"):
        return "its request for approval is sent instead"
    return None if is_open(tx, event) else "it was settled before it was sent"


def _was_answered_by(tx: Tx, subscription: Subscription, turn_end: Event) -> bool:
    """Whether a button let a call of this turn run. Whoever pressed it is away, and wants to hear how that went."""
    began = turn_end.time - turn_end.data["duration_ms"] / 1000 - _HOOK_SECONDS
    return any(
        each.decided_by == subscription.id
        and each.conversation_id == turn_end.data["conversation_id"]
        and (each.used_at or 0) > began
        for each in approvals.settled(tx, _LATEST_DECISIONS, None)
    )
