"""What the destinations that take many events in one request have in common."""

import json
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import replace

from mcp_hooks._util.json import Json
from mcp_hooks.destinations.base import AttemptResult, DeliveryDefaults
from mcp_hooks.destinations.web import WebDestination
from mcp_hooks.store.tables.deliveries import Delivery

MAX_BATCH_BYTES = 1_000_000
TEMPORARY_STATUSES = frozenset({408, 429, *range(500, 600)})
_WRAPPING_BYTES = 1000  # The most that a format puts around an event's data.

SendPart = Callable[[Sequence[Delivery]], Awaitable[AttemptResult | list[AttemptResult]]]
"""Makes one request. It returns the outcome of the request as a whole, or else verdicts on the first deliveries."""


class BatchDestination(WebDestination):
    """A store of logs, which takes many events in one request."""

    defaults = DeliveryDefaults(timeout=30, batch_size=200, backs_off_at_once=True)
    is_for_config_only = True
    body_note = "This is its record, and not a whole request: one request carries several."
    growth = 2
    """How many times larger an event's data can become in this format. Escaping JSON as a string may double it."""

    def how_many_fit(self, deliveries: Sequence[Delivery]) -> int:
        candidates, size = deliveries[: self.defaults.batch_size], 0
        for count, delivery in enumerate(candidates):
            size += self.growth * len(delivery.event.text.encode(errors="replace")) + _WRAPPING_BYTES
            if size > MAX_BATCH_BYTES:
                return max(1, count)
        return len(candidates)


async def send_in_parts(batch: Sequence[Delivery], send_part: SendPart) -> list[AttemptResult]:
    """Get a verdict for each delivery. A part that is refused as a whole is halved, until the bad event is alone."""
    verdicts: list[AttemptResult] = []
    parts = [batch] if batch else []
    while parts:
        part = parts.pop()
        answer = await send_part(part)
        if isinstance(answer, list):
            verdicts += answer
            if unjudged := part[len(answer) :]:
                parts.append(unjudged)
        elif answer.http_status in (400, 413) and len(part) > 1:
            middle = len(part) // 2
            parts += [part[middle:], part[:middle]]
        elif is_temporary(answer):
            # The receiver is in trouble, so the parts that have not been sent wait for the retry too.
            return verdicts + [answer] * (len(batch) - len(verdicts))
        else:
            verdicts += [answer] * len(part)
    return verdicts


def is_temporary(outcome: AttemptResult) -> bool:
    return bool(outcome.error) and not outcome.is_final


def retry_only(statuses: Container[int], outcome: AttemptResult) -> AttemptResult:
    """Make a refusal with any other status final. A timeout or a network fault is still retried."""
    is_refusal = outcome.http_status is not None and not 200 <= outcome.http_status < 300
    return replace(outcome, is_final=True) if is_refusal and outcome.http_status not in statuses else outcome


def reply_object(outcome: AttemptResult) -> Json | None:
    """The reply, if it is a JSON object."""
    try:
        reply = json.loads(outcome.reply)
    except (ValueError, RecursionError):
        return None
    return reply if isinstance(reply, dict) else None


def not_understood(outcome: AttemptResult, expected: str) -> AttemptResult:
    return replace(outcome, error=f"bad-reply: the reply is not that of {expected}. Check the url.")
