"""Logging to stderr: redacted, free of terminal escapes, and throttled."""

import logging
import re
import sys
import time
from collections.abc import Callable

log = logging.getLogger("mcp_hooks")

# The two joiners, U+200C and U+200D, stay: emoji and several scripts need them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff"
    "\U000e0000-\U000e007f]"
)


def printable(text: str) -> str:
    """Escape characters that could control a terminal, reorder a line or hide in it. Tabs and newlines stay."""
    return _UNPRINTABLE.sub(lambda match: _spelt(ord(match[0])), text)


def _spelt(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


class _Formatter(logging.Formatter):
    """Formats a log record for stderr, with secrets redacted and control characters escaped."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        text = printable(self._redact(super().format(record)))
        return f"mcp-hooks: {level}{text}".replace("\n", "\n    ")


class _StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, because a long-running command replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def log_to_stderr(redact: Callable[[str], str] = str) -> None:
    handler = _StderrHandler()
    handler.setFormatter(_Formatter(redact))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(logging.INFO)


class Throttle:
    """Logs one warning per action and subject in each interval. The next warning says how many were skipped."""

    def __init__(self, seconds: float = 30) -> None:
        self._seconds = seconds
        self._quiet: dict[tuple[str, str], tuple[float, int]] = {}

    def warn(self, action: str, subject: str, message: str) -> None:
        until, skipped = self._quiet.get((action, subject), (0.0, 0))
        if time.monotonic() < until:
            self._quiet[action, subject] = (until, skipped + 1)
            return
        self._quiet[action, subject] = (time.monotonic() + self._seconds, 0)
        log.warning("%s%s", message, f" ({skipped} more like it)" if skipped else "", extra={"action": action})
