"""Scenarios that pass directly but not through `wrap --http`, by protocol version, each with its reason."""

EXCEPTIONS: dict[str, dict[str, str]] = {"2025-11-25": {}, "2026-07-28": {}}
