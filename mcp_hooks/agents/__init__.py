"""Coding agents: `clients/` reads the JSON of their hooks, `hooks/` answers them, and `install/` sets them up."""
