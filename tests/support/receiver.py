"""A loopback webhook receiver whose answers a test chooses."""

import json
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import eventually


@dataclass
class Post:
    path: str
    headers: dict
    raw: bytes
    at: float

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def event(self):
        return self.body.get("event")

    @property
    def data(self):
        return self.body.get("data", self.body)


def ack(post):
    sent = post.headers.get("x-ai-memory-correlation-id") or post.headers.get("webhook-id")
    return 200, {"status": "ack", "correlation_id": sent, "challenge": post.body.get("challenge")}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        receiver = self.server.receiver
        raw = self.rfile.read(length := int(self.headers.get("content-length", 0)))
        if not 0 < length == len(raw):  # The sender was killed halfway.
            return None
        post = Post(self.path, {name.lower(): value for name, value in self.headers.items()}, raw, time.time())
        receiver.posts.append(post)
        answer = receiver.answer(post)
        if callable(answer):
            self.close_connection = True
            return answer(self.wfile)
        status, body, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (answer, None, {})
        encoded = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(encoded)}.items():
            self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(encoded)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def process_request(self, request, client_address):
        self.receiver.connections.append(request)
        super().process_request(request, client_address)

    def handle_error(self, *_):
        pass


class Receiver:
    """`answer` gives a status, or (status, JSON[, headers]), or a function that writes the raw reply."""

    def __init__(self, answer=ack, tls=None):
        self.answer = answer
        self.posts = []
        self.connections = []
        self.released = threading.Event()
        self._tls = tls
        self._server = None
        self.port = 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/hook"

    def start(self):
        self._server = server = _Server(("127.0.0.1", self.port), _Handler)
        if self._tls:
            server.socket = self._tls.wrap_socket(server.socket, server_side=True)
        server.receiver, self.port = self, server.server_port
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def hang(self, post):
        self.released.wait(120)
        return ack(post)

    def of(self, event):
        return [post for post in self.posts if post.event == event]

    async def wait(self, count=1, event=None):
        """The posts, or those of one event type, once there are `count` of them."""

        def enough():
            posts = self.of(event) if event else list(self.posts)
            return len(posts) >= count and posts

        return await eventually(enough)
