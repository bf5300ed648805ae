"""Which of the agents' subscriptions wait for the operator before anything is sent."""

import shlex

from mcp_hooks._util.errors import HooksError
from mcp_hooks.config import LiveConfig
from mcp_hooks.eventlog.publisher import Publisher
from mcp_hooks.events.event import EventFactory
from mcp_hooks.events.models import SubscriptionRequested
from mcp_hooks.net.guard import host_of, literal_address, parse_url, unwrap, zone
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import subscriptions
from mcp_hooks.store.tables.subscriptions import Record
from mcp_hooks.subscriptions.subscription import Subscription

_LOOPBACK = "(loopback)"


class Holds:
    """Holds a subscription that would send events off the machine, or to a receiver that the operator has stopped."""

    def __init__(self, config: LiveConfig, factory: EventFactory, publisher: Publisher) -> None:
        self._config = config
        self._factory = factory
        self._publisher = publisher

    def leaves_unasked(self, subscription: Subscription) -> bool:
        """Whether the host is neither loopback nor one that the config allows."""
        # Where `allowed_hosts` is set, the address guard has refused every other host already.
        is_listed = self._config.current.settings.subscriptions.allowed_hosts is not None
        return not (subscription.owner.admin or is_listed or _receiver(subscription.target)[0] == _LOOPBACK)

    def was_stopped(self, tx: Tx, subscription: Subscription) -> bool:
        """Whether the operator has paused or removed a subscription of this owner to the same host and port."""
        return not subscription.owner.admin and bool(_stopped_like(tx, subscription))

    def hold(self, tx: Tx, subscription: Subscription) -> None:
        subscriptions.set_awaits_operator(tx, subscription.id, True)
        request = SubscriptionRequested(
            subscription_id=subscription.id,
            host=host_of(parse_url(subscription.target)),
            events=subscription.options.events,
        )
        self._publisher.publish(tx, [self._factory.built_in(request, subscription.owner)])

    def release(self, tx: Tx, subscription: Subscription) -> None:
        """The operator's leave also lifts earlier removals. Other subscriptions that are paused stay so."""
        subscriptions.set_awaits_operator(tx, subscription.id, False)
        for record in _stopped_like(tx, subscription):
            if record.ended_at is not None or record.id == subscription.id:
                subscriptions.set_paused(tx, record.id, None)

    def advice(self, subscription: Subscription) -> str:
        """What the model is to tell its user."""
        command = self._config.current.command(f"subscriptions allow {shlex.quote(subscription.id)}")
        return (
            f"It is held: its events queue, and nothing is sent to {subscription.target} until the user allows it, "
            f"which you cannot do. Ask the user to run `{command}`."
        )


def _stopped_like(tx: Tx, subscription: Subscription) -> list[Record]:
    stopped, receiver = subscriptions.stopped_by_operator(tx, subscription.owner.name), _receiver(subscription.target)
    return [record for record in stopped if _receiver(record.target) == receiver]


def _receiver(target: str) -> tuple[str, int]:
    """The host and port, in one spelling. Any name but `localhost` may come to lead off the machine."""
    try:
        url = parse_url(target)
    except HooksError:
        return target, 0
    host, port = host_of(url).lower(), url.port or (443 if url.scheme == "https" else 80)
    address = literal_address(host)
    if host == "localhost" or (address and zone(address) == "loopback"):
        return _LOOPBACK, port
    return str(unwrap(address)) if address else host, port
