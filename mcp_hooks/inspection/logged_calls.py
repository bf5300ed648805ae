"""Reads past calls, and what was decided about them, from the event log."""

import re
from collections.abc import AsyncIterator
from functools import partial

from mcp_hooks.calls.decision import Action
from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import log

_PAGE = 200
_TYPES = ("tool_call", "tool_result", "tool_error", "approval_granted")
# Events without a `decision` say only in their error text that the gate refused the call.
_DENIED = re.compile(r"\S+ is denied by the operator's permissions\.")
_HELD_BACK = re.compile(
    r"(This call|\S+) (did|has) not run: (it needs|a person denied|an identical call|request \w+ expired)"
)


async def call_events(database: Database, since: float) -> AsyncIterator[Event]:
    """The events of calls, oldest first, up to the log's present end. Only one page is in memory at a time."""
    after, upto = await database.read(lambda tx: (log.seq_before(tx, since), log.state(tx).head))
    while page := await database.read(partial(_page, after=after, upto=upto)):
        for event in page:
            yield event
        after = page[-1].seq


def _page(tx: Tx, after: int, upto: int) -> list[Event]:
    return log.at(tx, log.positions(tx, after=after, upto=upto, limit=_PAGE, types=_TYPES))


def logged_decision(outcome: Event, *, was_granted: bool) -> tuple[Action | None, bool]:
    """What the gate decided, or None if the call ended before a decision, and whether the call ran."""
    data = outcome.data
    decision, error = data.get("decision"), data.get("error") or ""
    if decision in ("allowed", "approved"):
        return "allow" if decision == "allowed" else "require_approval", True
    if decision == "waiting" or (decision != "allowed" and _HELD_BACK.match(error)):
        return "require_approval", False
    if decision == "denied" or _DENIED.match(error):
        return "deny", False
    if was_granted:
        return "require_approval", True
    # An event with a conversation would have had a decision too, and a cancelled call may have been waiting.
    if "conversation_id" in data or data.get("cancelled"):
        return None, False
    return "allow", True
