"""What the rules say about a tool before any call of it is known."""

from collections.abc import Sequence

from mcp_hooks._util.json_text import Json
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision, Limit
from mcp_hooks.config import Config
from mcp_hooks.config.models.rules import LISTING_FIELDS, Hook
from mcp_hooks.rules.conditions.values import Fields
from mcp_hooks.rules.rule_set import CompiledRule, RuleSet


class _NothingHappened:
    """The lookups for a call with no past, about which no outside hook has an opinion."""

    async def has_run(self, call: Call, tools: Sequence[str]) -> bool:
        return False

    async def seconds_until_free(self, limit: Limit) -> float:
        return 0

    async def ask(self, hook: Hook, call: Call) -> Decision | None:
        return None


class Standings:
    """Gives each tool the decision that holds when no rule on arguments, history, limits or hooks steps in."""

    def __init__(self, config: Config) -> None:
        permissions = config.settings.permissions
        self._all = RuleSet(permissions, config.server_limits)
        if isinstance(permissions.rules, list):
            # Each rule keeps the name that its place in the whole list gives it.
            named = [
                rule.written.model_copy(update={"name": rule.name}) for rule in self._all.rules if not _needs(rule)
            ]
            permissions = permissions.model_copy(update={"rules": named})
        self._unconditional = RuleSet(permissions)

    async def of(self, call: Call) -> Json:
        decision = await self._unconditional.decide(call, _NothingHappened())
        exceptions, fields = [], Fields(call)
        for rule in self._all.rules_for(call):
            if rule.name == decision.rule and (decision.is_plain or decision.denies):
                break
            if rule.written.enforce and _needs(rule) and rule.listing_match.fit(fields):
                exceptions.append({"rule": rule.name, "action": rule.written.action, "depends_on": _needs(rule)})
        return {
            "decision": decision.action,
            "rule": decision.rule,
            "would_have": decision.would_have,
            "depends_on_arguments": any("arguments" in (each["depends_on"] or ()) for each in exceptions),
            "exceptions": exceptions,
        }


def _needs(rule: CompiledRule) -> list[str]:
    """What must be known, beyond the tool and its caller, to apply the rule."""
    written = rule.written
    reads_arguments = any(field.partition(".")[0] not in LISTING_FIELDS for field in written.match)
    needs = {"arguments": reads_arguments, "history": written.after, "limit": written.limit, "hook": written.hook}
    return [name for name, is_needed in needs.items() if is_needed]
