"""Brings a config that an earlier `install` or `init` wrote up to date."""

import asyncio
from pathlib import Path

import click

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.user_config import user_config_file
from mcp_hooks.agents.install import changes, documents
from mcp_hooks.agents.install.changes import Change
from mcp_hooks.cli.setup import SAMPLE_KEY
from mcp_hooks.config import loader
from mcp_hooks.events.callers import OPERATOR

# It sends every event to whichever program has that port.
_WEBHOOK = {"name": "local", "url": "http://127.0.0.1:8787/", "events": ["*"], "secret": "${MCP_HOOKS_SECRET}"}
_WEBHOOK_GONE = "Took out the webhook 'local': it sent every event to any program on port 8787."
_NEW_SETTINGS = [
    ("permissions", "packs", "*", 'Added "packs": "*", which asks before an accident. An empty list turns that off.'),
    (
        "approvals",
        "ask_in_client",
        True,
        'Added "ask_in_client": true, which puts the question in the agent\'s prompt.',
    ),
]


def plan(config: Path) -> tuple[list[Change], list[str]]:
    """The edit, and a sentence on each part of it. What the user has set or changed stays as it is."""
    with changes.explaining(config):
        before, notes = config.read_bytes(), []
        document = documents.parse(config, before)
        data, webhooks = document.data, document.data.get("webhooks")
        has_old_webhook = isinstance(webhooks, list) and _WEBHOOK in webhooks
        if isinstance(webhooks, list) and has_old_webhook:
            document.remove(["webhooks", webhooks.index(_WEBHOOK)])
            notes.append(_WEBHOOK_GONE)
        is_ours = has_old_webhook or SAMPLE_KEY in data or config == Path(user_config_file())
        # A new `permissions` block would displace the rules of EVOKORE's file.
        if is_ours and ("permissions" in data or not config.with_name("permissions.yml").exists()):
            for block, key, value, note in _NEW_SETTINGS:
                if key not in documents.section(document, [block], dict):
                    document.set([block, key], value)
                    notes.append(note)
        return [Change(config, before, documents.encode(document, before))] if notes else [], notes


def finish(config_file: Path, notes: list[str]) -> None:
    """Say what was changed. If the webhook is gone, end its subscription, whose dead letters would stay for ever."""
    from mcp_hooks.runtime import Runtime

    async def end_subscription() -> None:
        async with Runtime(config).open(check_key=False) as runtime:
            await runtime.operations.subscriptions.remove(OPERATOR, "local")

    click.echo("\n  ".join([f"Updated {config_file}", *notes]), err=True)
    if _WEBHOOK_GONE not in notes:
        return
    config = loader.load(config_file)
    try:
        if isinstance(config.database, str) or config.database.exists():
            asyncio.run(end_subscription())
    except HooksError as error:
        click.echo(
            f"  Its backlog is left. {error} Later, run: {config.command('subscriptions remove local')}", err=True
        )
