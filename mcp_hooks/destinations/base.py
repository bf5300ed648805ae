"""What a destination is: it sends a batch of deliveries by a transport of its choice, and gives a result for each."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_hooks import signatures
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.events.event import Event
from mcp_hooks.net.connections import Connections
from mcp_hooks.store.tables.deliveries import Delivery

LONG_SCHEDULE = (0.5, 1, 5, 30, 120, 600, 1800, 3600, 7200, 18000, 36000, 36000)

MAX_RETRY_AFTER = 3600


@dataclass(slots=True)
class AttemptResult:
    """The result of a POST, or the verdict on one delivery of those that it carried."""

    started_at: float
    seconds: float = 0
    error: str | None = None
    """None on success. An error begins with a stable keyword, and never quotes the reply."""
    http_status: int | None = None
    retry_after: float = 0
    reply: bytes = b""
    is_final: bool = False
    """Whether the receiver has said that trying this delivery again cannot help."""

    @property
    def kind(self) -> str:
        """`ack`, or the first word of the error."""
        return self.error.split()[0].rstrip(":") if self.error else "ack"


@dataclass(frozen=True, kw_only=True)
class DeliveryDefaults:
    """How a kind of receiver wants to be treated. A subscription's own settings win over these."""

    timeout: float = 10
    schedule: Sequence[float] = LONG_SCHEDULE
    pauses_when_gone: bool = False
    batch_size: int = 1
    """The most deliveries that one request may carry."""
    rate_limit: str | None = None
    backs_off_at_once: bool = False
    """Whether one failure, and not five in a row, makes the whole subscription wait."""
    approvals_first: bool = False


class Destination(ABC):
    """One kind of receiver."""

    defaults = DeliveryDefaults()
    scheme: signatures.Scheme | None = None
    """How its deliveries are signed, if they are."""
    require_ack = False
    has_watermark = False
    is_for_config_only = False
    body_note: str | None = None
    """How `body` differs from what is sent, if it does."""
    shows_questions = False
    """Whether a question stays on the receiver's screen, from which `approvals/phone.py` clears it."""

    @abstractmethod
    async def deliver(
        self, receiver: Receiver, batch: Sequence[Delivery], connections: Connections
    ) -> list[AttemptResult]:
        """Returns a result for each delivery, in their order. Only a destination that posts needs `connections`."""

    def how_many_fit(self, deliveries: Sequence[Delivery]) -> int:
        """How many of the first of these one request can carry. It is at least 1."""
        return min(len(deliveries), self.defaults.batch_size)

    def message_id(self, delivery: Delivery) -> str:
        """The id by which the receiver knows a repeat."""
        return delivery.event.id

    def body(self, delivery: Delivery) -> str:
        """One delivery's body, as replay and the console show it."""
        return envelope(delivery.event)


def envelope(event: Event) -> str:
    return f'{{"id":"{event.id}","timestamp":"{event.timestamp}","event":"{event.type}","data":{event.text}}}'
