"""Starts the background process once, however many hooks want it at the same moment, and ends one that is stuck."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from mcp_hooks.daemon.address import Address

_SILENT_SECONDS = 6
"""A healthy process touches its lock file twice a second."""
_GRACE_SECONDS = 2


def start_unless_running(address: Address) -> socket.socket | None:
    """Returns a connection to the new process, or None if another process holds the lock.

    The process inherits the lock, which the kernel frees however the process ends. It also inherits a socket that
    already listens, so hooks can queue while it loads.
    """
    with open(address.lock, "ab", opener=_open_privately) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        lock.truncate(0)  # A process that was killed has left its id there.
        os.utime(lock.fileno())
        Path(address.socket).unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, open(address.log, "ab", opener=_open_privately) as log:
            listener.bind(address.socket)
            listener.listen(socket.SOMAXCONN)
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(address.socket)
            inherited = (listener.fileno(), lock.fileno())
            # With -P, Python imports nothing from the working folder.
            subprocess.run(
                [sys.executable, "-P", "-m", "mcp_hooks.daemon", address.config_file, *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=inherited,
                cwd=Path(address.config_file).parent,
                env=address.environment(),
                start_new_session=True,
            )
    return connection


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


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
