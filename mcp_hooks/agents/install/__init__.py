"""Adds mcp-hooks to the settings files of a client, and takes it out again."""
