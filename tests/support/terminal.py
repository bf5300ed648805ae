"""Runs a command whose stderr is a terminal."""

import os
import pty
import select
import subprocess
from contextlib import suppress

from tests.support import DEADLINE
from tests.support.project import COMMAND


def on_terminal(project, *arguments):
    """What a command that must succeed prints to a pipe on stdout, and what it draws on the terminal."""
    screen, device = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    drawn = b""
    with (project.folder / "stdout").open("w+") as stdout:
        process = subprocess.Popen([COMMAND, *arguments], cwd=project.folder, env=env, stdout=stdout, stderr=device)
        os.close(device)
        try:
            with suppress(OSError):  # On Linux, this is how a terminal says that the command has closed it.
                while select.select([screen], [], [], DEADLINE)[0] and (more := os.read(screen, 65536)):
                    drawn += more
            assert process.wait(DEADLINE) == 0, drawn
        finally:
            process.kill()
            os.close(screen)
        stdout.seek(0)
        return stdout.read(), drawn.decode()
