"""Follows edits to the config's subscribers, so that no running process keeps sending to a URL that was corrected."""

import asyncio
from contextlib import suppress

from mcp_hooks.config import Config, load
from mcp_hooks.delivery.core import Core
from mcp_hooks.errors import ConfigError
from mcp_hooks.logs import log


class Corrections:
    """Only subscribers that the process started with are changed. Adding or removing one takes a restart."""

    def __init__(self, config: Config, core: Core) -> None:
        self._config = config
        self._core = core
        self._current = {subscriber.id: subscriber for subscriber in config.subscribers}
        self._seen: list[int] | None = None

    async def apply(self) -> None:
        if not (self._config.path and self._current) or (modified := self._modified()) == self._seen:
            return
        try:
            await self._take(await asyncio.to_thread(load, self._config.path, wrap=self._config.wrap))
        except ConfigError as error:
            log.warning("The edited config is not used: %s", error)
        self._seen = modified

    async def _take(self, fresh: Config) -> None:
        # A misspelt key could otherwise turn signing off without a word.
        if new := [each.message for each in fresh.problems if each.drops and each not in self._config.problems]:
            raise ConfigError(" ".join(new))
        changed = [each for each in fresh.subscribers if self._current.get(each.id, each) != each and not each.held]
        if changed:
            self._config.secrets |= fresh.secrets
            self._core.factory.redactor = self._config.redactor()
            self._core.registry.redeclare(changed)
            await self._core.declare()
        for subscriber in changed:
            self._current[subscriber.id] = subscriber
            log.info("Subscriber '%s' was edited, and now sends to %s.", subscriber.id, subscriber.target)

    def _modified(self) -> list[int]:
        times = []
        for path in (self._config.path, self._config.path.with_name(".env")) if self._config.path else ():
            with suppress(OSError):
                times.append(path.stat().st_mtime_ns)
        return times
