"""In-process listeners. They run after the commit, apart from the call, and never hear each other."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from mcp_hooks._util.errors import describe
from mcp_hooks._util.logs import Throttle
from mcp_hooks._util.tasks import Bell, Tasks, call_user_function
from mcp_hooks.events.callers import Caller, current_caller
from mcp_hooks.events.event import Event
from mcp_hooks.events.filters import Filter
from mcp_hooks.events.models import is_about_poll

MAX_WAITING = 10_000

_in_listener: ContextVar[bool] = ContextVar("in_listener", default=False)


def mark_if_from_listener(event: Event) -> None:
    """Mark an event that a listener emitted. Such events skip listeners, which could otherwise loop for ever."""
    event.from_listener = _in_listener.get()


@dataclass(eq=False)
class Listener:
    """A plugin's function that is called with events, and the events that it has yet to see."""

    name: str
    filter: Filter
    function: Callable[[Event], object]
    waiting: deque[Event] = field(default_factory=deque)
    busy: bool = False


class Listeners:
    """Hands each committed event to the listeners that want it."""

    def __init__(self) -> None:
        self.active: list[Listener] = []
        self._bell = Bell()
        self._throttle = Throttle()

    def tell(self, event: Event) -> None:
        if event.from_listener or is_about_poll(event.data):
            return
        for listener in self.active:
            if not listener.filter.wants_type(event.type):
                continue
            if len(listener.waiting) < MAX_WAITING:
                # Each listener gets its own copy of the event, so the listener may change the data.
                listener.waiting.append(replace(event))
                self._bell.ring()
            else:
                self._throttle.warn(
                    "listener_behind", listener.name, f"A listener of {listener.name} is too slow, and misses events."
                )

    async def run(self) -> None:
        """Dispatch events. Each busy listener has its own task, so that a slow listener delays no other."""
        _in_listener.set(True)
        tasks = Tasks()
        try:
            while True:
                heard = self._bell.rings
                for listener in self.active:
                    if listener.waiting and not listener.busy:
                        listener.busy = True
                        tasks.start(self._feed(listener))
                await self._bell.wait(heard)
        finally:
            await tasks.cancel()

    async def _feed(self, listener: Listener) -> None:
        while listener.waiting:
            event = listener.waiting.popleft()
            # Events that a listener emits belong to the owner of the event that the listener is handling.
            label = event.data.get("agent_id")
            current_caller.set(None if event.owner is None else Caller(event.owner, label, project=event.project))
            try:
                await call_user_function(listener.function, event)
            except Exception as error:
                self._throttle.warn(
                    "listener_failed", listener.name, f"A listener of {listener.name} failed: {describe(error)}"
                )
            await asyncio.sleep(0)
        listener.busy = False
