"""`approvals watch`, through a real terminal."""

import asyncio
import os
import pty
import termios

import pytest

from mcp_hooks.calls.outcomes import Denied
from tests.support import DEADLINE, eventually
from tests.support.project import COMMAND
from tests.support.waiting_calls import begin, configure, pending

pytestmark = pytest.mark.anyio


async def test_each_request_is_shown_readably_and_only_a_key_pressed_after_it_decides(project):
    configure(project)
    ours, theirs = pty.openpty()
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))

    async def shown(text, times=1):
        await eventually(lambda: screen.count(text.encode()) >= times)

    async with project.hooks() as hooks:
        process = await asyncio.create_subprocess_exec(
            COMMAND, "approvals", "watch", cwd=project.folder, stdin=theirs, stdout=theirs, stderr=theirs
        )
        try:
            await shown("Waiting for requests")
            os.write(ours, b"y")
            first = begin(hooks, content="one\ntwo\u202e\x1b[2J")
            await pending(hooks)
            second = begin(hooks, n=2)
            await pending(hooks, 2)
            await shown("[q] quit")
            assert "    | one\r\n    | two<U+202E><U+001B>[2J\r\n" in screen.decode()
            assert "rules[" in screen.decode()
            os.write(ours, b"n")
            await shown("Denied.")
            os.write(ours, b"y")  # A second press, before the next request's question.
            assert isinstance(await first, Denied)
            await shown("[q] quit", 2)
            [request] = await pending(hooks)
            await hooks.approvals.decide(request["id"], approve=True, by="olga")
            await shown("decided by olga")
            assert await second is None
            again = begin(hooks, n=2)
            await shown("[q] quit", 3)
            assert "The same call already ran" in screen.decode()
            assert 'before     write arguments={"n":2}' in screen.decode()
            os.write(ours, b"g")
            assert (await again, await begin(hooks, n=3)) == (None, None)
            await shown("Allowed.")
            os.write(ours, b"q")
            assert await asyncio.wait_for(process.wait(), DEADLINE) == 0
            assert termios.tcgetattr(theirs)[3] & termios.ECHO
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
            loop.remove_reader(ours)
            os.close(ours)
            os.close(theirs)
