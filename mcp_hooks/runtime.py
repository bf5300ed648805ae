"""Builds everything that knows nothing of MCP, hands each part what it needs, and runs the background jobs."""

import asyncio
import secrets
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import anyio

from mcp_hooks._util import liveness
from mcp_hooks._util.errors import ConfigError, StoreError
from mcp_hooks._util.logs import log
from mcp_hooks._util.tasks import BackgroundJobs, background_jobs, until_beat
from mcp_hooks.agents.hooks.agent_calls import AgentCalls
from mcp_hooks.agents.hooks.call_rows import AgentCallRows
from mcp_hooks.agents.hooks.handoffs import HookHandoffs
from mcp_hooks.agents.hooks.news import News
from mcp_hooks.agents.hooks.prompts import Prompts
from mcp_hooks.agents.hooks.turns import Turns
from mcp_hooks.approvals.phone import Phones
from mcp_hooks.approvals.requests import Approvals
from mcp_hooks.approvals.waiting import ApprovalWait
from mcp_hooks.approvals.watcher import ApprovalWatcher
from mcp_hooks.calls.continuations import Continuations
from mcp_hooks.calls.conversations import Conversations
from mcp_hooks.calls.lifecycle import Lifecycle
from mcp_hooks.calls.recorder import CallRecorder
from mcp_hooks.calls.results import ResultRedactor
from mcp_hooks.config import Config, LiveConfig
from mcp_hooks.config.watcher import ConfigWatcher
from mcp_hooks.delivery.backlogs import Backlogs
from mcp_hooks.delivery.inbox import Inbox
from mcp_hooks.delivery.ping import Pinger
from mcp_hooks.delivery.retention import Retention
from mcp_hooks.delivery.settlement import Settlement
from mcp_hooks.delivery.worker import Worker
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.eventlog.indexer import Indexer
from mcp_hooks.eventlog.journal import Journal
from mcp_hooks.eventlog.publisher import Publisher
from mcp_hooks.eventlog.settings import DeliverySettings
from mcp_hooks.eventlog.spill import Spill, folder_for
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.events.event import Event, EventFactory
from mcp_hooks.events.listeners import Listeners
from mcp_hooks.events.stats import Stats
from mcp_hooks.events.time_slices import Pacer
from mcp_hooks.net.connections import Connections
from mcp_hooks.operations.bundle import Operations
from mcp_hooks.operations.calls import Calls
from mcp_hooks.operations.conversations import ConversationList
from mcp_hooks.operations.deliveries import Deliveries
from mcp_hooks.operations.event_webhooks import EventWebhooks
from mcp_hooks.operations.feed import Feed
from mcp_hooks.operations.history import History
from mcp_hooks.operations.holds import Holds
from mcp_hooks.operations.logins import Logins
from mcp_hooks.operations.publishing import Publishing
from mcp_hooks.operations.spent_keys import SpentKeys
from mcp_hooks.operations.subscriptions import Subscriptions
from mcp_hooks.operations.tool_changes import ToolChanges
from mcp_hooks.rules.conversation_history import ConversationHistory
from mcp_hooks.rules.gate import Gate
from mcp_hooks.rules.limits import Limits
from mcp_hooks.rules.outside_hooks import OutsideHooks
from mcp_hooks.rules.protect_config.own_files import OwnFilesGuard
from mcp_hooks.store.engine import engines
from mcp_hooks.store.tables import conversations, keys
from mcp_hooks.store.vault import Vault
from mcp_hooks.subscriptions.late_matcher import LateMatcher
from mcp_hooks.subscriptions.registry import Registry

FLUSH_SECONDS = 1.5


@dataclass(frozen=True)
class Guest:
    """Describes a relay's session, whose runtime lives in the background process beside the one that delivers."""

    host: "Runtime"
    cwd: str
    process: str | None
    """The relay's."""


class Runtime:
    """The parts of one process. Making it touches nothing outside; `open` starts it, and may be used again."""

    def __init__(self, config: Config, guest: Guest | None = None, relays_session: str | None = None) -> None:
        self.guest = guest
        self.config = LiveConfig(config)
        self.config.follow(self._follow_edit)
        self.database = engines.choose(config.database, config.database_label)
        self.vault = Vault()
        self.stats = Stats()
        self.catalogue = Catalogue()
        self.factory = EventFactory(config.redactor)
        if relays_session:
            self.factory.session["session_id"] = str(uuid.UUID(relays_session, version=4))
        self.listeners = Listeners()
        self.pacer = Pacer()
        self.is_exposed = False
        self.lacks_database = False
        self._subscribers_are_saved = True
        self._update_delivery_settings()
        self._build_delivery()
        self._build_operations()
        self._build_call_path()
        self._build_agent_hooks()
        self._watcher = ConfigWatcher(self.config, self.emitter)

    def _build_delivery(self) -> None:
        def settings() -> DeliverySettings:
            return self._delivery_settings

        self.registry = Registry(self.config.current.declarations(), self.vault)
        self.publisher = Publisher(self.registry, settings, self._after_commit)
        self.spill = Spill(
            folder_for(self.config.current.database, self.config.current.database_label),
            subscribers=lambda: list(self.registry.declarations.subscribers),
            must_sync=lambda: self.config.current.settings.delivery.durability == "power",
        )
        self.journal = Journal(self.database, self.publisher.publish, self.spill, self.stats, settings)
        self.emitter = Emitter(self.catalogue, self.factory, self.journal, settings)
        self.connections = Connections(settings)
        self.settlement = Settlement(self.factory, self.publisher.publish)
        self.worker = Worker(self.database, self.registry, self.connections, self.settlement, self.stats, settings)
        self.late_matcher = LateMatcher(self.database, self.registry, self.worker.wake, self.pacer)
        self.backlogs = Backlogs(self.database, self.registry, self.worker)
        self.indexer = Indexer(self.database)
        self.retention = Retention(self.database, self.registry, self.settlement, self.connections)

    def _build_operations(self) -> None:
        holds = Holds(self.config, self.factory, self.publisher)
        self.operations = Operations(
            catalogue=self.catalogue,
            subscriptions=Subscriptions(
                config=self.config,
                catalogue=self.catalogue,
                database=self.database,
                registry=self.registry,
                backlogs=self.backlogs,
                connections=self.connections,
                pinger=Pinger(self.database, self.factory, self.connections, self.settlement, self.worker),
                holds=holds,
            ),
            spent_keys=SpentKeys(self.database),
            logins=Logins(self.config, self.database, self.vault),
            deliveries=Deliveries(self.database, self.registry, self.backlogs),
            approvals=Approvals(self.config, self.database, self.vault, self.factory, self.publisher),
            calls=Calls(self.database, self.indexer),
            conversations=ConversationList(self.database, self.indexer),
            history=History(self.database, self.indexer),
            inbox=Inbox(self.database, self.registry, self.settlement, self.backlogs),
            publishing=Publishing(
                self.config, self.catalogue, self.database, self.factory, self.publisher, self.emitter
            ),
            feed=Feed(self.database, self.config, self.pacer),
            event_webhooks=EventWebhooks(
                self.database, self.registry, self.backlogs, self.connections, self.pacer, holds
            ),
            tool_changes=ToolChanges(self.database, self.vault, self.factory, self.publisher),
        )

    def _build_call_path(self) -> None:
        self.conversation_history = ConversationHistory(self.database)
        outside_hooks = OutsideHooks(self.config, self.connections)
        self.gate = Gate(self.config, Limits(self.database), self.conversation_history, outside_hooks)
        self.gate.checks.append(OwnFilesGuard(self.config))
        self._approval_watcher = ApprovalWatcher(self.database)
        self.approval_wait = ApprovalWait(self.config, self.operations.approvals, self.gate, self._approval_watcher)
        recorder = CallRecorder(self.config, self.emitter)
        self.lifecycle = Lifecycle(recorder, self.gate, self.approval_wait, ResultRedactor(self.config))
        self.continuations = Continuations(self.database, self.vault)
        self.conversations = Conversations(self.database, self.vault, self.factory.session["session_id"])
        spill_folder = folder_for(self.config.current.database, self.config.current.database_label)
        self.handoffs = HookHandoffs(
            self.database, self.vault, marker=spill_folder.with_name(f"{spill_folder.name}.claims")
        )
        self.phones = Phones(self.config, self.database, self.connections, self.operations.approvals)

    def _build_agent_hooks(self) -> None:
        rows = AgentCallRows(self.database)
        self.news = News(self.config, self.operations.inbox, self.database, self.vault)
        self._turns = Turns(self.config, self.database, self.emitter)
        self._prompts = Prompts(
            config=self.config,
            database=self.database,
            vault=self.vault,
            approvals=self.operations.approvals,
            watcher=self._approval_watcher,
            inbox=self.operations.inbox,
            lifecycle=self.lifecycle,
            rows=rows,
            turns=self._turns,
        )
        self.agent_calls = AgentCalls(
            rows=rows,
            turns=self._turns,
            prompts=self._prompts,
            news=self.news,
            config=self.config,
            database=self.database,
            vault=self.vault,
            emitter=self.emitter,
            lifecycle=self.lifecycle,
            conversations=self.conversations,
            history=self.conversation_history,
            handoffs=self.handoffs,
        )

    def mark_exposed(self) -> None:
        """Say that callers may be on other machines, so that by default they cannot subscribe a loopback URL."""
        if not self.is_exposed:
            self.is_exposed = True
            self._update_delivery_settings()

    def is_needed_within(self, seconds: float) -> bool:
        """Whether something would be missed if this process ended: a delivery, a wake, a button or an agent's death."""
        notifies = any(each.wait_seconds is not None for each in self.config.current.subscribers)
        is_watching = self.news.watching or self.phones.is_attending or (notifies and self._turns.are_any_open)
        return bool(is_watching) or self.worker.has_work_within(seconds)

    def end_waits(self) -> None:
        """For a server that is stopping: calls stop waiting for a person, and readers for new events."""
        self.approval_wait.close()
        self.operations.feed.closing = self.operations.inbox.closing = True

    @asynccontextmanager
    async def open(
        self, *, deliver: bool = False, check_key: bool = True, serves_http: bool = False
    ) -> AsyncIterator[Self]:
        """Open the database for operations. With `deliver`, also send webhooks and follow the config."""
        try:
            await self.database.open()
            if deliver and self.database.read_only_because:
                raise ConfigError(self.database.read_only_because)
            if await keys.unlock(self.database, self.vault, self.config.current.secret_key):
                await self.backlogs.open_for_config()
            elif check_key:
                raise keys.WrongKey
            self.database.availability.is_reported = deliver
            await self.journal.open(retry_rejected=deliver)
            async with self.operations.logins.opened(), background_jobs() as jobs:
                jobs.start("write events", self.journal.run)
                jobs.start("watch for spilled events", self.journal.watch_spill)
                jobs.start("feed listeners", self.listeners.run)
                jobs.start("watch the database", self.database.watch)
                jobs.start("watch approvals", self._approval_watcher.run)
                jobs.start("follow other processes", self.worker.follow_other_processes)
                jobs.start("name this process", self._name_process)
                async with (
                    self._delivering(serves_http) if deliver else self._flushing() if self.guest else nullcontext()
                ):
                    await asyncio.sleep(0)  # The journal must be running before the first emit waits for it.
                    yield self
        finally:
            with anyio.CancelScope(shield=True):
                await self.connections.close()
                self.database.availability.is_reported = False
                await self.database.close()

    @asynccontextmanager
    async def open_without_database(self, because: str) -> AsyncIterator[Self]:
        """For when `open` has failed. Calls are judged as in any outage, and their events wait for the next `open`."""
        self.lacks_database = True
        self.database.availability.note_final(because)
        self.vault.use_key(secrets.token_hex(32))  # Nothing that is sealed with it is stored.
        try:
            async with background_jobs() as jobs:
                jobs.start("write events", self.journal.run)
                jobs.start("feed listeners", self.listeners.run)
                await asyncio.sleep(0)
                yield self
        finally:
            with anyio.CancelScope(shield=True):
                await self.connections.close()

    @asynccontextmanager
    async def _flushing(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            with anyio.move_on_after(FLUSH_SECONDS, shield=True):
                await self.journal.flush()

    @asynccontextmanager
    async def _delivering(self, serves_http: bool) -> AsyncIterator[None]:
        if self.config.current.enabled:
            await self.operations.subscriptions.warn_of_pauses()
        try:
            async with background_jobs() as jobs:
                jobs.start("deliver webhooks", self.worker.run)
                jobs.start("match postponed events", self.late_matcher.run)
                jobs.start("follow the config", partial(self._watcher.run, serves_http=serves_http))
                self._start_chores(jobs)
                try:
                    yield
                finally:
                    with anyio.move_on_after(FLUSH_SECONDS, shield=True):
                        await self.journal.flush()
                        await self.worker.drain()
        finally:
            with anyio.CancelScope(shield=True):
                await self.worker.stop()
                await self.news.stop()
                await self.phones.stop()

    def _start_chores(self, jobs: BackgroundJobs) -> None:
        def retention_seconds() -> float:
            return self.config.current.settings.delivery.retention_days * 86400

        def start(name: str, chore: Callable[[], Awaitable[None]], interval: Callable[[], float]) -> None:
            jobs.start(name, partial(_repeat, chore, interval))

        start(
            "prune history",
            lambda: self.retention.prune(older_than=retention_seconds()),
            lambda: min(3600, retention_seconds() / 10),
        )
        start("index calls and text", self.indexer.take_turn, lambda: 1)
        start("trim backlogs", self.retention.trim_backlogs, lambda: 5)
        start("expire approvals", self.operations.approvals.sweep, lambda: 1)
        start("attend to phones", self.phones.look, lambda: 1)
        start("look at agents' processes", self._prompts.look_at_clients, lambda: 1)
        start("end lapsed subscriptions", self.backlogs.end_lapsed, lambda: 5)
        start("save what conversations ran", self.conversation_history.save, lambda: 1)
        start("save what agents' hooks reported", self.agent_calls.save, lambda: 1)
        start("save logouts", self.operations.spent_keys.save, lambda: 1)
        start("save edited subscribers", self._save_subscribers, lambda: 1)
        start("close idle connections", partial(self.connections.close, idle_only=True), lambda: 60)

    async def _name_process(self) -> None:
        """Lets others tell whether the calls of this process still run. Before its first call, that does not matter."""
        while not self.stats.events["tool_call"]:
            await self.database.changed.wait(self.database.changed.rings)
        session_id = self.factory.session["session_id"]
        if process := self.guest.process if self.guest else liveness.this_process():
            with suppress(StoreError):
                await self.database.write(lambda tx: conversations.add_process(tx, session_id, process), lock=None)

    def _after_commit(self, events: Sequence[Event], queued_for: set[str]) -> None:
        (self.guest.host if self.guest else self).worker.wake(queued_for)
        for event in events:
            self.stats.events[event.type] += 1
            self.stats.calls.observe(event)
            self.listeners.tell(event)

    def _update_delivery_settings(self) -> None:
        config = self.config.current
        self.database.waits_for_disk = config.settings.delivery.durability == "power"
        guard = config.guard(exposed=self.is_exposed)
        self._delivery_settings = DeliverySettings(
            config.enabled,
            config.settings.delivery.concurrency,
            guard,
            network=config.network,
            environment=config.inherited_variables(),
            redact=self.config.redact,
        )

    async def _follow_edit(self, previous: Config, config: Config) -> None:
        self.factory.redactor = config.redactor
        self.registry.declarations = config.declarations()
        self._update_delivery_settings()
        self.worker.survey_soon()
        self._subscribers_are_saved = False
        with suppress(StoreError):  # The rest of the edit must not wait for the database. A chore tries again.
            await self._save_subscribers()

    async def _save_subscribers(self) -> None:
        if not self._subscribers_are_saved:
            declarations = self.registry.declarations
            await self.backlogs.open_for_config(wait=0.5)
            self._subscribers_are_saved = declarations is self.registry.declarations


async def _repeat(chore: Callable[[], Awaitable[None]], interval: Callable[[], float]) -> None:
    """`interval` gives the seconds between two runs. It is asked again and again, because an edit may shorten it."""
    await asyncio.sleep(1)  # A client's first requests come before any chore.
    while True:
        try:
            await chore()
        except StoreError as error:
            log.debug("A chore waits for its next turn: %s", error)
        waited = 0.0
        while waited < max(1, interval()):
            nap = min(5, max(1, interval()))
            await asyncio.sleep(until_beat(nap))
            waited += nap
