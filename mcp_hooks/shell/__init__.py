"""Finds the commands that a shell line may run, without running it. `reader.py` walks the line's syntax tree."""

from typing import Any

from mcp_hooks.shell.commands import Command, ShellLine

__all__ = ["Command", "ShellLine", "read_line"]

MOST_CHARACTERS = 65_536
"""A longer line is in doubt without being read, so that it cannot stall other callers."""


def read_line(value: Any) -> ShellLine:
    if not isinstance(value, str) or len(value) > MOST_CHARACTERS or "\0" in value:
        return ShellLine((), is_understood=False, has_other_effects=False, words=())
    # Most configs have no rule on commands, and their start should not pay for loading the parser.
    from mcp_hooks.shell.reader import LineReader

    return LineReader().read(value)
