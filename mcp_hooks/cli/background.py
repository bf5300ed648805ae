"""The commands that deliver without serving MCP, for when no client keeps a stdio server alive."""

import click

from mcp_hooks.cli import progress
from mcp_hooks.cli.common import address_options, config_option, load_operators_config, long_lived_runtime


@click.command()
@config_option
@click.option("--drain", is_flag=True, help="Exit when nothing is due, with 0 even if some wait for a later retry.")
def worker(config_path: str | None, drain: bool) -> None:
    """Deliver webhooks without serving MCP."""
    import anyio

    from mcp_hooks._util import process
    from mcp_hooks._util.logs import log
    from mcp_hooks.events.callers import OPERATOR

    async def count_waiting() -> int:
        return (await runtime.operations.deliveries.counts(OPERATOR))[0]

    async def count_delivered() -> int:
        return runtime.stats.attempts["ack"]

    async def run() -> None:
        stop = anyio.CancelScope()
        process.on_stop(stop.cancel)
        async with runtime.open(deliver=True):
            with stop:
                if not drain:
                    await anyio.sleep_forever()
                else:
                    async with progress.following("Delivering", count_waiting, count_delivered):
                        await runtime.journal.catch_up()
                        await runtime.late_matcher.drain()
                        await runtime.worker.probe_and_drain()
            waiting, dead = await runtime.operations.deliveries.counts(OPERATOR)
        delivered = runtime.stats.attempts["ack"]
        log.info("Delivered %s. Waiting: %s. Dead letters: %s.", f"{delivered:,}", f"{waiting:,}", f"{dead:,}")

    runtime = long_lived_runtime(load_operators_config(config_path))
    process.run(run(), runtime.journal.raise_if_lost)


@click.command()
@config_option
@address_options
def console(config_path: str | None, host: str | None, port: int | None) -> None:
    """Serve the web console and /metrics, and deliver, beside stdio servers."""
    import asyncio

    from mcp_hooks._util import process
    from mcp_hooks.console import Console
    from mcp_hooks.operations.status import StorageState
    from mcp_hooks.server.http.hooks_route import HooksEndpoint
    from mcp_hooks.server.http.metrics import metrics_route
    from mcp_hooks.server.http.sources_route import sources_route
    from mcp_hooks.server.http.web import Site

    async def run() -> None:
        storage = StorageState(runtime.database, runtime.journal)
        site, stop = Site(runtime.config, storage, runtime.emitter), asyncio.Event()
        process.on_stop(stop.set)
        async with runtime.open(deliver=True, serves_http=True):
            pages = Console(runtime.config, runtime.operations, runtime.vault, site, always_link=True)
            routes = [metrics_route(site.authenticator, runtime.stats, runtime.operations, storage), *pages.routes()]
            agent_hooks = HooksEndpoint(runtime.config, site.authenticator, runtime.agent_calls, lambda: site.healthy)
            async with site.serving(
                [agent_hooks.route(), sources_route(runtime.config, runtime.operations.publishing), *routes]
            ):
                await stop.wait()
                site.healthy = False
                runtime.end_waits()
                await agent_hooks.drain()

    runtime = long_lived_runtime(load_operators_config(config_path, host, port))
    process.run(run(), runtime.journal.raise_if_lost)
