"""Finds out which tools a config offers, whether or not a server runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import log
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.config import Config
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.eventlog.settings import DeliverySettings
from mcp_hooks.events.callers import LOCAL, Caller
from mcp_hooks.gateway.change_watch import ChangeWatch
from mcp_hooks.gateway.listings.fetching import TOOLS
from mcp_hooks.runtime import Runtime
from mcp_hooks.server.proxy_server import ProxyServer
from mcp_hooks.store.tables import keys
from mcp_hooks.tools.toolbox import LocalRoute


@dataclass
class Survey:
    """The tools of a config at one moment."""

    routes: dict[str, Route]
    """By the name that clients see."""
    unlisted: list[str] = field(default_factory=list)
    """The servers whose tools are not known."""

    def find(self, name: str) -> tuple[str, Route] | None:
        """A tool's public name and route, given that name or `<server>_<original name>`."""
        if name in self.routes:
            return name, self.routes[name]
        return next(((public, route) for public, route in self.routes.items() if route.alias == name), None)


def imagined_call(tool: str, route: Route, caller: Caller, arguments: Json) -> Call:
    """A call that is only decided, as the first of its conversation."""
    shown = route.tool.shown(arguments) if isinstance(route, LocalRoute) else arguments
    cwd = None if caller.has_token else str(Path.cwd())
    return Call(
        tool=tool, arguments=arguments, shown_arguments=shown, caller=caller, conversation="", route=route, cwd=cwd
    )


def caller_named(config: Config, name: str | None, roles: tuple[str, ...] = ()) -> Caller:
    """The holder of that token, or else a caller on stdio. `roles` replace those that the config gives."""
    name = name or config.agent_id or LOCAL
    if token := config.settings.http.tokens.get(name):
        return Caller(name, name, admin=token.admin, has_token=True, roles=roles or tuple(token.roles))
    if config.settings.http.is_reserved(name):
        return Caller(name, name, has_token=True, roles=roles)
    return Caller(name, roles=roles or config.roles)


class _SilentServer(ProxyServer):
    """What `serve` would run, without a client, a session or any event of its servers and plugins."""

    def __init__(self, runtime: Runtime) -> None:
        config = runtime.config.current
        silence = DeliverySettings(False, config.settings.delivery.concurrency, config.guard(exposed=False))
        runtime.emitter = Emitter(runtime.catalogue, runtime.factory, runtime.journal, lambda: silence)
        # As under HTTP, the upstreams are greeted at once, instead of when a client has introduced itself.
        super().__init__(runtime, config.servers, http=True, wrap=False)

    async def load_plugins(self) -> None:
        await self._plugins.reload()

    async def recall(self) -> None:
        await self._remembered.recall()

    async def ask_upstreams(self, seconds: float) -> Survey:
        upstreams = self.proxy.directory.upstreams
        async with self.proxy.running():
            await asyncio.gather(*(upstream.until(upstream.has_tried, seconds) for upstream in upstreams))
            for upstream in upstreams:
                if not upstream.listed:
                    why = upstream.failure or f"It did not answer within {seconds:g} s (startup_seconds)."
                    known = "as it last listed them" if upstream.listings.are_remembered else "unknown"
                    log.warning(
                        "The server '%s' could not be reached, so its tools are %s. %s", upstream.name, known, why
                    )
            return self.survey()

    def survey(self) -> Survey:
        directory = self.proxy.directory
        directory.rebuild(TOOLS, announce=False)
        routes: dict[str, Route] = {name: route for name in self.toolbox if (route := self.toolbox.route_to(name))}
        for name, offer in directory.offers[TOOLS].items():
            routes[name] = Route(
                source="proxied",
                server=offer.upstream.name,
                name_at_server=offer.original,
                definition=offer.item,
                uncut_name=offer.uncut_name,
            )
        return Survey(
            routes, [each.name for each in directory.upstreams if not (each.listed or each.listings.are_remembered)]
        )


@asynccontextmanager
async def surveyed(config: Config, *, record_changes: bool) -> AsyncIterator[tuple[Runtime, Survey]]:
    """Open the database, load the plugins, and run each upstream until it has listed its tools.

    With `record_changes`, a new definition is stored and emits `tool_changed`, as when a server sees it first.
    """
    runtime = Runtime(config)
    server = _SilentServer(runtime)
    async with runtime.open(check_key=config.secret_key is not None):
        await server.load_plugins()
        await server.recall()
        survey = await server.ask_upstreams(config.settings.startup_seconds)
        if record_changes:
            await ChangeWatch(server.proxy.directory, runtime.config, runtime.operations.tool_changes).catch_up()
        yield runtime, survey


async def remembered_survey(config: Config) -> Survey:
    """The built-in tools, and those that the servers listed earlier. It starts nothing and creates no database."""
    runtime = Runtime(config)
    server = _SilentServer(runtime)
    if not isinstance(config.database, Path) or config.database.exists():
        with suppress(HooksError):  # A config can be checked where its database cannot be reached.
            try:
                await runtime.database.open()
                await keys.unlock(runtime.database, runtime.vault, config.secret_key)
                await server.recall()
            finally:
                await runtime.database.close()
    return server.survey()
