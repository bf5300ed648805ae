"""Makes SQLite's commits survive a power cut, without holding up the event loop or the other writers.

In WAL mode, all that `synchronous = FULL` adds to `NORMAL` is a sync of the log after each commit
(https://sqlite.org/pragma.html#pragma_synchronous). We commit with `NORMAL`, and do that sync ourselves once the write
lock is free again. SQLite's locks are on the database and its `-shm` file, so a descriptor of the log disturbs none.
"""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

if sys.platform == "darwin":
    import fcntl

    def _sync(descriptor: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # A plain fsync stops at the drive's cache.

elif sys.platform == "linux":
    _sync = os.fdatasync
else:
    _sync = os.fsync


class LogFlusher:
    """One thread for all that waits for the disk. The log exists for as long as this process has a connection."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._descriptor: int | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="mcp-hooks-db-flush")

    async def flush(self) -> None:
        """Returns once every commit so far is on the disk. Raises OSError."""
        if self._descriptor is None:
            self._descriptor = os.open(self._log, os.O_RDWR)
        await asyncio.get_running_loop().run_in_executor(self._thread, _sync, self._descriptor)

    def start(self, work: Callable[[], None]) -> "asyncio.Future[None]":
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def close(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)
        if self._descriptor is not None:
            os.close(self._descriptor)
