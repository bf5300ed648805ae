"""Reads `mcp.config.json` and the environment."""

from mcp_hooks.config.loader import load
from mcp_hooks.config.settings import Config

__all__ = ["Config", "load"]
