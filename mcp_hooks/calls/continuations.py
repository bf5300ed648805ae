"""Joins the rounds of a call that asks its client for input, so that it is recorded and approved once.

The client is given a ticket in front of the tool's own state. The ticket is good for one more round, in any process,
and only with the same caller, route, arguments and state, and with an answer to one of the tool's questions. Any other
request is a new call.
"""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from mcp_hooks._util.errors import StoreError
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.outcomes import GateResult
from mcp_hooks.store.engine.database import Database
from mcp_hooks.store.tables import tickets
from mcp_hooks.store.vault import Vault

_PREFIX = "mcp-hooks."
_TICKET_LENGTH = 32
_MOST_QUESTIONS = 100


def split_state(state: Any) -> tuple[str | None, Any]:
    """The ticket in a state that a client sent back, if it has one, and the tool's own state."""
    if not (isinstance(state, str) and state.startswith(_PREFIX)):
        return None, state
    ticket, colon, tool_state = state.removeprefix(_PREFIX).partition(":")
    return (ticket, tool_state if colon else None) if len(ticket) == _TICKET_LENGTH else (None, state)


class Continuations:
    """Lets a call that asked its client for input resume without being recorded or approved again."""

    def __init__(self, database: Database, vault: Vault) -> None:
        self._database = database
        self._vault = vault

    async def suspend(self, call: Call, gate_result: GateResult, tool_state: Any, questions: Iterable[str]) -> str:
        """Returns the state to give to the client. `questions` are the keys under which it must answer."""
        ticket, state = secrets.token_hex(_TICKET_LENGTH // 2), None if tool_state is None else str(tool_state)
        # A tool that only wants to be called again asks nothing, and needs no answer.
        digests = self._digests(ticket, call, state, list(islice(questions, _MOST_QUESTIONS)) or [None])
        with suppress(StoreError):  # Without its ticket, the next round is recorded and decided as a new call.
            await self._database.write(
                lambda tx: tickets.issue(tx, digests, call.id, call.started_at, asdict(gate_result)), lock=None
            )
        return f"{_PREFIX}{ticket}" if state is None else f"{_PREFIX}{ticket}:{state}"

    async def resume(self, call: Call, ticket: str, tool_state: str | None, answers: Iterable[str]) -> Call:
        """The call as a continuation of the one that the ticket was made for, or else unchanged."""
        digests = self._digests(ticket, call, tool_state, [None, *islice(answers, _MOST_QUESTIONS)])
        try:
            earlier = await self._database.write(lambda tx: tickets.redeem(tx, digests), lock=None)
        except StoreError:
            return call
        if earlier is None:
            return call
        call_id, started_at, gate_result = earlier
        return replace(call, id=call_id, started_at=started_at, earlier_gate_result=GateResult(**gate_result))

    def _digests(self, ticket: str, call: Call, state: str | None, questions: Iterable[str | None]) -> list[str]:
        whole = self._vault.digest(ticket, call.caller.name, call.route.source, call.identity, state)
        return [self._vault.digest(whole, question) for question in questions]
