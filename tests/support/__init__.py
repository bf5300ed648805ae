"""Real parts for the tests: loopback receivers, server processes and MCP clients."""

import inspect
import time

import anyio

DEADLINE = 40


async def eventually(check, seconds=DEADLINE):
    """Wait until `check`, plain or async, gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"not true after {seconds} s: {inspect.getsource(check).strip()}"
        await anyio.sleep(0.02)
