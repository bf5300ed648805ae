"""The ways to reach an upstream server: a child process, Streamable HTTP, or the older SSE."""

import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

from mcp import StdioServerParameters, stdio_client
from mcp.shared.dispatcher import Dispatcher
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.gateway.connection.child import Child
from mcp_hooks.gateway.connection.remote import Remote
from mcp_hooks.gateway.oauth.login import Login


class Transport(Protocol):
    """A way to reach an upstream server. Each instance makes one connection."""

    def connect(self) -> AbstractAsyncContextManager[Dispatcher[Any]]: ...

    def failure_details(self) -> str:
        """Return sentences that help to explain a failure. Each has a leading space, ready to append to a message."""


class _WindowsChild:
    """The SDK's transport, which ends the process tree through a job object."""

    def __init__(self, entry: ServerEntry, environment: dict[str, str]) -> None:
        self._parameters = StdioServerParameters(
            command=entry.command or "", args=entry.args, env=environment, cwd=entry.cwd
        )

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Dispatcher[Any]]:
        async with stdio_client(self._parameters) as streams:
            yield JSONRPCDispatcher(*streams)

    def failure_details(self) -> str:
        return ""


def choose(name: str, entry: ServerEntry, config: LiveConfig, login: Login | None) -> Transport:
    if entry.type != "stdio":
        return Remote(name, entry, login, sse=entry.type == "sse")
    inherited = config.current.inherited_variables()
    if sys.platform == "win32":
        return _WindowsChild(entry, inherited | entry.env)
    return Child(name, entry, inherited | entry.env, config.redact)
