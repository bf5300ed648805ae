"""Puts together what `serve` and `wrap` run: an SDK server, the hooks around it, and the proxy inside."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from mcp.server import Server

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import BackgroundJobs, background_jobs
from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.config import Config
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.events.models import SessionStart
from mcp_hooks.gateway.listings.fetching import TOOLS
from mcp_hooks.gateway.listings.remembered import RememberedListings
from mcp_hooks.gateway.proxy import Proxy
from mcp_hooks.plugins.host import PluginHost, reload_tool
from mcp_hooks.rules.idle_rules import warn_of_idle_rules
from mcp_hooks.runtime import Runtime
from mcp_hooks.server.hooked_server import HookedServer
from mcp_hooks.server.plugin_wiring import connect_plugins
from mcp_hooks.tools.memories import MemoryTools
from mcp_hooks.version import __version__


class ProxyServer:
    """The MCP server of `serve` and `wrap`, without its transport. Under `wrap` it has no tools of its own."""

    def __init__(self, runtime: Runtime, servers: Mapping[str, ServerEntry], *, http: bool, wrap: bool) -> None:
        self._config = runtime.config
        self._catalogue = runtime.catalogue
        self._wrap = wrap
        self._jobs: BackgroundJobs | None = None
        self.proxy = Proxy(servers, runtime.config, runtime.emitter, runtime.operations.logins, shared=http, wrap=wrap)
        self._remembered = RememberedListings(self.proxy.directory, runtime.database, runtime.vault)
        self.server: Server[Any] = Server("mcp-hooks", version=__version__, get_tool_input_schema=self._input_schema)
        self.server.middleware.clear()  # Tracing spans for each message cost time, and nothing here exports them.
        self.hooked = HookedServer(self.server, runtime, self.proxy, add_tools=not wrap)
        self.toolbox = self.proxy.directory.own_tools = self.hooked.toolbox
        if wrap:
            self._plugins = connect_plugins(runtime)
        else:
            self._add_own_tools(runtime)
        self.server.middleware.append(self.proxy)
        runtime.config.follow(self._follow_edit)

    def _add_own_tools(self, runtime: Runtime) -> None:
        host = PluginHost(runtime.config, self.toolbox)
        self.server.middleware.append(host)
        self._plugins = connect_plugins(runtime, host)
        self.toolbox.add([reload_tool(self._plugins, self._announce_own_tools)], "builtin")
        self._memory_tools = MemoryTools(runtime.database, runtime.factory, runtime.publisher).specs()
        self._offers_memory = False
        self._offer_memory(runtime.config.current.settings.memory)

    @asynccontextmanager
    async def running(self, start: SessionStart) -> AsyncIterator[None]:
        """Run the server. The upstreams start first and stop last."""
        async with (
            self.proxy.running(),
            background_jobs() as self._jobs,
            self.hooked.session(start, self._plugins.reload),
        ):
            self.proxy.directory.rebuild(TOOLS, announce=False)
            self._jobs.start("check the config's names", self._check_names)
            # The job ends before the database closes.
            async with background_jobs() as database_jobs:
                if not self._wrap:
                    await self._remembered.recall()
                    database_jobs.start("remember the listings", self._remembered.keep_saving)
                yield

    async def _follow_edit(self, previous: Config, config: Config) -> None:
        assert self._jobs
        if not self._wrap:
            self.proxy.supervisor.follow_edit(config.servers)
            await self._remembered.recall()
            if config.settings.memory != self._offers_memory:
                self._offer_memory(config.settings.memory)
                self._announce_own_tools()
        if config.plugins_dir != previous.plugins_dir:
            self._jobs.start("load the plugins", self._reload_plugins)
        self._jobs.start("check the config's names", self._check_names)

    def _offer_memory(self, wanted: bool) -> None:
        if wanted:
            try:
                self.toolbox.add(self._memory_tools, "builtin")
            except HooksError as clash:
                log.warning("The memory tools are not offered. %s", clash)
                return
        elif self._offers_memory:
            self.toolbox.remove(self._memory_tools)
        self._offers_memory = wanted

    async def _reload_plugins(self) -> None:
        await self._plugins.reload()
        if not self._wrap:
            self._announce_own_tools()

    def _announce_own_tools(self) -> None:
        self.proxy.directory.rebuild(TOOLS, announce=False)
        for kind in ("tools", "resources"):
            self.proxy.clients.announce(f"notifications/{kind}/list_changed")

    async def _check_names(self) -> None:
        """Once everything has said what it offers, warn of names in the config that match nothing."""
        config, directory = self._config.current, self.proxy.directory
        for subscriber in config.subscribers:
            for fault in filter(None, map(self._catalogue.fault, subscriber.options.events)):
                log.warning("Subscriber '%s': %s", subscriber.id, fault)
        for upstream in directory.upstreams:
            await upstream.until(upstream.has_tried, None)
        if config is self._config.current:
            offers = directory.offers[TOOLS]
            aliases = [offer.alias for offer in offers.values()]
            agent_tools = [name for agent in CLIENTS.values() for names in agent.tools.values() for name in names]
            warn_of_idle_rules(config.settings.permissions, [*self.toolbox, *offers, *aliases], agent_tools)

    def _input_schema(self, name: str) -> Mapping[str, Any] | None:
        offer = self.proxy.directory.offers[TOOLS].get(name)
        return offer.item["inputSchema"] if offer else None
