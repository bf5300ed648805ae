"""Requests for a person's approval."""

import json
from dataclasses import dataclass, replace

from mcp_hooks._util import times
from mcp_hooks._util.errors import StoreError
from mcp_hooks.store.engine.database import Tx

PROMPT = "the client's prompt"
"""The `waiter` of a request that stands for a prompt which a coding agent shows by itself."""


@dataclass
class Approval:
    """The stored row of one request for a person's approval, and its decision."""

    id: str
    digest: str | None
    status: str
    owner: str
    agent_id: str | None
    tool: str
    server: str | None
    arguments: str
    session: str
    subscribers: str
    requested_at: float
    ttl_seconds: float
    expires_at: float
    decided_by: str | None = None
    reason: str | None = None
    project: str | None = None
    context: str = "{}"
    steps: str = "[]"
    revision: int = 0
    waiter: str | None = None
    waiting_until: float | None = None
    used_digest: str | None = None
    used_at: float | None = None
    ran_before_at: float | None = None
    grant_scope: str | None = None
    grant_id: str | None = None
    settled_at: float = 0
    """When it stopped being pending, or will at the latest."""

    @property
    def is_prompt(self) -> bool:
        return self.waiter == PROMPT

    @property
    def is_under_anothers_grant(self) -> bool:
        """Whether a grant that was made on another request stood in for a person."""
        return self.grant_id not in (None, self.id)

    @property
    def call_id(self) -> str | None:
        call_id: str | None = json.loads(self.context).get("call_id")
        return call_id

    @property
    def conversation_id(self) -> str | None:
        conversation_id: str | None = json.loads(self.context).get("conversation_id")
        return conversation_id


def _revised(tx: Tx, approval: Approval) -> Approval:
    return replace(approval, revision=tx.value("next_approval_revision"))


def add(tx: Tx, approval: Approval) -> Approval:
    approval = _revised(tx, replace(approval, settled_at=approval.expires_at))
    tx.run("insert_approval", **vars(approval))
    return approval


def update(tx: Tx, approval: Approval) -> Approval:
    """Change an open request. The statement refuses a closed one, so a used approval can never come back."""
    approval = _revised(tx, approval)
    if not tx.value("update_approval", **vars(approval)):
        raise StoreError(f"The request {approval.id[:8]} was closed meanwhile.")
    return approval


def use(tx: Tx, approval: Approval) -> Approval | None:
    """Mark an approval as used. The UPDATE is conditional, so only one caller wins, whatever locks are held."""
    used = replace(
        approval, status="used", digest=None, used_digest=approval.digest, used_at=times.now(), waiting_until=None
    )
    used = _revised(tx, used)
    return used if tx.value("update_approval", only_if_approved=True, **vars(used)) else None


def set_steps(tx: Tx, approval: Approval) -> None:
    tx.run("set_approval_steps", id=approval.id, steps=approval.steps)


def end_waits(tx: Tx, waits: list[tuple[str, str]]) -> None:
    tx.run_each("end_approval_wait", [{"id": approval_id, "waiter": waiter} for approval_id, waiter in waits])


def changed_after(tx: Tx, revision: int) -> dict[str, int]:
    return {row["id"]: row["revision"] for row in tx.rows("approvals_changed", since=revision)}


def count_pending(tx: Tx, *, owner: str | None = None, now: float | None = None) -> int:
    """Without `now`, this also counts requests whose time is up but which have not been closed yet."""
    return int(tx.value("count_pending_approvals", owner=owner, now=now))


def last_used_at(tx: Tx, digest: str, since: float) -> float | None:
    used_at: float | None = tx.value("approval_last_used_at", digest=digest, since=since)
    return used_at


def _select(tx: Tx, **conditions: object) -> list[Approval]:
    return [Approval(**row) for row in tx.rows("select_approvals", **conditions)]


def get(tx: Tx, approval_id: str) -> Approval | None:
    return next(iter(_select(tx, id=approval_id)), None)


def open_for(tx: Tx, digest: str) -> Approval | None:
    return next(iter(_select(tx, digest=digest)), None)


def open_in_scope(tx: Tx, grant_scope: str) -> list[Approval]:
    return _select(tx, open_in_scope=grant_scope)


def open_in_conversation(tx: Tx, caller: str, conversation: str) -> list[Approval]:
    """The requests that are pending, or approved and not used yet."""
    return [
        each for each in _select(tx, open_of=caller) if each.status != "denied" and each.conversation_id == conversation
    ]


def starting_with(tx: Tx, prefix: str) -> list[Approval]:
    return _select(tx, id=prefix) or _select(tx, prefix=prefix)


def lapsed(tx: Tx) -> list[Approval]:
    return _select(tx, lapsed_by=times.now())


def pending(tx: Tx) -> list[Approval]:
    return sorted(_select(tx, pending_at=times.now()), key=lambda approval: approval.requested_at)


def newest(tx: Tx, limit: int) -> list[Approval]:
    return _select(tx, limit=limit, by_request=True)


def settled(tx: Tx, limit: int, before: tuple[float, str] | None) -> list[Approval]:
    """The requests that are no longer pending, last settled first. `before` is such a time and an id."""
    before_time, before_id = before or (None, None)
    return _select(tx, limit=limit, settled_by=times.now(), before_time=before_time, before_id=before_id)


def prune(tx: Tx, before: float) -> None:
    tx.run("prune_grants", before=before)
    tx.run("prune_approvals", before=before)
