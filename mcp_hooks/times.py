"""Times are Unix seconds inside the program, and RFC 3339 outside it."""

import re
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


def parse_typed_time(text: str, field: str) -> float:
    """As a person types it: `15m`, `2h` or `7d` ago, or a date or time that is local unless it says otherwise."""
    if ago := re.fullmatch(r"(\d{1,6}) *([smhd])", text.strip().lower()):
        return now() - int(ago[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[ago[2]]
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    except (ValueError, OverflowError):
        examples = "such as 15m, 2h, 7d, 2026-03-15 or 2026-03-15T14:30:00Z"
        raise HooksError(f"{field} '{text[:60]}' is not a time, {examples}.") from None


def parse_time(text: str, field: str = "since") -> float:
    example = "such as 2026-03-15T14:30:00Z"
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        if moment.tzinfo is None:
            raise HooksError(f"{field} '{text}' has no time zone. Give an RFC 3339 time, {example}.")
        return moment.astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise HooksError(f"{field} '{text[:60]}' is not an RFC 3339 time, {example}.") from None
