"""Makes one call of an MCP call that an agent's hook sees first and the proxy second."""

import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path, PurePath

from mcp_hooks._util import times
from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.json import Json
from mcp_hooks.calls.call import Call, HookHandoff
from mcp_hooks.calls.outcomes import GateResult
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import Database, Tx
from mcp_hooks.store.tables import agent_calls
from mcp_hooks.store.vault import Vault

LIFE_SECONDS = 120
"""How long a handoff lasts. The client may ask its own user between the hook and the call."""
_RECHECK_SECONDS = 5
_SERVED_SECONDS = 86400


class HookHandoffs:
    """A hook leaves a handoff on a caller, a tool and its arguments. The first such call at a proxy uses it up."""

    def __init__(self, database: Database, vault: Vault, marker: Path) -> None:
        self._database = database
        self._vault = vault
        self._marker = marker
        """A file that is touched for each handoff, so that a proxy can tell without a query that there is none."""
        self._has_seen_hooks = False
        self._checked_at = -math.inf

    def leave(self, tx: Tx, call: Call, names: Iterable[str], handoff: HookHandoff) -> None:
        place = {"conversation": call.conversation, "cwd": call.cwd, "project": call.caller.project}
        content = self._vault.seal(place | {"claim": asdict(handoff)})
        agent_calls.add_handoff(tx, self._digests(call, names), call.id, content, LIFE_SECONDS)
        self._has_seen_hooks = True
        with suppress(OSError):  # Other processes then learn of the hooks from the database, a little later.
            self._marker.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._marker.touch(mode=0o600)

    async def adopt(self, call: Call, *, trusts_client: bool) -> Call:
        """The call under the id and conversation that its hook gave it, or else unchanged.

        Only with `trusts_client` does a question that the client put to its own user count as an approval.
        """
        if call.earlier_gate_result is not None:
            return call
        try:
            if not await self._may_exist():
                return call
            digests = self._digests(call, call.names)
            return await self._database.write(lambda tx: self._take(tx, call, digests, trusts_client), lock=None)
        except StoreError:  # The call is then recorded and decided as a new one.
            return call

    def _take(self, tx: Tx, call: Call, digests: list[str], trusts_client: bool) -> Call:
        for call_id, sealed in agent_calls.handoffs(tx, digests):
            content = self._vault.unseal(sealed)
            if not (content and _may_be_one_project(content, call)):
                continue
            tx.lock(locks.of_conversation(call.caller.name, content["conversation"]))
            row = agent_calls.get(tx, call_id)
            if not (
                row and agent_calls.remove_handoff(tx, call_id)
            ):  # Another process may just have taken the handoff.
                continue
            agent_calls.save(tx, replace(row, state="adopted", changed_at=times.now()))
            gate_result = GateResult(**row.admission)
            is_approved = gate_result.decision == "approved" and (trusts_client or gate_result.approval_id is not None)
            handoff = replace(HookHandoff(**content["claim"]), approval=gate_result if is_approved else None)
            # The outcome belongs with the hook's `tool_call`. What the tool may read is still the proxy's caller's.
            caller = replace(call.caller, project=content.get("project") or call.caller.project)
            return replace(
                call,
                caller=caller,
                id=row.id,
                started_at=row.started_at,
                conversation=content["conversation"],
                handoff=handoff,
            )
        return call

    async def _may_exist(self) -> bool:
        # Without agents' hooks there is no marker, and `access` says so at a fraction of the cost of a failed `stat`.
        if os.access(self._marker, os.F_OK):
            with suppress(OSError):
                if time.time() - self._marker.stat().st_mtime < LIFE_SECONDS:
                    return True
        # Hooks may be answered on another machine, which only the database can tell.
        if time.monotonic() - self._checked_at > _RECHECK_SECONDS:
            self._checked_at, since = time.monotonic(), times.now() - _SERVED_SECONDS
            self._has_seen_hooks = await self._database.read(
                lambda tx: agent_calls.any_since(tx, since), needs_log=False
            )
        return self._has_seen_hooks

    def _digests(self, call: Call, names: Iterable[str]) -> list[str]:
        arguments = self._vault.digest(call.arguments)
        return [self._vault.digest("claim", call.caller.name, name, arguments) for name in set(names)]


def _may_be_one_project(handed_off: Json, call: Call) -> bool:
    """An agent may have changed to a subfolder since it started the proxy, or may have started the proxy in one."""
    if call.caller.project and handed_off.get("project") == call.caller.project:
        return True
    hook_cwd, proxy_cwd = handed_off["cwd"], call.cwd
    if hook_cwd is None or proxy_cwd is None:
        return True
    of_hook, of_proxy = PurePath(hook_cwd), PurePath(proxy_cwd)
    return of_hook.is_relative_to(of_proxy) or of_proxy.is_relative_to(of_hook)
