"""Batches, probes and shutdown on stdio, and neighbours that stop reading."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import MCPError

from mcp_hooks.protocol import request_limiter
from mcp_hooks.protocol.outbox import Outbox
from mcp_hooks.protocol.pipes import PipeWriter
from tests.support import DEADLINE, eventually
from tests.support.project import COMMAND, ROOT, Process, plain

pytestmark = pytest.mark.anyio

NEIGHBOUR = {"command": sys.executable, "args": ["-S", str(ROOT / "tests/servers/neighbour.py")]}
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
# All that anyio uses of sniffio. Like the real one, it recognises asyncio only inside a task.
SNIFFIO = """
import asyncio, contextvars
current_async_library_cvar = contextvars.ContextVar("library", default=None)
class AsyncLibraryNotFoundError(RuntimeError): pass
def current_async_library():
    if asyncio._get_running_loop() and asyncio.current_task():
        return "asyncio"
    raise AsyncLibraryNotFoundError
"""


def tool_call(request_id, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}


def cancellation(request_id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}


def ran(project):
    return (project.folder / "ran").read_text().split()


@asynccontextmanager
async def serving_with_own_pipe(project, unread):
    """Start `serve` with stdout or stderr on a pipe that nothing reads until the test does."""
    log, (ours, theirs) = project.folder / "stderr-own.log", os.pipe()
    with log.open("w") as stderr, os.fdopen(ours, "rb") as pipe:
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr, unread: theirs}
        process = await asyncio.create_subprocess_exec(COMMAND, "serve", cwd=project.folder, **streams)
        os.close(theirs)
        try:
            yield Process(process, log), pipe
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate(b"")


async def in_thread(function):
    return await asyncio.wait_for(asyncio.to_thread(function), DEADLINE)


@pytest.mark.slow
async def test_a_client_may_probe_then_shake_hands_and_then_send_batches(project):
    project.configure(servers={"p": plain()}, permissions={"rules": {"p_env": "deny"}})
    async with project.start("serve") as server:

        async def answer_to(batch):
            await server.send(batch if isinstance(batch, bytes) else json.dumps(batch).encode())
            while "method" in (answer := await server.receive()):
                pass
            return answer

        assert "result" in await server.request("server/discover", {"_meta": ENVELOPE})
        assert (await server.initialize({"elicitation": {}}))["result"]["protocolVersion"] == "2025-11-25"
        hello = json.loads((await server.call("p_hello"))["result"]["content"][0]["text"])
        assert (hello["clientInfo"]["name"], hello["capabilities"]) == ("by-hand", {"elicitation": {}})
        batch = [
            tool_call("echo", "p_echo", n=1),
            tool_call("denied", "p_env"),
            tool_call("cancelled", "p_wait", until="never"),
            cancellation("cancelled"),
            {"jsonrpc": "2.0", "id": "stream", "method": "events/stream"},
            {"jsonrpc": "2.0", "id": "bad", "method": "ping", "params": []},
            7,
        ]
        answers = {each["id"]: each for each in await answer_to(batch)}
        assert answers.pop("echo")["result"]["content"][0]["text"] == '{"n": 1}'
        assert answers.pop("denied")["result"]["isError"]
        codes = {key: each["error"]["code"] for key, each in answers.items()}
        assert codes == {"stream": -32600, "bad": -32600, None: -32600}

        await server.send(json.dumps([cancellation("gets no answer")]).encode())
        too_many = [tool_call(n, "p_mark", mark="ran") for n in range(1001)]
        too_large = [tool_call(1, "p_mark", mark="ran", text="x" * (33 << 20))]
        for refused, code in [([], -32600), (too_many, -32600), (too_large, -32600), (b'[{"id":1,', -32700)]:
            answer = await answer_to(refused)
            assert (answer["id"], answer["error"]["code"]) == (None, code)
        assert not (project.folder / "ran").exists()


async def test_the_end_of_stdin_stops_a_waiting_handshake_when_sniffio_is_installed(project):
    (project.folder / "sniffio.py").write_text(SNIFFIO)
    project.configure(servers={"p": plain("silent")}, startup_seconds=0.5)
    path = os.pathsep.join([str(project.folder), str(ROOT)])
    hello = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "a", "version": "1"}, "capabilities": {}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    done = await project.run("serve", env={"PYTHONPATH": path}, stdin=request + "\n")
    assert done.returncode == 0
    assert "Traceback" not in done.stderr


async def test_an_unread_stderr_stops_neither_calls_nor_sigterm_and_its_losses_are_counted(project):
    project.configure(servers={"n": NEIGHBOUR})
    async with serving_with_own_pipe(project, "stderr") as (server, stderr):
        await server.initialize()
        assert "result" in await server.call("n_do", chatter=3000)

        def read_to_last_line():
            lines = [stderr.readline()]
            while lines[-1] and b"] 2999 " not in lines[-1]:
                lines.append(stderr.readline())
            return b"".join(lines).decode()

        text = await in_thread(read_to_last_line)
        numbers = [int(number) for number in re.findall(r"\[n\] (\d+) ", text)]
        dropped = sum(int(count) for count in re.findall(r"Lines dropped: (\d+)", text))
        assert dropped > 0 and dropped + len(numbers) == 3000
        assert numbers == sorted(numbers)
        assert "result" in await server.call("n_do", chatter=1500)
        server.process.terminate()
        assert await server.exited() == 0


def test_a_crashs_message_gets_out_after_a_flood():
    program = """
import sys
from mcp_hooks._util import process
async def main():
    for _ in range(5000):
        print("x" * 1000, file=sys.stderr)
    raise ValueError("out of cheese")
process.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "ValueError: out of cheese")


async def test_calls_wait_for_a_client_that_stops_reading_and_can_be_cancelled_meanwhile(project):
    project.configure(servers={"n": NEIGHBOUR})
    async with serving_with_own_pipe(project, "stdout") as (server, stdout):
        hello = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "a", "version": "1"}, "capabilities": {}}
        await server.send({"id": "hello", "method": "initialize", "params": hello})
        await server.send({"method": "notifications/initialized"})
        await server.send(tool_call("first", "n_do", note="first", answer_bytes=2 << 20))
        await in_thread(lambda: (stdout.readline(), stdout.read(100_000)))
        for n in range(300):
            await server.send(tool_call(n, "n_do", note=n))
        await server.send(cancellation(7))
        await server.send(b"noise, which is logged once all before it has been read")
        await eventually(lambda: "is not JSON-RPC" in server.stderr)
        assert ran(project) == ["first"]

        def read_answers():
            stdout.readline()
            return {json.loads(stdout.readline())["id"] for _ in range(299)}

        assert await in_thread(read_answers) == set(range(300)) - {7}
        assert "7" not in ran(project)


@pytest.mark.slow
async def test_an_upstream_that_stops_reading_is_reported_bounded_and_never_runs_a_cancelled_call(project):
    project.configure(servers={"n": NEIGHBOUR, "p": plain()})
    async with project.start("serve") as server:
        await server.initialize()
        await server.call("n_do", note="first", deaf_until="go")
        await server.send(tool_call("half-written", "n_do", note="half-written", text="x" * 200_000))
        for n in range(1010):
            await server.send(tool_call(f"queued-{n}", "n_do", note=n))
        while "error" not in (refusal := await server.receive()):
            pass
        assert "The server 'n' has stopped reading its input" in refusal["error"]["message"]
        assert "Server 'n' has stopped reading" in server.stderr
        assert "result" in await server.call("p_echo")
        for request_id in ["half-written", *(f"queued-{n}" for n in range(1, 1010))]:
            await server.send(cancellation(request_id))
        await server.call("p_echo")
        (project.folder / "go").touch()
        assert "result" in await server.call("n_do", note="last")
        assert ran(project) == ["first", "0", "last"]


async def test_requests_that_never_end_hold_up_no_other_until_the_limit_and_then_get_a_refusal(monkeypatch):
    monkeypatch.setattr(request_limiter, "_STUCK_SECONDS", 0.05)
    reading, writing = os.pipe()
    gate = request_limiter.RequestLimiter(Outbox(PipeWriter(writing), lambda: None))
    async with asyncio.timeout(DEADLINE):
        for _ in range(200):
            await gate.enter(request_limiter.Ticket(100))
        await gate.enter(huge := request_limiter.Ticket(128 << 20))
        with pytest.raises(MCPError, match="did not run"):
            await gate.enter(request_limiter.Ticket(100))
        gate.leave(huge)
        await gate.enter(request_limiter.Ticket(100))
    os.close(reading)
    os.close(writing)


class NarrowWriter:
    """Takes only as many bytes as the test has made room for."""

    def __init__(self, room):
        self.room, self.writes = room, []

    def write(self, data):
        taken = bytes(data[: self.room])
        self.room -= len(taken)
        self.writes += [taken] if taken else []
        return len(taken)

    async def wait_for_room(self):
        await asyncio.sleep(0)


async def test_each_line_knows_how_much_of_it_was_written_and_an_unwritten_one_can_be_withdrawn():
    writer = NarrowWriter(room=10)
    box = Outbox(writer, lambda: None)
    lines = [box.put(line) for line in (b"one\n", b"two\n", b"three\n", b"four\n")]
    assert [line.written for line in lines] == [4, 4, 2, 0]
    box.withdraw(lines[-1])
    writer.room = 100
    await asyncio.wait_for(box.wait_until_empty(), DEADLINE)
    box.put(b"last\n")
    await box.close()
    assert b"".join(writer.writes) == b"one\ntwo\nthree\nlast\n"
