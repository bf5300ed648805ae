"""Edits a running server's config, and keeps requests open meanwhile."""

import asyncio
import json
from contextlib import suppress

import httpx2

from tests.support import eventually
from tests.support.project import webhook

META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


class Editor:
    """Edits a project's config as an operator would, and learns the outcome from a subscriber of its own."""

    def __init__(self, project, receiver):
        self.project = project
        self.receiver = receiver
        self.dotenv = project.folder / ".env"
        self.watcher = webhook(receiver, name="watcher", ordered=True)
        self.settings = {}

    def save(self, path, text):
        """Replace the file in one step, so that the server never sees half of an edit."""
        draft = path.with_name("draft")
        draft.write_text(text)
        draft.replace(path)

    def text(self, **changes):
        settings = self.settings | changes
        return json.dumps({**settings, "webhooks": [self.watcher, *settings.get("webhooks", [])]})

    def write(self, **changes):
        """Replace these top-level keys, and keep the others."""
        self.settings |= changes
        self.save(self.project.path, self.text())

    def write_dotenv(self, **variables):
        self.save(self.dotenv, "".join(f"{name}={value}\n" for name, value in variables.items()))

    async def outcome(self, event, edit):
        """Make the edit, and return the data of the next event of that type."""
        seen = len(self.receiver.of(event))
        edit()
        return (await self.receiver.wait(seen + 1, event))[seen].data

    async def apply(self, **changes):
        return await self.outcome("config_reloaded", lambda: self.write(**changes))

    async def apply_dotenv(self, **variables):
        return await self.outcome("config_reloaded", lambda: self.write_dotenv(**variables))

    async def rejected(self, edit):
        """Make a bad edit, and return the reason, which the event and stderr must both give."""
        reason = (await self.outcome("config_rejected", edit))["reason"]
        assert reason.strip()
        await eventually(lambda: words(reason) in words(self.project.stderr))
        return reason


def words(text):
    return " ".join(text.split())


class OpenRequest:
    """An HTTP request that stays open, with the text of its answer so far."""

    def __init__(self, http, request):
        self.status = None
        self.text = ""
        self.task = asyncio.create_task(self._read(http, request))

    async def _read(self, http, request):
        # A server may end a stream by closing the connection.
        with suppress(httpx2.RemoteProtocolError, httpx2.ReadError):
            response = await http.send(request, stream=True)
            self.status = response.status_code
            try:
                async for chunk in response.aiter_text():
                    self.text += chunk
            finally:
                await response.aclose()


def headers_of(token):
    return {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {token}"}


def modern_request(http, token, method, /, **params):
    headers = headers_of(token) | {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    if "name" in params:
        headers["Mcp-Name"] = params["name"]
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": META}}
    return http.build_request("POST", "/mcp", json=body, headers=headers)
