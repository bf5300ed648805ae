"""A loopback receiver that verifies every post with the Standard Webhooks library, and now and then misbehaves."""

import asyncio
import hashlib
import json
import random
import socket
import struct
from collections import Counter
from functools import cache

from standardwebhooks import Webhook, WebhookVerificationError

from tests.faults.subscribers import secret_after

_ACCEPTED = b"HTTP/1.1 204 No Content\r\n\r\n"
_ERROR = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n"
_CHANCES = {"errors answered": 0.03, "resets": 0.01, "hangs": 0.0005}
_CALLS_AT_FULL_CHANCE = 10_000


class Receiver:
    """Notes each post in the evidence. It runs on the event loop, so it sees posts in one definite order."""

    def __init__(self, evidence, subscribers, calls, seed):
        self.mishaps = Counter(dict.fromkeys(_CHANCES, 0))
        self.accepted = Counter()
        """Posts by subscriber, repeats included."""
        self.bad_signatures = 0
        self.newest_edit = 0
        """The latest edit of the config whose URL has had a post."""
        self.transports = set()
        self._evidence, self._subscribers = evidence, subscribers
        self._random = random.Random(seed)
        # The mishaps of the subscriber to everything grow only with the square root of the calls.
        self._thinning = min(1, (_CALLS_AT_FULL_CHANCE / calls) ** 0.5)
        self._server, self._port = None, 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    async def start(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", self._port, backlog=256)
        self._port = self._server.sockets[0].getsockname()[1]

    def stop(self):
        self._server.close()
        for transport in list(self.transports):
            transport.abort()

    def answer(self, transport, path, headers, body):
        _, name, edits = path.split("/")
        self.newest_edit = max(self.newest_edit, int(edits))
        try:
            event = _verifier(edits).verify(body, headers)
        except WebhookVerificationError:
            self.bad_signatures += 1
            event = json.loads(body)
        subscriber = self._subscribers[name]
        mishap = None if subscriber.is_refused else self._draw_mishap(subscriber)
        is_accepted = not (mishap or subscriber.is_refused)
        digest = hashlib.blake2b(body, digest_size=8).digest()
        call_id = event["data"]["call_id"]
        self._evidence.add("posts", name, headers["webhook-id"], event["event"], call_id, digest, is_accepted)
        self.accepted[name] += is_accepted
        if mishap == "resets":
            _reset(transport)
        elif mishap != "hangs":  # A post that gets no answer hangs until its sender gives up.
            transport.write(_ACCEPTED if is_accepted else _ERROR)

    def _draw_mishap(self, subscriber):
        luck = self._random.random() / (self._thinning if subscriber.labels is None else 1)
        for mishap, chance in _CHANCES.items():
            if luck < chance:
                self.mishaps[mishap] += 1
                return mishap
            luck -= chance
        return None


class _Connection(asyncio.Protocol):
    """Just enough HTTP for one POST after another. The standard library's server would cost more than the sender."""

    def __init__(self, receiver):
        self._receiver, self._buffer = receiver, b""

    def connection_made(self, transport):
        self._transport = transport
        self._receiver.transports.add(transport)

    def connection_lost(self, error):
        self._receiver.transports.remove(self._transport)

    def data_received(self, data):
        self._buffer += data
        head, is_whole, body = self._buffer.partition(b"\r\n\r\n")
        if not is_whole:
            return
        request_line, *lines = head.decode().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        if len(body) >= int(headers["content-length"]):
            self._buffer = b""
            self._receiver.answer(self._transport, request_line.split()[1], headers, body)


@cache
def _verifier(edits):
    return Webhook(secret_after(edits))


def _reset(transport):
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.abort()
