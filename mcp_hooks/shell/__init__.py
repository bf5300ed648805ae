"""Reads a shell line without running it. `reader.py` finds all that it may run, `tracing.py` what it likely does."""

from typing import Any

from mcp_hooks.shell.commands import Command, ShellLine

__all__ = ["Command", "ShellLine", "read_line"]


def read_line(value: Any) -> ShellLine:
    if not isinstance(value, str) or "\0" in value:
        return ShellLine((), is_understood=False, has_other_effects=False, words=())
    # Most configs have no rule on commands, and their start should not pay for loading the parser.
    from mcp_hooks.shell.reader import LineReader

    return LineReader().read(value)
