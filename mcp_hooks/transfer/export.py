"""Writes what the filters choose to a file, in the format that the file's name asks for."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mcp_hooks._util.errors import ConfigError
from mcp_hooks._util.event_size import CUT
from mcp_hooks._util.json import to_json
from mcp_hooks._util.logs import log
from mcp_hooks.config import Config
from mcp_hooks.events.event import Event
from mcp_hooks.store.bulk.connection import Progress, Values
from mcp_hooks.transfer import places, records, source
from mcp_hooks.transfer.selection import Filters, Selection

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".db": "db", ".sqlite": "db", ".sqlite3": "db"}

# JSON allows these within a string, but some readers end a line at them.
_UNICODE_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
# A spreadsheet may trim spaces first, and in Japanese it also takes the full-width forms of = + - @.
_FORMULA = re.compile("[\t\r\n]|\\s*[=+\\-@\uff1d\uff0b\uff0d\uff20]")
_LONGEST_CELL = 32_000
"""In UTF-16 units. Excel takes 32,767, and starts a new cell with the rest, which could then be a formula."""


def export(config: Config, name: str, filters: Filters, progress: Progress, *, replace: bool) -> dict[str, int]:
    """Export one snapshot of the log. Returns how many of each `call`, `event` and `approval` were written."""
    path = places.output_file(name, config)
    file_format = _FORMATS.get(Path(name).suffix.lower())
    if file_format is None:
        raise ConfigError("The file's name must end in .jsonl (events), .csv (calls) or .db (SQLite, with both).")
    if not replace:
        places.refuse_to_overwrite(path)
    needs_calls = file_format != "jsonl" or filters.choose_calls
    with source.opened(config) as database:
        source.upgrade(config, database)
        if notice := source.take_in_spill(config, database):
            log.warning("The export lacks the newest events. %s", notice)
        if needs_calls:
            source.index_calls(config, database, progress)
        with places.draft_of(path, replace=replace) as draft, database.snapshot():
            selection = Selection(database, filters, progress, needs_calls=needs_calls)
            if file_format == "jsonl":
                return {"event": write_json_lines(draft, selection.events())}
            if file_format == "csv":
                rows = map(records.call_record, selection.calls())
                return {"call": write_csv(draft, records.CALL_COLUMNS, rows)}
            return _write_database(draft, str(path), selection, progress)


def _write_database(draft: Path, name: str, selection: Selection, progress: Progress) -> dict[str, int]:
    from mcp_hooks.store.bulk.export_database import export_database  # Only this format needs sqlite-utils.

    tables = {"calls": records.CALL_COLUMNS, "events": records.EVENT_COLUMNS, "approvals": records.APPROVAL_COLUMNS}
    with export_database(draft, name, tables) as database:
        counts = {
            "call": database.add("calls", map(records.call_record, selection.calls())),
            "event": database.add("events", map(records.event_record, selection.events())),
            "approval": database.add("approvals", map(records.approval_record, selection.approvals())),
        }
        database.finish(progress)
    return counts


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
