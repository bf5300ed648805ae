"""What an installation is asked to write."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The values that go into a client's entries."""

    program: list[str]
    """The words that start mcp-hooks."""
    config: Path
    approval_seconds: float
    """How long a call may wait for a person."""
    wrap: bool
    """Whether to wrap the client's other MCP servers."""
    has_login: Callable[[str], bool] = lambda url: False
    """Whether mcp-hooks has a login for the server at a URL."""
