"""Ends a background process that has stopped answering, so that the hook can start another."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from mcp_hooks.daemon.address import Address

_SILENT_SECONDS = 6
"""A healthy process touches its lock file twice a second."""
_GRACE_SECONDS = 2


def end_if_stuck(address: Address) -> bool:
    """Returns whether the socket is free for another process now."""
    lock = Path(address.lock)
    try:
        if time.time() - lock.stat().st_mtime < _SILENT_SECONDS:
            return False
        written = lock.read_text("utf-8").strip()
    except FileNotFoundError:
        return False
    if not (written.isdecimal() and _is_background_process(int(written))):
        # It cannot be signalled. If it ever goes on, it finds its socket gone and ends by itself.
        Path(address.socket).unlink(missing_ok=True)
        lock.unlink(missing_ok=True)
        return True
    with suppress(ProcessLookupError, FileNotFoundError):
        # A process that was only suspended gives way at this signal, and stays until its events are stored.
        os.kill(int(written), signal.SIGUSR1)
        os.kill(int(written), signal.SIGCONT)
        kill_at = time.monotonic() + _GRACE_SECONDS
        while lock.read_text("utf-8").strip() == written:
            if time.monotonic() > kill_at:
                os.kill(int(written), signal.SIGKILL)
                break
            time.sleep(0.02)
    return True


def _is_background_process(pid: int) -> bool:
    """Inside a container or a sandbox, the same id may be another program's."""
    if not Path("/proc/self").exists():
        return True
    try:
        return b"mcp_hooks.daemon" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False
