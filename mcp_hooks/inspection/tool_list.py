"""Joins each tool to its decision and to any change of its definition, and accepts such changes."""

from collections.abc import Sequence

from mcp_hooks._util.errors import HooksError, suggest
from mcp_hooks._util.json import Json
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.decision import Decision, Limit
from mcp_hooks.config import Config
from mcp_hooks.config.models.rules import LISTING_FIELDS, Hook, Rule
from mcp_hooks.events.callers import Caller
from mcp_hooks.inspection.survey import Survey, imagined_call
from mcp_hooks.rules.conditions.values import Fields
from mcp_hooks.rules.rule_set import CompiledRule, RuleSet
from mcp_hooks.runtime import Runtime


class _NothingHappened:
    """The lookups for a call with no past, about which no outside hook has an opinion."""

    async def has_run(self, call: Call, tools: Sequence[str]) -> bool:
        return False

    async def seconds_until_free(self, limit: Limit) -> float:
        return 0

    async def ask(self, hook: Hook, call: Call) -> Decision | None:
        return None

    async def loss(self, rule: Rule, fields: Fields) -> str | None:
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


async def tool_views(runtime: Runtime, survey: Survey, caller: Caller) -> list[Json]:
    """Every tool of the survey, and then the changed tools of other servers, such as those under `wrap`."""
    config = runtime.config.current
    standings = Standings(config)
    changes = {change["id"]: change for change in await _pending_changes(runtime, survey)}
    routes = dict(survey.routes)
    for name, change in changes.items():
        server, tool, definition = change["server"], change["tool"], change["after"] or {}
        routes.setdefault(name, Route(source="proxied", server=server, name_at_server=tool, definition=definition))
    views = []
    for name, route in routes.items():
        called_as = name if name in survey.routes else route.name_at_server or name
        standing = await standings.of(imagined_call(called_as, route, caller, {}))
        if name in changes and config.settings.permissions.on_tool_change == "hide":
            standing |= {"decision": "hide", "rule": "on_tool_change", "depends_on_arguments": False, "exceptions": []}
        facts = {"id": name, "source": route.source, "server": route.server}
        views.append(facts | standing | {"changed": name in changes, "change": changes.get(name)})
    return views


async def accept_changes(runtime: Runtime, survey: Survey, names: Sequence[str] | None) -> list[Json]:
    """Accept the named tools' changes, or with None every change. If a name is wrong, none is accepted."""
    pending = await _pending_changes(runtime, survey)
    changes = {change["id"]: change for change in pending}
    named = {}
    for name in names or ():
        public = found[0] if (found := survey.find(name)) else name
        if public not in changes:
            raise HooksError(
                f"No changed tool is named '{name}'.{suggest(name, changes)} "
                "Nothing was accepted; see `mcp-hooks tools list`."
            )
        named[public] = changes[public]
    chosen = pending if names is None else list(named.values())
    for change in chosen:
        await runtime.operations.tool_changes.accept(change["server"], change["tool"], change["digest"])
    return chosen


async def _pending_changes(runtime: Runtime, survey: Survey) -> list[Json]:
    """Each has as its `id` the tool's public name, or `<server>_<name>` if the survey does not have the tool."""
    public_names = {(route.server, route.name_at_server): name for name, route in survey.routes.items()}
    return [
        {"id": public_names.get((change["server"], change["tool"]), f"{change['server']}_{change['tool']}"), **change}
        for change in await runtime.operations.tool_changes.pending()
    ]
