"""Commits emitted events, many to a transaction, and spills them to disk while the database cannot take them."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks._util.logs import Throttle, log
from mcp_hooks._util.tasks import Bell, resolve, until_beat
from mcp_hooks.eventlog.settings import CurrentSettings
from mcp_hooks.eventlog.spill import ANY_DATABASE, Chunk, Spill
from mcp_hooks.events.event import Event
from mcp_hooks.events.stats import Stats
from mcp_hooks.events.summary import counted
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.tables import log as event_log

MAX_EVENTS = 10_000
MAX_CHARACTERS = 16 * 1024 * 1024
_WAIT_SECONDS = 0.5
"""How long a call waits for a commit before its events are spilled."""
_BUSY_SECONDS = 0.4
"""A commit that takes longer than this counts as failing."""
_RETRY_SECONDS = 0.25
_LOOK_SECONDS = 1
"""How often an idle process looks for events that another process has spilled."""
_START_SECONDS = 1
"""How long startup spends on committing spilled events. The rest are committed in the background."""
_BATCH = 256
_ENOUGH_TO_COMMIT = 32

Publish = Callable[[Tx, Sequence[Event]], None]


class _Waiter(NamedTuple):
    """A caller that waits for the events up to a position."""

    upto: int
    since: float
    future: asyncio.Future[None]


class Journal:
    """A write buffer that commits emitted events in batches. Spilled events, of any process, are committed first.

    Awaiting the journal waits until every event added so far is committed or spilled, or until both have failed.
    """

    def __init__(self, database: Database, publish: Publish, spill: Spill, stats: Stats, settings: CurrentSettings):
        self._database = database
        self._publish = publish
        self._spill = spill
        self._stats = stats
        self._settings = settings
        self._buffer: deque[Event] = deque()
        self._characters = 0
        self._lock = threading.RLock()
        self._overflow_fails_until = 0.0
        # These three are positions in the sequence of all the events that were ever added.
        self._added = self._removed = self._maybe_logged_until = 0
        self._to_try_singly = 0
        self._waiters: deque[_Waiter] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._bell = Bell()
        self._home: tuple[asyncio.AbstractEventLoop, int] | None = None
        self._failing = False
        self._writing_since: float | None = None
        self._throttle = Throttle()

    @property
    def waiting_outside(self) -> int:
        """How many events are not yet in the database: in this process's memory, and on this machine's disk."""
        return len(self._buffer) + self._spill.count()

    @property
    def has_unstored_events(self) -> bool:
        """Whether any event is only in memory, and would be lost if the process ended now."""
        return bool(self._buffer)

    @property
    def is_failing(self) -> bool:
        """Whether the last try to commit events failed."""
        return self._failing

    def add(self, event: Event) -> None:
        """Buffer an event, from any thread. Only a full buffer blocks, for as long as it takes to spill."""
        with self._lock:
            if self._is_full() and time.monotonic() >= self._overflow_fails_until:
                self._move_to_disk()
                if self._is_full():
                    self._overflow_fails_until = time.monotonic() + _RETRY_SECONDS
            if self._is_full():
                self._stats.dropped_events += 1
                message = f"The disk and the buffer are full. Events dropped so far: {self._stats.dropped_events}."
                self._throttle.warn("event_dropped", "", message)
                return
            self._buffer.append(event)
            self._characters += len(event.text)
            self._added += 1
        if self._home and self._home[1] != threading.get_ident():
            self._home[0].call_soon_threadsafe(self._bell.ring)
        else:
            self._bell.ring()

    def __await__(self) -> Generator[Any, None, None]:
        if not self._buffer or not self._home or self._home[1] != threading.get_ident():
            return
        if self._failing or self._database.is_away:
            self._spill_buffer()
            yield from asyncio.sleep(0).__await__()  # A loop of emits must not keep the next commit from its turn.
            return
        loop = self._home[0]
        waiter = loop.create_future()
        self._waiters.append(_Waiter(self._added, time.monotonic(), waiter))
        if self._timer is None:
            self._timer = loop.call_later(_WAIT_SECONDS, self._check_waiters)
        yield from waiter

    async def open(self, *, retry_rejected: bool) -> None:
        """Tie the spill to this database, and begin to commit the events that earlier processes have spilled."""
        self._spill.belong_to((await self._database.read(event_log.state, wait=PATIENT_SECONDS)).log_id)
        if retry_rejected:
            self._spill.retry_rejected()
        self._failing = False
        deadline = time.monotonic() + _START_SECONDS
        while not self._failing and time.monotonic() < deadline and (chunk := self._oldest_spilled()):
            await self._take_in(chunk)

    async def flush(self) -> None:
        """Wait until everything is committed, however long the database takes."""
        await self._wait_while(self._has_work)

    async def catch_up(self) -> None:
        """Like `flush`, but gives up when the database fails."""
        await self._wait_while(lambda: self._has_work() and not self._failing)

    async def run(self) -> None:
        self._home = asyncio.get_running_loop(), threading.get_ident()
        try:
            while True:
                heard = self._bell.rings
                await self._let_others_join()
                with self._lock:  # Otherwise a thread could spill in between, and newer events would overtake.
                    chunk, start, batch = self._oldest_spilled(), self._removed, self._first(self._batch_size())
                if chunk:
                    await self._take_in(chunk)
                elif batch or self._failing:
                    await self._commit_buffered(start, batch)
                self._release(self._removed)  # Another thread may have spilled what a call waits for.
                if self._failing:
                    await asyncio.sleep(_RETRY_SECONDS)
                elif chunk or self._buffer:
                    await asyncio.sleep(0)
                else:
                    await self._bell.wait(heard)
        finally:
            if self._timer:
                self._timer.cancel()
            self._home = self._timer = None
            self._spill_buffer()
            if self._buffer:
                log.error("Neither the database nor the disk took the last %s.", counted(len(self._buffer), "event"))
            elif self._failing and (waiting := self._spill.count()):
                log.warning("%s kept in %s for the next start.", counted(waiting, "event"), self._spill.folder)

    async def watch_spill(self) -> None:
        """Wake `run` when another process has spilled events. A timeout in `run` would cost every commit a timer."""
        while True:
            await asyncio.sleep(until_beat(_LOOK_SECONDS))
            if self._has_work():
                self._bell.ring()

    def raise_if_lost(self) -> None:
        """Raise if any event was stored nowhere. Call this at shutdown, so that the exit code reports the loss."""
        self._spill_buffer()
        if lost := self._stats.dropped_events + len(self._buffer):
            raise HooksError(f"This process lost {counted(lost, 'event')}, which could be stored nowhere.")

    def _is_full(self) -> bool:
        return len(self._buffer) >= MAX_EVENTS or self._characters > MAX_CHARACTERS

    def _has_work(self) -> bool:
        return bool(self._buffer) or (self._may_take_in() and not self._spill.is_empty())

    async def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition():
            self._bell.ring()
            await asyncio.sleep(0.005)

    async def _let_others_join(self) -> None:
        """Yield to the event loop while concurrent calls add their events, so that one commit serves them all."""
        seen = 0
        while seen < len(self._buffer) < _ENOUGH_TO_COMMIT:
            seen = len(self._buffer)
            await asyncio.sleep(0)

    def _batch_size(self) -> int:
        return 1 if self._to_try_singly else _BATCH

    def _may_take_in(self) -> bool:
        # With events turned off, publishing does nothing, and the spilled events would be thrown away.
        return self._settings().enabled and not (
            self._database.read_only_because or self._database.availability.is_final
        )

    def _oldest_spilled(self) -> Chunk | None:
        return self._spill.oldest(self._batch_size()) if self._may_take_in() else None

    async def _take_in(self, chunk: Chunk) -> None:
        expected_log_id = found_log_id = self._spill.log_id

        def write(tx: Tx) -> str:
            log_id = event_log.state(tx).log_id
            if log_id == expected_log_id:
                self._publish(tx, event_log.not_logged(tx, chunk.events))
            return log_id

        async def take() -> None:
            nonlocal found_log_id
            found_log_id = await self._database.write(write, wait=self._patience())

        if not await self._attempt(take, chunk.events):
            return
        if found_log_id != expected_log_id:
            self._spill.belong_to(found_log_id)
        elif self._may_take_in():  # An edit of the config may have turned events off during the write.
            self._spill.discard(chunk)

    async def _commit_buffered(self, start: int, batch: list[Event]) -> None:
        def write(tx: Tx) -> None:
            # A commit that seemed to fail may have succeeded, or another process may have committed a spilled copy.
            is_in_doubt = start < self._maybe_logged_until
            self._publish(tx, event_log.not_logged(tx, batch) if is_in_doubt else batch)

        if await self._attempt(partial(self._database.append, write, wait=self._patience()), batch):
            self._remove(upto=start + len(batch))

    def _patience(self) -> float:
        return 0.05 if self._failing else _BUSY_SECONDS

    async def _attempt(self, commit: Callable[[], Awaitable[None]], events: list[Event]) -> bool:
        """Try to commit. Returns True if the events were committed, or set aside because the database rejects them."""
        self._writing_since = time.monotonic()
        try:
            await commit()
        except StoreError as error:
            self._note_failure(str(error))
            self._spill_buffer()
            return False
        except Exception:
            if not events:
                raise
            # An event is at fault, not the database. Retry the events one at a time, to set only that one aside.
            if len(events) > 1:
                self._to_try_singly = len(events)
                return False
            if not self._spill.set_aside(events[0]):
                self._note_failure(f"A {events[0].type} event cannot be stored.")
                self._spill_buffer()
                return False
            message = "A %s event cannot be stored. It is kept in %s, and is tried again at the next start."
            log.exception(message, events[0].type, self._spill.rejected_file, extra={"action": "event_rejected"})
        finally:
            self._writing_since = None
        for event in events:
            event.is_stored = True
        self._failing = False
        self._to_try_singly = max(0, self._to_try_singly - 1)
        return True

    def _note_failure(self, cause: str) -> None:
        self._failing = True
        message = f"{cause} Calls go on, and their events wait in {self._spill.folder}."
        self._throttle.warn("store_unavailable", "", message)

    def _check_waiters(self) -> None:
        """Spill if the oldest waiter has timed out. All waiters share one timer, which costs more than an insert."""
        self._timer = None
        if not self._waiters:
            return
        left = self._waiters[0].since + _WAIT_SECONDS - time.monotonic()
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check_waiters)
            return
        if self._writing_since and time.monotonic() - self._writing_since > _BUSY_SECONDS:
            self._note_failure(f"The database {self._database.label} does not answer in time.")
        self._spill_buffer()

    def _spill_buffer(self) -> None:
        """Move the buffer to disk as far as possible, and let every waiting call go on."""
        self._release(self._move_to_disk())

    def _move_to_disk(self) -> int:
        """Spill the buffer, from any thread. Returns the position up to which events were spilled or failed to be."""
        with self._lock:
            if self._database.was_replaced:
                self._spill.log_id = ANY_DATABASE
            upto = self._maybe_logged_until = self._added
            while self._buffer and self._spill.append(batch := self._first(_BATCH)):
                for event in batch:
                    event.is_stored = True
                self._remove(upto=self._removed + len(batch))
            return upto

    def _first(self, most: int) -> list[Event]:
        with self._lock:
            return list(islice(self._buffer, most))

    def _remove(self, upto: int) -> None:
        """Drop buffered events up to this position. Those that were spilled during their commit are gone already."""
        with self._lock:
            while self._removed < upto:
                self._characters -= len(self._buffer.popleft().text)
                self._removed += 1

    def _release(self, upto: int) -> None:
        while self._waiters and self._waiters[0].upto <= upto:
            resolve(self._waiters.popleft().future)
