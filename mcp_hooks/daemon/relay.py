"""The `hooks` server that `install` sets up: it passes MCP's lines to the background process, and so stays small.

It outlasts that process. It repeats the client's handshake to the next one, or else to a whole server of its own, which
a config with upstream servers or plugins needs, because those run with the client's folder and variables.
"""

import json
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from mcp_hooks.daemon import client as daemon
from mcp_hooks.daemon.messages import HANDOVER, RESUMED_SESSION, Request

Message = dict[str, Any]

_LONGEST_LINE = 33 * 1024 * 1024
"""A little more than the server takes. A longer line is passed on in pieces, for the server to refuse."""
_LISTEN, _STREAM = "subscriptions/listen", "events/stream"
_HANDSHAKE = ("initialize", "notifications/initialized", "logging/setLevel")
_REPEATED_ID = "mcp-hooks: repeated"
_LISTENING, _CANCELLED = "notifications/subscriptions/acknowledged", "notifications/cancelled"
_TOOLS_CHANGED = "notifications/tools/list_changed"
_GONE = (
    "The process that served this request ended. A call may or may not have run. Repeat it if that is safe. "
    "If this goes on, `mcp-hooks check` names the cause."
)
_LAST_ANSWERS_SECONDS = 5


def run(config_file: str) -> None:
    """Serve the client, and end the process. Returns, having read nothing, if this process must be the whole server."""
    request = Request()
    request.read_environment()
    request.session_id, request.relay_pid = os.urandom(16).hex(), os.getpid()
    if request.cwd and (connection := daemon.open_session(config_file, request)):
        request.is_resumed = True
        _Relay(config_file, request, socket.socket(fileno=connection.detach())).run()
        os._exit(0)


def _lines(source: BinaryIO) -> Iterator[bytes]:
    with suppress(OSError):
        yield from iter(lambda: source.readline(_LONGEST_LINE), b"")


def _messages(line: bytes) -> list[Message]:
    """Those of a batch, or the one. What is malformed is the server's to answer."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return []
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _id_in(fields: Any, name: str = "id") -> int | str | None:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, int | str) else None


def _encode(message: Message) -> bytes:
    return json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n"


class _Link:
    """One connection to a server."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.unanswered: dict[int | str, Message] = {}
        self.asked: set[int | str] = set()
        """The ids of the server's own requests, such as a question for the user."""
        self.moved_listens: set[int | str] = set()
        """The client's listens that began on an earlier link."""
        self.is_retired = False
        """Whether it gets no new requests, and only finishes those that it has."""
        self.has_ended = threading.Event()

    def send(self, line: bytes) -> None:
        with suppress(OSError):  # Its reader finds the end, and answers for it.
            self.connection.sendall(line)

    def finish(self, last_line: bytes = b"") -> None:
        self.send(last_line)
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)


class _Relay:
    """The main thread reads the client, and each link has a thread that reads its server."""

    def __init__(self, config_file: str, request: Request, connection: socket.socket) -> None:
        self._config_file = config_file
        self._request = request
        self._handshake: dict[str, Message] = {}
        self._listens: dict[int | str, Message] = {}
        """The client's open `subscriptions/listen` requests, which move from link to link."""
        self._links: list[_Link] = []
        self._is_closing = False
        self._state = threading.RLock()
        self._writing = threading.Lock()
        self._add(connection)

    def run(self) -> None:
        for line in _lines(sys.stdin.buffer):
            with self._state:
                link = self._link_for(_messages(line))
            link.send(line)
            with self._state:
                self._finish_if_done(link)
        with self._state:
            self._current()  # If the last server was killed, another must end the session and its subscriptions.
            self._is_closing, links = True, list(self._links)
        for link in links:
            link.finish()
        for link in links:
            link.has_ended.wait(_LAST_ANSWERS_SECONDS)

    def _link_for(self, messages: list[Message]) -> _Link:
        """An answer or a cancellation goes to the link that has its request, and all else to the current one."""
        link = self._current()
        for message in messages:
            method, message_id = message.get("method"), _id_in(message)
            if method is None:
                link = next((each for each in self._links if message_id in each.asked), link)
                link.asked -= {message_id}
            elif method == _CANCELLED:
                cancelled = _id_in(message.get("params"), "requestId")
                link = next((each for each in self._links if cancelled in each.unanswered), link)
                self._forget(link, cancelled)
            elif message_id is not None:
                (self._listens if method == _LISTEN else link.unanswered)[message_id] = message
            if method in _HANDSHAKE:
                self._handshake[method] = message
        return link

    def _current(self) -> _Link:
        if link := next((each for each in self._links if not each.is_retired), None):
            return link
        hosted = daemon.open_session(self._config_file, self._request)
        link = self._add(socket.socket(fileno=hosted.detach()) if hosted else self._start_own_server())
        for message in self._handshake.values():
            link.send(_encode(message | {"id": _REPEATED_ID} if "id" in message else message))
        link.moved_listens = set(self._listens)
        for message in self._listens.values():
            link.send(_encode(message))
        return link

    def _start_own_server(self) -> socket.socket:
        import subprocess

        ours, its = socket.socketpair()
        variables = {name: value for name, value in os.environ.items() if name != "MCP_HOOKS_INSTALLED"}
        variables[RESUMED_SESSION] = self._request.session_id or ""
        with its:
            command = [sys.executable, "-P", "-m", "mcp_hooks", "serve", "--config", self._config_file]
            server = subprocess.Popen(command, stdin=its.fileno(), stdout=its.fileno(), env=variables)
        threading.Thread(target=server.wait, daemon=True).start()
        return ours

    def _add(self, connection: socket.socket) -> _Link:
        link = _Link(connection)
        self._links.append(link)
        threading.Thread(target=self._read, args=[link], daemon=True).start()
        return link

    def _read(self, link: _Link) -> None:
        with link.connection, link.connection.makefile("rb") as source:
            for line in _lines(source):
                if line == HANDOVER:
                    self._retire(link)
                elif line.endswith(b"\n"):  # A process that is killed may leave half a line.
                    self._pass_on(link, line)
        with self._state:
            self._links.remove(link)
            for request_id in link.asked:
                self._write(_encode({"method": _CANCELLED, "params": {"requestId": request_id}}))
            for request_id in link.unanswered:
                self._write(_encode({"id": request_id, "error": {"code": -32603, "message": _GONE}}))
        link.has_ended.set()

    def _pass_on(self, link: _Link, line: bytes) -> None:
        messages = _messages(line)
        answered = [_id_in(each) for each in messages if "method" not in each]
        if link.is_retired and not self._listens.keys().isdisjoint(answered):
            return
        if _REPEATED_ID in answered:
            self._write(_encode({"method": _TOOLS_CHANGED}))
            return
        link.asked |= {asked for each in messages if "method" in each and (asked := _id_in(each)) is not None}
        link.asked -= {_id_in(each.get("params"), "requestId") for each in messages if each.get("method") == _CANCELLED}
        self._write(line)
        if messages and messages[0].get("method") == _LISTENING:
            self._announce_move(link, messages[0]["params"])
        if answered:
            with self._state:
                for request_id in answered:
                    self._forget(link, request_id)
                self._finish_if_done(link)

    def _announce_move(self, link: _Link, listen: Message) -> None:
        """A modern client hears of other tools only on a listen that asked for that."""
        has_moved = _id_in(listen["_meta"], "io.modelcontextprotocol/subscriptionId") in link.moved_listens
        if has_moved and listen["notifications"].get("toolsListChanged"):
            self._write(_encode({"method": _TOOLS_CHANGED, "params": {"_meta": listen["_meta"]}}))

    def _retire(self, link: _Link) -> None:
        with self._state:
            link.is_retired = True
            self._finish_if_done(link)
            if not self._is_closing:
                self._current()  # At once, because the client may have to be told of other tools.

    def _forget(self, link: _Link, request_id: int | str | None) -> None:
        if request_id is not None:
            link.unanswered.pop(request_id, None)
            self._listens.pop(request_id, None)

    def _finish_if_done(self, link: _Link) -> None:
        """A retired link ends with its last request. An event stream does not count: its client opens another."""
        if link.is_retired and all(each["method"] == _STREAM for each in link.unanswered.values()):
            link.finish(HANDOVER)

    def _write(self, line: bytes) -> None:
        with self._writing, suppress(OSError):
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
