"""The built-in plugin: a small memory store with ai-memory's tools and events."""

from mcp_hooks.plugins.memory.tools import MemoryTools

__all__ = ["MemoryTools"]
