"""The eight tools by which a model manages its own webhooks. Their docstrings are what the model reads."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, ValidationError
from typing_extensions import TypedDict

from mcp_hooks._util.errors import HooksError, explain
from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.calls.private_arguments import hide_urls
from mcp_hooks.events.callers import calling, current_conversation
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.events.models import BUILT_IN
from mcp_hooks.operations.access import page_size
from mcp_hooks.operations.deliveries import Deliveries
from mcp_hooks.operations.subscriptions import Subscriptions, TestResult
from mcp_hooks.operations.views import DeliveryStatus, DeliveryView, SubscriptionView
from mcp_hooks.subscriptions.options import CallersFormatName, Options
from mcp_hooks.tools.specs import CHANGES, READS, SENDS, ToolSpec, current_ask_user

Since = Annotated[str | None, Field(description="RFC 3339, or 1h")]


# These types name, for the manual, the fields that matter most. The results have more.
class Subscribed(TypedDict):
    """The result of `memory_subscribe`."""

    id: str
    url: str | None
    events: str
    namespace_filter: str | None
    agent_filter: str | None
    created_by: str
    format: str
    require_ack: bool
    status: Literal["active", "paused", "held", "ended"]
    note: NotRequired[str]
    secret: NotRequired[str]


class Updated(TypedDict):
    """The result of `memory_subscription_update`."""

    id: str
    status: Literal["active", "paused", "held", "ended"]
    secret: NotRequired[str]


class Removed(TypedDict):
    """The result of `memory_unsubscribe`."""

    id: str
    removed: bool


class Listed(TypedDict):
    """The result of `memory_list_subscriptions`."""

    event_types: list[str]
    count: int
    subscriptions: list[SubscriptionView]


class Replayed(TypedDict):
    """The result of `memory_subscription_replay`."""

    subscription_id: str
    since: str | None
    count: int
    next_cursor: str | None
    events: list[DeliveryView]


class DeadLetters(TypedDict):
    """The result of `memory_subscription_dlq_list`."""

    subscription_id: str | None
    limit: int
    count: int
    pending_count: int
    next_cursor: str | None
    entries: list[DeliveryView]


class Queued(TypedDict):
    """The result of `memory_subscription_redeliver`."""

    queued: int
    note: NotRequired[str]


class SubscriptionTools:
    """`memory_subscribe` and its companions. Each passes its caller on to an operation, which holds the policy."""

    def __init__(self, catalogue: Catalogue, subscriptions: Subscriptions, deliveries: Deliveries) -> None:
        self._catalogue = catalogue
        self._subscriptions = subscriptions
        self._deliveries = deliveries

    def specs(self) -> list[ToolSpec]:
        events = ", ".join(name for name, model in BUILT_IN.items() if name != "ping" and not model.for_operator)
        description = (self.memory_subscribe.__doc__ or "").replace("EVENTS", events)
        others = [
            (self.memory_unsubscribe, CHANGES | {"idempotentHint": True}),
            (self.memory_list_subscriptions, READS),
            (self.memory_subscription_replay, READS),
            (self.memory_subscription_dlq_list, READS),
            (self.memory_subscription_redeliver, SENDS),
            (self.memory_subscription_update, CHANGES),
            (self.memory_subscription_test, SENDS),
        ]
        return [
            ToolSpec(
                "memory_subscribe",
                self.memory_subscribe,
                SENDS,
                description,
                strict=True,
                hide=hide_urls,
                keeps_empty_list=("retry_schedule",),
            ),
            *(
                ToolSpec(function.__name__, function, hints, strict=True, keeps_empty_list=("ids",))
                for function, hints in others
            ),
        ]

    async def memory_subscribe(
        self,
        url: Annotated[str | None, Field(description="Omit to be told in this conversation")] = None,
        events: Annotated[str | list[str], Field(description="Names or globs")] = "*",
        event_types: Annotated[list[str] | None, Field(description="Wins over events")] = None,
        secret: str | None = None,
        format: CallersFormatName | None = None,
        namespace_filter: str | None = None,
        agent_filter: str | None = None,
        match: Annotated[dict[str, Any] | None, Field(description="Data fields to values or globs")] = None,
        require_ack: bool | None = None,
        retry_schedule: Annotated[
            list[float] | None, Field(description="Seconds between attempts; [] is no retries")
        ] = None,
        timeout: Annotated[float | None, Field(description="Seconds")] = None,
        ordered: Annotated[bool, Field(description="One at a time, in order")] = False,
        once: Annotated[bool, Field(description="Without url: end after one event")] = False,
    ) -> Subscribed:
        """Get events in this conversation, or POST them to a url as signed, redacted JSON, with retries.
        Events: EVENTS, and published or received ones, such as ci.workflow_run.
        For every tool failure use events "tool_*", match {"is_error":true}; tool_error misses error results.
        Normally omit secret: a Standard Webhooks one is returned once, and any 2xx is success. A secret without
        whsec_ selects the ai-memory format, whose receiver must answer {"status":"ack","correlation_id":<as sent>}
        unless require_ack is false. A remote host is held until the user allows it.
        """
        try:
            options = Options(
                events=event_types or events,  # type: ignore[arg-type]
                format=format,
                namespace_filter=namespace_filter,
                agent_filter=agent_filter,
                match=match or {},
                require_ack=require_ack,
                retry_schedule=retry_schedule,
                timeout=timeout,
                ordered=ordered,
            )
        except ValidationError as error:
            raise HooksError(explain(error)) from None
        if url is None:
            if secret or format or require_ack:
                raise HooksError("secret, format and require_ack are for a url. Give one, or leave them out.")
            return await self._subscribe_conversation(options, once)
        if once:
            raise HooksError("once is only for a subscription without url.")
        created = await self._subscriptions.create(calling(), url, secret, options, current_ask_user.get())
        if retry_schedule == []:
            created["note"] += (
                " retry_schedule is [], which means no retries: a delivery that fails once becomes a dead letter."
                " For the default retries, subscribe without it."
            )
        return created

    async def _subscribe_conversation(self, options: Options, once: bool) -> Subscribed:
        conversation = current_conversation.get()
        assert conversation
        created = await self._subscriptions.create_for_conversation(calling(), conversation.id, options, once=once)
        poll = f'call memory_events_poll with subscription_id "{created["id"]}" and wait_seconds 50'
        agent = CLIENTS.get(conversation.agent or "")
        if agent is None or not agent.hears_after_tools:
            created["note"] += f"Events wait until you ask. To wait for one, {poll}, and repeat that."
        elif agent.waking:
            created["note"] += (
                "You are told of events after your next tool call. If you end your turn, an event starts a new one, "
                f"unless you run without a terminal. In that case, to wait for one, {poll}."
            )
        else:
            created["note"] += (
                f"You are told of events after your next tool call, and not once idle. To wait for one, {poll}."
            )
        return created

    async def memory_unsubscribe(self, id: str) -> Removed:
        """End a subscription. What is queued is not sent."""
        return {"id": id, "removed": await self._subscriptions.remove(calling(), id)}

    async def memory_list_subscriptions(self, event: str | None = None) -> Listed:
        """List event types, and your subscriptions (to event, if given) with their health."""
        found = await self._subscriptions.list(calling(), event)
        return {"event_types": list(self._catalogue.types), "count": len(found), "subscriptions": found}

    async def memory_subscription_replay(
        self,
        subscription_id: str,
        since: Since = None,
        status: DeliveryStatus | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Replayed:
        """Read a subscription's deliveries with payloads, oldest first. Sends nothing."""
        events, after = await self._deliveries.replay(
            calling(), subscription_id, since=since, status=status, limit=limit, cursor=cursor
        )
        return {
            "subscription_id": subscription_id,
            "since": since,
            "count": len(events),
            "next_cursor": after,
            "events": events,
        }

    async def memory_subscription_dlq_list(
        self, subscription_id: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> DeadLetters:
        """List dead letters (every attempt failed). Fix last_error, then call memory_subscription_redeliver.
        pending_count: still retrying."""
        deliveries, chosen = self._deliveries, subscription_id or None
        entries, after = await deliveries.dead_letters(calling(), chosen, limit=limit, cursor=cursor)
        return {
            "subscription_id": subscription_id,
            "limit": page_size(limit),
            "count": len(entries),
            "pending_count": (await deliveries.counts(calling(), chosen))[0],
            "next_cursor": after,
            "entries": entries,
        }

    async def memory_subscription_redeliver(
        self, subscription_id: str, ids: list[int] | None = None, since: Since = None
    ) -> Queued:
        """Resend dead letters and retry waiting deliveries now. Or resend only ids (from dlq_list or replay), or all
        since a time, even if acknowledged."""
        if ids and since:
            raise HooksError("Give ids or since, not both.")
        chosen = None if since else ids
        result: Queued = {
            "queued": await self._deliveries.redeliver(calling(), subscription_id, ids=chosen, since=since)
        }
        if chosen == []:
            result["note"] = "ids is [], which chooses nothing. To send every dead letter again, leave ids out."
        return result

    async def memory_subscription_update(
        self, id: str, paused: bool | None = None, rotate_secret: bool = False
    ) -> Updated:
        """Pause (events queue) or resume a subscription, or rotate its secret: returned once; the standard format
        signs with both for 24h."""
        return await self._subscriptions.update(calling(), id, paused=paused, rotate_secret=rotate_secret)

    async def memory_subscription_test(self, id: str) -> TestResult:
        """Ping a subscription now and report the outcome."""
        return await self._subscriptions.test(calling(), id)
