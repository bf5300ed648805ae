"""Times are Unix seconds inside the program, and RFC 3339 outside it."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo

from mcp_hooks._util.errors import HooksError

_EXAMPLE = "such as 2026-03-15T14:30:00Z"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"(\d{1,6}) *(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)")


def now() -> float:
    """The time in whole microseconds, the finest that a caller's bound can have, so that bounds compare exactly."""
    return time.time_ns() // 1000 / 1_000_000


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")


def optional(moment: float | None) -> str | None:
    return None if moment is None else rfc3339(moment)


def zulu(moment: float) -> str:
    return rfc3339(moment).replace("+00:00", "Z")


def duration(text: str) -> int | None:
    """The seconds in `15m`, `2 hours` and the like, or None for any other text."""
    found = _DURATION.fullmatch(text.strip().lower())
    return int(found[1]) * _UNIT_SECONDS[found[2][0]] if found else None


def _ago(text: str) -> float | None:
    seconds = duration(text.strip().lower().removesuffix("ago"))
    return None if seconds is None else now() - seconds


def parse_typed_time(text: str, field: str, zone: tzinfo | None = None) -> float:
    """Parse a typed time: `15m`, `2h` or `7d` ago, or a date or time. `zone` is by default this machine's."""
    if (moment := _ago(text)) is not None:
        return moment
    try:
        typed = datetime.fromisoformat(text.strip().upper())
        return typed.replace(tzinfo=typed.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        examples = "such as 15m, 2h, 7d, 2026-03-15 or 2026-03-15T14:30:00Z"
        raise HooksError(f"{field} '{text[:60]}' is not a time, {examples}.") from None


def parse_typed_end(text: str, field: str, zone: tzinfo | None = None) -> float:
    """An inclusive upper bound: a date means all of that day, and a whole millisecond all of that millisecond."""
    with suppress(ValueError, OverflowError):
        return parse_typed_time(str(date.fromisoformat(text.strip()) + timedelta(days=1)), field, zone) - 0.0000005
    moment = parse_typed_time(text, field, zone)
    return moment + 0.0009995 if round(moment * 1_000_000) % 1000 == 0 else moment


def period_starts(since: float, hours_each: int, zone: tzinfo | None) -> list[float]:
    """`since`, and then each hour up to now at which a period begins in the zone, as midnight begins a day."""
    hours = range((int(since // 3600) + 1) * 3600, int(now()) + 1, 3600)
    return [since, *(hour for hour in hours if datetime.fromtimestamp(hour, zone).hour % hours_each == 0)]


def parse_since(text: str) -> float:
    """A tool's `since`: an RFC 3339 time, or `1h` and the like for that long ago."""
    moment = _ago(text)
    return parse_time(text, "since", example=f"{_EXAMPLE}, or 1h for an hour ago") if moment is None else moment


def parse_time(text: str, field: str = "time", example: str = _EXAMPLE) -> float:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        if moment.tzinfo is None:
            raise HooksError(f"{field} '{text}' has no time zone. Give an RFC 3339 time, {example}.")
        return moment.astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise HooksError(f"{field} '{text[:60]}' is not an RFC 3339 time, {example}.") from None
