"""`mcp-hooks export`: the log as a file for other tools."""

from typing import Any

import click

from mcp_hooks._util import times
from mcp_hooks.cli import output, progress
from mcp_hooks.cli.calls import calls
from mcp_hooks.cli.common import config_option, force_option, load_operators_config
from mcp_hooks.events.summary import counted

_FILTERS = ("project", "agent", "caller", "conversation", "tool", "decision", "failed", "since", "until", "search")


@click.command(params=[option for option in calls.params if option.name in _FILTERS])
@click.argument("file")
@force_option
@config_option
def export(
    file: str, force: bool, config_path: str | None, since: str | None, until: str | None, **filters: Any
) -> None:
    """Write the log to FILE, for jq, a spreadsheet or Datasette.

    The name chooses the format: .jsonl holds events, .csv holds calls, and .db is a SQLite file with calls, events and
    approvals. Any filter but --since and --until leaves only the chosen calls and their events.
    """
    from mcp_hooks.transfer.export import export as write
    from mcp_hooks.transfer.selection import Filters

    wanted = Filters(
        since=times.parse_typed_time(since, "--since") if since else None,
        until=times.parse_typed_end(until, "--until") if until else None,
        **filters,
    )
    if wanted.since and wanted.until and wanted.since > wanted.until:
        raise click.UsageError("--since is later than --until, so nothing would be exported.")
    config = load_operators_config(config_path)
    with progress.interruptible_steps() as begin_step:
        counts = write(config, file, wanted, begin_step, replace=force)
    output.say(f"Wrote {file}: {', '.join(counted(count, noun) for noun, count in counts.items())}.")
