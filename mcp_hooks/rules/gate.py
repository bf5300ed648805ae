"""Decides whether a call may run: by the rules, and then by the checks that can only make that stricter."""

from collections.abc import Sequence
from typing import Protocol

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.logs import Throttle, log
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision, Limit, over_limit
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.rules import Hook, Rule
from mcp_hooks.rules.conditions.values import Fields
from mcp_hooks.rules.conversation_history import ConversationHistory
from mcp_hooks.rules.limits import Limits
from mcp_hooks.rules.looking import Losses
from mcp_hooks.rules.outside_hooks import OutsideHooks
from mcp_hooks.rules.rule_set import RuleSet

_TOKEN_WITHDRAWN = Decision("deny", "http.tokens", "This request's token was removed or changed.")
_DATABASE_AWAY = Decision("deny", "error", "Its check needs the database, which cannot be reached.", retry_after=0)
_CHECK_FAILED = Decision("deny", "error", "It could not be checked. The operator can read why on stderr.")


class Check(Protocol):
    """A step after the rules, such as the guard on our own files, or the plugins. It cannot allow anything."""

    async def __call__(self, call: Call) -> Decision | None:
        """A denial, a demand for approval, or None for no objection."""


class Gate:
    """The decision about every call, whichever way it came in. Whatever cannot be checked is denied."""

    def __init__(
        self, config: LiveConfig, limits: Limits, history: ConversationHistory, outside_hooks: OutsideHooks
    ) -> None:
        self.checks: list[Check] = []
        self._config = config
        self._limits = limits
        self._history = history
        self._outside_hooks = outside_hooks
        self._losses = Losses()
        self._compiled_from = config.current
        self._rules = RuleSet(config.current.settings.permissions, config.current.server_limits)
        self._throttle = Throttle()

    @property
    def rules(self) -> RuleSet:
        config = self._config.current
        if config is not self._compiled_from:
            self._compiled_from, self._rules = config, RuleSet(config.settings.permissions, config.server_limits)
        return self._rules

    async def decide(self, call: Call) -> Decision:
        """It changes nothing, so it can also say what would become of a call."""
        while True:
            config = self._config.current
            decision = await self._decide(call) if config.admits(call.caller) else _TOKEN_WITHDRAWN
            if config is self._config.current:  # Otherwise the config was edited while a hook was being asked.
                return decision

    async def let_through(self, call: Call, decision: Decision) -> Decision:
        """The last step before a call runs. It counts the call, and denies it if others have used up a limit.

        It also denies a call that an `after` rule watches, if other processes could not learn that it ran.
        """
        if call.is_continuation:
            return decision
        try:
            exceeded = await self._limits.count(decision.limits) if decision.limits else None
            if not exceeded and self.rules.restricts_after(call):
                await self._history.require_saved_run(call)
        except StoreError as error:
            return decision.or_stricter(self._database_away(error))
        if exceeded:
            return decision.or_stricter(over_limit(*exceeded))
        if decision.action == "allow" and self.rules.looks_for_losses:
            self._losses.note_run(call)
        await self.note_run(call)
        return decision

    async def note_run(self, call: Call) -> None:
        # An agent's next call may be decided by another process.
        is_awaited = call.route.source == "agent" or self.rules.remembers(call)
        await self._history.note_run(call, is_awaited=is_awaited)

    async def has_run(self, call: Call, tools: Sequence[str]) -> bool | None:
        return await self._history.has_run(call, tools)

    async def seconds_until_free(self, limit: Limit) -> float:
        return await self._limits.seconds_until_free(limit)

    async def ask(self, hook: Hook, call: Call) -> Decision | None:
        return await self._outside_hooks.ask(hook, call)

    async def loss(self, rule: Rule, fields: Fields) -> str | None:
        return await self._losses.in_words(rule, fields)

    async def _decide(self, call: Call) -> Decision:
        try:
            decision = await self.rules.decide(call, self)
            for check in self.checks:
                if not decision.denies:
                    decision = decision.or_stricter(await check(call))
        except StoreError as error:
            return self._database_away(error)
        except Exception:
            log.exception("A call could not be checked, and is denied.")
            return _CHECK_FAILED
        return decision

    def _database_away(self, error: StoreError) -> Decision:
        self._throttle.warn("check_failed", "", f"A call is denied, because its check needs the database. {error}")
        return _DATABASE_AWAY
