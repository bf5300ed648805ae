"""The group of all commands. Their modules import the rest of the package only when they run, so help is quick."""

from typing import Any

import click

from mcp_hooks._util.errors import ConfigError, HooksError
from mcp_hooks.cli import (
    approvals,
    background,
    calls,
    check,
    conversations,
    db,
    dlq,
    emit,
    events,
    export,
    install,
    listen,
    login,
    notify,
    rules,
    serving,
    setup,
    status,
    subscriptions,
    tools,
)
from mcp_hooks.cli.install import hook
from mcp_hooks.version import __version__


class _Main(click.Group):
    """The top-level command group. It prints a `HooksError` as one sentence and sets the exit code."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].partition("=")[0] == "--config":
            raise click.UsageError("--config goes after the command, as in: mcp-hooks events --config FILE", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except* HooksError as group:
            from mcp_hooks._util.logs import printable

            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            click.echo(f"mcp-hooks: error: {printable(str(error))}", err=True)
            code = 2 if isinstance(error, ConfigError) else 1
        raise click.exceptions.Exit(code)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="mcp-hooks")
def main() -> None:
    """Signed, redacted webhooks for what agents do through MCP.

    Exit codes: 0 done, 1 it did not work, 2 the command line or the config is wrong.
    """


for command in (
    serving.serve,
    serving.wrap,
    hook,
    background.worker,
    background.console,
    listen.listen,
    emit.emit,
    install.install,
    install.uninstall,
    notify.notify,
    setup.init,
    status.status,
    check.check,
    login.login,
    login.logout,
    conversations.conversations,
    calls.calls,
    events.events,
    subscriptions.subscriptions,
    dlq.dlq,
    approvals.approvals,
    tools.tools,
    rules.rules,
    export.export,
    db.db,
):
    main.add_command(command)
