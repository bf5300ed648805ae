"""How each report of a hook moves a conversation between working, waiting, idle and ended."""

from dataclasses import replace
from typing import Any, NamedTuple

from mcp_hooks.agents.reports import HookReport
from mcp_hooks.events.models import InputNeeded, Payload, TurnEnd, TurnStart
from mcp_hooks.store.tables.conversations import Conversation, State

_ECHO_SECONDS = 1
"""A client that also runs another client's hooks reports each thing twice, within this time."""
_SAME_STEP_SECONDS = 2
"""A tool that begins this soon after a question was asked for together with the tool in question."""


class Step(NamedTuple):
    """A conversation after a report, and the event that tells of the change."""

    row: Conversation
    event: Payload | None = None


def after(row: Conversation, report: HookReport, at: float, subject: str | None, approval_id: str | None) -> Step:
    """`at` is when the hook fired. The report's `words` must be redacted.

    `subject` tells its call from others, and is needed only if it asks or the conversation waits.
    """
    if report.asks:
        return _ask(row, report, at, subject, approval_id)
    match report.stage:
        case "turn_start":
            return _start_turn(row, report, at)
        case "turn_end":
            return _end_turn(row, report, at)
        case "before" | "after" if _shows_work(row, report, at, subject):
            return Step(moved(row, "working", at, started_at=row.turn.started_at or at, words=None, has_failed=False))
        case "start" if row.state in (None, "ended"):  # It also fires in the middle of a turn, after a compaction.
            return Step(moved(row, "idle", at))
        case "idle" if not row.turn.awaits_subagents:
            return Step(moved(row, "idle", at, started_at=None, words=row.turn.words if row.state == "idle" else None))
        case "end":
            return Step(_ended(row, at))
    return Step(row)


def after_death(row: Conversation, at: float) -> Step:
    """The client's process is gone, and no hook said so."""
    if row.state not in ("working", "waiting"):
        return Step(row)
    died = HookReport(client=row.client or "", stage="turn_end", has_failed=True, words="Its process ended.")
    failed, event = _end_turn(row, died, at)
    return Step(moved(_ended(failed, at), "ended", at, died_in=row.turn.started_at), event)


def moved(row: Conversation, state: State, at: float, **turn: Any) -> Conversation:
    since = row.since if state == row.state else at
    return replace(row, state=state, since=since, turn=replace(row.turn, **turn))


def _ended(row: Conversation, at: float) -> Conversation:
    words = None if row.state == "waiting" else row.turn.words
    return moved(row, "ended", at, started_at=None, awaits_subagents=False, words=words)


def _shows_work(row: Conversation, report: HookReport, at: float, subject: str | None) -> bool:
    """Other tools, and other subagents, may go on while a prompt is up."""
    if row.state != "waiting":
        # A tool's last hook may come after the end of its turn.
        return row.state != "working" and (report.stage == "before" or row.state is None)
    if row.turn.asked_about is None:
        return report.stage == "after" or at - (row.since or 0) > _SAME_STEP_SECONDS
    if report.subagent != row.turn.asker:
        return False
    return subject == row.turn.asked_about if report.stage == "after" else at - (row.since or 0) > _SAME_STEP_SECONDS


def _start_turn(row: Conversation, report: HookReport, at: float) -> Step:
    """A subagent's result starts the main agent as a prompt would, but belongs to the turn that is open."""
    if row.turn.awaits_subagents:
        return Step(moved(row, _beside_subagents(row), at, awaits_subagents=False))
    if row.state == "working" and at - (row.turn.started_at or 0) < _ECHO_SECONDS:
        return Step(row)
    started = moved(replace(row, since=at), "working", at, started_at=at, words=None, has_failed=False, died_in=None)
    return Step(started, TurnStart(conversation_id=row.id, client=report.client))


def _end_turn(row: Conversation, report: HookReport, at: float) -> Step:
    turn = row.turn
    # A hook that waits to wake its agent reports the same end again and again, also during later turns.
    if at <= max(turn.started_at or 0, turn.ended_at) or (not turn.started_at and at - turn.ended_at < _ECHO_SECONDS):
        return Step(row)
    if report.has_subagents_at_work:
        state = _beside_subagents(row)
        return Step(moved(row, state, at, started_at=turn.started_at or at, ended_at=at, awaits_subagents=True))
    event = TurnEnd(
        conversation_id=row.id,
        client=report.client,
        status="failed" if report.has_failed else "finished",
        duration_ms=round((at - turn.started_at) * 1000) if turn.started_at else None,
        message=report.words,
    )
    changes = {"started_at": None, "ended_at": at, "awaits_subagents": False, "has_failed": report.has_failed}
    return Step(moved(row, "idle", at, words=report.words, **changes), event)


def _beside_subagents(row: Conversation) -> State:
    """A subagent's prompt stays up while the main agent stops and starts."""
    return "waiting" if row.state == "waiting" and row.turn.asker else "working"


def _ask(row: Conversation, report: HookReport, at: float, subject: str | None, approval_id: str | None) -> Step:
    assert report.asks
    words = report.words or report.tool or "It waits for you."
    # A client may report one prompt before its tool, when it shows it, and in a notification.
    is_same = not report.tool or (row.turn.words == words and at - (row.since or 0) < _SAME_STEP_SECONDS)
    if row.state == "waiting" and is_same and not approval_id and (row.turn.asked_about or row.turn.words == words):
        return Step(row)
    question = {"asker": report.subagent, "asked_about": subject, "words": words}
    waiting = moved(replace(row, since=at), "waiting", at, started_at=row.turn.started_at or at, **question)
    event = InputNeeded(
        conversation_id=row.id, client=report.client, reason=report.asks, summary=words, approval_id=approval_id
    )
    return Step(waiting, event)
