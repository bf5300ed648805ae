"""The commands that deliver without serving MCP, for when no client keeps a stdio server alive."""

import click

from mcp_hooks.cli.common import address_options, config_option, load_operators_config, report_subscribers


@click.command()
@config_option
@click.option("--drain", is_flag=True, help="Exit when nothing is due, with 0 even if some wait for a later retry.")
def worker(config_path: str | None, drain: bool) -> None:
    """Deliver webhooks without serving MCP."""
    import anyio

    from mcp_hooks import process
    from mcp_hooks.events.callers import OPERATOR
    from mcp_hooks.hooks import Hooks
    from mcp_hooks.logs import log

    async def run() -> None:
        stop = anyio.CancelScope()
        process.on_stop(stop.cancel)
        async with hooks.open(deliver=True):
            with stop:
                if not drain:
                    await anyio.sleep_forever()
                elif hooks.config.enabled:
                    await hooks.core.worker.drain()
            waiting, dead = await hooks.deliveries.counts(OPERATOR)
        delivered = hooks.stats.attempts["ack"]
        log.info("Delivered %s. Waiting: %s. Dead letters: %s.", f"{delivered:,}", f"{waiting:,}", f"{dead:,}")

    hooks = Hooks(load_operators_config(config_path))
    report_subscribers(hooks.config)
    process.run(run())


@click.command()
@config_option
@address_options
def console(config_path: str | None, host: str | None, port: int | None) -> None:
    """Serve the web console and /metrics, and deliver, beside stdio servers."""
    import asyncio

    from mcp_hooks import process
    from mcp_hooks.console import Console
    from mcp_hooks.hooks import Hooks
    from mcp_hooks.server.metrics import metrics_route
    from mcp_hooks.server.web import Site

    async def run() -> None:
        site, stop = Site(hooks.config.settings.http), asyncio.Event()
        process.on_stop(stop.set)
        async with hooks.open(deliver=True):
            routes = [metrics_route(hooks), *Console(hooks, site, always_link=True).routes()]
            async with site.serving(routes):
                await stop.wait()

    hooks = Hooks(load_operators_config(config_path, host, port))
    report_subscribers(hooks.config)
    process.run(run())
