"""Shares the attempts in flight among subscriptions, so that no receiver slows another."""

import math
from dataclasses import dataclass

# Permanent failures do not open the breaker, so without a pause a large backlog would fail at full speed.
_PACE_AFTER_FAILURES = 20
_PACE_SECONDS = 0.01
_CAUGHT_UP_SECONDS = 0.025
_LONGEST_CAUGHT_UP_SECONDS = 0.1
_BEHIND_SECONDS = 0.01
_STALLED_SECONDS = 0.5


@dataclass(slots=True)
class Lane:
    """The worker's scheduling state for one subscription."""

    due_at: float = math.inf
    in_flight: int = 0
    proven: bool = False
    """Whether the last attempt succeeded. An unproven lane gets one attempt at a time, outside the shared pool."""
    ordered: bool = False
    failures: int = 0
    window: float = math.inf
    """The most attempts in flight. After an outage it starts at one, and each success adds one."""
    rests_until: float = 0
    is_behind: bool = False
    """Whether the last lease may have left due deliveries."""
    moved_at: float = 0
    """When an attempt last started or ended."""

    @property
    def ready_at(self) -> float:
        return max(self.due_at, self.rests_until)

    def leased(self, count: int, next_due: float | None, now: float, rest: float) -> None:
        """Record a lease. The lane then pauses briefly, so that under load one transaction leases many deliveries."""
        self.in_flight += count
        self.moved_at = now if count else self.moved_at
        self.due_at = min(self.due_at, math.inf if next_due is None else next_due)
        self.is_behind = next_due == 0
        if self.is_behind:
            rest = _BEHIND_SECONDS
        elif next_due is not None and next_due < now - rest:  # Leasing also stops at a size limit.
            rest = _CAUGHT_UP_SECONDS
        self.rests_until = now + rest

    def slots_used(self, fair: int, now: float) -> int:
        """Count the pool slots that this lane uses. A stalled receiver counts for no more than its fair share."""
        return max(1, min(self.in_flight, fair) if now > self.moved_at + _STALLED_SECONDS else self.in_flight)

    def finished(self, succeeded: bool, now: float, failures_to_open: int) -> None:
        self.in_flight -= 1
        self.moved_at = now
        self.proven = succeeded
        self.failures = 0 if succeeded else self.failures + 1
        self.window = 1 if self.failures >= failures_to_open else self.window + succeeded
        if self.failures >= _PACE_AFTER_FAILURES:
            self.rests_until = now + _PACE_SECONDS
        elif self.is_behind and not self.in_flight:
            self.rests_until = 0
        if self.ordered or not succeeded:
            self.due_at = 0  # The next lease reads the real due time from the database.


def rest_after(lease_seconds: float) -> float:
    """How long a lane pauses once it has caught up. Slow lease transactions, as over a network, run less often."""
    return min(max(_CAUGHT_UP_SECONDS, 8 * lease_seconds), _LONGEST_CAUGHT_UP_SECONDS)


def share(lanes: dict[str, Lane], concurrency: int, now: float) -> dict[str, int]:
    """Decide how many attempts each lane may start. A ready lane with nothing in flight always gets one attempt."""
    pooled = [lane for lane in lanes.values() if lane.proven and (lane.in_flight or lane.ready_at <= now)]
    fair = max(1, concurrency // max(1, len(pooled)))
    free = concurrency - sum(lane.slots_used(fair, now) for lane in pooled)
    grants = {}
    for subscription_id, lane in lanes.items():
        if lane.ready_at > now:
            continue
        most = int(min(fair, lane.window))
        extra = max(0, min(free, most - max(lane.in_flight, 1))) if lane.proven and not lane.ordered else 0
        free -= extra
        if count := extra + (lane.in_flight == 0):
            grants[subscription_id] = count
    return grants
