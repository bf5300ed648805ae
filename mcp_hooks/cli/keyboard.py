"""Reads single keys from a terminal, and only those that were pressed in answer to what is on the screen."""

import asyncio
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mcp_hooks._util.errors import HooksError

_QUIET_SECONDS = 0.6  # Longer than the pause before a held key starts to repeat.
_END_OF_INPUT = "\x04"


class Keyboard:
    """The keys of a terminal that hands over each key at once and does not echo it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def discard_until_quiet(self) -> None:
        """Drop what was typed ahead, a key that is held down, and a second press that was meant for the last screen."""
        while await self._read(_QUIET_SECONDS):
            pass

    async def key(self, seconds: float) -> str | None:
        """The key pressed within `seconds`. Pasted text and arrow keys come as several bytes, and count as none."""
        typed = await self._read(seconds)
        if typed == _END_OF_INPUT:
            raise EOFError
        if len(typed) > 1:
            await self.discard_until_quiet()
        return typed.lower() if len(typed) == 1 else None

    async def _read(self, seconds: float) -> str:
        is_ready, _, _ = await asyncio.to_thread(select.select, [self._descriptor], [], [], seconds)
        if not is_ready:
            return ""
        try:
            typed = os.read(self._descriptor, 4096)
        except OSError:  # The terminal was closed.
            typed = b""
        if not typed:
            raise EOFError
        return typed.decode("latin-1")


@contextmanager
def single_keys() -> Iterator[Keyboard]:
    if sys.platform == "win32" or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise HooksError(
            "This command needs a terminal on Linux or macOS. Use `approvals list` and `approvals approve` instead."
        )
    import termios
    import tty

    descriptor = sys.stdin.fileno()
    settings = termios.tcgetattr(descriptor)
    tty.setcbreak(descriptor)
    try:
        yield Keyboard(descriptor)
    finally:
        with suppress(termios.error):  # A closed terminal has no settings to restore.
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, settings)
