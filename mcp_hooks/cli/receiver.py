"""The two sources of what `mcp-hooks listen` prints: an HTTP receiver, and the log."""

import asyncio
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import click
from anyio.abc import TaskStatus

from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks._util.event_size import MAX_BODY_BYTES
from mcp_hooks._util.logs import printable
from mcp_hooks.config import Config
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.filters import Filter
from mcp_hooks.events.summary import summarize
from mcp_hooks.operations.views import event_view
from mcp_hooks.runtime import Runtime
from mcp_hooks.signatures import SCHEMES, VerificationError, verify

_VERIFIED = click.style("verified  ", fg="green")
_UNVERIFIED = click.style("unverified", fg="yellow")
_LOGGED = click.style("logged    ", fg="cyan")


class _Server(ThreadingHTTPServer):
    """The HTTP server of `listen`, with the options that its request handlers read."""

    request_queue_size = 128
    secrets: Sequence[str]
    as_json: bool


class _Handler(BaseHTTPRequestHandler):
    """Verifies, prints and acknowledges each webhook that arrives."""

    server: _Server
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # Buffering sends the whole response in one packet.

    def do_POST(self) -> None:
        length, secrets = self.headers.get("content-length", "0"), self.server.secrets
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            self.close_connection = True
            return self._refuse(413, "The body is larger than any event.")
        raw = self.rfile.read(int(length))
        try:
            body = verify(raw, self.headers, secrets, require_timestamp=False) if secrets else json.loads(raw)
        except VerificationError as error:
            return self._refuse(401, str(error))
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            return self._refuse(400, "The body is not a JSON object.")
        click.echo(json.dumps(body) if self.server.as_json else _line(body, _VERIFIED if secrets else _UNVERIFIED))
        sent = next((self.headers[scheme.id_header] for scheme in SCHEMES if scheme.id_header in self.headers), None)
        challenge = {"challenge": body["challenge"]} if "challenge" in body else {}
        return self._answer(200, {"status": "ack", "correlation_id": sent} | challenge)

    def _refuse(self, status: int, reason: str) -> None:
        click.echo(f"{datetime.now():%H:%M:%S} {click.style('rejected', fg='red')}   {reason}", err=self.server.as_json)
        self._answer(status, {"error": reason})

    def _answer(self, status: int, reply: dict[str, Any]) -> None:
        encoded = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *_: Any) -> None:
        pass


def _line(body: Mapping[str, Any], mark: str) -> str:
    name = printable(" ".join(str(body.get("event") or body.get("name") or body.get("type") or "message").split()))
    flat = {key: value for key, value in body.items() if key not in ("event", "delivered_at", "correlation_id")}
    data = body["data"] if isinstance(body.get("data"), dict) else flat
    return f"{datetime.now():%H:%M:%S} {mark} {click.style(f'{name:<18}', bold=True)} {summarize(data, 400)}"


@contextmanager
def serving(port: int, secrets: Sequence[str], *, as_json: bool) -> Iterator[None]:
    try:
        server = _Server(("127.0.0.1", port), _Handler)
    except OSError as error:
        raise HooksError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
    server.secrets, server.as_json = secrets, as_json
    note = "" if secrets else " No --secret or MCP_HOOKS_SECRET was given, so signatures are not checked."
    click.echo(f"mcp-hooks: Listening at http://127.0.0.1:{server.server_port}/{note}", err=True)
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()


async def print_log(config: Config, *, as_json: bool, task_status: TaskStatus[None]) -> None:
    """Print every event from now on. Reading needs no subscription, so not even `kill -9` leaves one behind."""
    async with Runtime(config).open(check_key=False) as runtime:
        feed, everything = runtime.operations.feed, Filter(["*"])
        cursor = (await feed.read(OPERATOR, everything, None, limit=1)).cursor
        click.echo(f"mcp-hooks: Following every event in {config.database_label}", err=True)
        task_status.started()
        while True:
            try:
                batch = await feed.read(OPERATOR, everything, cursor, limit=100, wait=60)
            except StoreError:
                if runtime.database.needs_restart():
                    raise
                await asyncio.sleep(1)
                continue
            cursor = batch.cursor
            for view in map(event_view, batch.events):
                click.echo(json.dumps(view) if as_json else _line(view, _LOGGED))
