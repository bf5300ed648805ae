"""Slack and Mattermost."""

import re
from collections.abc import Sequence
from dataclasses import replace

from mcp_hooks._util.json import to_json
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.destinations.chat import CHAT_DEFAULTS, ZERO_WIDTH_SPACE, Chat, for_each
from mcp_hooks.destinations.receiver import Receiver
from mcp_hooks.destinations.web import Post
from mcp_hooks.store.tables.deliveries import Delivery

# Slack has no escape for these markers, so a character that looks the same takes the place of one that opens a span.
_LOOK_ALIKES = str.maketrans({"*": "\u2217", "~": "\u223c", "`": "\u02cb", "_": "\u02cd"})
_OPENER = re.compile(r"[*~`]|(?<!\w)_+")
_OPENER_WITH_CLOSER = re.compile(r"([*~`])(?=.*\1)|(?<!\w)_+(?=.*_(?![^\W_]))")
_START_OF_EMOJI_OR_CHANNEL = re.compile(r"(?<!\w)(?::(?=[\w+-]+:)|~(?=\w))")


class Slack(Chat):
    """Unsigned messages for an incoming webhook of Slack or Mattermost."""

    defaults = replace(CHAT_DEFAULTS, rate_limit="1/second")
    most_characters = 4000

    async def send(self, receiver: Receiver, batch: Sequence[Delivery], post: Post) -> list[AttemptResult]:
        return for_each(await post(self._message(batch).encode(errors="replace"), {}), batch)

    def body(self, delivery: Delivery) -> str:
        return self._message([delivery])

    def as_text(self, line: str, *, is_alone: bool) -> str:
        # In a joined message, another event's line could close a span.
        openers = _OPENER_WITH_CLOSER if is_alone else _OPENER
        line = openers.sub(lambda opener: opener[0].translate(_LOOK_ALIKES), line)
        line = _START_OF_EMOJI_OR_CHANNEL.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", line)
        line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        # Mattermost reads mentions and links from plain text. A zero-width space keeps them text.
        return line.replace("@", f"@{ZERO_WIDTH_SPACE}").replace("](", f"]{ZERO_WIDTH_SPACE}(")

    def _message(self, batch: Sequence[Delivery]) -> str:
        return to_json({"text": self.text(batch)})
