"""The calls that agents' hooks have reported, and the handoffs that those hooks leave for the proxy."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Row, Tx

State = Literal["deciding", "denied", "waiting", "running", "adopted", "finished"]


@dataclass(frozen=True)
class AgentCall:
    """The stored row of one call. The state `adopted` means that the proxy runs the call and records its outcome."""

    id: str
    fingerprint: str
    use_key: str | None
    state: State
    started_at: float
    changed_at: float
    hooks: list[str]
    admission: Row = field(default_factory=dict)
    answer: str | None = None


def save(tx: Tx, call: AgentCall) -> AgentCall:
    tx.run("save_agent_call", **vars(call) | {"hooks": json.dumps(call.hooks), "admission": json.dumps(call.admission)})
    return call


def _select(tx: Tx, **condition: str) -> list[AgentCall]:
    return [
        AgentCall(**row | {"hooks": json.loads(row["hooks"]), "admission": json.loads(row["admission"])})
        for row in tx.rows("select_agent_calls", **condition)
    ]


def get(tx: Tx, call_id: str) -> AgentCall | None:
    return next(iter(_select(tx, id=call_id)), None)


def related(tx: Tx, fingerprint: str, use_key: str | None) -> list[AgentCall]:
    """The latest calls with this fingerprint, and those with this key."""
    return _select(tx, fingerprint=fingerprint) + (_select(tx, use_key=use_key) if use_key else [])


def any_since(tx: Tx, since: float) -> bool:
    return tx.row("any_agent_call_since", since=since) is not None


def add_handoff(tx: Tx, digests: Iterable[str], call_id: str, content: str, seconds: float) -> None:
    now = times.now()
    tx.run("delete_old_agent_handoffs", now=now)
    handoff = {"call_id": call_id, "content": content, "expires_at": now + seconds}
    tx.run_each("insert_agent_handoff", [handoff | {"digest": digest} for digest in digests])


def handoffs(tx: Tx, digests: list[str]) -> list[tuple[str, str]]:
    """The call id and content of each handoff in force, newest first."""
    return [
        (row["call_id"], row["content"]) for row in tx.rows("select_agent_handoffs", digests=digests, now=times.now())
    ]


def remove_handoff(tx: Tx, call_id: str) -> bool:
    return tx.run("delete_agent_handoffs", call_id=call_id) > 0


def prune(tx: Tx, before: float) -> None:
    tx.run("prune_agent_calls", before=before)
    tx.run("delete_old_agent_handoffs", now=times.now())
