"""The bulk API of Elasticsearch and OpenSearch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mcp_hooks._util.json import Json, to_json
from mcp_hooks.destinations import batches
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.destinations.web import Post
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import BUILT_IN, Common
from mcp_hooks.store.tables.deliveries import Delivery

_HEADERS = {"Content-Type": "application/x-ndjson"}
# A whole reply describes each error at length, and could be larger than what the sender reads.
_ONLY_STATUSES = "?filter_path=items.*.status,items.*.failure_store"
_ALREADY_STORED = 409


class Elasticsearch(batches.BatchDestination):
    """One document for each event, created under the event's id so that a retry stores nothing twice."""

    async def send(self, receiver: Receiver, batch: Sequence[Delivery], post: Post) -> list[AttemptResult]:
        return await batches.send_in_parts(batch, partial(self._send_part, post))

    def body(self, delivery: Delivery) -> str:
        event = delivery.event
        # The Elastic Common Schema, which the `logs-*-*` data streams follow, makes `event` an object.
        head = {"@timestamp": event.timestamp, "event": {"id": event.id, "action": event.type}}
        return to_json(head | {"data": _fields_of_fixed_type(event)})

    async def _send_part(self, post: Post, part: Sequence[Delivery]) -> AttemptResult | list[AttemptResult]:
        lines = "".join(f'{{"create":{{"_id":"{each.event.id}"}}}}\n{self.body(each)}\n' for each in part)
        outcome = await post(lines.encode(errors="replace"), _HEADERS, needs_reply=True, path=_ONLY_STATUSES)
        if outcome.error:
            return batches.retry_only(batches.TEMPORARY_STATUSES, outcome)
        items = _items(batches.reply_object(outcome) or {})
        if len(items) != len(part):
            return batches.not_understood(outcome, "a _bulk endpoint")
        return [_verdict(outcome, item) for item in items]


def _fields_of_fixed_type(event: Event) -> Json:
    """An index fixes a field's type at first sight, so whatever has no fixed shape is sent as JSON text."""
    if event.type not in BUILT_IN:
        common = {name: event.data[name] for name in Common.model_fields if name in event.data}
        return {name: value for name, value in common.items() if isinstance(value, str)} | {"json": event.text}
    return {name: to_json(value) if isinstance(value, dict | list) else value for name, value in event.data.items()}


def _items(reply: Json) -> list[Json]:
    """Empty if the reply has another shape."""
    try:
        items = [item["create"] for item in reply["items"]]
        return items if all(type(item["status"]) is int and 200 <= item["status"] < 600 for item in items) else []
    except (KeyError, TypeError):
        return []


def _verdict(outcome: AttemptResult, item: Json) -> AttemptResult:
    status = item["status"]
    if item.get("failure_store") == "used":  # Its status is a success, though no search will find the document.
        return replace(outcome, error="item-rejected: it was not indexed, and is in the failure store", is_final=True)
    if status < 300 or status == _ALREADY_STORED:
        return outcome
    if status in batches.TEMPORARY_STATUSES:
        # The cluster is at fault and not the event, so a batch of only such items makes the subscription back off.
        return replace(outcome, error=f"item-deferred: this event's own status was {status}")
    return replace(outcome, error=f"item-rejected: this event's own status was {status}", is_final=True)
