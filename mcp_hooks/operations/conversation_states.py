"""Works out how conversations and their calls stand now, which the last hook or event may not tell."""

from functools import cache, cached_property

from mcp_hooks._util import liveness, times
from mcp_hooks.approvals.views import View, request_view
from mcp_hooks.calls.conversations import SILENCE_SECONDS
from mcp_hooks.events.event import Event
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import approvals, calls, conversations
from mcp_hooks.store.tables.calls import CallRow
from mcp_hooks.store.tables.conversations import Conversation, State

_HOOK_SECONDS = 1
"""A call may seem this much older than its turn, since the two times are taken in different processes."""
_ROUNDING_SECONDS = 0.001


class States:
    """Lasts for one read. A process that cannot be seen from this machine counts as gone after a long silence."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._is_running = cache(liveness.is_running)
        self._silent_since = times.now() - SILENCE_SECONDS

    @cached_property
    def _requests(self) -> dict[tuple[str, str], View]:
        """By caller and conversation, the latest pending request, and first of all one that a call waits for."""
        views = sorted(map(request_view, approvals.pending(self._tx)), key=lambda view: view["is_waiting"])
        return {(view["caller"], view["conversation_id"]): view for view in views}

    def request_of(self, row: Conversation) -> View | None:
        """The request that holds the agent up. One that it has left behind, and gone on, does not."""
        request = self._requests.get((row.caller, row.id))
        if request is None or request["is_waiting"] or row.state not in ("working", "waiting"):
            return request
        has_moved_on = row.seen_at > times.parse_time(request["steps"][-1]["at"]) + _ROUNDING_SECONDS
        return None if has_moved_on else request

    @cached_property
    def _in_a_call(self) -> dict[tuple[str, str], float]:
        return {(row.caller, row.conversation_id): row.started_at for row in calls.unfinished(self._tx)}

    def of(self, row: Conversation) -> tuple[State, float]:
        """The state, and the time since which it holds."""
        key = row.caller, row.id
        if row.state == "ended":
            return "ended", row.since or row.seen_at
        is_running = self._is_running(row.process)
        if is_running is not False and (request := self.request_of(row)):
            return "waiting", times.parse_time(request["requested_at"])
        if not (row.seen_at > self._silent_since if is_running is None else is_running):
            return "ended", row.seen_at
        if row.state:
            return row.state, row.since or row.seen_at
        return ("working", self._in_a_call[key]) if key in self._in_a_call else ("idle", row.seen_at)

    def progress_of(self, call: CallRow, request: Event) -> str | None:
        """For a call without an outcome: `running`, `waiting` at its client's prompt, `died` or `unreported`.

        None if that cannot be told.
        """
        if request.data.get("source") != "agent":
            process = conversations.process_of(self._tx, request.data.get("session_id", ""))
            return {True: "running", False: "died", None: None}[self._is_running(process)]
        row = conversations.get(self._tx, call.caller, call.conversation_id)
        if row is None or row.state is None:
            return None
        state, _ = self.of(row)
        if row.turn.started_at and call.started_at > row.turn.started_at - _HOOK_SECONDS:
            if self._is_running(row.process) is False:
                return "died"
            is_askers_last = call.seq == row.last_call_seq and request.data.get("subagent") == row.turn.asker
            if row.state == "waiting" and row.turn.asked_about and is_askers_last:
                return "waiting"
            return "running" if state in ("working", "waiting") else "unreported"
        return "died" if row.turn.died_in and call.started_at > row.turn.died_in - _HOOK_SECONDS else "unreported"
