"""Relays TCP to a port on loopback, and adds the given seconds to each round trip."""

import asyncio
import selectors
import sys

TARGET_PORT, SECONDS = int(sys.argv[1]), float(sys.argv[2])


class ToServer(asyncio.Protocol):
    """Carries the whole delay, since one timer for a round trip is cheaper and more exact than two."""

    def __init__(self, client):
        self.client = client

    def data_received(self, data):
        # Each piece has a timer of its own, so that pieces that follow each other closely are under way together.
        loop.call_later(SECONDS, self.client.write, data)

    def connection_lost(self, error):
        loop.call_later(SECONDS, self.client.close)


class FromClient(asyncio.Protocol):
    """Passes a client's bytes on at once."""

    def connection_made(self, client):
        client.pause_reading()
        self.linking = loop.create_task(self.link(client))

    async def link(self, client):
        self.server, _ = await loop.create_connection(lambda: ToServer(client), "127.0.0.1", TARGET_PORT)
        client.resume_reading()

    def data_received(self, data):
        self.server.write(data)

    def connection_lost(self, error):
        self.server.close()


# The other event loops round a timer up to a whole millisecond.
loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
listener = loop.run_until_complete(loop.create_server(FromClient, "127.0.0.1", 0))
print(listener.sockets[0].getsockname()[1], flush=True)
loop.run_forever()
