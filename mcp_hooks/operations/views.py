"""What operations return: JSON that holds no secret."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from mcp_hooks._util import times
from mcp_hooks.delivery import breaker
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.event import Event
from mcp_hooks.store.tables.breakers import Breaker
from mcp_hooks.store.tables.deliveries import Delivery
from mcp_hooks.store.tables.subscriptions import Record
from mcp_hooks.subscriptions.subscription import Subscription

DeliveryStatus = Literal["pending", "ack", "failed"]


class SubscriptionView(TypedDict):
    """A subscription's settings, counters and health, as the tools, the CLI and the console show them."""

    id: str
    url: str | None
    events: str
    event_types: list[str]
    namespace_filter: str | None
    agent_filter: str | None
    match: dict[str, Any]
    created_by: str
    created_at: str
    project: str | None
    format: str
    require_ack: bool
    ordered: bool
    status: Literal["active", "paused", "held", "ended"]
    status_reason: str | None
    awaits_operator: bool
    is_undeclared: bool
    backoff: str | None
    dispatch_count: int
    failure_count: int
    pending_count: int
    dlq_count: int
    overflow_count: int
    last_success_at: str | None
    failing_since: str | None
    last_error: str | None
    note: NotRequired[str]
    secret: NotRequired[str]


class DeliveryView(TypedDict):
    """One event's delivery to one subscription, with its payload and status."""

    id: int
    subscription_id: str
    correlation_id: str
    event_id: str
    event_type: str
    payload: str
    delivered_at: str
    delivery_status: DeliveryStatus | Literal["skipped"]
    retry_count: int
    last_error: str | None
    first_failed_at: str | None
    last_failed_at: str | None


class EventView(TypedDict):
    """One event from the log."""

    id: str
    timestamp: str
    event: str
    data: dict[str, Any]


def delivery_status(stored: str) -> DeliveryStatus | Literal["skipped"]:
    match stored:
        case "pending" | "ack" | "skipped":
            return stored
    return "failed"


def subscription_view(
    subscription: Subscription, record: Record, state: Breaker, viewer: Caller, *, masked: bool
) -> SubscriptionView:
    """Describe a subscription to a viewer.

    With `masked`, every URL is cut to its scheme and host. Otherwise viewers see their own URLs in full, and no others.
    """
    options, own = subscription.options, subscription.owner.name == viewer.name and subscription.endpoint
    is_paused = subscription.paused and not subscription.awaits_operator
    return {
        "id": subscription.id,
        "url": subscription.target if masked else own.url or None if own else None,
        "events": ",".join(options.events),
        "event_types": options.events,
        "namespace_filter": options.namespace_filter,
        "agent_filter": options.agent_filter,
        "match": options.match,
        "created_by": subscription.owner.name or "config",
        "created_at": times.rfc3339(record.subscribed_at),
        "project": "every project" if record.every_project else record.project,
        "format": subscription.format_name,
        "require_ack": subscription.require_ack,
        "ordered": options.ordered,
        "status": "ended" if record.ended_at else "paused" if is_paused else "held" if subscription.held else "active",
        "status_reason": subscription.paused if is_paused else subscription.held,
        "awaits_operator": subscription.awaits_operator,
        "is_undeclared": subscription.kind == "config" and not subscription.matched_here,
        "backoff": breaker.explain(subscription, state),
        "dispatch_count": record.dispatch_count,
        "failure_count": record.failure_count,
        "pending_count": record.pending_count,
        "dlq_count": record.dlq_count,
        "overflow_count": record.overflow_count,
        "last_success_at": times.optional(record.last_success_at),
        "failing_since": times.optional(record.failing_since),
        "last_error": record.last_error,
    }


def health(view: SubscriptionView) -> str:
    """Return the status to show to people, who take `active` to mean that the receiver answers."""
    if view["status"] != "active":
        return view["status"]
    if view["failing_since"]:
        return "failing"
    return "active" if view["last_success_at"] or view["format"] == "conversation" else "untested"


def troubled_first(views: list[SubscriptionView]) -> list[SubscriptionView]:
    """Order subscriptions by how much they need a person, and then by name."""

    def rank(view: SubscriptionView) -> tuple[bool, bool, bool, str]:
        state = health(view)
        return state in ("active", "untested"), not view["dlq_count"], state == "active", view["id"].casefold()

    return sorted(views, key=rank)


def delivery_view(subscription: Subscription, delivery: Delivery) -> DeliveryView:
    return {
        "id": delivery.id,
        "subscription_id": delivery.subscription_id,
        "correlation_id": subscription.format.message_id(delivery),
        "event_id": delivery.event.id,
        "event_type": delivery.event.type,
        "payload": subscription.format.body(delivery),
        "delivered_at": times.rfc3339(delivery.event.time),
        "delivery_status": delivery_status(delivery.status),
        "retry_count": delivery.attempts,
        "last_error": delivery.last_error,
        "first_failed_at": times.optional(delivery.first_failed_at),
        "last_failed_at": times.optional(delivery.last_failed_at),
    }


def event_view(event: Event) -> EventView:
    return {"id": event.id, "timestamp": event.timestamp, "event": event.type, "data": event.data}
