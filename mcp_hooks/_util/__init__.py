"""Plumbing that any layer may use. Nothing is imported here, because an agent's hook must start quickly."""
