"""A folder with a config, and the ways to run mcp-hooks in it."""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from mcp_hooks import config
from mcp_hooks.runtime import Runtime
from tests.support import DEADLINE, eventually

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("mcp-hooks"))
SECRET = "whsec_" + "c2VjcmV0LWZvci10ZXN0cy1vbmx5LTAxMjM0NTY3"
ERAS = {"legacy": "legacy", "modern": "2026-07-28"}


def plain(*faults, **entry):
    """A config entry for the small legacy server, with the faults that it should have."""
    return {"command": sys.executable, "args": ["-S", str(ROOT / "tests/servers/plain.py"), *faults], **entry}


def command_line(entry):
    return [entry["command"], *entry["args"]]


def missing(reason):
    """Skip a test for lack of a program, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("MCP_HOOKS_TEST_NO_SKIPS") else pytest.skip)(reason)


def node_module(path):
    file = ROOT / "tests/node/node_modules" / path
    if not file.exists():
        missing("needs Node and the packages of tests/node, which `make test` installs if npm is there")
    return str(file)


def webhook(receiver, events="*", **more):
    return {"name": "audit", "url": receiver.url, "events": events, "secret": SECRET, **more}


async def call(client, tool, /, **arguments):
    """The structured result of a call that must succeed."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content if result.structured_content is not None else result.content[0].text


async def refusal(client, tool, /, **arguments):
    """The text of a call that must give an error result."""
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text


class Process:
    """A running command. For a stdio server, it also speaks JSON-RPC by hand."""

    def __init__(self, process, log):
        self.process = process
        self.url = None
        self.unasked = []
        self._log = log
        self._next_id = 0

    @property
    def stderr(self):
        return self._log.read_text()

    async def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(line + b"\n")
        await self.process.stdin.drain()

    async def line(self):
        line = await asyncio.wait_for(self.process.stdout.readline(), DEADLINE)
        assert line, self.stderr
        return line.decode()

    async def receive(self):
        return json.loads(await self.line())

    async def request(self, method, params=None):
        self._next_id += 1
        await self.send({"id": self._next_id, "method": method} | ({} if params is None else {"params": params}))
        while (message := await self.receive()).get("id") != self._next_id or "method" in message:
            self.unasked.append(message)
        return message

    async def initialize(self, capabilities=None):
        hello = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "by-hand", "version": "1"}}
        answer = await self.request("initialize", hello | {"capabilities": capabilities or {}})
        await self.send({"method": "notifications/initialized"})
        return answer

    async def call(self, tool, /, **arguments):
        return await self.request("tools/call", {"name": tool, "arguments": arguments})

    async def exited(self):
        return await asyncio.wait_for(self.process.wait(), DEADLINE)

    @asynccontextmanager
    async def client(self, token=None, era="modern", **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with httpx2.AsyncClient(headers=headers, timeout=DEADLINE) as http:
            transport = streamable_http_client(f"{self.url}/mcp", http_client=http, max_sse_event_size=None)
            async with _client(transport, era, options) as client:
                yield client


def _client(transport, era, options):
    return Client(transport, mode=ERAS.get(era, era), read_timeout_seconds=DEADLINE, cache=None, **options)


class InProcess(Runtime):
    """A runtime whose operations and emitter are at hand."""

    def __getattr__(self, name):
        return getattr(vars(self).get("operations"), name)

    def emit(self, name, **data):
        return self.emitter.emit(name, data)

    def record(self, payload, caller=None):
        return self.emitter.record(payload, caller)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "mcp.config.json"
        self.database = folder / ".mcp-hooks/mcp.config.db"
        self.env = {"MCP_HOOKS_CONFIG": str(self.path)}
        self._logs = 0
        self.configure()

    def configure(self, **settings):
        self.path.write_text(json.dumps(settings))

    @property
    def stderr(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("stderr-*.log")))

    def _new_log(self):
        self._logs += 1
        return self.folder / f"stderr-{self._logs}.log"

    async def emit(self, count=1, **data):
        """Emit events from this process, and give each delivery its first attempt."""
        async with self.hooks() as hooks:
            for n in range(count):
                await hooks.emit("test.tick", n=n, **data)
            await hooks.worker.drain()

    def hooks(self, deliver=True):
        """The runtime in this process, opened."""
        return InProcess(config.load(self.path)).open(deliver=deliver)

    def stored_bytes(self):
        # By another process: closing a descriptor here would drop this one's SQLite locks.
        return subprocess.run(["cat", *self.database.parent.glob("*.db*")], capture_output=True, check=True).stdout

    def sqlite(self):
        return closing(sqlite3.connect(self.database, isolation_level=None, timeout=DEADLINE))

    async def run(self, *arguments, env=None, stdin=None):
        """Run a command to its end."""
        options = {"cwd": self.folder, "env": os.environ | (env or {}), "input": stdin or "", "timeout": DEADLINE}
        return await asyncio.to_thread(subprocess.run, [COMMAND, *arguments], capture_output=True, text=True, **options)

    async def json(self, *arguments):
        done = await self.run(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @asynccontextmanager
    async def start(self, *arguments, env=None, program=COMMAND, cwd=None):
        log, pipe = self._new_log(), subprocess.PIPE
        with log.open("w") as stderr:
            options = {"cwd": cwd or self.folder, "env": os.environ | (env or {}), "limit": 64 << 20}
            process = await asyncio.create_subprocess_exec(
                program, *arguments, stdin=pipe, stdout=pipe, stderr=stderr, **options
            )
        try:
            yield Process(process, log)
        finally:
            if process.returncode is None:
                process.terminate()
            try:
                await asyncio.wait_for(process.communicate(b""), DEADLINE)
            except TimeoutError:
                process.kill()
                raise

    @asynccontextmanager
    async def listening(self, *arguments, **options):
        """Start a command that serves HTTP on a free port, and says where."""
        async with self.start(*arguments, **options) as server:
            pattern = r"(?:Serving MCP|Listening|[Cc]onsole) at (http://[\d.:]+)"
            await eventually(lambda: re.search(pattern, server.stderr) or server.process.returncode is not None)
            assert server.process.returncode is None, server.stderr
            server.url = re.search(pattern, server.stderr)[1]
            yield server

    def http(self, **options):
        return self.listening("serve", "--http", "--port", "0", **options)

    @asynccontextmanager
    async def client(self, *arguments, era="modern", env=None, program=COMMAND, cwd=None, **options):
        """An SDK client of a stdio server: `serve`, unless other arguments are given."""
        server = StdioServerParameters(
            command=program, args=list(arguments or ["serve"]), cwd=cwd or self.folder, env=os.environ | (env or {})
        )
        with self._new_log().open("w") as stderr:
            async with _client(stdio_client(server, stderr), era, options) as client:
                yield client
