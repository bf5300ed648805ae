"""Times are Unix seconds inside the program, and RFC 3339 outside it."""

import time
from datetime import UTC, datetime

from mcp_hooks.errors import HooksError


def now() -> float:
    """The time in whole milliseconds, so that it survives being written out and read back."""
    return time.time_ns() // 1_000_000 / 1000


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")


def optional(moment: float | None) -> str | None:
    return None if moment is None else rfc3339(moment)


def zulu(moment: float) -> str:
    return rfc3339(moment).replace("+00:00", "Z")


def parse_time(text: str, field: str = "since") -> float:
    example = "such as 2026-03-15T14:30:00Z"
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        if moment.tzinfo is None:
            raise HooksError(f"{field} '{text}' has no time zone. Give an RFC 3339 time, {example}.")
        return moment.astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise HooksError(f"{field} '{text[:60]}' is not an RFC 3339 time, {example}.") from None
