"""Asks a person before a call can change mcp-hooks itself, or switch its hooks off. Start with `own_files.py`."""
