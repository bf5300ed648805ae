"""What a process knows about whether its database works, and the probe that finds the end of an outage."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import Tasks

_PROBE_SECONDS = 0.25
_LONGEST_PROBE_SECONDS = 8
_RELAPSE_SECONDS = 2
_BUSY_SECONDS = 1  # A lock that is held for less is ordinary contention between processes.


class EngineError(StoreError):
    """The database itself failed, as opposed to the work that ran in it."""


class BusyError(EngineError):
    """Nothing was committed, and another try may work."""


class LockTakenError(BusyError):
    """Another process holds a lock that this write needs. Events can still be stored, so this is not an outage."""


class UnreachableError(BusyError):
    """No connection to the database could be made."""


class UncertainCommitError(EngineError):
    """A commit got no answer, so it may have happened. The work must not simply be run again."""

    def __init__(self, label: str, cause: str) -> None:
        super().__init__(
            f"The database {label} did not confirm a change: {cause}. The change may have been saved, so check "
            "before you repeat it."
        )


class RestartNeededError(StoreError):
    """The database is no longer the one that this process opened, and trying again cannot help."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} This process no longer uses it, and needs a restart.")


class Availability:
    """A circuit breaker for the database. Failures open it, and one background probe closes it again."""

    def __init__(self, label: str, probe: Callable[[], Awaitable[None]]) -> None:
        """`probe` tries the database once, and raises StoreError unless a write was committed."""
        self.is_away = False
        """Whether the database is known not to answer."""
        self.failure: str | None = None
        """Why writes fail, for as long as they do."""
        self.is_final = False
        """Whether the outage lasts until the database is reopened, so that probing is pointless."""
        self.is_reported = False
        """Whether outages are logged to stderr. A short command reports its own error instead."""
        self._label = label
        self._probe = probe
        self._tasks = Tasks()
        self._is_probing = False
        self._pause = _PROBE_SECONDS
        self._busy_since = math.inf
        self._failed_at = self._recovered_at = -math.inf

    def note_failure(self, error: EngineError, *, is_write: bool, began_at: float) -> None:
        """Record a read or write that has failed for good, and begin an outage if the failure calls for one."""
        if isinstance(error, UnreachableError):
            self.note_away(str(error))
        elif is_write and isinstance(error, BusyError):
            self._busy_since = min(self._busy_since, began_at)
            if time.monotonic() - self._busy_since >= _BUSY_SECONDS:
                self._begin_outage(str(error))
        elif is_write:
            # A nearly full disk accepts the probe's small write but not real ones, so back off after each relapse.
            if not self.failure and time.monotonic() - self._recovered_at < _RELAPSE_SECONDS:
                self._begin_outage(str(error), min(self._pause * 2, _LONGEST_PROBE_SECONDS))
            else:
                self._begin_outage(str(error))

    def note_away(self, reason: str) -> None:
        if not self.is_final:
            self._begin_outage(reason)
            self.is_away, self.failure = True, reason

    def note_final(self, reason: str) -> None:
        if self.is_reported and not self.is_final:
            log.error("%s", reason, extra={"action": "restart_needed"})
        self.is_away, self.is_final, self.failure = True, True, reason

    def note_commit(self, *, has_stored: bool) -> None:
        """Record a commit. Only one that stored data ends an outage, since an empty commit works on a full disk."""
        self._busy_since = math.inf
        if self.failure and has_stored and not self.is_away:
            self.failure, self._recovered_at = None, time.monotonic()
            if self.is_reported:
                message = "The database %s is back, after %.0f s."
                log.info(message, self._label, self._recovered_at - self._failed_at, extra={"action": "database_back"})

    async def reset(self) -> None:
        await self._tasks.cancel()
        self.is_away, self.failure, self._is_probing, self._busy_since = False, None, False, math.inf
        self.is_final = False

    def _begin_outage(self, reason: str, pause: float = _PROBE_SECONDS) -> None:
        if self.failure:
            return
        self.failure, self._failed_at, self._pause = reason, time.monotonic(), pause
        if self.is_reported:
            log.warning("%s Nothing is stored in it until it is back.", reason, extra={"action": "database_away"})
        if not self._is_probing:
            self._is_probing = True
            self._tasks.start(self._probe_until_back())

    async def _probe_until_back(self) -> None:
        try:
            while self.failure and not self.is_final:
                await asyncio.sleep(self._pause)
                try:
                    await self._probe()
                except RestartNeededError as error:
                    self.note_final(str(error))
                except StoreError:
                    continue
                self.note_commit(has_stored=True)
        finally:
            self._is_probing = False
