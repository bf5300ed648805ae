"""A TCP relay on loopback that can stop forwarding, so that the server behind it seems frozen."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Relay:
    def __init__(self, target_port):
        self.port = None
        self.freeze_after = None
        """Bytes that, once a client has sent them and they are passed on, freeze the relay."""
        self.requests = 0
        """How often a client has sent something, over all connections."""
        self._target_port = target_port
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._links = set()
        self._forgotten = set()

    def freeze(self):
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def forget_connections(self):
        """Drop the open connections' bytes from now on, as a firewall may. New connections work."""
        self._forgotten |= self._links

    @asynccontextmanager
    async def running(self):
        server = await asyncio.start_server(self._link, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            server.close()
            for link in self._links:
                link.cancel()
            await asyncio.gather(*self._links, return_exceptions=True)

    async def _link(self, from_client, to_client):
        link = asyncio.current_task()
        self._links.add(link)
        with suppress(asyncio.CancelledError):
            try:
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
                await asyncio.gather(
                    self._copy(link, from_client, to_server, is_request=True),
                    self._copy(link, from_server, to_client, is_request=False),
                )
            finally:
                to_client.close()

    async def _copy(self, link, reader, writer, is_request):
        try:
            with suppress(ConnectionError):
                while data := await reader.read(65536):
                    self.requests += is_request
                    await self._flowing.wait()
                    if link not in self._forgotten:
                        writer.write(data)
                    if self.freeze_after and self.freeze_after in data:
                        self.freeze_after = None
                        self.freeze()
        finally:
            writer.close()
