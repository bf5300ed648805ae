"""Progress bars for long commands. They show only if stderr is a terminal, and vanish when the work is done."""

import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

from mcp_hooks._util.errors import StoreError

Advance = Callable[[int], object]
BeginStep = Callable[[str, int | None], Advance]

_LOOK_SECONDS = 0.2


@contextmanager
def steps() -> Iterator[BeginStep]:
    """One bar for several steps. Each begins with its description and its total, or None if that is unknown."""
    if not sys.stderr.isatty():
        yield lambda description, total: int
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    # By default rich would move what the command prints to stderr, even if stdout is a file.
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_interactive
    ) as display:

        def begin(description: str, total: int | None) -> Advance:
            for finished in display.task_ids:
                display.remove_task(finished)
            task = display.add_task(description, total=total)
            return lambda done: display.advance(task, done)

        yield begin


@contextmanager
def interruptible_steps() -> Iterator[BeginStep]:
    """Like `steps`, and SIGTERM or a closed terminal then acts as Ctrl-C, so that unfinished work is cleaned up."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
            signal.signal(number, signal.default_int_handler)
    with steps() as begin:
        yield begin


@contextmanager
def bar(description: str, total: int) -> Iterator[Advance]:
    with steps() as begin:
        yield begin(description, total)


@asynccontextmanager
async def following(
    description: str, total: Callable[[], Awaitable[int]], done: Callable[[], Awaitable[int]]
) -> AsyncIterator[Callable[[], None]]:
    """A bar for work that reports nothing itself. It asks `done` now and then, and gives a way to end it early."""
    import asyncio

    async def follow(advance: Advance) -> None:
        reported = 0
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(StoreError):
                now = await done()
                advance(now - reported)
                reported = now

    with ExitStack() as shown:
        if sys.stderr.isatty():
            advance = shown.enter_context(bar(description, await total()))
            shown.callback(asyncio.create_task(follow(advance)).cancel)
        yield shown.close
