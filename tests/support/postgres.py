"""A PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def connect():
    """A connection of the test's own to the project's database. What it does is committed when its block ends."""
    return psycopg.connect(os.environ["MCP_HOOKS_DB"], options="-c search_path=mcp_hooks")


def query(sql):
    with connect() as connection:
        return connection.execute(sql).fetchall()


class Postgres:
    """`durable` keeps PostgreSQL's own settings. Otherwise it does not wait for the disk."""

    def __init__(self, durable=False):
        self._durable = durable
        self._numbers = itertools.count()

    @staticmethod
    def programs():
        on_path = [Path(found).resolve() for found in [shutil.which("initdb")] if found]
        found = [*on_path, *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
        return found[-1].parent if found else None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="mcp-hooks-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder}{'' if self._durable else ' -F'}"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "--options", options)

    def stop(self):
        """As in a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self, options=""):
        name, server = f"test{next(self._numbers)}", f"postgresql://tests:db-password@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self.programs() / program, "--pgdata", self._folder / "data", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
