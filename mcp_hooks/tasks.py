"""Small tools for background work on asyncio."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import anyio

from mcp_hooks.logs import log

T = TypeVar("T")


def resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


class Bell:
    """Wakes whoever waits. `rings` lets a waiter notice a ring that came while it was busy."""

    def __init__(self) -> None:
        self.rings = 0
        self._waiters: set[asyncio.Future[None]] = set()

    def ring(self) -> None:
        self.rings += 1
        for waiter in self._waiters:
            resolve(waiter)

    async def wait(self, heard: int, timeout: float | None = None) -> None:
        """Return once `rings` is past `heard`, or after `timeout` seconds."""
        if self.rings != heard:
            await asyncio.sleep(0)
            return
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, resolve, waiter)
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            self._waiters.discard(waiter)
            if timer:
                timer.cancel()


class Tasks:
    """Background tasks that end together. Unlike in a task group, one's failure is logged and stops nothing."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: "asyncio.Task[Any]") -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed.", exc_info=error, extra={"action": "task_failed"})

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)


async def call_user_function(function: Callable[..., object], /, *arguments: object, **keywords: object) -> Any:
    """A plain function runs in a thread, so that it may block. Whatever it raises comes out as an `Exception`."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*arguments, **keywords)
        result = await anyio.to_thread.run_sync(partial(function, *arguments, **keywords), abandon_on_cancel=True)
        return await result if inspect.iscoroutine(result) else result
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError(f"it raised {error!r}") from None
