"""What a hook and the background process say to each other. Both are always of one installation.

The hook sends a length and a `Request`. The process sends `TAKEN` at once, and later a length and its reply.
A request that was not taken has had no effect, so the hook may send it again.

A relay sends a `Request` that names its session. If the reply is `HOSTED`, the connection then carries MCP's lines.
"""

import marshal
import os
import time

TAKEN = b"+"
LENGTH_BYTES = 8
HOSTED = b"hosted"
HANDOVER = b"mcp-hooks: handover\n"
"""A line among MCP's. From the process: go on with my successor. From the relay: I have, and the session goes on."""
RESUMED_SESSION = "MCP_HOOKS_RESUMED_SESSION"
"""The variable in which a relay names its session to a whole server that it starts."""


class HookFailed(Exception):
    """The rules could not be asked. The message names the cause."""


class Request:
    """One firing of a hook, with all that may differ between two hooks that share a background process."""

    def __init__(self, client: str = "", event: str | None = None) -> None:
        self.client = client
        self.event = event
        self.payload = b""
        self.deadline = 0.0
        """When the hook stops waiting, in seconds since the epoch."""
        self.agent_id: str | None = None
        self.roles: str | None = None
        self.cwd: str | None = None
        self.started_at = time.time()
        self.can_wait = False
        """Whether the client goes on while this hook runs: at the end of a turn, or beside its own prompt."""
        self.parent_pid: int | None = None
        self.variables: dict[str, str] = {}
        self.session_id: str | None = None
        """Set by a relay, which keeps it for as long as it runs."""
        self.relay_pid: int | None = None
        self.is_resumed = False
        """Whether an earlier background process has served this relay."""

    def read_environment(self) -> None:
        self.parent_pid = os.getppid() if os.name == "posix" else None  # Windows puts launchers in between.
        self.agent_id = os.environ.get("MCP_HOOKS_AGENT_ID")
        self.roles = os.environ.get("MCP_HOOKS_ROLE") or os.environ.get("EVOKORE_ROLE")
        self.variables = {name: os.environ[name] for name in ("PATH", "CODEX_HOME") if name in os.environ}
        try:
            self.cwd = os.getcwd()
        except FileNotFoundError:  # The agent may have removed its own working folder.
            self.cwd = None

    def encode(self) -> bytes:
        return _framed(vars(self))

    @classmethod
    def decode(cls, body: bytes) -> "Request":
        request = cls()
        vars(request).update(marshal.loads(body))
        return request


def encode_reply(outcome: bytes | HookFailed) -> bytes:
    return _framed({"failure": str(outcome)} if isinstance(outcome, HookFailed) else {"answer": outcome})


def decode_reply(body: bytes) -> bytes:
    reply = marshal.loads(body)
    if "failure" in reply:
        raise HookFailed(reply["failure"])
    return bytes(reply["answer"])


def _framed(fields: dict[str, object]) -> bytes:
    body = marshal.dumps(fields)
    return len(body).to_bytes(LENGTH_BYTES) + body
