"""Makes a call wait until a person approves or denies it."""

import math
import time
from contextlib import nullcontext, suppress
from typing import Any

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks._util.json import to_json
from mcp_hooks._util.logs import log
from mcp_hooks.approvals.ledger import GRANTED
from mcp_hooks.approvals.requests import TAKEN_OVER, Approvals, ApprovalSubject
from mcp_hooks.approvals.watcher import ApprovalWatcher, Watch
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.calls.outcomes import AskedForInput, Denied, Refusal, StillWaiting
from mcp_hooks.calls.recorder import described, shown_name
from mcp_hooks.calls.steps import Wait, WaitingClient
from mcp_hooks.config import Config, LiveConfig
from mcp_hooks.events.headlines import one_line
from mcp_hooks.rules.conditions.values import Fields
from mcp_hooks.rules.gate import Gate
from mcp_hooks.rules.matching import patterns_met
from mcp_hooks.store.tables.approvals import Approval

_REPORT_SECONDS = 2


class ApprovalWait:
    """Asks for an approval, and waits for the answer for up to `approvals.wait_seconds`."""

    def __init__(self, config: LiveConfig, approvals: Approvals, gate: Gate, watcher: ApprovalWatcher) -> None:
        self._config = config
        self._approvals = approvals
        self._gate = gate
        self._watcher = watcher
        self._is_closing = False
        config.follow(self._follow_edit)

    def close(self) -> None:
        """End every wait, for a server that is stopping."""
        self._is_closing = True
        self._watcher.wake_all()

    async def _follow_edit(self, previous: Config, config: Config) -> None:
        self._watcher.wake_all()

    async def wait(self, wait: Wait, client: WaitingClient | None) -> Refusal | AskedForInput | None:
        """None if a person approved, or if an edit of the config has given `wait` a decision that needs nobody."""
        tool = wait.call.tool
        try:
            return await self._wait(wait, client)
        except StoreError as error:
            log.warning("A call that needs approval did not run. %s", error)
            return Denied(f"{tool} did not run: it needs approval, and the approvals cannot be reached. Try later.")
        except HooksError as error:
            return Denied(f"{tool} did not run: it needs approval, but {error}")
        finally:
            wait.ended_at = time.monotonic()
            if wait.approval_id and not wait.is_approved and self._config.current.settings.approvals.wait_seconds:
                self._watcher.note_end_of_wait(wait.approval_id, wait.id)

    async def _wait(self, wait: Wait, client: WaitingClient | None) -> Refusal | AskedForInput | None:
        config = self._config.current
        deadline = min(wait.started_at + config.settings.approvals.wait_seconds, wait.latest_end)
        approval = await self._request(self._subject(wait, deadline))
        wait.approval_id = approval.id
        is_open = approval.status == "pending"
        with (
            client.asking(approval, wait.decision) if client and is_open else nullcontext() as question,
            self._watcher.watching(approval) as watch,
        ):
            return question or await self._follow(wait, config, deadline, approval, watch, client)

    async def _follow(
        self,
        wait: Wait,
        config: Config,
        deadline: float,
        approval: Approval,
        watch: Watch,
        client: WaitingClient | None,
    ) -> Refusal | None:
        """Sleeps until there is news, and uses the database only if the request itself has changed."""
        reports, report_at = 0, time.monotonic() if client and client.wants_progress else math.inf
        while True:
            heard, now = watch.bell.rings, time.monotonic()
            if config is not self._config.current:
                config, wait.decision = self._config.current, await self._gate.decide(wait.call)
            elif wait.decision.denies or (wait.decision.action == "allow" and approval.status == "pending"):
                with suppress(StoreError):  # The request then expires by itself.
                    approval = await self._approvals.abandon(approval)
                is_replaced = approval.waiter != wait.id and not wait.decision.denies
                return self._refusal(wait, approval) if is_replaced else None
            elif approval.status != "pending":
                break
            elif watch.error:
                raise watch.error
            elif watch.revision > approval.revision or approval.expires_at <= times.now():
                approval = await self._approvals.follow(approval, self._subject(wait, deadline))
            elif self._is_closing or now >= deadline:
                break
            elif client and now >= report_at:
                await client.report(reports, f"Waiting for a person to approve {approval.id[:8]}")
                reports, report_at = reports + 1, now + _REPORT_SECONDS
            else:
                wake_at = min(deadline, report_at)
                await watch.bell.wait(heard, min(wake_at - now, approval.expires_at - times.now()))
        wait.is_approved = approval.status == GRANTED
        return None if wait.is_approved else self._refusal(wait, approval)

    def _subject(self, wait: Wait, deadline: float) -> ApprovalSubject:
        call = wait.call
        return ApprovalSubject(
            caller=call.caller,
            tool=shown_name(call, self._config.current.redactor),
            server=call.route.server,
            shown_arguments=call.shown_arguments,
            identity=call.identity,
            cwd=call.cwd,
            **described(call),
            call_id=call.id,
            conversation_id=call.conversation,
            rule=wait.decision.rule,
            reason=wait.decision.reason,
            **self._grant_fields(call, wait.decision),
            waiter=wait.id,
            waiting_until=times.now() + deadline - time.monotonic(),
        )

    def _grant_fields(self, call: Call, decision: Decision) -> dict[str, Any]:
        """What two calls must have in common for one's grant to cover the other."""
        if not decision.is_plain:
            return {}
        # A name is not enough: after an edit, `rules[2]` may be another rule, and a named rule may ask about more.
        rules = [rule.written for rule in self._gate.rules.rules if rule.name == decision.rule]
        written = [rule.model_dump_json() for rule in rules]
        # Whoever read a `git push` has not agreed to the `rm` that the same rule asks about.
        patterns = [met for rule in rules for met in patterns_met(rule.match, Fields(call))]
        project = [call.cwd] if call.route.source == "agent" else []
        route = call.route
        key = route.source, route.server, route.name_at_server, call.tool, decision.rule, *written, *project, *patterns
        single = [each for rule in rules for each in rule.match.items() if each[0] not in dict(patterns)]
        shown = [
            one_line(f"{field.removeprefix('arguments.')}: {_in_words(pattern)}", 200)
            for field, pattern in (*single, *patterns)
            if field != "kind"
        ]
        return {"grant_key": key, "grant_terms": {"patterns": shown, "folder": call.cwd if project else None}}

    async def _request(self, subject: ApprovalSubject) -> Approval:
        config, approval = self._config.current, await self._approvals.request(subject)
        if approval.status == "pending":
            option = f" --config {config.path}" if config.path else ""
            log.info("%s waits for: mcp-hooks approvals approve %s%s", approval.tool, approval.id[:8], option)
        return approval

    def _refusal(self, wait: Wait, approval: Approval) -> Refusal:
        call, short = wait.call, approval.id[:8]
        if approval.status == "denied":
            reason = f" The reason: {approval.reason}" if approval.reason else ""
            advice = "Do not repeat it unless asked to."
            return Denied(f"{call.tool} did not run: a person denied request {short}. {advice}{reason}")
        if approval.status == "used":
            return StillWaiting(
                f"This call did not run: an identical call has used approval {short}, which was good for one."
            )
        if approval.status == TAKEN_OVER:
            return StillWaiting(
                f"This call did not run: an identical call came later, and has taken over request {short}. "
                "Do not repeat it: the later call gets the answer."
            )
        if approval.status == "expired":
            return StillWaiting(
                f"{call.tool} did not run: request {short} expired. Ask the user before you repeat the call."
            )
        why = f" Why it needs approval: {wait.decision.reason}" if wait.decision.reason else ""
        url = self._approvals.url(approval.id)
        # The folder's path is left out, because it is the one place that the model should stay away from.
        where = " in this server's config folder" if self._config.current.path else ""
        return StillWaiting(
            f"{call.tool} has not run: it needs a person's approval, which you cannot give. Ask the user to approve "
            f"request {short} (`mcp-hooks approvals approve {short}`{where}{f', or at {url}' if url else ''}), then "
            f"repeat this call with exactly the same arguments.{why}"
        )


def _in_words(condition: Any) -> str:
    """As in `git push*` or `above 100`. A glob speaks for itself, and any other operator is named."""
    if isinstance(condition, list) and len(condition) == 1:
        return _in_words(condition[0])
    if isinstance(condition, dict):
        [(operator, operand)] = condition.items()
        return _in_words(operand) if operator in ("command", "path", "host") else f"{operator} {_in_words(operand)}"
    return condition if isinstance(condition, str) else to_json(condition)
