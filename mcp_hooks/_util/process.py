"""Runs the event loop, and turns SIGTERM and SIGINT into an orderly stop."""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_hooks._util import stderr

_LINGER_SECONDS = 1
# Until this import the process did little but compute, so its CPU time is close to its age.
_ESTIMATED_START = time.monotonic() - time.process_time()


def age() -> float:
    """Seconds since this process started, including the interpreter's start and the imports."""
    if sys.platform == "linux":
        with suppress(OSError):
            fields_after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
            started = int(fields_after_name[19]) / os.sysconf("SC_CLK_TCK")
            return time.clock_gettime(time.CLOCK_BOOTTIME) - started
    return time.monotonic() - _ESTIMATED_START


def run(main: Coroutine[Any, Any, None], last_check: Callable[[], None] = lambda: None) -> None:
    """Run `main` on an event loop. If a thread lingers afterwards, the process exits without waiting for it.

    `last_check` comes after `main`, and raises if the process must not report success.
    """
    stderr.never_block()
    # Imported objects are never freed, and the garbage collector's scans of them took a tenth of each call's time.
    gc.freeze()
    gc.set_threshold(10_000)
    # While a thread decodes a large message, the event loop waits this long for the GIL after each system call.
    sys.setswitchinterval(0.0005)
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import uvloop

        uvloop.run(main)
    exit_code = 1
    try:
        last_check()
        exit_code = 0
    finally:
        deadline = threading.Timer(_LINGER_SECONDS, os._exit, [exit_code])
        deadline.daemon = True
        deadline.start()


def on_stop(callback: Callable[[], object]) -> None:
    """Call `callback` on SIGTERM or SIGINT. The handlers stay, so a second signal cannot cut the shutdown short."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        if sys.platform == "win32":
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))
        else:
            loop.add_signal_handler(number, callback)
