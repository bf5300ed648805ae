"""`mcp-hooks listen`: watch events as they happen, and try webhooks on a local receiver."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from mcp_hooks.cli.common import config_option, find_config
from mcp_hooks.errors import HooksError

if TYPE_CHECKING:
    from pathlib import Path

    from mcp_hooks.config import Config


@click.command()
@config_option
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 takes a free one.")
@click.option("--secret", "secrets", multiple=True, help="Default: MCP_HOOKS_SECRET, from the environment or .env.")
@click.option("--json", "as_json", is_flag=True, help="Print each body as one line of JSON.")
def listen(config_path: str | None, port: int, secrets: tuple[str, ...], as_json: bool) -> None:
    """Print events as they happen, and verify and acknowledge webhooks on loopback.

    Unless a subscriber of the config points at the port, it reads every event from the config's log.
    """
    import asyncio

    from mcp_hooks import process
    from mcp_hooks.cli import receiver
    from mcp_hooks.config.variables import Variables

    file = find_config(config_path)
    secret = Variables(file.parent if file else None).get("MCP_HOOKS_SECRET")
    config = _config_to_follow(file, port)
    is_port_chosen = click.get_current_context().get_parameter_source("port") != ParameterSource.DEFAULT

    def start_receiver(stack: ExitStack) -> None:
        try:
            stack.enter_context(receiver.serving(port, secrets or ([secret] if secret else []), as_json=as_json))
        except HooksError as error:
            if config is None or is_port_chosen:
                raise
            click.echo(f"mcp-hooks: {error} Only the log is followed.", err=True)

    async def run() -> None:
        import anyio

        with anyio.CancelScope() as stop, ExitStack() as stack:
            process.on_stop(stop.cancel)
            if config is None:
                start_receiver(stack)
                await anyio.sleep_forever()
            else:
                await receiver.print_log(config, as_json=as_json, when_ready=lambda: start_receiver(stack))

    asyncio.run(run())


def _config_to_follow(file: "Path | None", port: int) -> "Config | None":
    """None if there is no usable config, or if its events come as webhooks anyway."""
    from mcp_hooks import config as configuration
    from mcp_hooks.delivery.guard import host_of, is_loopback_host

    try:
        config = configuration.load(file) if file else None
    except HooksError as error:
        click.echo(f"mcp-hooks: {error} Only webhooks are printed.", err=True)
        return None
    urls = [each.endpoint.parsed for each in config.subscribers if each.endpoint] if config else []
    return None if any(is_loopback_host(host_of(url)) and (url.port or 80) == port for url in urls) else config
