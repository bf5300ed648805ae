"""`/metrics`. Counters are this process's; gauges come from the database, and are the same in every process."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mcp_hooks._util.errors import StoreError
from mcp_hooks.auth.authenticator import Authenticator
from mcp_hooks.auth.rejections import Rejected
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.stats import LATENCY_BOUNDS, Histogram, Stats
from mcp_hooks.operations.bundle import Operations
from mcp_hooks.operations.status import StorageState

Family = type[CounterMetricFamily] | type[GaugeMetricFamily]


class _Snapshot(Collector):
    """Metrics that are already collected, in the form that the Prometheus library renders."""

    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def metrics_route(authenticator: Authenticator, stats: Stats, operations: Operations, storage: StorageState) -> Route:
    async def metrics(request: Request) -> Response:
        try:
            token = await authenticator.admit(request)
        except Rejected as rejected:
            return authenticator.refusal(request, rejected)
        try:
            stored = await _from_database(operations, by_subscription=token is None or token.admin)
        except StoreError:
            stored = []
        is_up = bool(stored) and storage.status == "up"
        up = GaugeMetricFamily("mcp_hooks_database_up", "Whether the database can be read and written.", value=is_up)
        waiting = GaugeMetricFamily(
            "mcp_hooks_events_waiting", "Events that are not yet in the database.", value=storage.events_waiting
        )
        calls = _of_calls(stats, only_caller=None if token is None or token.admin else token.client_id)
        body = generate_latest(_Snapshot([*_from_process(stats), *calls, *stored, up, waiting]))
        return Response(body, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return Route("/metrics", metrics)


def _from_process(stats: Stats) -> Iterator[Metric]:
    yield _labelled(CounterMetricFamily, "events", "Events committed.", "type", stats.events)
    yield CounterMetricFamily("mcp_hooks_dropped_events", "Events lost to a full buffer.", value=stats.dropped_events)
    yield _labelled(CounterMetricFamily, "attempts", "Delivery attempts.", "outcome", stats.attempts)
    yield _histogram("attempt_duration_seconds", "How long an attempt took.", stats.attempt_seconds)
    yield _histogram("delivery_latency_seconds", "From an event to its acknowledgement.", stats.delivery_seconds)


def _of_calls(stats: Stats, only_caller: str | None) -> list[Metric]:
    labels = ["tool", "decision"]
    counts = CounterMetricFamily("mcp_hooks_calls", "Calls that ended.", labels=labels)
    durations = HistogramMetricFamily("mcp_hooks_call_duration_seconds", "How long a call took.", labels=labels)
    for values, histogram in stats.calls.by_tool_and_decision(only_caller).items():
        counts.add_metric(values, sum(histogram.counts))
        durations.add_metric(values, _buckets(histogram), histogram.total)
    return [counts, durations]


async def _from_database(operations: Operations, *, by_subscription: bool) -> list[Metric]:
    """A caller who is not an admin gets totals, which name no one else's subscriptions."""
    views, ages = await operations.subscriptions.list(OPERATOR), await operations.history.backlog_ages()
    series: list[tuple[Family, str, str, dict[str, float]]] = [
        (GaugeMetricFamily, "backlog", "Deliveries waiting.", {v["id"]: v["pending_count"] for v in views}),
        (
            GaugeMetricFamily,
            "backlog_age_seconds",
            "The oldest one's age.",
            {v["id"]: ages.get(v["id"], 0) for v in views},
        ),
        (GaugeMetricFamily, "dlq_depth", "Dead letters.", {v["id"]: v["dlq_count"] for v in views}),
        (
            CounterMetricFamily,
            "dlq_overflow",
            "Failures past a full DLQ.",
            {v["id"]: v["overflow_count"] for v in views},
        ),
    ]
    metrics = []
    for family, name, description, values in series:
        total = max(values.values(), default=0) if name.endswith("_seconds") else sum(values.values())
        metrics.append(
            _labelled(family, name, description, "subscription", values if by_subscription else {"all": total})
        )
    return metrics


def _labelled(family: Family, name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    metric = family(f"mcp_hooks_{name}", description, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric


def _histogram(name: str, description: str, histogram: Histogram) -> Metric:
    return HistogramMetricFamily(
        f"mcp_hooks_{name}", description, buckets=_buckets(histogram), sum_value=histogram.total
    )


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
    return list(zip(bounds, accumulate(histogram.counts), strict=True))
