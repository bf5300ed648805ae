"""`mcp-hooks conversations`: what is each agent doing?"""

from typing import TYPE_CHECKING

import click

from mcp_hooks.cli import output
from mcp_hooks.cli.common import json_option, with_operations

if TYPE_CHECKING:
    from mcp_hooks.operations.bundle import Operations

_COLUMNS = ["id", "project", "client", "state", "since", "calls", "latest"]


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1, 10_000), default=100, show_default=True, help="The most to list.")
@json_option
@with_operations()
async def conversations(operations: "Operations", limit: int, as_json: bool) -> None:
    """List each agent's project and state: waiting for you, working, idle or ended."""
    from mcp_hooks.events.headlines import one_line

    views, counts = await operations.conversations.list(limit=limit)
    if as_json:
        output.print_json(views)
    else:
        rows = [
            [
                *(view[name] for name in ("short_id", "project", "client", "state")),
                output.local_time(view["since"]),
                view["calls"],
                one_line(view["question"] or view["last_words"] or view["last_action"] or "", 120),
            ]
            for view in views
        ]
        output.print_table(_COLUMNS, rows, "No conversation yet. To attach an agent: mcp-hooks install claude-code")
    if (count := sum(counts.values())) > limit:
        click.echo(f"There are {count - limit:,} more. Raise --limit to see them.", err=True)
