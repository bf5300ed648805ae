"""`mcp-hooks init`, and the starting config that `install` writes too."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import click

from mcp_hooks._util.errors import HooksError
from mcp_hooks.cli import output
from mcp_hooks.cli.common import config_option
from mcp_hooks.signatures import new_secret

SAMPLE_KEY = "// To send events somewhere, put an entry like this into webhooks"
_STARTER = {
    "servers": {},
    SAMPLE_KEY: {
        "name": "audit",
        "url": "https://example.com/hook",
        "events": ["*"],
        "secret": "${MCP_HOOKS_SECRET}",
    },
    "webhooks": [],
    "permissions": {"packs": "*", "default": "allow", "rules": {}},
    "approvals": {"ask_in_client": True},
}


@click.command()
@config_option
def init(config_path: str | None) -> None:
    """Write a starting config and a .env with a fresh secret. To one that it wrote earlier, it adds what is new."""
    from mcp_hooks.agents.install import changes
    from mcp_hooks.cli import earlier_starter
    from mcp_hooks.config.loader import DEFAULT_NAME, find

    path = find(config_path, only_if_named=False) or Path(DEFAULT_NAME).absolute()
    write_starter(path)
    with suppress(HooksError):  # A config that cannot be read is not one of ours.
        edits, notes = earlier_starter.plan(path)
        changes.apply(edits)
        if edits:
            earlier_starter.finish(path, notes)
    click.echo("Keep .env out of version control. Add this to your MCP client's config:\n", err=True)
    command = own_command()
    entry = {"command": command[0], "args": [*command[1:], "serve", "--config", str(path)]}
    output.print_json({"mcpServers": {"hooks": entry}})
    click.echo("\nThen list your servers under `servers`, and watch the events with `mcp-hooks listen`.", err=True)


def write_starter(path: Path) -> None:
    from mcp_hooks.config.variables import Variables

    _create(path, json.dumps(_STARTER, indent=2) + "\n", 0o644)
    _create(path.with_name(".env"), f"MCP_HOOKS_SECRET={new_secret()}\n", 0o600)
    if not Variables(path.parent).get("MCP_HOOKS_SECRET"):
        click.echo(f"It has no secret yet. Add this line to it: MCP_HOOKS_SECRET={new_secret()}", err=True)


def own_command() -> list[str]:
    """The words that start this installation of mcp-hooks from any folder."""
    script = shutil.which("mcp-hooks", path=Path(sys.executable).parent)
    return [script] if script else [sys.executable, "-m", "mcp_hooks"]


@contextmanager
def alone(dry_run: bool = False) -> Iterator[None]:
    """Keeps the commands that edit settings from running side by side."""
    from mcp_hooks.agents.install import backups

    try:
        with nullcontext() if dry_run else backups.locked():
            yield
    except TimeoutError:
        raise HooksError(
            "Another install, uninstall or notify is still running. Try again when it has ended."
        ) from None
    except OSError as error:
        raise HooksError(f"{error.filename} cannot be used: {error.strerror}.") from None


def _create(path: Path, text: str, mode: int) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
            file.write(text)
    except OSError as error:
        if not path.is_file():
            raise HooksError(f"{path} cannot be written: {error.strerror}.") from None
        click.echo(f"Kept {path}, which exists.", err=True)
    else:
        click.echo(f"Wrote {path}", err=True)
