"""Decides the logged calls again, by today's rules."""

from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from mcp_hooks._util import times
from mcp_hooks._util.json import Json
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.decision import DEFAULT_RULE, Decision, Limit
from mcp_hooks.config import Config
from mcp_hooks.config.models.rules import ACTIONS, Hook, Rule
from mcp_hooks.events.callers import LOCAL
from mcp_hooks.events.event import Event
from mcp_hooks.events.filters import glob
from mcp_hooks.events.models import OWN_FILES_RULE
from mcp_hooks.inspection.survey import Survey, caller_named
from mcp_hooks.inspection.unknowns import LoggedCall, call_events, logged_decision
from mcp_hooks.redaction.redactor import REDACTED, Hidden
from mcp_hooks.rules.conditions.values import Fields
from mcp_hooks.rules.rule_set import RuleSet
from mcp_hooks.store.engine.database import Database
from mcp_hooks.tools.toolbox import LocalRoute

_OTHER_CHECKS = (OWN_FILES_RULE, "http.tokens", "error", "on_tool_change", "plugin")
"""What an event's `rule` says, up to any colon, when something other than the config's rules decided."""


class _Past:
    """The lookups of a replay. They know the calls that would have run so far, and ask no outside hook."""

    def __init__(self) -> None:
        self.now = 0.0
        self.needed_a_look: str | None = None
        """The rule that would have looked at the files for the latest call."""
        self._tools: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._uses: dict[str, deque[float]] = defaultdict(deque)

    def note_run(self, call: Call, limits: Sequence[Limit]) -> None:
        self._tools[call.caller.name, call.conversation].update(call.names)
        for key in {limit.key for limit in limits}:
            self._uses[key].append(self.now)

    async def has_run(self, call: Call, tools: Sequence[str]) -> bool | None:
        """A caller's calls without a conversation are kept together, and may or may not belong to the same one."""
        earlier = self._tools.get((call.caller.name, call.conversation), ())
        if not any(glob(pattern)(name) for pattern in tools for name in earlier):
            return False
        return True if call.conversation else None

    async def seconds_until_free(self, limit: Limit) -> float:
        uses, (most, seconds) = self._uses[limit.key], limit.rate
        while uses and uses[0] + seconds <= self.now:
            uses.popleft()
        return uses[-most] + seconds - self.now if len(uses) >= most else 0

    async def ask(self, hook: Hook, call: Call) -> Decision | None:
        return None

    async def loss(self, rule: Rule, fields: Fields) -> str | None:
        self.needed_a_look = rule.name or "only_if_lost"
        return None


@dataclass
class _OpenCall:
    """A call that has been decided again, and whose outcome comes later in the log."""

    start: Event
    call: Call
    today: Decision
    gaps: list[str]
    was_granted: bool = False

    @property
    def surely_runs(self) -> bool:
        return self.today.action == "allow" and not self.gaps


class Replay:
    """One pass over the log. `totals` counts the calls that are the `same`, `changed` and `unjudged`."""

    def __init__(self, config: Config, database: Database, survey: Survey) -> None:
        self.totals: Counter[str] = Counter()
        self._config = config
        self._database = database
        self._survey = survey
        self._rules = RuleSet(config.settings.permissions, config.server_limits)
        self._past = _Past()
        self._open: dict[str, _OpenCall] = {}

    async def findings(self, since: float) -> AsyncIterator[Json]:
        """The calls since that time which would be decided otherwise, or cannot be judged."""
        needs_earlier_calls = any(rule.written.after or rule.written.limit for rule in self._rules.rules)
        async for event in call_events(self._database, 0 if needs_earlier_calls else since):
            self._past.now = max(self._past.now, event.time)
            if event.type == "tool_call":
                await self._begin(event)
            elif event.type == "approval_granted":
                self._note_grant(event)
            elif opened := self._open.pop(event.data.get("call_id", ""), None):
                finding = self._report(self._end(opened, event), opened, since)
                if finding:
                    yield finding
        for opened in self._open.values():
            if finding := self._report(_finding(opened, None, None, ["The log has no outcome of it."]), opened, since):
                yield finding

    def _report(self, finding: Json, opened: _OpenCall, since: float) -> Json | None:
        if opened.start.time < since:
            return None
        self.totals[finding["status"]] += 1
        return None if finding["status"] == "same" else finding

    async def _begin(self, event: Event) -> None:
        data = event.data
        if "call_id" not in data or (data["source"] == "unknown" and "server" not in data):
            return  # A call that is malformed or names no tool never reaches the rules.
        logged = self._read_call(event)
        self._past.needed_a_look = None
        today = await self._rules.decide(logged.call, self._past)
        opened = self._open[data["call_id"]] = _OpenCall(event, logged.call, today, await self._gaps(logged, today))
        if opened.surely_runs:
            self._past.note_run(opened.call, today.limits)

    def _note_grant(self, grant: Event) -> None:
        """Older grants name no call, so they go to the oldest open call of that tool in that process."""
        for opened in () if "call_id" in grant.data else self._open.values():
            same = all(opened.start.data.get(name) == grant.data.get(name) for name in ("tool", "session_id"))
            if same and opened.start.owner == grant.owner and not opened.was_granted:
                opened.was_granted = True
                return

    def _end(self, opened: _OpenCall, outcome: Event) -> Json:
        was, did_run = logged_decision(outcome, was_granted=opened.was_granted)
        was_rule, gaps = outcome.data.get("rule"), opened.gaps
        # Where a person would be asked, or today's decision is not known, the call counts as it really went.
        if did_run and not opened.surely_runs and (gaps or not opened.today.denies):
            self._past.note_run(opened.call, opened.today.limits)
        was_by_other_check = (was_rule or "").partition(":")[0] in _OTHER_CHECKS
        if was is None:
            gaps = ["It ended before a decision was logged."]
        elif was_by_other_check and ACTIONS.index(opened.today.action) < ACTIONS.index(was):
            gaps = [*gaps, f"It was stopped by '{was_rule}', which is not a rule and is not replayed."]
        return _finding(opened, was, was_rule, gaps)

    def _read_call(self, event: Event) -> LoggedCall:
        data, config = event.data, self._config
        route, caller = self._route_of(data), caller_named(config, event.owner or LOCAL)
        arguments = data["arguments"]
        if isinstance(route, LocalRoute):  # A private argument may be logged as a harmless-looking part of itself.
            shown = route.tool.shown(arguments)
            arguments = {name: REDACTED if isinstance(value, Hidden) else value for name, value in shown.items()}
        # A stdio process is one conversation, so its session stands in where no conversation was logged.
        conversation = data.get("conversation_id") or (data["session_id"] if "cwd" in data else "")
        call = Call(
            tool=data["tool"],
            arguments=arguments,
            shown_arguments=arguments,
            caller=caller,
            conversation=conversation,
            route=route,
            cwd=data.get("cwd"),
            paths=tuple(data.get("paths", ())),
        )
        knows_roles = caller.has_token or ("cwd" in data and bool(config.roles))
        if config.settings.http.is_reserved(caller.name):  # The roles were in the token, which is not logged.
            knows_roles = False
        return LoggedCall(call, bool(data.get("truncated")), knows_roles)

    def _route_of(self, data: Json) -> Route:
        server, listed = data.get("server"), self._survey.routes.get(data["tool"])
        if listed and (listed.server, listed.source) == (server, data["source"]):
            return listed
        # A server that is not in the config may have run under `wrap`, where tools keep their own names.
        entry = self._config.servers.get(server or "")
        prefix = entry.prefix_for(server or "") if entry else server
        original = data["tool"].removeprefix(f"{prefix}_") if entry else data["tool"]
        return Route(source=data["source"], server=server, name_at_server=original, kind=data.get("kind"))

    async def _gaps(self, logged: LoggedCall, today: Decision) -> list[str]:
        """What the log lacks, of all that could have led the rules to another action."""
        found = []
        if self._past.needed_a_look and today.action == "allow":
            found.append(f"The rule '{self._past.needed_a_look}' needs the files as they were then.")
        for rule in self._rules.rules_for(logged.call):
            written, is_decider = rule.written, rule.name == today.rule != DEFAULT_RULE
            agrees_either_way = written.action == today.action and not is_decider
            if written.enforce and not agrees_either_way and (gaps := logged.gaps_for(written)) is not None:
                has_run = await self._past.has_run(logged.call, written.after.tool) if written.after else True
                if has_run is None:
                    gaps.append("the conversation, which was not logged")
                if written.hook:
                    gaps.append("an outside hook, which a replay does not ask")
                if has_run is not False:
                    found += [f"The rule '{rule.name}' needs {gap}." for gap in gaps]
            if is_decider and (today.is_plain or today.denies):
                break
        return found


def _finding(opened: _OpenCall, was: str | None, was_rule: str | None, gaps: list[str]) -> Json:
    today = opened.today
    is_same = was == ("deny" if today.denies else today.action)
    return {
        "id": opened.start.data["call_id"],
        "event_id": opened.start.id,
        "timestamp": times.rfc3339(opened.start.time),
        "tool": opened.call.tool,
        "caller": opened.call.caller.name,
        "arguments": opened.start.data["arguments"],
        "status": "unjudged" if gaps else "same" if is_same else "changed",
        "was": was,
        "was_rule": was_rule,
        "action": None if gaps else today.action,
        "rule": None if gaps else today.rule,
        "why": " ".join(gaps) or None,
    }
