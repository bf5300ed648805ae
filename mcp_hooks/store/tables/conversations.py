"""What is known of conversations: their projects, the tools that ran in them, and the ids of sessionless ones."""

from collections.abc import Iterable

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx, storable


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


def project_of(tx: Tx, conversation: str) -> str | None:
    project: str | None = tx.value("select_conversation_project", conversation=conversation)
    return project


def begin_in(tx: Tx, conversation: str, project: str) -> str:
    """Mark the conversation as active, and return its project. `project` is stored only if it has none yet."""
    return str(tx.value("save_conversation_project", conversation=conversation, project=project, now=times.now()))


def prune(tx: Tx, before: float) -> None:
    tx.run("prune_conversation_projects", before=before)
    tx.run("prune_conversation_tools", before=before)
    tx.run("prune_sessionless", before=before)
