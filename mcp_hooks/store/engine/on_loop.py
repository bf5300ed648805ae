"""Runs blocking code on the event loop, and lets other tasks go on whenever that code waits.

The store's functions are synchronous, and serve both engines. In a thread, each of their statements would have to win
the GIL back from a busy event loop several times. With threads alone, the proxy serves a fifth fewer
calls a second.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

T = TypeVar("T")


class _Runner(greenlet):
    """The stack on which one function runs."""

    name: str


async def run(name: str, function: Callable[[], T]) -> T:
    """Call `function`, which may call `wait_for`. A cancellation is raised inside it, from that call."""
    runner = _Runner(function)
    runner.name = name
    outcome: Any = runner.switch()
    while not runner.dead:
        try:
            value = await outcome
        except BaseException as error:
            outcome = runner.throw(error)
        else:
            outcome = runner.switch(value)
    result: T = outcome
    return result


def current_name() -> str | None:
    """The name that was given to `run`, or None outside it."""
    current = getcurrent()
    return current.name if isinstance(current, _Runner) else None


def wait_for(awaitable: Awaitable[T]) -> T:
    parent = getcurrent().parent
    assert parent is not None
    result: T = parent.switch(awaitable)
    return result
