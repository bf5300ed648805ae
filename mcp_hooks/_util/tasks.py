"""Helpers for asyncio: waking tasks, running background jobs, and calling users' functions."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from mcp_hooks._util.logs import log

T = TypeVar("T")

_RESTART_SECONDS = 1
_FIRST_BEAT = time.monotonic()
_EARLY_SECONDS = 0.01


def until_beat(period: float) -> float:
    """The seconds until the next multiple of `period` in this process's life.

    Waking up is most of what an idle process costs, so periodic jobs sleep this long in order to wake together.
    """
    # A timer may fire slightly early, and its job must not then wait for the same beat again.
    return period + _EARLY_SECONDS - (time.monotonic() + _EARLY_SECONDS - _FIRST_BEAT) % period


def resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


class Bell:
    """Wakes every task that waits for it. The count `rings` lets a task notice a ring that came while it was busy."""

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
    """A set of short-lived tasks, such as one per request, that are cancelled together. A failure is only logged.

    They cost less to start than the tasks of a task group. Work that lasts belongs in `background_jobs`.
    """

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
        """Cancel every task, and wait until all have ended."""
        with anyio.CancelScope(shield=True):
            while self._running:
                for task in self._running:
                    task.cancel()
                await asyncio.wait(self._running)


class BackgroundJobs:
    """Long-lived tasks in a task group. A job that fails is reported on stderr and started again."""

    def __init__(self, group: TaskGroup) -> None:
        self._group = group
        self._scopes: set[anyio.CancelScope] = set()

    def start(self, name: str, job: Callable[[], Awaitable[object]]) -> anyio.CancelScope:
        """`name` is what a failure's report calls the job. Cancelling the returned scope stops this job alone."""
        # The shield keeps the job running while its owner, which may have been cancelled, shuts down in order.
        scope = anyio.CancelScope(shield=True)
        self._scopes.add(scope)
        self._group.start_soon(self._supervise, name, job, scope, name=name)
        return scope

    def stop(self) -> None:
        for scope in self._scopes:
            scope.cancel()

    async def _supervise(self, name: str, job: Callable[[], Awaitable[object]], scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                try:
                    await job()
                    break
                except Exception:
                    log.exception("The job '%s' failed, and is started again.", name, extra={"action": "job_failed"})
                    await anyio.sleep(_RESTART_SECONDS)
        self._scopes.discard(scope)


@asynccontextmanager
async def background_jobs() -> AsyncIterator[BackgroundJobs]:
    """The jobs run until the block ends. An exception of the block comes out as itself, not inside a group."""
    try:
        async with anyio.create_task_group() as group:
            jobs = BackgroundJobs(group)
            try:
                yield jobs
            finally:
                jobs.stop()
    except BaseExceptionGroup as failures:
        if len(failures.exceptions) > 1:
            raise
        [failure] = failures.exceptions
        raise failure from failure.__cause__


async def call_user_function(function: Callable[..., object], /, *arguments: object, **keywords: object) -> Any:
    """Call a user's function, in a thread if it is synchronous. Whatever it raises comes out as an `Exception`."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*arguments, **keywords)
        result = await anyio.to_thread.run_sync(partial(function, *arguments, **keywords), abandon_on_cancel=True)
        return await result if inspect.iscoroutine(result) else result
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError(f"it raised {error!r}") from None
