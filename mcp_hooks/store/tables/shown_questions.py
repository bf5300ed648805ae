"""The questions that were sent to a phone, with the hashes of their buttons' codes."""

import hashlib
from dataclasses import dataclass

from mcp_hooks._util import times
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables.deliveries import Delivery


@dataclass(frozen=True)
class ShownQuestion:
    """The stored row of one question. It is there from the first attempt to send it until it is cleared."""

    delivery_id: int
    subscription_id: str
    shown_at: float
    approve_hash: str | None
    deny_hash: str | None


def hash_of(code: str) -> str:
    return hashlib.sha256(code.strip().encode(errors="replace")).hexdigest()


def save(tx: Tx, delivery: Delivery) -> None:
    """The codes of an earlier attempt stop working."""
    approve, deny = map(hash_of, delivery.codes) if delivery.codes else (None, None)
    row = ShownQuestion(delivery.id, delivery.subscription_id, times.now(), approve, deny)
    tx.run("save_shown_question", **vars(row))


def of_subscription(tx: Tx, subscription_id: str) -> list[ShownQuestion]:
    return [ShownQuestion(**row) for row in tx.rows("select_shown_questions", subscription_id=subscription_id)]


def spend_codes(tx: Tx, delivery_id: int) -> None:
    tx.run("spend_codes", delivery_id=delivery_id)


def delete(tx: Tx, delivery_id: int) -> None:
    tx.run("delete_shown_question", delivery_id=delivery_id)


def prune(tx: Tx, before: float) -> None:
    tx.run("prune_shown_questions", before=before)
