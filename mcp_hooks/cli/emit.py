"""`mcp-hooks emit`: publish an event from a script."""

import sys

import click

from mcp_hooks.cli.common import config_option, find_configs, json_object, load_operators_config


@click.command()
@click.argument("name")
@click.argument("data", metavar="[JSON | -]", default="{}")
@config_option
def emit(name: str, data: str, config_path: str | None) -> None:
    """Log an event, such as build.done, for the agents of this folder's project. It needs no running server.

    JSON is an object, whose fields become the event's data. With -, it is read from stdin. Prints the event's id.
    """
    import asyncio

    from mcp_hooks._util.projects import project_of_process
    from mcp_hooks.config import Config
    from mcp_hooks.events.callers import FROM_CLI, Caller
    from mcp_hooks.plugins.sources import find_plugins
    from mcp_hooks.runtime import Runtime

    fields = json_object(sys.stdin.buffer.read() if data == "-" else data, "the data", '{"status": "passed"}')
    named: list[str | None] = [str(each) for each in reversed(find_configs(config_path))]

    async def publish(config: Config) -> str:
        plugins = [source.default_name.lower() for source in find_plugins(config.plugins_dir)]
        async with Runtime(config).open(check_key=False) as runtime:
            owner = Caller(FROM_CLI, project=project_of_process())
            return (await runtime.operations.publishing.publish(owner, name, fields, "cli", plugins)).id

    for config in {each.database: each for each in map(load_operators_config, named or [None])}.values():
        click.echo(asyncio.run(publish(config)))
