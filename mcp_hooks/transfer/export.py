"""Writes what the filters choose to a file, in the format that the file's name asks for."""

from pathlib import Path

from mcp_hooks._util.errors import ConfigError
from mcp_hooks._util.logs import log
from mcp_hooks.config import Config
from mcp_hooks.store.bulk.connection import Progress
from mcp_hooks.transfer import places, records, source, text_formats
from mcp_hooks.transfer.selection import Filters, Selection

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".db": "db", ".sqlite": "db", ".sqlite3": "db"}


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
                return {"event": text_formats.write_json_lines(draft, selection.events())}
            if file_format == "csv":
                rows = map(records.call_record, selection.calls())
                return {"call": text_formats.write_csv(draft, records.CALL_COLUMNS, rows)}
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
