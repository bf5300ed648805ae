"""What the chat formats share: a line for each event, and a backlog joined into few messages."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from mcp_hooks.destinations.base import AttemptResult, DeliveryDefaults
from mcp_hooks.destinations.web import WebDestination
from mcp_hooks.events import headlines
from mcp_hooks.events.event import Event
from mcp_hooks.store.tables.deliveries import Delivery

ZERO_WIDTH_SPACE = "\u200b"
_LINE_WIDTH = 600
CHAT_DEFAULTS = DeliveryDefaults(batch_size=50, backs_off_at_once=True, approvals_first=True)

# Chats also link a bare `example.com`. These endings of file names are no top-level domains, so they stay as they are.
_FILE_ENDINGS = "txt|json|yaml|yml|toml|log|csv|html|css|js|ts|go|sql|pdf|png|jpg|env"
_MIDDLE_OF_LINK = re.compile(
    rf":(?=//)|\b(?:mailto|tel):|\bwww\.|(?<=[\w-])\.(?=[^\W\d_]{{2}})(?!(?:{_FILE_ENDINGS})(?![\w-]))", re.IGNORECASE
)
_BAD_MESSAGE = "http-400"


class Chat(WebDestination):
    """A chat service's incoming webhook, which takes few requests and whose readers must not be misled."""

    most_characters: int
    body_note = "This is its line. In a backlog, one message has the lines of several events."

    @abstractmethod
    def as_text(self, line: str, *, is_alone: bool) -> str:
        """Keep the service from reading markup or mentions in a line. `is_alone` says that it has no neighbours."""

    def text(self, batch: Sequence[Delivery]) -> str:
        return "\n".join(self._line(delivery.event, is_alone=len(batch) == 1) for delivery in batch)

    def how_many_fit(self, deliveries: Sequence[Delivery]) -> int:
        count = size = 0
        for delivery in deliveries[: self.defaults.batch_size]:
            size += _utf16_length(self._line(delivery.event, is_alone=False)) + 1
            # The events of a refused message are retried singly, so that only the one at fault keeps failing.
            if size > self.most_characters or delivery.last_error == _BAD_MESSAGE:
                break
            count += 1
        return max(1, count)

    def _line(self, event: Event, *, is_alone: bool) -> str:
        who, details = break_links(headlines.who(event.data)), break_links(headlines.details(event.data, _LINE_WIDTH))
        line = self.as_text(f"{who}{' · ' if who else ''}{event.type}: {details}", is_alone=is_alone)
        link = event.data.get("approval_url") if event.type == "approval_requested" else None
        return f"{line} Decide: {link}" if link else line


def for_each(outcome: AttemptResult, batch: Sequence[Delivery]) -> list[AttemptResult]:
    """A message's outcome is that of every event in it."""
    return [replace(outcome) for _ in batch]


def break_links(text: str) -> str:
    return _MIDDLE_OF_LINK.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)


def _utf16_length(text: str) -> int:
    """The strictest way in which a service may count characters: an emoji is two."""
    return len(text.encode("utf-16-le", errors="replace")) // 2
