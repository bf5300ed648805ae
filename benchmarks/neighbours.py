"""How long one caller's call waits while another sends a very large argument."""

import asyncio
import json
import subprocess
import time

import aiohttp

from benchmarks.bench import ARGUMENTS, report
from tests.support.pipeline import Pipeline

ROUNDS = 5
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Mcp-Protocol-Version": "2026-07-28",
    "Mcp-Method": "tools/call",
    "Mcp-Name": "echo",
}


def request(arguments, **more):
    params = {"name": "echo", "arguments": arguments, **more}
    return json.dumps({"jsonrpc": "2.0", "id": "large", "method": "tools/call", "params": params}).encode()


def ten_megabytes_of_rows():
    rows = [{"id": n, "name": f"customer {n}", "city": "Lisbon", "total": n * 1.5} for n in range(130_000)]
    return ARGUMENTS | {"rows": rows}


async def longest_wait(small_call, large_call):
    """The longest small call of those made, one after another, while the large calls run."""
    longest = 0
    await small_call()
    for _ in range(ROUNDS):
        large = asyncio.ensure_future(large_call())
        while not large.done():
            start = time.monotonic()
            await small_call()
            longest = max(longest, time.monotonic() - start)
            await asyncio.sleep(0.005)
        assert "result" in large.result(), large.result()
    return longest


async def over_stdio(project):
    server = await Pipeline.start(project.serve, stderr=subprocess.DEVNULL)
    large = request(ten_megabytes_of_rows())
    # The small calls go to a child of their own, because a child that is reading 10 MB answers nobody.
    small = {"name": "other_echo", "arguments": ARGUMENTS}
    seconds = await longest_wait(lambda: server.request("tools/call", small), lambda: server.send_line("large", large))
    await server.stop()
    return seconds


async def over_http(project):
    large = request(ten_megabytes_of_rows(), _meta=ENVELOPE)
    small = request(ARGUMENTS, name="other_echo", _meta=ENVELOPE)
    async with project.http() as server, aiohttp.ClientSession() as session:

        async def post(body, name):
            async with session.post(f"{server.url}/mcp", data=body, headers=HEADERS | {"Mcp-Name": name}) as response:
                return await response.json()

        return await longest_wait(lambda: post(small, "other_echo"), lambda: post(large, "echo"))


async def beside_a_large_argument(bench):
    project = bench.project()
    servers = json.loads(project.path.read_text())["servers"]
    database = json.loads(project.path.read_text())["database"]
    project.configure(servers=servers | {"other": servers["child"] | {"prefix": "other"}}, database=database)
    waits = f"{await over_stdio(project):.2f} s and {await over_http(project):.2f} s"
    report("the longest call beside 10 MB of rows, on stdio and over HTTP", waits)
