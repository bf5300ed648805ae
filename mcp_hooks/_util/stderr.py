"""A stderr that never makes its writer wait, for the commands that must keep running when nobody reads it."""

import atexit
import io
import os
import select
import stat
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any

_MAX_WAITING_BYTES = 1024 * 1024
_LAST_LINES_SECONDS = 0.5


class QueuedOutput(io.RawIOBase):
    """Writes to a descriptor from a thread. A full queue drops its oldest lines, so a crash's message is kept."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._dropped_lines = 0
        self._writing = False
        self._changed = threading.Condition()
        threading.Thread(target=self._write_forever, name="stderr", daemon=True).start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        text = bytes(data)
        with self._changed:
            self._waiting.append(text)
            self._waiting_bytes += len(text)
            while self._waiting_bytes > _MAX_WAITING_BYTES and len(self._waiting) > 1:
                oldest = self._waiting.popleft()
                self._waiting_bytes -= len(oldest)
                self._dropped_lines += oldest.count(b"\n")
            self._changed.notify_all()
        return len(text)

    def wait_until_written(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting and not self._writing, seconds)

    def _write_forever(self) -> None:
        while True:
            text = self._take_waiting()
            with suppress(OSError):  # The reader is gone, and there is nowhere left to say so.
                self._write_whole(memoryview(text))

    def _take_waiting(self) -> bytes:
        with self._changed:
            self._writing = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting)
            if self._dropped_lines:
                notice = f"mcp-hooks: warning: stderr was not read in time. Lines dropped: {self._dropped_lines}.\n"
                self._waiting.appendleft(notice.encode())
            text = b"".join(self._waiting)
            self._waiting.clear()
            self._waiting_bytes, self._dropped_lines, self._writing = 0, 0, True
            return text

    def _write_whole(self, rest: memoryview) -> None:
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # Whoever shares the descriptor may have made it non-blocking.
                select.select([], [self._descriptor], [])


def never_block() -> None:
    """Replace `sys.stderr` for the rest of the process, so that a plugin's prints and a traceback are queued too."""
    try:
        descriptor = sys.stderr.fileno()
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return  # A file has no reader to wait for.
    except (AttributeError, OSError, ValueError):  # The process has no stderr.
        return
    output = QueuedOutput(descriptor)
    sys.stderr = io.TextIOWrapper(output, sys.stderr.encoding, "backslashreplace", line_buffering=True)
    atexit.register(output.wait_until_written, _LAST_LINES_SECONDS)
