"""Starts the background process, once, however many hooks want it at the same moment."""

import fcntl
import os
import socket
import subprocess
import sys
from pathlib import Path

from mcp_hooks.daemon.address import Address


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
