"""Names a process so that another can later tell whether it still runs, although process ids are used again."""

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

_GO_BETWEENS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "env", "timeout", "uv", "uvx", "pipx", "mcp-hooks"}
_SAME_START_SECONDS = 1.5  # The boot time is known only to the second.


class Process(NamedTuple):
    """A process of some machine. Its text form is what the database holds."""

    machine: str
    pid: int
    started: float
    """Seconds since the machine's boot, so that setting the clock changes nothing."""

    def __str__(self) -> str:
        return f"{self.machine} {self.pid} {self.started:.2f}"

    @classmethod
    def parse(cls, text: str) -> "Process":
        machine, pid, started = text.rsplit(" ", 2)
        return cls(machine, int(pid), float(started))


@cache
def this_machine() -> str:
    """A container has process ids of its own, so it counts as another machine."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.stat().st_ino if namespace.exists() else ''}"


def name_of(pid: int) -> str | None:
    found = _running(pid)
    return str(found) if found else None


@cache
def this_process() -> str | None:
    return name_of(os.getpid())


def program_behind(pid: int) -> str | None:
    """This process, or its nearest ancestor, that is not just a shell or a launcher between a program and its hook."""
    import psutil  # It is imported late, because a server's start must be quick.

    with suppress(psutil.Error):
        process: psutil.Process | None = psutil.Process(pid)
        while process and process.name() in _GO_BETWEENS:
            process = process.parent()
        return name_of(process.pid) if process else None
    return None


def is_running(name: str | None) -> bool | None:
    """None if that cannot be told from this machine."""
    if name is None or (process := Process.parse(name)).machine != this_machine():
        return None
    found = _running(process.pid)
    return found is not None and abs(found.started - process.started) < _SAME_START_SECONDS


def _running(pid: int) -> Process | None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return Process(this_machine(), pid, process.create_time() - psutil.boot_time())
    return None
