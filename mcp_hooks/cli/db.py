"""`mcp-hooks db`: back up, move and shrink the database."""

import click

from mcp_hooks.cli import output, progress
from mcp_hooks.cli.common import config_option, force_option, load_operators_config
from mcp_hooks.events.summary import counted

_NOUNS = {
    "events": ("event", "events"),
    "subscriptions": ("subscription", "subscriptions"),
    "deliveries": ("delivery", "deliveries"),
    "approvals": ("approval", "approvals"),
    "memories": ("memory", "memories"),
}


@click.group()
def db() -> None:
    """Back up, copy and compact the database."""


@db.command()
@click.argument("file")
@force_option
@config_option
def backup(file: str, force: bool, config_path: str | None) -> None:
    """Write a snapshot to FILE, while servers run.

    From either engine, FILE is a SQLite database that mcp-hooks can use. It does not hold the key.
    """
    from mcp_hooks.transfer import databases

    config = load_operators_config(config_path)
    with progress.interruptible_steps() as begin_step:
        written = databases.back_up(config, file, begin_step, overwrite=force)
    output.say(f"Wrote and checked {written.label}: {_contents(written.rows)}.")
    output.say(written.about_the_key)


@db.command()
@click.argument("target")
@config_option
def copy(target: str, config_path: str | None) -> None:
    """Copy everything into an empty database.

    TARGET is a file or a postgresql:// URL. The config's database stays as it is. Stop the servers first, or the copy
    lacks what they do next.
    """
    from mcp_hooks.transfer import databases

    config = load_operators_config(config_path)
    with progress.interruptible_steps() as begin_step:
        written = databases.copy(config, target, begin_step)
    output.say(f"Copied to {written.label}, and checked: {_contents(written.rows)}.")
    output.say(f"To use the copy, name it in MCP_HOOKS_DB or the config's `database`. {written.about_the_key}")


@db.command()
@click.option("--prune", is_flag=True, help="First delete what is past delivery.retention_days, as a server does.")
@config_option
def compact(prune: bool, config_path: str | None) -> None:
    """Give back the space that pruning has freed.

    Servers may go on running. While their writes wait, their events are kept on local disk.
    """
    import asyncio

    from mcp_hooks.transfer import databases, source

    config = load_operators_config(config_path)
    with source.opened(config) as database:
        if prune:
            pruned = asyncio.run(databases.prune(config, progress.following))
            output.say(f"Pruned {counted(pruned, 'event')}.")
        with progress.interruptible_steps() as begin_step:
            result = database.compact(begin_step)
    if result.after < result.before:
        freed = _size(result.before - result.after)
        output.say(f"Gave back {freed}: the database went from {_size(result.before)} to {_size(result.after)}.")
    else:
        output.say(f"No space came back. The database takes {_size(result.after)}.")
    if not result.is_complete:
        output.say(
            "A long read, such as an export or a backup, kept some space in use. Run this again when it is done."
        )


def _contents(rows: dict[str, int]) -> str:
    return ", ".join(counted(rows[table], *nouns) for table, nouns in _NOUNS.items() if table in rows)


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.0f} kB"
