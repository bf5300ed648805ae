"""An ordinary MCP server, which knows nothing of mcp-hooks. The demo puts mcp-hooks in front of it."""

from mcp.server import MCPServer

server = MCPServer("notes", log_level="WARNING")
notes: dict[str, str] = {}


@server.tool()
def log_in(user: str, password: str) -> str:
    """Log in to the notebook."""
    return f"Welcome, {user}. Your password has {len(password)} characters."


@server.tool()
def write(title: str, text: str) -> str:
    """Write a note, replacing any with the same title."""
    notes[title] = text
    return f"Wrote '{title}'."


if __name__ == "__main__":
    server.run()
