"""A position in the event log, as clients hold it."""

import re
from typing import NamedTuple

from mcp_hooks._util.errors import HooksError


class Cursor(NamedTuple):
    """A position in the event log. `log_id` tells one database's log from another's."""

    log_id: str
    seq: int

    def __str__(self) -> str:
        return f"{self.log_id}.{self.seq}"


def parse(text: str | None) -> Cursor | None:
    if not text:
        return None
    if not (match := re.fullmatch(r"([0-9a-f]{8})\.([0-9]{1,18})", text)):
        raise HooksError(
            "cursor is not one that this server gave. Pass it unchanged, or leave it out to start from now."
        )
    return Cursor(match[1], int(match[2]))
