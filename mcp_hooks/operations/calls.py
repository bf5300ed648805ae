"""What agents did: one row for each call, joining its request, decision, approval and outcome."""

import builtins
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.eventlog.indexer import Indexer
from mcp_hooks.events.event import Event
from mcp_hooks.events.search_text import SearchText
from mcp_hooks.events.summary import counted
from mcp_hooks.operations import access
from mcp_hooks.operations.call_filters import TypedFilters
from mcp_hooks.operations.conversation_states import States
from mcp_hooks.operations.views import event_view
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import calls, conversations, log
from mcp_hooks.store.tables import search as search_index
from mcp_hooks.store.tables.calls import TOTALS, CallFilter, CallRow

View = dict[str, Any]

DECISIONS = ("allowed", "approved", "denied", "waiting")
_FROM_OUTCOME = ("duration_ms", "error", "would_have", "would_have_rule", "waited_ms")
_FROM_REQUEST = ("server", "project", "cwd", "kind", "subagent")
_BUSIEST = 8


class Calls:
    """Lists and opens the calls of every caller, for the CLI and the console.

    A call's `outcome` is `ok`, `error`, `cancelled`, `not_run` (denied, or not approved in time), `unfinished`
    (see its `progress`) or `unknown` (its client did not tell). Only `error` counts as a failure.
    """

    def __init__(self, database: Database, indexer: Indexer) -> None:
        self._database = database
        self._indexer = indexer
        self.lag_notice: str | None = None
        """A sentence to show beside the latest answer, if that answer lacked calls that are not indexed yet."""

    async def list(
        self,
        *,
        search: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        oldest_first: bool = False,
        **filters: Any,
    ) -> tuple[builtins.list[View], str | None]:
        """A page of calls, and the next page's cursor. The filters are those of `TypedFilters`."""
        size, start, typed = access.page_size(limit), access.position(cursor), TypedFilters(**filters)
        if typed.decision and typed.decision not in DECISIONS:
            raise HooksError(f"The decision '{typed.decision[:50]}' is not one of {', '.join(DECISIONS)}.")

        def read(tx: Tx) -> tuple[builtins.list[View], str | None]:
            wanted, since, until = typed.resolve(tx), typed.since, typed.until
            after = 0 if since is None else log.seq_before(tx, since)
            upto = log.state(tx).head if until is None else log.last_seq_until(tx, until)
            if start is not None:
                after, upto = (max(after, start - 1), upto) if oldest_first else (after, min(upto, start))
            if search:
                rows, following = _walk(tx, wanted, SearchText(search), not oldest_first).page(after, upto, size)
            else:
                rows = calls.select(tx, wanted, after, upto, size + 1, newest_first=not oldest_first)
                following = rows.pop().seq if len(rows) > size else None
            return call_views(tx, rows, search), None if following is None else str(following)

        await self._catch_up()
        return await self._database.read(read)

    async def get(self, prefix: str) -> View:
        """One call with its `events`, oldest first. The start of its id is enough."""

        def read(tx: Tx) -> View:
            row = self._find(tx, prefix)
            own = _events_of(tx, [row])
            events = sorted([*own.values(), *calls.approval_events(tx, row)], key=lambda event: event.seq)
            [view] = call_views(tx, [row])
            # The outcome names the rule, but a call that still waits has only its request for approval.
            view["rule"] = next((event.data["rule"] for event in events[::-1] if "rule" in event.data), None)
            return view | {"events": [event_view(event) for event in events]}

        await self._catch_up()
        return await self._database.read(read)

    async def before(self, call_id: str, limit: int = 5) -> builtins.list[View]:
        """What the call's conversation did just before it, newest first. Empty if the call is not on record."""

        def read(tx: Tx) -> builtins.list[View]:
            found = calls.with_ids(tx, [call_id])
            if not found:
                return []
            wanted = CallFilter(caller=found[0].caller, conversation=found[0].conversation_id)
            return call_views(tx, calls.select(tx, wanted, 0, found[0].seq - 1, limit, newest_first=True))

        await self._catch_up()
        return await self._database.read(read)

    async def outcomes(self, call_ids: builtins.list[str]) -> dict[str, str]:
        return {row.id: row.outcome for row in await self._database.read(lambda tx: calls.with_ids(tx, call_ids))}

    async def names(self) -> tuple[builtins.list[str], builtins.list[str]]:
        """The projects, and the agents, by which calls can be filtered."""
        groups = await self._database.read(conversations.groups)
        projects, clients = ({group[name] for group in groups} - {None} for name in ("project", "client"))
        return sorted(projects), sorted(clients)

    async def summary(self, starts: Sequence[float]) -> View:
        """The `calls`, `failures`, `denials` and `waiting` since the first of these times. The rest are whole hours.

        `tools` has the same four counts for each of the busiest tools, with `tool`. `bars` has them for each period,
        oldest first, with `start`. `waiting` counts the calls that needed an approval and have not had one.
        """
        await self._catch_up()
        bars = [{"start": start, **dict.fromkeys(TOTALS, 0)} for start in starts]
        by_tool: dict[str, Counter[str]] = defaultdict(Counter)
        for row in await self._database.read(lambda tx: calls.totals_since(tx, starts[0])):
            bar = bars[max(0, bisect_right(starts, row["hour"] * 3600) - 1)]
            for name in TOTALS:
                bar[name] += row[name]
                by_tool[row["tool"]][name] += row[name]
        busiest = sorted(by_tool, key=lambda tool: (-by_tool[tool]["calls"], tool))[:_BUSIEST]
        totals = {name: sum(bar[name] for bar in bars) for name in TOTALS}
        return {**totals, "tools": [{"tool": tool, **by_tool[tool]} for tool in busiest], "bars": bars}

    async def _catch_up(self) -> None:
        self.lag_notice = None
        if left := await self._indexer.catch_up():
            self.lag_notice = (
                f"The newest calls are missing, because the index is {counted(left, 'event')} behind the log. "
                "It catches up while a server runs, and each time you ask."
            )

    def _find(self, tx: Tx, prefix: str) -> CallRow:
        prefix = prefix.strip()
        found = calls.by_id(tx, prefix) or calls.by_id(tx, prefix.lower())
        if len(found) > 1:
            raise HooksError(f"Several calls have an id that starts with '{prefix}'. Give more of it.")
        if not found:
            why = self.lag_notice or "It may be past delivery.retention_days."
            raise HooksError(f"No call's id starts with '{prefix[:50]}'. {why}")
        return found[0]


def _walk(tx: Tx, wanted: CallFilter, text: SearchText, newest_first: bool) -> search_index.Walk[CallRow]:
    def select(after: int, upto: int, limit: int) -> dict[int, CallRow]:
        return {row.seq: row for row in calls.select(tx, wanted, after, upto, limit, newest_first=newest_first)}

    def containing(rows: list[CallRow]) -> list[CallRow]:
        matching = {seq for seq, event in _events_of(tx, rows).items() if text.is_in(event.text)}
        return [row for row in rows if row.seq in matching or row.end_seq in matching]

    return search_index.Walk(select, containing, search_index.candidates(tx, text, of_calls=True), newest_first)


def _events_of(tx: Tx, rows: Sequence[CallRow]) -> dict[int, Event]:
    return log.by_position(tx, [seq for row in rows for seq in (row.seq, row.end_seq) if seq])


def call_views(tx: Tx, rows: Sequence[CallRow], search: str | None = None) -> list[View]:
    """With `search`, each view's `match` says where the text was found."""
    events, states, short_id = _events_of(tx, rows), States(tx), cache(partial(conversations.short_id, tx))
    views = []
    for row in rows:
        view = _view(row, events) | {"short_conversation_id": short_id(row.conversation_id)}
        own = [events[seq] for seq in (row.seq, row.end_seq or 0) if seq in events]
        view["progress"] = states.progress_of(row, own[0]) if row.end_seq is None and own else None
        if search:
            view["match"] = next(filter(None, (SearchText(search).excerpt(event.data) for event in own)), None)
        views.append(view)
    return views


def state_of(call: View) -> str:
    """A word or two for how a call stands. For a call that has not run, the decision says more than the outcome."""
    outcome, decision, progress = call["outcome"], call["decision"], call["progress"]
    if outcome == "not_run":
        return {"denied": "denied", "waiting": "not approved"}.get(decision, "not run")
    if outcome == "unfinished" and decision == "waiting" and progress in ("running", None):
        return "waiting"
    return str(
        {"error": "failed", "died": "process died", "unreported": "no result"}.get(
            progress or outcome, progress or outcome
        )
    )


def _view(row: CallRow, events: dict[int, Event]) -> View:
    request = events[row.seq].data if row.seq in events else {}
    outcome = events[row.end_seq].data if row.end_seq in events else {}
    return {
        "id": row.id,
        "tool": row.tool,
        "called_as": request.get("tool", row.tool),
        **{name: request.get(name) for name in _FROM_REQUEST},
        "agent": request.get("agent_id"),
        "paths": request.get("paths", []),
        "is_cut": bool(request.get("truncated")),
        "caller": row.caller,
        "conversation_id": row.conversation_id,
        "started_at": times.rfc3339(row.started_at),
        "arguments": request.get("arguments", {}),
        "decision": row.decision,
        "rule": outcome.get("rule"),
        "approval_id": row.approval_id,
        "outcome": row.outcome,
        **{name: outcome.get(name) for name in _FROM_OUTCOME},
    }
