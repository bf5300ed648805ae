"""Making, listing, changing and testing subscriptions."""

import builtins
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace

from typing_extensions import TypedDict

from mcp_hooks._util import logs, times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.config import LiveConfig
from mcp_hooks.delivery import control
from mcp_hooks.delivery.backlogs import Backlogs
from mcp_hooks.delivery.inbox import Choose
from mcp_hooks.delivery.ping import Pinger
from mcp_hooks.destinations import FORMATS
from mcp_hooks.destinations.receiver import Endpoint
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.net.connections import Connections
from mcp_hooks.net.guard import parse_url
from mcp_hooks.operations import access
from mcp_hooks.operations.holds import Holds
from mcp_hooks.operations.views import SubscriptionView, subscription_view
from mcp_hooks.signatures import new_secret
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.tables import breakers, subscriptions
from mcp_hooks.store.tables.breakers import Breaker
from mcp_hooks.store.tables.subscriptions import PAUSED_BY_OPERATOR
from mcp_hooks.subscriptions.options import Options
from mcp_hooks.subscriptions.registry import Registry
from mcp_hooks.subscriptions.subscription import Subscription, default_format, derive_keys, target_of

MAX_PER_CALLER = 100
MAX_TIMEOUT = 30
MAX_WAITS = 20
SHORTEST_WAIT = 0.1
_LONGEST_CONVERSATION_SECONDS = 7 * 86400
"""A client that is killed reports no end, and its subscriptions must not stay for ever."""

AskUser = Callable[[str], Awaitable[bool]]
"""Puts a question to the person at the client. Returns whether the person said yes."""


class TooManySubscriptions(HooksError):
    """The caller already has as many subscriptions as one may."""

    def __init__(self) -> None:
        super().__init__(f"A caller may have {MAX_PER_CALLER} subscriptions. Remove one first.")


class TestResult(TypedDict):
    """How a receiver answered a test ping."""

    id: str
    ok: bool
    http_status: int | None
    duration_ms: int
    error: str | None


class Subscriptions:
    """What the tools, the CLI and the console can do with subscriptions, on behalf of a caller."""

    def __init__(
        self,
        *,
        config: LiveConfig,
        catalogue: Catalogue,
        database: Database,
        registry: Registry,
        backlogs: Backlogs,
        connections: Connections,
        pinger: Pinger,
        holds: Holds,
    ) -> None:
        self._config = config
        self._catalogue = catalogue
        self._database = database
        self._registry = registry
        self._backlogs = backlogs
        self._connections = connections
        self._pinger = pinger
        self._holds = holds

    async def create(
        self, caller: Caller, url: str, secret: str | None, options: Options, ask: AskUser | None = None
    ) -> SubscriptionView:
        self.check_filter(caller, options)
        _check_limits(options)
        guard = self._connections.guard
        await guard.check(parse_url(url))
        if not secret and options.format != "standard":
            secret = self._config.current.settings.subscriptions.hmac_secret
        signs = FORMATS[options.format or "standard"].scheme is not None
        generated = new_secret() if signs and not secret else None
        secret = secret or generated
        options.format = options.format or default_format(secret, "ai-memory")
        keys = derive_keys(FORMATS[options.format], [secret] if secret else [])
        endpoint = Endpoint(url.strip(), keys, loopback=guard.allow_loopback)
        subscription = Subscription(str(uuid.uuid4()), "tool", options, target_of(url), endpoint, caller)
        needs_leave = self._holds.leaves_unasked(subscription)
        if needs_leave and ask and not await self._database.read(lambda tx: self._holds.was_stopped(tx, subscription)):
            needs_leave = not await ask(_question(subscription))

        def save(tx: Tx) -> tuple[SubscriptionView, Subscription | None]:
            first = self._same_as(tx, subscription)
            self._save(tx, subscription)
            if needs_leave or self._holds.was_stopped(tx, subscription):
                self._holds.hold(tx, subscription)
            return self._view(tx, caller, subscription.id), first

        view, first = await self._database.write(save)
        view["note"] = f"{self._holds.advice(subscription)} " * view["awaits_operator"] + _note(subscription)
        if first:
            view["note"] += f" Subscription {first.id} is the same, so each event now arrives twice. Unsubscribe one."
        if generated:
            view["secret"] = generated
        return view

    async def create_for_conversation(
        self, caller: Caller, conversation: str, options: Options, *, once: bool
    ) -> SubscriptionView:
        """If the conversation has the same one already, that one is returned."""
        self.check_filter(caller, options)
        endpoint, target = Endpoint("", conversation=conversation, once=once), f"conversation {conversation}"
        expires_at = times.now() + _LONGEST_CONVERSATION_SECONDS
        new = Subscription(str(uuid.uuid4()), "conversation", options, target, endpoint, caller, expires_at=expires_at)

        def save(tx: Tx) -> SubscriptionView:
            if self._holds.was_stopped(tx, new):
                raise HooksError("The operator has stopped this conversation's subscription, so it can make no other.")
            if first := self._same_as(tx, new):
                return self._view(tx, caller, first.id) | {"note": f"You already had this subscription, {first.id}. "}
            self._save(tx, new)
            return self._view(tx, caller, new.id) | {"note": ""}

        return await self._database.write(save)

    def check_filter(self, caller: Caller, options: Options) -> None:
        self._catalogue.check(options.events, options.match)
        access.refuse_unreadable(caller, options.events, options.match, self._config.current.settings.sources)

    def of_conversation(self, caller: Caller, conversation: str, subscription_id: str) -> Choose:
        """For `Inbox`. It chooses nothing once the subscription has ended."""

        def choose(tx: Tx) -> builtins.list[Subscription]:
            found = access.visible(self._registry, tx, caller).get(subscription_id)
            if found and not found.conversation:
                raise HooksError(f"'{subscription_id}' sends to a URL. Read it with memory_subscription_replay.")
            if found and found.conversation != conversation:
                raise HooksError(f"'{subscription_id}' is another conversation's. Make your own with memory_subscribe.")
            if found and found.paused:
                raise HooksError(f"'{subscription_id}' is paused, and its events wait.")
            return [found] if found else []

        return choose

    def _save(self, tx: Tx, subscription: Subscription) -> None:
        if subscriptions.count_owned(tx, subscription.owner) >= MAX_PER_CALLER:
            raise TooManySubscriptions
        self._registry.save(tx, subscription)

    def _same_as(self, tx: Tx, new: Subscription) -> Subscription | None:
        def what(each: Subscription) -> object:
            address = each.endpoint and (each.endpoint.url, each.endpoint.conversation, each.endpoint.once)
            return each.kind, each.owner.name, each.owner.project, address, each.options

        return next((each for each in self._registry.current(tx).by_id.values() if what(each) == what(new)), None)

    async def list(self, caller: Caller, event: str | None = None) -> list[SubscriptionView]:
        event = event and event.strip().lower()
        if event:
            self._catalogue.check([event], {})
        names = [known.name for known in self._catalogue.chosen([event])] or [event] if event else None

        def read(tx: Tx) -> list[SubscriptionView]:
            known, failing = access.visible(self._registry, tx, caller), breakers.every(tx)
            return [
                subscription_view(each, record, failing.get(record.id, Breaker()), caller, masked=caller == OPERATOR)
                for record in subscriptions.every(tx)
                if (each := known.get(record.id)) and (names is None or any(map(each.filter.wants_type, names)))
            ]

        return await self._database.read(read)

    async def get_ended(self, subscription_id: str) -> SubscriptionView | None:
        """For the operator, who can still see where an ended subscription's deliveries went."""
        found = await self._database.read(lambda tx: self._registry.ended(tx, subscription_id))
        return subscription_view(*found, Breaker(), OPERATOR, masked=True) if found else None

    async def allow(self, subscription_id: str) -> SubscriptionView:
        """Release a held subscription, as the operator."""

        def find(tx: Tx) -> Subscription:
            subscription = access.changeable(self._registry, tx, OPERATOR, subscription_id)
            if not subscription.awaits_operator:
                raise HooksError(f"'{subscription_id}' does not wait to be allowed, so nothing was changed.")
            return subscription

        def release(tx: Tx) -> SubscriptionView:
            self._holds.release(tx, find(tx))
            return self._view(tx, OPERATOR, subscription_id)

        subscription = await self._database.read(find)
        if subscription.kind == "events":  # Its endpoint could not be verified while it was held.
            if subscription.endpoint is None:
                raise HooksError(f"'{subscription_id}' stays held, because {subscription.held}.")
            if reason := await control.challenge(self._connections, subscription):
                raise HooksError(f"'{subscription_id}' stays held, because its endpoint was not verified ({reason}).")
        view = await self._database.write(release, wait=PATIENT_SECONDS)
        self._backlogs.wake(subscription_id)
        return view

    async def warn_of_pauses(self) -> None:
        for each in (await self._database.read(self._registry.current)).by_id.values():
            if each.paused and each.matched_here:
                advice = f"To send again: mcp-hooks subscriptions resume {each.id}"
                logs.log.warning("Subscription %s is paused, because %s. %s", each.id, each.paused, advice)

    async def remove(self, caller: Caller, subscription_id: str) -> bool:
        """False if the caller has no such subscription. Its deliveries stay on record, and none is sent any more."""

        def find(tx: Tx) -> Subscription | None:
            visible = subscription_id in access.visible(self._registry, tx, caller)
            return access.changeable(self._registry, tx, caller, subscription_id) if visible else None

        if (subscription := await self._database.read(find)) is None:
            return False
        if subscription.kind == "config" and subscription.matched_here:
            raise HooksError(f"'{subscription_id}' is in the config. Delete its entry there first, or pause it.")
        await self._backlogs.end(subscription_id, by=caller)
        await control.terminated(self._connections, subscription, control.REMOVED)
        return True

    async def update(
        self, caller: Caller, subscription_id: str, *, paused: bool | None = None, rotate_secret: bool = False
    ) -> SubscriptionView:
        secret = new_secret() if rotate_secret else None

        def change(tx: Tx) -> SubscriptionView:
            subscription = access.changeable(self._registry, tx, caller, subscription_id)
            if paused is not None:
                subscription.refuse_if_paused_against(caller)
            if secret:
                self._registry.save(tx, _rotated(subscription, secret))
            if paused is not None:
                reason = PAUSED_BY_OPERATOR if caller == OPERATOR else "its owner paused it"
                subscriptions.set_paused(tx, subscription_id, reason if paused else None)
            return self._view(tx, caller, subscription_id)

        view = await self._database.write(change)
        if paused is False:  # What had failed before the pause need not sit out the rest of its backoff.
            await self._backlogs.make_due(subscription_id)
        if secret:
            view["secret"] = secret
        return view

    async def test(self, caller: Caller, subscription_id: str) -> TestResult:
        """Send one `ping` now, even to a subscription that this caller paused. It is on record, but never retried."""
        if not self._config.current.enabled:
            raise HooksError("Delivery is turned off, by MCP_HOOKS_ENABLED or EVOKORE_WEBHOOKS_ENABLED.")

        def find(tx: Tx) -> Subscription:
            subscription = access.changeable(self._registry, tx, caller, subscription_id)
            subscription.refuse_if_paused_against(caller)
            if subscription.kind == "conversation":
                raise HooksError(f"'{subscription_id}' delivers to a conversation, which cannot be pinged.")
            if subscription.held:
                raise HooksError(f"'{subscription_id}' is held, because {subscription.held}.")
            return subscription

        outcome = await self._pinger.ping(caller, find)
        return {
            "id": subscription_id,
            "ok": outcome.error is None,
            "http_status": outcome.http_status,
            "duration_ms": round(outcome.seconds * 1000),
            "error": outcome.error,
        }

    def _view(self, tx: Tx, caller: Caller, subscription_id: str) -> SubscriptionView:
        record = subscriptions.get(tx, subscription_id)
        assert record
        subscription = self._registry.current(tx).by_id[subscription_id]
        state = breakers.get(tx, subscription_id)
        return subscription_view(subscription, record, state, caller, masked=caller == OPERATOR)


def _check_limits(options: Options) -> None:
    if options.timeout and options.timeout > MAX_TIMEOUT:
        raise HooksError(f"timeout may be {MAX_TIMEOUT} seconds at most.")
    waits = options.retry_schedule or []
    if len(waits) > MAX_WAITS or any(wait < SHORTEST_WAIT for wait in waits):
        raise HooksError(f"retry_schedule may have {MAX_WAITS} waits at most, each of {SHORTEST_WAIT} seconds or more.")


def _rotated(subscription: Subscription, secret: str) -> Subscription:
    if subscription.kind == "config":
        raise HooksError(
            "A config subscriber's secret is in the config. Make `secret` a list there, with the new one first."
        )
    if subscription.kind == "events":
        raise HooksError("This subscription's client chooses its secret, and replaces it by subscribing again.")
    if subscription.endpoint is None:
        raise HooksError(f"'{subscription.id}' is held, because {subscription.held}.")
    if not (keys := derive_keys(subscription.format, [secret])):
        raise HooksError(f"The {subscription.format_name} format is unsigned, so there is no secret to rotate.")
    return replace(subscription, endpoint=subscription.endpoint.rotated(keys[0]))


def _question(subscription: Subscription) -> str:
    where = subscription.owner.project if subscription.owner.is_kept_to_project else "every project"
    return (
        f"Let the agent send events to {subscription.target} from now on? They may hold commands and the contents "
        f"of files.\n\nEvents: {', '.join(subscription.options.events)}\nFrom: {where}"
    )


def _note(subscription: Subscription) -> str:
    scheme = subscription.format.scheme
    signed = f" Deliveries are signed in the {scheme.signature_header} header." if scheme else ""
    if not subscription.require_ack:
        return f"The receiver must answer each POST with any 2xx status.{signed}"
    sent = f"the {scheme.id_header} header" if scheme else "the delivery's id"
    return (
        f'The receiver must answer each POST with 2xx and {{"status":"ack","correlation_id":<{sent}>}}. '
        f"If it cannot, subscribe again with require_ack: false.{signed}"
    )
