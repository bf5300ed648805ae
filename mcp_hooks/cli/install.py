"""`mcp-hooks install` and `uninstall`, and the help for the hook that they set up."""

import difflib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcp_hooks._util.user_config import user_config_file
from mcp_hooks.cli import setup
from mcp_hooks.cli.hook import run

if TYPE_CHECKING:
    from mcp_hooks.agents.install.changes import Change
    from mcp_hooks.agents.install.layouts import Layout


_CLIENTS = ["claude-code", "codex", "gemini", "cursor", "copilot", "vscode", "claude-desktop"]
_client_argument = click.argument("client", type=click.Choice(_CLIENTS))
_project_option = click.option("--project", is_flag=True, help="Use this folder's settings, instead of the user's.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")


@click.command()
@_client_argument
@_project_option
@click.option("--wrap", is_flag=True, help="Also wrap the client's MCP servers. Always done for claude-desktop.")
@_dry_run_option
@click.option(
    "--config",
    "config_path",
    metavar="FILE",
    help="Made if it is missing. Default: MCP_HOOKS_CONFIG, or mcp.config.json in the user's config folder.",
)
def install(client: str, project: bool, wrap: bool, dry_run: bool, config_path: str | None) -> None:
    """Add the hooks and the `hooks` MCP server to a client's settings."""
    from mcp_hooks._util.logs import printable
    from mcp_hooks.agents.install import changes
    from mcp_hooks.agents.install.layouts import Wanted, layout_of
    from mcp_hooks.cli import earlier_starter
    from mcp_hooks.config import loader
    from mcp_hooks.config.models.config_file import Settings

    layout = layout_of(client, Path.cwd() if project else None)
    # A config in the working folder is not used, because an agent can edit its project's files.
    config = loader.find(config_path, only_if_named=True) or Path(user_config_file())
    with setup.alone(dry_run):
        is_new = not config.exists()
        settings = Settings() if is_new else loader.load(config).settings
        wanted = Wanted(
            program=setup.own_command(),
            config=config,
            approval_seconds=settings.approvals.wait_seconds,
            wrap=wrap or layout.hooks is None,
            has_login=lambda url: not is_new and _has_login(config, url),
        )
        planned = changes.plan_install(layout, wanted)
        config_edits, config_notes = ([], []) if is_new else earlier_starter.plan(config)
        if dry_run:
            if is_new:
                click.echo(f"Would write {config}, and a .env beside it.")
            _show([*config_edits, *planned])
            return
        if is_new:
            setup.write_starter(config)
        changes.apply([*config_edits, *planned])
    if config_edits:
        earlier_starter.finish(config, config_notes)
    _report(planned, layout.hooks.file if layout.hooks else None, layout.servers.file, "Set up")
    click.echo(f"\nYour rules and webhooks go in {config}. Next:")
    click.echo(f"  1. Watch the events: {shlex.join(['mcp-hooks', 'listen', '--config', str(config)])}")
    click.echo(f"  2. {layout.next_step}")
    click.echo("  3. To hear from it, and answer it, when you are away: mcp-hooks notify phone")
    click.echo(f"To undo this: mcp-hooks uninstall {client}{' --project' if project else ''}")
    _say_what_is_protected(config)
    for warning in _warnings(layout, project):
        click.echo(f"\nWarning: {printable(warning)}")


@click.command()
@_client_argument
@_project_option
@_dry_run_option
def uninstall(client: str, project: bool, dry_run: bool) -> None:
    """Take out of a client's settings what `install` put in. The config and the database stay."""
    from mcp_hooks.agents.install import changes
    from mcp_hooks.agents.install.layouts import layout_of

    layout = layout_of(client, Path.cwd() if project else None)
    with setup.alone(dry_run):
        planned = changes.plan_uninstall(layout)
        if dry_run:
            _show(planned)
            return
        changes.apply(planned)
    _report(planned, layout.hooks.file if layout.hooks else None, layout.servers.file, "Removed")
    if any(change.after != change.before for change in planned):
        click.echo("Restart the client. Your config and its database are kept.")


def _say_what_is_protected(config_file: Path) -> None:
    from mcp_hooks.config import loader
    from mcp_hooks.rules import packs

    config = loader.load(config_file)
    if not (names := config.settings.permissions.packs):
        return click.echo('\nNo packs are on. To be asked before an accident, add "packs": "*" to `permissions`.')
    click.echo("\nYou are now asked before:")
    for name in names:
        click.echo(f"  - {packs.load(name).asks_before}")
    example = shlex.quote(json.dumps({"command": packs.load(names[0]).rules[0].stops[0]}))
    return click.echo(f"Try it. Nothing runs: {config.command(f'rules test Bash {example}')}")


def _warnings(layout: "Layout", project: bool) -> Iterator[str]:
    """What keeps the installation from doing all that its user expects."""
    from mcp_hooks._util.projects import other_work_trees
    from mcp_hooks.agents.install import switches

    yield from (sentence for _, sentence in switches.in_the_way(layout.client, Path.cwd()))
    if layout.client == "codex" and switches.has_hooks_in_codex_config(layout.servers.file):
        yield f"{layout.servers.file} has hooks too. Codex warns of hooks in two files of a folder, and runs both."
    if project and (others := other_work_trees(Path.cwd())):
        yield (
            f"This repository's other work trees have no hooks from this install: {', '.join(map(str, others))}. "
            "Install in each, or leave out --project to cover every folder."
        )


def _has_login(config: Path, url: str) -> bool:
    import asyncio

    from mcp_hooks.config import loader
    from mcp_hooks.inspection.logins import has_login

    return asyncio.run(has_login(loader.load(config), url))


def _report(planned: list["Change"], hooks_file: Path | None, servers_file: Path, verb: str) -> None:
    from mcp_hooks._util.logs import printable

    for change in planned:
        parts = {"the hooks": hooks_file, "our MCP entries": servers_file}
        subject = " and ".join(part for part, file in parts.items() if file == change.path)
        if change.after == change.before:
            click.echo(f"Nothing to change in {change.path}")
        elif change.after is None:
            click.echo(f"Deleted {change.path}, which install had made.")
        else:
            click.echo(f"{verb} {subject} in {change.path}")
        for note in change.notes:
            click.echo(f"  {printable(note)}")


def _show(planned: list["Change"]) -> None:
    from mcp_hooks._util.logs import printable
    from mcp_hooks.redaction.redactor import Redactor

    redactor = Redactor()
    for change in planned:
        before, after = ((content or b"").decode("utf-8-sig").splitlines() for content in (change.before, change.after))
        for line in difflib.unified_diff(before, after, str(change.path), str(change.path), n=1, lineterm=""):
            click.echo(printable(redactor.text(line.expandtabs(4))))
        for note in change.notes:
            click.echo(printable(note))
    click.echo("This was a dry run, so nothing was changed.")


@click.command()
@click.argument("client")
@click.option("--config", metavar="FILE", help="The config. Default: MCP_HOOKS_CONFIG, or the one that install makes.")
@click.option("--event", metavar="NAME", help="The client's name for the event, if its JSON has none.")
@click.option("--timeout", metavar="SECONDS", help="The client's time-out for this hook. The answer comes before it.")
def hook(client: str, **options: str | None) -> None:
    """Answer a coding agent's hook: its JSON on stdin, the decision on stdout."""
    run([client, *(f"--{name}={value}" for name, value in options.items() if value is not None)])
