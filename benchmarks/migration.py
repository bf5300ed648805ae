"""How long the first start takes on a large database of the last released format."""

import time

from benchmarks import finding
from benchmarks.bench import report
from mcp_hooks import config
from mcp_hooks.store.bulk.engines import connect

_RELEASED_FORMAT = 13


def _as_released(row, folder):
    """That format's events have a `cwd`, and no project."""
    seq, *columns, project, tool, data = row
    return seq, *columns, tool, data.replace(f'"project":"{project}"', f'"cwd":"{folder}/{seq // 2 % 8}"')


async def of_a_million_events(bench):
    project = bench.project()
    loaded = config.load(project.path)
    project.database.parent.mkdir()
    project.database.touch()
    with connect(loaded.database, loaded.database_label) as database, database.sole_writer():
        database.migrate(_RELEASED_FORMAT)
        rows = (_as_released(row, project.folder) for row in finding.made_up_log(time.time() - 86400 * 7))
        database.insert("events", [name for name in finding.COLUMNS.split(", ") if name != "project"], rows)
    began = time.monotonic()
    async with project.hooks(deliver=False) as hooks:
        seconds = time.monotonic() - began
        [(placed,)] = await hooks.database.read(lambda tx: tx.run_sql("SELECT count(project) FROM events"))
    report(f"Migrating {placed:,} events of eight projects", f"{seconds:.0f} s")
