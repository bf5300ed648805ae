"""Discord."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from mcp_hooks._util.json import to_json
from mcp_hooks.destinations.base import MAX_RETRY_AFTER, AttemptResult
from mcp_hooks.destinations.chat import CHAT_DEFAULTS, ZERO_WIDTH_SPACE, Chat, for_each
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.destinations.web import Post
from mcp_hooks.store.tables.deliveries import Delivery

# Headings and lists need the start of a line, where a project's name stands.
_MARKDOWN = re.compile(r"[\\*_~`|\[\]<>]|^[#-]|(?<=^\d)\.")
_SUPPRESS_EMBEDS = 4
_DEAD_WEBHOOK = (401, 403, 404)


class Discord(Chat):
    """Unsigned messages for a Discord webhook."""

    defaults = replace(CHAT_DEFAULTS, rate_limit="30/minute")
    most_characters = 2000
    is_for_config_only = True

    async def send(self, receiver: Receiver, batch: Sequence[Delivery], post: Post) -> list[AttemptResult]:
        # Without `wait`, Discord reports success even for a message that it does not save.
        outcome = await post(self._message(batch).encode(errors="replace"), {}, path="?wait=true")
        if outcome.http_status == 429:
            outcome.retry_after = _retry_after(outcome.reply) or outcome.retry_after
        is_bad_event = outcome.http_status == 400 and len(batch) == 1
        outcome.is_final |= is_bad_event or outcome.http_status in _DEAD_WEBHOOK
        return for_each(outcome, batch)

    def body(self, delivery: Delivery) -> str:
        return self._message([delivery])

    def as_text(self, line: str, *, is_alone: bool) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", line).replace("@", f"@{ZERO_WIDTH_SPACE}")

    def _message(self, batch: Sequence[Delivery]) -> str:
        return to_json({"content": self.text(batch), "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS})


def _retry_after(reply: bytes) -> float:
    """The seconds that a 429's body asks for, which are more exact than its header's. 0 if it names none."""
    try:
        seconds = float(json.loads(reply)["retry_after"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return 0
    return min(seconds, MAX_RETRY_AFTER) if seconds > 0 else 0
