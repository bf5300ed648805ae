"""JSON Lines of events, and CSV of calls."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mcp_hooks._util.event_size import CUT
from mcp_hooks._util.json_text import to_json
from mcp_hooks.events.event import Event
from mcp_hooks.store.bulk.connection import Values

# JSON allows these within a string, but some readers end a line at them.
_UNICODE_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
# A spreadsheet may trim spaces first, and in Japanese it also takes the full-width forms of = + - @.
_FORMULA = re.compile("[\t\r\n]|\\s*[=+\\-@\uff1d\uff0b\uff0d\uff20]")
_LONGEST_CELL = 32_000
"""In UTF-16 units. Excel takes 32,767, and starts a new cell with the rest, which could then be a formula."""


def write_json_lines(file: Path, events: Iterable[Event]) -> int:
    """Returns how many lines were written."""
    count = 0
    with file.open("w", encoding="utf-8", newline="\n") as lines:
        for event in events:
            head = {"id": event.id, "timestamp": event.timestamp, "event": event.type, "caller": event.owner or None}
            # The stored JSON goes in as it is, which is both exact and quick.
            line = f'{to_json(head)[:-1]},"data":{event.text}}}\n'
            lines.write(line if line.isascii() else _UNICODE_LINE_BREAK.sub(_json_escape, line))
            count += 1
    return count


def _json_escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def write_csv(file: Path, columns: Iterable[str], rows: Iterable[Values]) -> int:
    """Returns how many rows were written."""
    count = 0
    # Without the byte order mark, Excel reads the file in the system's own code page.
    with file.open("w", encoding="utf-8-sig", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(columns)
        for row in rows:
            writer.writerow(map(spreadsheet_cell, row))
            count += 1
    return count


def spreadsheet_cell(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    if len(value) > _LONGEST_CELL // 2 and len(units := value.encode("utf-16-le")) > 2 * _LONGEST_CELL:
        value = units[: 2 * _LONGEST_CELL].decode("utf-16-le", errors="ignore") + CUT
    return f"'{value}" if _FORMULA.match(value) else value
