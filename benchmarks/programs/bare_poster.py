"""Posts bodies of an event's size with httpx2 and does nothing else. Arguments: URL, count, and how many at once."""

import asyncio
import sys

import httpx2
import uvloop

url, count, at_once = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


async def main():
    async with httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=None), trust_env=False) as client:

        async def post():
            for _ in range(count // at_once):
                await client.post(url, content=b"x" * 350)

        await asyncio.gather(*(post() for _ in range(at_once)))


uvloop.run(main())
