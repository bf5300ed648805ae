"""Relays TCP to a port on loopback, and adds the given seconds to each round trip, half in each direction."""

import asyncio
import selectors
import sys
from contextlib import suppress

TARGET_PORT, ONE_WAY_SECONDS = int(sys.argv[1]), float(sys.argv[2]) / 2


async def copy(reader, writer):
    # Each piece has a timer of its own, so that pieces that follow each other closely are under way together.
    call_later = asyncio.get_running_loop().call_later
    with suppress(ConnectionError):
        while data := await reader.read(65536):
            call_later(ONE_WAY_SECONDS, writer.write, data)
    call_later(ONE_WAY_SECONDS, writer.close)


async def link(from_client, to_client):
    from_server, to_server = await asyncio.open_connection("127.0.0.1", TARGET_PORT)
    await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))


async def main():
    server = await asyncio.start_server(link, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


# The other event loops round a timer up to a whole millisecond.
asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(main())
