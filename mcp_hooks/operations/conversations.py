"""What each agent is doing: one row for each conversation."""

import builtins
from functools import cache
from typing import Any

from mcp_hooks._util import liveness, times
from mcp_hooks.approvals.views import request_view
from mcp_hooks.calls.conversations import SILENCE_SECONDS
from mcp_hooks.eventlog.indexer import Indexer
from mcp_hooks.events import headlines
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import approvals, calls, conversations, log
from mcp_hooks.store.tables.conversations import Conversation, State

View = dict[str, Any]

STATES: tuple[State, ...] = ("waiting", "working", "idle", "ended")
"""In the order in which they need a person."""
_MOST_LISTED = 10_000
_ACTION_WIDTH = 300


class ConversationList:
    """Lists the conversations of every caller, for the CLI and the console."""

    def __init__(self, database: Database, indexer: Indexer) -> None:
        self._database = database
        self._indexer = indexer

    async def list(
        self, *, limit: int, skip: int = 0, prefix: str | None = None, caller: str | None = None
    ) -> tuple[builtins.list[View], int]:
        """A page, with those that wait first and then the latest, and how many there are. `prefix` is an id's start."""

        def read(tx: Tx) -> tuple[builtins.list[View], int]:
            states = _States(tx)
            rows = conversations.latest(tx, _MOST_LISTED, prefix=prefix, caller=caller)
            ranked = sorted(
                ((*states.of(row), row) for row in rows), key=lambda each: (STATES.index(each[0]), -each[1])
            )
            page = ranked[skip : skip + limit]
            events = log.by_position(tx, [row.last_call_seq for *_, row in page if row.last_call_seq])
            views = []
            for state, since, row in page:
                last_call, request = events.get(row.last_call_seq or 0), states.requests.get((row.caller, row.id))
                question = headlines.action(request, _ACTION_WIDTH) if request else row.turn.words
                views.append(
                    {
                        "id": row.id,
                        "project": row.project,
                        "client": row.client,
                        "caller": row.caller,
                        "state": state,
                        "since": times.rfc3339(since),
                        "calls": row.calls,
                        "question": question if state == "waiting" else None,
                        "approval_id": request["id"] if request and state == "waiting" else None,
                        "last_words": row.turn.words if row.state in ("idle", "ended") else None,
                        "has_failed": row.turn.has_failed,
                        "last_action": headlines.action(last_call.data, _ACTION_WIDTH) if last_call else None,
                    }
                )
            return views, len(ranked)

        await self._indexer.catch_up()
        return await self._database.read(read)


class _States:
    """Corrects what the hooks last reported by what has happened since, and finds the state of those without hooks."""

    def __init__(self, tx: Tx) -> None:
        views = map(request_view, reversed(approvals.pending(tx)))
        self.requests = {(view["caller"], view["conversation_id"]): view for view in views}
        """The oldest pending request of each conversation."""
        self._in_a_call = {(row.caller, row.conversation_id): row.started_at for row in calls.unfinished(tx)}
        self._is_running = cache(liveness.is_running)
        self._silent_since = times.now() - SILENCE_SECONDS

    def of(self, row: Conversation) -> tuple[State, float]:
        """The state, and the time since which it holds."""
        key = row.caller, row.id
        if row.state == "ended":
            return "ended", row.since or row.seen_at
        is_running = self._is_running(row.process)
        if is_running is not False and key in self.requests:
            return "waiting", times.parse_time(self.requests[key]["requested_at"])
        if not (row.seen_at > self._silent_since if is_running is None else is_running):
            return "ended", row.seen_at
        if row.state:
            return row.state, row.since or row.seen_at
        return ("working", self._in_a_call[key]) if key in self._in_a_call else ("idle", row.seen_at)
