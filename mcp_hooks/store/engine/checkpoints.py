"""Moves SQLite's write-ahead log into the database file, in the one way that is safe on every version.

Before 3.51.3, SQLite can lose commits and corrupt the file if one connection restarts the log while another begins
a checkpoint (https://sqlite.org/wal.html#the_wal_reset_bug). Only a writer restarts the log, so automatic checkpoints
are off, and ours run while a second connection holds the write lock. The modes FULL and TRUNCATE are no substitute:
if the lock is taken, they go on without it.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

NO_AUTOMATIC_CHECKPOINTS = "PRAGMA wal_autocheckpoint = 0"


def checkpoint(path: Path, idle: sqlite3.Connection) -> bool:
    """Checkpoint through `idle`, which has no open transaction. Returns False if a writer or reader was in the way."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=0)) as lock_holder:
        try:
            lock_holder.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
        [(is_busy, frames, moved_frames)] = idle.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return not is_busy and frames == moved_frames
