"""What each agent is doing, and what it did, turn by turn."""

import builtins
from typing import Any

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.eventlog.indexer import Indexer
from mcp_hooks.events import headlines
from mcp_hooks.events.event import Event
from mcp_hooks.operations import access
from mcp_hooks.operations.calls import call_views
from mcp_hooks.operations.conversation_states import States
from mcp_hooks.operations.views import event_view
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import calls, conversations, log
from mcp_hooks.store.tables.calls import CallFilter
from mcp_hooks.store.tables.conversations import Conversation, State

View = dict[str, Any]

STATES: tuple[State, ...] = ("waiting", "working", "idle", "ended")
"""In the order in which they need a person."""
_MOST_LISTED = 10_000
_ACTION_WIDTH = 300


class ConversationList:
    """Lists and opens the conversations of every caller, for the CLI and the console."""

    def __init__(self, database: Database, indexer: Indexer) -> None:
        self._database = database
        self._indexer = indexer

    async def list(self, *, limit: int, skip: int = 0) -> tuple[builtins.list[View], dict[State, int]]:
        """A page, with those that wait first and then the latest, and how many there are in each state."""

        def read(tx: Tx) -> tuple[builtins.list[View], dict[State, int]]:
            states = States(tx)
            by_state: dict[State, builtins.list[tuple[float, Conversation]]] = {state: [] for state in STATES}
            for row in conversations.latest(tx, _MOST_LISTED):
                state, since = states.of(row)
                by_state[state].append((since, row))
            ranked = [row for group in by_state.values() for _, row in sorted(group, key=lambda each: -each[0])]
            return _views(tx, states, ranked[skip : skip + limit]), {state: len(by_state[state]) for state in STATES}

        await self._indexer.catch_up()
        return await self._database.read(read)

    async def story(
        self, prefix: str, caller: str | None, *, limit: int, cursor: str | None, newest_first: bool
    ) -> tuple[View, builtins.list[View], str | None]:
        """A conversation, a page of its calls and its turns' events, oldest first, and the next page's cursor."""
        start = access.position(cursor)

        def read(tx: Tx) -> tuple[View, builtins.list[View], str | None]:
            row, after, upto = _find(tx, prefix, caller), 0, log.state(tx).head
            if start is not None:
                after, upto = (0, start) if newest_first else (start - 1, upto)
            wanted = CallFilter(caller=row.caller, conversation=row.id)
            call_rows = calls.select(tx, wanted, after, upto, limit + 1, newest_first=newest_first)
            marks = conversations.turn_events(tx, row, after, upto, limit + 1, newest_first=newest_first)
            entries: dict[int, View] = {seq: dict(event_view(each)) for seq, each in log.by_position(tx, marks).items()}
            entries |= zip([each.seq for each in call_rows], call_views(tx, call_rows), strict=True)
            order = sorted(entries, reverse=newest_first)
            following = str(order[limit]) if order[limit:] else None
            return _views(tx, States(tx), [row])[0], [entries[seq] for seq in sorted(order[:limit])], following

        await self._indexer.catch_up()
        return await self._database.read(read)


def _find(tx: Tx, prefix: str, caller: str | None) -> Conversation:
    """Agents choose their conversations' ids, so two callers may have the same. By default it is the latest one's."""
    found = conversations.latest(tx, _MOST_LISTED, prefix=prefix, caller=caller)
    found = [row for row in found if row.id == prefix] or found
    if not found:
        raise HooksError("There is no such conversation. It may be past delivery.retention_days.")
    if len({row.id for row in found}) > 1:
        raise HooksError(f"Several conversations have an id that starts with '{prefix[:50]}'. Give more of it.")
    return found[0]


def _views(tx: Tx, states: States, rows: list[Conversation]) -> list[View]:
    last_calls = log.by_position(tx, [row.last_call_seq for row in rows if row.last_call_seq])
    return [_view(tx, states, row, last_calls.get(row.last_call_seq or 0)) for row in rows]


def _view(tx: Tx, states: States, row: Conversation, last_call: Event | None) -> View:
    state, since = states.of(row)
    request = states.request_of(row) if state == "waiting" else None
    question = headlines.action(request, _ACTION_WIDTH) if request else row.turn.words
    return {
        "id": row.id,
        "short_id": conversations.short_id(tx, row.id),
        "project": row.project,
        "client": row.client,
        "caller": row.caller,
        "state": state,
        "since": times.rfc3339(since),
        "calls": row.calls,
        "question": question if state == "waiting" else None,
        "approval_id": request["id"] if request else None,
        "last_words": row.turn.words if row.state in ("idle", "ended") else None,
        "has_failed": row.turn.has_failed,
        "last_action": headlines.action(last_call.data, _ACTION_WIDTH) if last_call else None,
    }
