"""A Streamable HTTP client with many calls in flight and little cost of its own. It works like the stdio `Pipeline`."""

import asyncio
import itertools
import json
import socket

import aiohttp

from tests.support.pipeline import HELLO

START_SECONDS = 30


class HttpPipeline:
    @classmethod
    async def start(cls, command, **options):
        """The command's last word is an option that takes the port."""
        self = cls()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.process = await asyncio.create_subprocess_exec(*command, str(port), **options)
        self._url, self._ids = f"http://127.0.0.1:{port}/mcp", itertools.count(1)
        self._http = aiohttp.ClientSession(headers={"Accept": "application/json, text/event-stream"})
        await asyncio.wait_for(self._shake_hands(), START_SECONDS)
        return self

    async def request(self, method, params):
        body = await self._post({"id": next(self._ids), "method": method, "params": params})
        return json.loads(body.rpartition(b"\ndata: ")[2])  # The answer is the whole body, or a stream's last event.

    async def stop(self):
        await self._http.close()
        self.process.terminate()
        await self.process.wait()

    async def _shake_hands(self):
        while True:
            try:
                await self.request("initialize", HELLO)
                break
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.005)
        self._http.headers["Mcp-Protocol-Version"] = HELLO["protocolVersion"]
        await self._post({"method": "notifications/initialized"})

    async def _post(self, message):
        async with self._http.post(self._url, json={"jsonrpc": "2.0", **message}, raise_for_status=True) as response:
            if session := response.headers.get("Mcp-Session-Id"):
                self._http.headers["Mcp-Session-Id"] = session
            return await response.read()
