"""The socket, the lock and the log that make a process the one that serves a config."""

import os
import socket
from contextlib import suppress
from pathlib import Path

LOG_BYTES = 1024 * 1024


class DaemonLock:
    """Holds what `launch.py` handed over. Once the lock is given up, the next hook starts a new process."""

    def __init__(self, listener: int, lock: int) -> None:
        # A program that a plugin starts must not keep the lock after this process is gone.
        os.set_inheritable(listener, False)
        os.set_inheritable(lock, False)
        self.listener = socket.socket(fileno=listener)
        self.path = Path(self.listener.getsockname())
        self._lock = lock
        self._inode = self.path.stat().st_ino
        self.is_held = True

    def is_reachable(self) -> bool:
        """False if the socket's file was removed or replaced, for example by a cleaner of temporary files."""
        try:
            return self.path.stat().st_ino == self._inode
        except OSError:
            return False

    def show_life(self) -> None:
        """Hooks take a process whose lock file has not been touched for a while for stuck."""
        if self.is_held:
            with suppress(OSError):
                os.utime(self._lock)

    def give_up(self) -> None:
        if self.is_held:
            self.is_held = False
            if self.is_reachable():
                self.path.unlink(missing_ok=True)
            os.ftruncate(self._lock, 0)
            os.close(self._lock)

    def trim_log(self) -> None:
        trim(self.path.with_suffix(".log"))


def trim(log: Path) -> None:
    """Keep the newer part of a log that has grown too large. The file stays the same, because stderr appends to it."""
    with suppress(OSError):
        if log.stat().st_size > LOG_BYTES:
            with log.open("rb") as file:
                file.seek(-LOG_BYTES // 2, os.SEEK_END)
                newer = file.read()
            log.write_bytes(newer.partition(b"\n")[2])
