"""OpenTelemetry receivers, over OTLP/HTTP with JSON."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mcp_hooks._util.json import Json, to_json
from mcp_hooks._util.logs import Throttle
from mcp_hooks.destinations import batches, otlp_records
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.destinations.web import Post
from mcp_hooks.events.event import Event
from mcp_hooks.store.tables.deliveries import Delivery

_RETRYABLE_STATUSES = (429, 502, 503, 504)
_RESOURCE = {"attributes": otlp_records.attributes({"service.name": "mcp-hooks"})}


@dataclass(frozen=True)
class Signal:
    """Logs or traces: where OTLP takes them, and what it calls their parts."""

    path: str
    resources_key: str
    scopes_key: str
    records_key: str
    rejected_key: str
    record: Callable[[Event], Json]

    def request(self, deliveries: Sequence[Delivery]) -> str:
        scope = {"scope": {"name": "mcp-hooks"}, self.records_key: [self.record(each.event) for each in deliveries]}
        return to_json({self.resources_key: [{"resource": _RESOURCE, self.scopes_key: [scope]}]})


_LOGS = Signal("/v1/logs", "resourceLogs", "scopeLogs", "logRecords", "rejectedLogRecords", otlp_records.log_record)
_TRACES = Signal("/v1/traces", "resourceSpans", "scopeSpans", "spans", "rejectedSpans", otlp_records.span)


class Otlp(batches.BatchDestination):
    """Every event as a log record, and each finished call as a span too. A delivery succeeds when both are taken."""

    def __init__(self) -> None:
        self._throttle = Throttle()

    async def send(self, receiver: Receiver, batch: Sequence[Delivery], post: Post) -> list[AttemptResult]:
        # Spans go first. If the logs then fail, the retry repeats only spans, which a receiver can know by their ids.
        calls = [delivery for delivery in batch if otlp_records.ends_a_call(delivery.event)]
        span_verdicts = await batches.send_in_parts(calls, partial(self._export, _TRACES, receiver, post))
        if trouble := next(filter(batches.is_temporary, span_verdicts), None):
            return [trouble] * len(batch)
        refused_spans = {call.id: verdict for call, verdict in zip(calls, span_verdicts, strict=True) if verdict.error}
        log_verdicts = await batches.send_in_parts(batch, partial(self._export, _LOGS, receiver, post))
        return [
            verdict if verdict.error else refused_spans.get(delivery.id, verdict)
            for delivery, verdict in zip(batch, log_verdicts, strict=True)
        ]

    def body(self, delivery: Delivery) -> str:
        return _LOGS.request([delivery])

    async def _export(self, signal: Signal, receiver: Receiver, post: Post, part: Sequence[Delivery]) -> AttemptResult:
        outcome = await post(signal.request(part).encode(errors="replace"), {}, needs_reply=True, path=signal.path)
        if outcome.error:
            return batches.retry_only(_RETRYABLE_STATUSES, replace(outcome, error=f"{outcome.error} ({signal.path})"))
        rejected = _rejected_count(signal, outcome)
        if rejected is None:
            return replace(batches.not_understood(outcome, "an OTLP receiver"), is_final=True)
        if rejected >= len(part):
            return replace(outcome, error=f"item-rejected: {signal.path} took none of the records", is_final=True)
        if rejected:
            # OTLP forbids sending such a request again, and the reply does not say which records were rejected.
            self._throttle.warn(
                "otlp_partial_success",
                receiver.id,
                f"Subscription {receiver.id} to {receiver.target}: {signal.path} rejected {rejected} of "
                f"{len(part)} records, from event {part[0].event.id} on. The receiver's own log may say which and why.",
            )
        return outcome


def _rejected_count(signal: Signal, outcome: AttemptResult) -> int | None:
    """How many records the reply's `partialSuccess` counts, or None if the reply is not OTLP's."""
    reply = batches.reply_object(outcome) if outcome.reply else {}
    if reply is None:
        return None
    partial_success = reply.get("partialSuccess") or {}
    if not isinstance(partial_success, dict):
        return None
    # A 64-bit count may be written as a string or as a number.
    count = str(partial_success.get(signal.rejected_key) or 0)
    return int(count) if count.isdecimal() and len(count) < 20 else None
