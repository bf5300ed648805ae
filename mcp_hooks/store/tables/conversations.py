"""What is known of conversations: their projects and states, the tools that ran in them, and their processes."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

from mcp_hooks._util import liveness, times
from mcp_hooks.store.engine.database import Row, Tx, storable

State = Literal["working", "waiting", "idle", "ended"]


@dataclass(frozen=True)
class Turn:
    """What a coding agent's hooks have said of its current or last turn."""

    started_at: float | None = None
    """None between turns."""
    ended_at: float = 0
    awaits_subagents: bool = False
    """Whether the main agent has stopped, and goes on when its subagents report."""
    asker: str | None = None
    """The subagent that asked the open question, if it was one."""
    asked_about: str | None = None
    """A hash of the call that the open question is about, if the client named it."""
    words: str | None = None
    """The open question, or the agent's last words. They are redacted."""
    has_failed: bool = False
    died_in: float | None = None
    """If the client's process ended during a turn, when that turn began."""
    status_file: str | None = None
    """Where the client itself notes whether it is busy."""
    variables: dict[str, str] = field(default_factory=dict)
    """Those that the command which wakes the client needs."""


@dataclass(frozen=True)
class Conversation:
    """The stored row of one conversation. Its `state` is None unless an agent's hooks report it."""

    caller: str
    id: str
    seen_at: float
    project: str | None = None
    client: str | None = None
    process: str | None = None
    calls: int = 0
    last_call_seq: int | None = None
    state: State | None = None
    since: float | None = None
    turn: Turn = field(default_factory=Turn)


def get(tx: Tx, caller: str, conversation: str) -> Conversation | None:
    return next(iter(_select(tx, caller=caller, id=conversation)), None)


def latest(tx: Tx, limit: int, *, prefix: str | None = None, caller: str | None = None) -> list[Conversation]:
    return _select(tx, limit=limit, prefix=prefix, caller=caller)


def on_this_machine(tx: Tx, states: list[State]) -> list[Conversation]:
    return _select(tx, states=states, machine=f"{liveness.this_machine()} ")


def _select(tx: Tx, **conditions: object) -> list[Conversation]:
    rows = tx.rows("select_conversations", **conditions)
    return [Conversation(turn=Turn(**json.loads(row.pop("turn"))), **row) for row in rows]


def save_state(tx: Tx, conversation: Conversation) -> None:
    """Store what the hooks have reported. The project and the count of calls stay as they are."""
    tx.run("save_conversation_state", **vars(conversation) | {"turn": json.dumps(asdict(conversation.turn))})


def add_calls(tx: Tx, additions: Sequence[Row]) -> None:
    """Each addition counts some new calls of one conversation, and describes it in case it is new."""
    tx.run_each("add_conversation_calls", additions)


def short_id(tx: Tx, conversation: str) -> str:
    """Its shortest start, of 8 characters or more, that no other id has. Some clients' ids begin with the time."""
    [beside] = tx.tuples("conversation_ids_beside", id=conversation)
    shared = max(len(os.path.commonprefix([conversation, other or ""])) for other in beside)  # noqa: RUF071 (no paths)
    return conversation[: max(8, shared + 1)]


def groups(tx: Tx) -> list[Row]:
    """Each `project`, `client` and `caller` that occur together, with their number of `calls`."""
    return tx.rows("conversation_groups")


def add_turn_events(tx: Tx, rows: Sequence[Row]) -> None:
    tx.run_each("insert_turn_event", rows)


def turn_events(tx: Tx, of: Conversation, after: int, upto: int, limit: int, *, newest_first: bool) -> list[int]:
    """Their positions in the log."""
    bounds = {"after": after, "upto": upto, "limit": limit, "newest_first": newest_first or None}
    return [seq for (seq,) in tx.tuples("select_turn_events", id=of.id, caller=of.caller, **bounds)]


def add_process(tx: Tx, session_id: str, process: str) -> None:
    tx.run("insert_process", session_id=session_id, process=process, now=times.now())


def process_of(tx: Tx, session_id: str) -> str | None:
    process: str | None = tx.value("select_process", session_id=session_id)
    return process


def add_tools(tx: Tx, runs: Iterable[tuple[str, str]]) -> None:
    """Each run is a conversation's id and a tool's name."""
    now = times.now()
    rows = [{"conversation": storable(conversation), "tool": storable(tool), "now": now} for conversation, tool in runs]
    tx.run_each("insert_conversation_tool", rows)


def tools_of(tx: Tx, conversation: str) -> list[str]:
    return [row["tool"] for row in tx.rows("select_conversation_tools", conversation=conversation)]


def continue_sessionless(tx: Tx, key: str, new_id: str, silence_seconds: float) -> str:
    """The conversation id for this caller and client. After `silence_seconds` without a call, it becomes `new_id`."""
    now = times.now()
    return str(tx.value("continue_sessionless", key=key, id=new_id, now=now, silent_since=now - silence_seconds))


def begin_in(tx: Tx, caller: str, conversation: str, project: str) -> str:
    """Mark the conversation as active, and return its project. `project` is stored only if it has none yet."""
    return str(tx.value("save_conversation_project", caller=caller, id=conversation, project=project, now=times.now()))


def prune(tx: Tx, before: float) -> None:
    for statement in ("prune_conversations", "prune_conversation_tools", "prune_sessionless", "prune_processes"):
        tx.run(statement, before=before)
