"""Follows edits of the config and its `.env` while a process runs."""

import asyncio

from mcp_hooks._util.errors import describe
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import until_beat
from mcp_hooks.config import edits
from mcp_hooks.config.live import LiveConfig
from mcp_hooks.config.loader import load
from mcp_hooks.config.settings import Problem
from mcp_hooks.config.stamps import stamps_of
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.events.models import ConfigRejected, ConfigReloaded

_LOOK_SECONDS = 0.25
_SETTLE_SECONDS = 0.15


class ConfigWatcher:
    """Applies each good edit, and keeps the last good config after a bad one. It says on stderr which it did."""

    def __init__(self, config: LiveConfig, emitter: Emitter) -> None:
        self._config = config
        self._emitter = emitter
        self._stamps = config.current.stamps
        self._bad_entries: list[Problem] = []
        self._needs_restart: list[str] = []

    async def run(self, *, serves_http: bool) -> None:
        """A process that started without a file never takes one, since an agent may be able to write in its folder."""
        while self._stamps:
            await asyncio.sleep(until_beat(_LOOK_SECONDS))
            stamps = stamps_of(self._stamps)
            if stamps == self._stamps:
                continue
            # An editor empties a file before it writes it, so the files must stand still for a moment.
            await asyncio.sleep(_SETTLE_SECONDS)
            if stamps_of(stamps) == stamps:
                self._stamps = stamps
                await self._reload(serves_http)

    async def _reload(self, serves_http: bool) -> None:
        current = self._config.current
        try:
            edited = await asyncio.to_thread(load, current.path, current.command_line)
            edit = edits.plan(current, edited, self._bad_entries, serves_http=serves_http)
        except Exception as error:
            self._config.notices = [self._reject(f"The edited config is not used: {describe(error)}")]
            return
        self._stamps = edited.stamps
        await self._config.replace(edit.config)
        self._report(edit, [problem for problem in edited.problems if problem not in current.problems])
        self._bad_entries, self._needs_restart = edit.bad_entries, edit.needs_restart

    def _report(self, edit: edits.Edit, new_problems: list[Problem]) -> None:
        notices = []
        for problem in new_problems:
            if problem not in edit.bad_entries:
                log.warning(problem.message)
        if edit.bad_entries:
            faults = " ".join(problem.message for problem in edit.bad_entries)
            notices.append(self._reject(f"{faults} Where an entry has a previous version, that stays in use."))
        if edit.needs_restart:
            notices.append(f"The change of {', '.join(edit.needs_restart)} needs a restart.")
            log.warning(notices[-1], extra={"action": "restart_needed"})
        if edit.sections:
            log.info("The config was edited. Applied: %s.", ", ".join(edit.sections))
        if edit.sections or edit.needs_restart != self._needs_restart:
            self._emitter.record(ConfigReloaded(sections=edit.sections, needs_restart=edit.needs_restart))
        self._config.notices = notices

    def _reject(self, reason: str) -> str:
        reason = self._config.redact(reason)
        log.warning("%s", reason, extra={"action": "config_rejected"})
        self._emitter.record(ConfigRejected(reason=reason))
        return reason
