"""The web console: rendered on the server, over the same operations as the tools and the CLI."""

from mcp_hooks.console.app import Console

__all__ = ["Console"]
