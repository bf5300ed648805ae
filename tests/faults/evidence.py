"""What the clients, the receiver and the log each saw. It is kept in a scratch file, so that memory stays bounded."""

import sqlite3

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -50000;
CREATE TABLE answered (label INTEGER PRIMARY KEY);
CREATE TABLE posts (subscriber, event_id, type, call_id, body_digest, was_accepted);  -- The rowid is the arrival.
CREATE TABLE logged (seq INTEGER PRIMARY KEY, event_id, type, call_id, label);
CREATE TABLE owed (subscriber, event_id, is_refused);
CREATE TABLE failed (subscriber, event_id, PRIMARY KEY (subscriber, event_id));
"""


class Evidence:
    """A SQLite file of the run's own. Its one transaction is never committed, since nobody else reads it."""

    def __init__(self, path):
        self._connection = sqlite3.connect(path)
        self._connection.executescript(_TABLES)

    def add(self, table, *row):
        self._connection.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)

    def rows(self, query, *values):
        return self._connection.execute(query, values)

    def count(self, query):
        return self.rows(f"SELECT count(*) FROM ({query})").fetchone()[0]

    def close(self):
        self._connection.close()
