"""Whether this process can store events, as `/health`, `/ready` and `/metrics` report it."""

from dataclasses import dataclass
from typing import Literal

from mcp_hooks.eventlog.journal import Journal
from mcp_hooks.store.engine.database import Database


@dataclass(frozen=True)
class StorageState:
    """A live view of what the process already knows. Asking it never waits for the database."""

    database: Database
    journal: Journal

    @property
    def status(self) -> Literal["up", "writes_failing", "away"]:
        if self.database.is_away:
            return "away"
        return "up" if self.database.takes_writes and not self.journal.is_failing else "writes_failing"

    @property
    def events_waiting(self) -> int:
        return self.journal.waiting_outside
