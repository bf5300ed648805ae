"""Brings a config that an earlier `install` or `init` wrote up to date."""

import asyncio
from pathlib import Path

import click

from mcp_hooks._util.errors import HooksError
from mcp_hooks.agents.install import changes, documents
from mcp_hooks.agents.install.changes import Change
from mcp_hooks.config import loader
from mcp_hooks.events.callers import OPERATOR

# It sends every event to whichever program has that port.
_WEBHOOK = {"name": "local", "url": "http://127.0.0.1:8787/", "events": ["*"], "secret": "${MCP_HOOKS_SECRET}"}


def plan(config: Path) -> list[Change]:
    """The edit that takes out the starter's webhook. An entry that the user has changed in any way stays."""
    with changes.explaining(config):
        before = config.read_bytes()
        document = documents.parse(config, before)
        webhooks = document.data.get("webhooks")
        if not (isinstance(webhooks, list) and _WEBHOOK in webhooks):
            return []
        document.remove(["webhooks", webhooks.index(_WEBHOOK)])
        return [Change(config, before, documents.encode(document, before))]


def finish(config_file: Path) -> None:
    """Once the entry is gone, end its subscription, whose dead letters would keep old events for ever."""
    from mcp_hooks.runtime import Runtime

    async def end_subscription() -> None:
        async with Runtime(config).open(check_key=False) as runtime:
            await runtime.operations.subscriptions.remove(OPERATOR, "local")

    click.echo(f"Took the webhook 'local' out of {config_file}: it sent every event to any program on port 8787.")
    config = loader.load(config_file)
    try:
        if isinstance(config.database, str) or config.database.exists():
            asyncio.run(end_subscription())
    except HooksError as error:
        click.echo(f"  Its backlog is left. {error} Later, run: {config.command('subscriptions remove local')}")
