"""The MCP server: transports, callers, its own tools, and the hooks around every call."""
