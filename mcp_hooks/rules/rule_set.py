"""Goes through the rules in their order, and finds the decision."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from mcp_hooks._util.rates import parse_rate
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Action, Decision, Limit, over_limit
from mcp_hooks.config.models.config_file import Permissions
from mcp_hooks.config.models.rules import ACTIONS, LISTING_FIELDS, Hook, Rule, rule_name
from mcp_hooks.events.filters import glob, is_glob
from mcp_hooks.rules import packs
from mcp_hooks.rules.conditions.values import Fields
from mcp_hooks.rules.matching import Fit, Match
from mcp_hooks.rules.shortlist import Shortlist

_FIXED_FIELDS = ("server", "source", "kind", "caller", "role")
_MOST_REMEMBERED = 4096


class Lookups(Protocol):
    """What a rule may need to know beyond the call itself."""

    async def has_run(self, call: Call, tools: Sequence[str]) -> bool | None:
        """Whether one of these tools has run earlier in the call's conversation. None if that cannot be told."""

    async def seconds_until_free(self, limit: Limit) -> float:
        """0 if one more call may run now."""

    async def ask(self, hook: Hook, call: Call) -> Decision | None:
        """The outside service's decision, or None if it has no objection."""

    async def loss(self, rule: Rule, fields: Fields) -> str | None:
        """For a rule with `only_if_lost`, a sentence on what the call would lose, or None if it would lose nothing."""


class CompiledRule:
    """One rule of the list, ready to be applied."""

    def __init__(self, place: int, rule: Rule) -> None:
        self.written = rule
        self.name = rule_name(place, rule.name)
        self.match = Match(rule.match, is_for_allow=rule.action == "allow")
        of_listing = {field: each for field, each in rule.match.items() if field.partition(".")[0] in LISTING_FIELDS}
        self.listing_match = Match(of_listing, is_for_allow=rule.action == "allow")
        """The part of `match` that can be judged without a call's arguments."""
        fixed = {field: each for field, each in of_listing.items() if field in _FIXED_FIELDS}
        self.fixed_match = Match(fixed, is_for_allow=rule.action == "allow")
        """The part of `match` whose answer never changes for one tool and caller."""
        self._tools = [glob(pattern) for pattern in rule.tool or ["*"]]
        self._identity = rule.name or rule.model_dump_json(include={"tool", "match", "after"})

    def names(self, *names: str) -> bool:
        return any(matches(name) for matches in self._tools for name in names)

    def limit_for(self, caller: str) -> Limit:
        rate = parse_rate(self.written.limit or "")
        key = hashlib.sha256(repr((self._identity, rate.seconds, caller)).encode()).hexdigest()[:32]
        return Limit(key, rate, self.name, self.written.reason, self.written.enforce)


class RuleSet:
    """The rules of one config. The first that decides wins. The packs come after them, and `default` comes last."""

    def __init__(self, permissions: Permissions, server_limits: Sequence[Rule] = ()) -> None:
        self._default = Decision(permissions.default)
        listed = permissions.rules if isinstance(permissions.rules, list) else _as_list(permissions.rules)
        self.rules = [
            CompiledRule(place, rule) for rules in (server_limits, listed) for place, rule in enumerate(rules)
        ]
        self._pack_rules = [CompiledRule(0, each.rule) for name in permissions.packs for each in packs.load(name).rules]
        self.looks_for_losses = any(rule.written.only_if_lost for rule in (*self.rules, *self._pack_rules))
        self._after_tools = [glob(pattern) for rule in listed if rule.after for pattern in rule.after.tool]
        restricting = [rule.after for rule in listed if rule.after and rule.enforce and rule.action != "allow"]
        self._restricting_tools = [glob(pattern) for after in restricting for pattern in after.tool]
        self._candidates: dict[object, tuple[list[CompiledRule], Shortlist]] = {}

    def rules_for(self, call: Call) -> list[CompiledRule]:
        """The rules that name the call's tool."""
        return [
            rule
            for rule in self.rules
            if rule.names(*(call.certain_names if rule.written.action == "allow" else call.names))
        ]

    def _shortlisted(self, call: Call) -> tuple[list[CompiledRule], Shortlist]:
        """The rules that can apply to this caller's calls of this tool, whatever their arguments."""
        route, caller = call.route, call.caller
        key = call.names, route.server, route.source, route.kind, caller.name, caller.roles
        if (known := self._candidates.get(key)) is not None:
            return known
        fields = Fields(call)
        rules = [rule for rule in self.rules_for(call) if rule.fixed_match.fit(fields)]
        found = rules, Shortlist([rule.written.match for rule in rules])
        # An unknown tool's name is free text of any length, which is not worth keeping.
        if route.source != "unknown" and len(self._candidates) < _MOST_REMEMBERED:
            self._candidates[key] = found
        return found

    async def decide(self, call: Call, lookups: Lookups) -> Decision:
        if not (self.rules or self._pack_rules):
            return self._unless_left_to_proxy(call, self._default, None)
        search, fields = _Search(), Fields(call)
        rules, shortlist = self._shortlisted(call)
        for place in shortlist.places(fields):
            rule = rules[place]
            fit, decision = await _apply(rule, fields, lookups, search)
            if decision and not rule.written.enforce:
                search.note_trial(decision)
            elif decision and search.take(self._unless_left_to_proxy(call, decision, rule), fit):
                return search.result()
        for rule in self._pack_rules if fields.effects.may_have_any else ():
            if decision := (await _apply(rule, fields, lookups, search))[1]:
                # A pack's question leaves room for a stricter `default`, and no grant covers the next accident.
                search.take(decision, Fit.PARTLY)
                break
        search.take(self._unless_left_to_proxy(call, self._default, None), Fit.FULLY)
        return search.result()

    def hides(self, call: Call) -> bool:
        """Whether the call's tool is left out of its caller's listing. The call's arguments are not looked at."""
        fields = Fields(call)
        for rule in self._shortlisted(call)[0]:
            written = rule.written
            if not written.enforce or written.limit:
                continue
            if written.depends_on_the_call or written.hook:
                if written.action != "deny" and rule.listing_match.fit(fields):
                    return False  # Some calls of the tool may run before a later rule can hide it.
                continue
            fit = rule.match.fit(fields)
            if fit is Fit.FULLY or (fit and written.action == "hide"):
                return written.action == "hide"
        return False

    def remembers(self, call: Call) -> bool:
        """Whether some rule's `after` names this call's tool."""
        return any(matches(name) for matches in self._after_tools for name in call.names)

    def restricts_after(self, call: Call) -> bool:
        """Whether some rule may stop later calls because this one ran."""
        return any(matches(name) for matches in self._restricting_tools for name in call.names)

    def _unless_left_to_proxy(self, call: Call, decision: Decision, rule: CompiledRule | None) -> Decision:
        """An agent's hook cannot see a tool's annotations, nor that the proxy will run it.

        Where rules depend on those, the hook leaves both them and the fallback that follows them to the proxy.
        """
        if not call.route.may_reach_proxy or decision.action == "allow":
            return decision
        if rule and (not rule.written.action or rule.written.after or not rule.names(*call.names[1:])):
            return decision
        if rule and not all(field.startswith("annotations.") for field in rule.written.match):
            return decision
        for earlier in self.rules_for(call):
            if _needs_proxy(earlier.written) and (earlier is rule or earlier.written.action == "allow"):
                return Decision("allow", earlier.name)
            if earlier is rule:
                break
        return decision


class _Search:
    """What has been found so far for one call."""

    def __init__(self) -> None:
        self.limits: list[Limit] = []
        self._strictest: Decision | None = None
        self._trial: Decision | None = None

    def take(self, decision: Decision, fit: Fit) -> bool:
        """Returns whether the search is over. A rule that fits only partly leaves room for a stricter one."""
        if fit is not Fit.FULLY:
            if decision.action == "allow":
                return False
            decision = replace(decision, is_plain=False)
        self._strictest = self._strictest.or_stricter(decision) if self._strictest else decision
        return fit is Fit.FULLY or decision.denies

    def note_trial(self, decision: Decision) -> None:
        """The first rule with `enforce: false` that applies is the one that would have decided."""
        self._trial = self._trial or decision

    def result(self) -> Decision:
        assert self._strictest
        if not (self._trial or self.limits):
            return self._strictest
        would_have, rule = (self._trial.action, self._trial.rule) if self._trial else (None, None)
        return replace(self._strictest, would_have=would_have, would_have_rule=rule, limits=tuple(self.limits))


def _as_list(actions: Mapping[str, Action]) -> list[Rule]:
    """The object form of `permissions.rules`: an exact name beats a glob, and among equals the strictest wins."""
    names = sorted(actions, key=lambda name: (is_glob(name), -ACTIONS.index(actions[name])))
    return [Rule.model_construct(name=name, tool=[name], action=actions[name]) for name in names]


def _needs_proxy(rule: Rule) -> bool:
    has_annotations = any(field.startswith("annotations.") for field in rule.match)
    return rule.enforce and (has_annotations or rule.match.get("source") == "proxied")


async def _apply(rule: CompiledRule, fields: Fields, lookups: Lookups, search: _Search) -> tuple[Fit, Decision | None]:
    fit, remarks = rule.match.fit(fields), list[str]()
    if fit and rule.written.after:
        fit = min(fit, await _fit_of_history(rule, fields.call, lookups))
    if fit and rule.written.only_if_lost:
        loss = await lookups.loss(rule.written, fields)
        fit, remarks = (Fit.PARTLY, [loss]) if loss else (Fit.NO, [])
    if fit is Fit.PARTLY and fields.passed_limit:
        remarks.append(f"It could not be judged whole, because it is past the limit of {fields.passed_limit}.")
    decision = await _decision_of(rule, fields.call, lookups, search) if fit else None
    if decision and remarks:
        decision = replace(decision, reason=" ".join([*remarks, decision.reason or ""]).strip())
    return fit, decision


async def _fit_of_history(rule: CompiledRule, call: Call, lookups: Lookups) -> Fit:
    assert rule.written.after
    has_run = await lookups.has_run(call, rule.written.after.tool)
    if has_run is None:
        return Fit.NO if rule.written.action == "allow" else Fit.PARTLY
    return Fit.FULLY if has_run else Fit.NO


async def _decision_of(rule: CompiledRule, call: Call, lookups: Lookups, search: _Search) -> Decision | None:
    """None if the rule applies, but leaves the decision to the next."""
    written = rule.written
    if written.action:
        return Decision(written.action, rule.name, written.reason)
    if written.hook:
        answer = await lookups.ask(written.hook, call)
        return answer and replace(answer, rule=rule.name, reason=answer.reason or written.reason)
    if call.is_continuation:  # Its first round was counted.
        return None
    limit = rule.limit_for(call.caller.name)
    if call.handoff and limit.key in call.handoff.counted_limits:
        return None
    if seconds := await lookups.seconds_until_free(limit):
        return over_limit(limit, seconds)
    search.limits.append(limit)
    return None
