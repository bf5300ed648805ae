"""`mcp-hooks listen`: watch events as they happen, and try webhooks on a local receiver."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from mcp_hooks._util.errors import HooksError
from mcp_hooks.cli.common import config_option, find_config, find_configs

if TYPE_CHECKING:
    from mcp_hooks.config import Config


@click.command()
@config_option
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 takes a free one.")
@click.option("--secret", "secrets", multiple=True, help="Default: MCP_HOOKS_SECRET, from the environment or .env.")
@click.option("--json", "as_json", is_flag=True, help="Print each body as one line of JSON.")
def listen(config_path: str | None, port: int, secrets: tuple[str, ...], as_json: bool) -> None:
    """Print events as they happen, and verify and acknowledge webhooks on loopback.

    Unless a subscriber of the config points at the port, it reads every event from the config's log. Unless a config
    is named, it follows both the working folder's and the one that `install` made.
    """
    import asyncio

    from mcp_hooks._util import process
    from mcp_hooks.cli import receiver
    from mcp_hooks.config.variables import Variables

    file = find_config(config_path)
    secret = Variables(file.parent if file else None).get("MCP_HOOKS_SECRET")
    followed = (_config_to_follow(each, port) for each in find_configs(config_path))
    configs = list({config.database: config for config in followed if config}.values())
    is_port_chosen = click.get_current_context().get_parameter_source("port") != ParameterSource.DEFAULT

    def start_receiver(stack: ExitStack) -> None:
        try:
            stack.enter_context(receiver.serving(port, secrets or ([secret] if secret else []), as_json=as_json))
        except HooksError as error:
            if not configs or is_port_chosen:
                raise
            click.echo(f"mcp-hooks: {error} Only the log is followed.", err=True)

    async def run() -> None:
        import anyio

        with anyio.CancelScope() as stop, ExitStack() as stack:
            process.on_stop(stop.cancel)
            async with anyio.create_task_group() as group:
                for config in configs:
                    await group.start(partial(receiver.print_log, config, as_json=as_json))
                start_receiver(stack)
                await anyio.sleep_forever()

    try:
        asyncio.run(run())
    except* HooksError as errors:
        raise errors.exceptions[0] from None


def _config_to_follow(file: Path, port: int) -> "Config | None":
    """None if the config cannot be used, or if its events come as webhooks anyway."""
    from mcp_hooks import config as configuration
    from mcp_hooks.net.guard import host_of, is_loopback_host

    try:
        config = configuration.load(file)
    except HooksError as error:
        click.echo(f"mcp-hooks: {error} Only webhooks are printed.", err=True)
        return None
    urls = [each.endpoint.parsed for each in config.subscribers if each.endpoint and each.endpoint.url]
    return None if any(is_loopback_host(host_of(url)) and (url.port or 80) == port for url in urls) else config
