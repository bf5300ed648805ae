"""Loads each plugin whole or not at all."""

import asyncio
from typing import Any, Protocol

import anyio

from mcp_hooks._util.errors import HooksError, describe
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import call_user_function
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.events.listeners import Listeners
from mcp_hooks.events.models import PluginLoaded, PluginLoadError, PluginUnloaded
from mcp_hooks.operations.event_webhooks import EventWebhooks
from mcp_hooks.plugins.checks import PluginChecks
from mcp_hooks.plugins.context import Plugin, PluginContext
from mcp_hooks.plugins.sources import PluginSource, find_plugins, forget_helpers

_LOAD_SECONDS = 10


class Host(Protocol):
    """Serves plugins' tools and resources."""

    def offer(self, plugin: Plugin) -> None:
        """Serve all of the plugin's tools and resources, or raise and serve none."""

    def withdraw(self, plugin: Plugin) -> None: ...


class Loader:
    """Loads and reloads the plugins of the config's folder and of installed packages.

    Without a `host`, the plugins' checks and listeners work, and their tools and resources are not offered.
    """

    def __init__(
        self,
        *,
        config: LiveConfig,
        catalogue: Catalogue,
        emitter: Emitter,
        listeners: Listeners,
        event_webhooks: EventWebhooks,
        checks: PluginChecks,
        host: Host | None,
    ) -> None:
        self._config = config
        self._catalogue = catalogue
        self._emitter = emitter
        self._listeners = listeners
        self._event_webhooks = event_webhooks
        self._checks = checks
        self._host = host
        self._lock = asyncio.Lock()
        self.loaded: list[Plugin] = []
        self._files: dict[str, str] = {}
        """Maps a plugin's prefix to its file, for each plugin whose event types are in the catalogue."""

    async def reload(self) -> list[dict[str, str]]:
        """Unload every plugin, then load them all again. Returns the file and the error of each plugin that failed."""
        failures = []
        async with self._lock:
            earlier, self._files = self._files, {}
            while self.loaded:
                self._unload(self.loaded.pop(0))
            folder = self._config.current.plugins_dir
            sources = list(find_plugins(folder))
            if folder and sources:
                forget_helpers(folder)
            for source in sources:
                file = source.file
                try:
                    with anyio.fail_after(_LOAD_SECONDS) as limit:
                        await self._load(source, await call_user_function(source.run))
                except Exception as error:
                    cause = f"It did not load within {_LOAD_SECONDS} s." if limit.cancelled_caught else describe(error)
                    log.warning("The plugin %s did not load: %s", file, cause)
                    self._checks.note_failed(file, source.default_name, names_before_call=source.names_before_call)
                    self._emitter.record(PluginLoadError(file=file, error=cause))
                    failures.append({"file": file, "error": self._config.redact(cause)})
                    self._files |= {prefix: known for prefix, known in earlier.items() if known == file}
            self._checks.keep_only({source.file for source in sources})
            # Streams and subscriptions outlast a reload, and a typo. They end only if their plugin is really gone.
            for gone in earlier.keys() - self._files.keys():
                self._catalogue.remove_plugin(gone)
                await self._event_webhooks.end_for_plugin(gone)
        return failures

    async def _load(self, source: PluginSource, module: Any) -> None:
        register = getattr(module, "register", module)
        if not callable(register):
            raise HooksError("It has no function register(context).")
        plugin = Plugin(_label(module, "name", source.default_name), _label(module, "version", "0.0.0"))
        if any(other.prefix == plugin.prefix for other in self.loaded):
            raise HooksError(f"Another plugin is already named '{plugin.name}'.")
        try:
            await call_user_function(register, PluginContext(plugin, self._catalogue, self._emitter))
            if self._host:
                self._host.offer(plugin)
            else:
                plugin.tools, plugin.resources = [], []
        finally:
            plugin.state = "closed"
        plugin.state = "loaded"
        self.loaded.append(plugin)
        self._checks.note_loaded(source.file, plugin)
        if self._host:
            self._catalogue.add_plugin(plugin.prefix, plugin.event_types)
            self._files[plugin.prefix] = source.file
        else:  # Under `attach`, the server's own event types may have the plugin's prefix, and must not be replaced.
            self._catalogue.add(*plugin.event_types)
        self._listeners.active += plugin.listeners
        counts = {"toolCount": len(plugin.tools), "resourceCount": len(plugin.resources)}
        self._emitter.record(PluginLoaded(plugin=plugin.name, version=plugin.version, **counts))
        for event in plugin.early_events:
            self._emitter.add(event)

    def _unload(self, plugin: Plugin) -> None:
        plugin.state = "closed"
        if self._host:
            self._host.withdraw(plugin)
        self._listeners.active = [each for each in self._listeners.active if each not in plugin.listeners]
        self._emitter.record(PluginUnloaded(plugin=plugin.name, version=plugin.version))


def _label(module: Any, attribute: str, default: str) -> str:
    """Read a plugin's `name` or `version`, ignoring a function of that name that the module happens to import."""
    value = getattr(module, attribute, None)
    return str(value) if value and isinstance(value, str | int | float) else default
