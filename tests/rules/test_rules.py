"""What the list form of the rules means, asked of the gate itself."""

import asyncio
import json

import pytest

from mcp_hooks._util import times
from mcp_hooks._util.errors import ConfigError
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.config import load
from mcp_hooks.events.callers import Caller

pytestmark = pytest.mark.anyio


def call_of(tool="fs_write", arguments=None, *, caller="ann", roles=(), annotations=None, conversation="c"):
    server, _, name = tool.partition("_")
    route = Route(source="proxied", server=server, name_at_server=name, definition={"annotations": annotations})
    who = Caller(caller, roles=tuple(roles))
    arguments = arguments or {}
    return Call(
        tool=tool, arguments=arguments, shown_arguments=arguments, caller=who, conversation=conversation, route=route
    )


async def decide(project, rules, *calls, default="allow"):
    project.configure(permissions={"default": default, "rules": rules})
    async with project.hooks(deliver=False) as hooks:
        return [await hooks.gate.decide(call) for call in calls]


@pytest.mark.parametrize(
    ("match", "arguments", "allows", "denies"),
    [
        ({"arguments.to": "*@ours.test"}, {"to": "a@ours.test"}, True, True),
        ({"arguments.to": "*@ours.test"}, {"to": ["a@ours.test", "b@theirs.test"]}, False, True),
        ({"arguments.to": "*@ours.test"}, {"to": "a@ours.test", "TO": "b@theirs.test"}, False, True),
        ({"arguments.to": "*@ours.test"}, {"to": "b@theirs.test"}, False, False),
        ({"arguments.to": "*@ours.test"}, {"to": {"address": "a@ours.test"}}, False, True),
        ({"arguments.to": "*"}, {}, False, False),
        ({"arguments.to": "*"}, {"to": []}, False, False),
        ({"arguments.to": {"not": "x"}}, {}, False, True),
        ({"arguments.to": {"not": ["x", "y"]}}, {"to": "y"}, False, False),
        ({"arguments.n": {"below": 10}}, {"n": 9.5}, True, True),
        ({"arguments.n": {"above": 10}}, {"n": 10}, False, False),
        ({"arguments.n": {"below": 10}}, {"n": "5"}, False, True),
        ({"arguments.n": {"not": {"below": 10}}}, {"n": "5"}, False, True),
        ({"arguments.force": True}, {"force": "yes"}, False, True),
        ({"arguments.force": True}, {"force": False}, False, False),
        ({"arguments.a.b": "x"}, {"a": [{"B": "x"}, {"b": "x"}]}, True, True),
        ({"arguments.a.b": "x"}, {"a": '{"b": "x"}'}, False, True),
        ({"arguments.*": {"regex": "(?i)drop table"}}, {"a": [{"q": "DROP TABLE t"}], "b": "x"}, False, True),
        ({"arguments.rows": "evil"}, {"rows": ["fine"] * 20_000}, False, True),
        (
            {"arguments.*": {"not": {"host": "ours.test"}}},
            {"url": "https://ours.test/", "why": "to read it"},
            False,
            False,
        ),
        ({"arguments.*": {"not": {"host": "ours.test"}}}, {"url": "https://a.test/", "why": "to read it"}, True, True),
        ({"arguments.run": {"command": "git push *"}}, {"run": ["git", "push", "origin"]}, False, True),
        ({"arguments.run": {"command": "git *"}}, {"run": ["git status", "git log"]}, True, True),
        ({"server": "fs", "arguments.a": "x"}, {"a": "y"}, False, False),
    ],
)
async def test_doubt_and_several_values_never_open_the_gate(project, match, arguments, allows, denies):
    call = call_of(arguments=arguments)
    [allowed] = await decide(project, [{"match": match, "action": "allow"}], call, default="deny")
    [denied] = await decide(project, [{"match": match, "action": "deny"}], call)
    assert (allowed.action == "allow", denied.action == "deny") == (allows, denies)


async def test_a_rule_that_fits_only_partly_does_not_end_the_search(project):
    rules = [
        {"name": "ask", "match": {"arguments.x": "push"}, "action": "require_approval"},
        {"name": "never", "match": {"arguments.x": "wipe"}, "action": "deny"},
        {"action": "allow"},
    ]
    values = ["push", ["push", "wipe"], ["push", "list"], "list"]
    decisions = await decide(project, rules, *(call_of(arguments={"x": each}) for each in values), default="deny")
    assert [(each.action, each.rule) for each in decisions] == [
        ("require_approval", "ask"),
        ("deny", "never"),
        ("require_approval", "ask"),
        ("allow", "rules[2]"),
    ]
    assert (decisions[0].is_plain, decisions[2].is_plain) == (True, False)


async def test_a_caller_has_a_role_whatever_other_roles_it_has(project):
    rules = [
        {"match": {"role": {"not": "staff"}}, "action": "deny"},
        {"match": {"role": "lead"}, "action": "allow"},
    ]
    calls = [call_of(roles=roles) for roles in ([], ["lead"], ["staff"], ["staff", "lead"])]
    decisions = await decide(project, rules, *calls, default="require_approval")
    assert [each.action for each in decisions] == ["deny", "deny", "require_approval", "allow"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"name": "mine", "action": "denny"}, r"rules\[1\] \('mine'\).*Did you mean 'deny'"),
        ({"tools": "x", "action": "deny"}, r"rules\[1\]: unknown key 'tools'"),
        ({"tool": "x"}, "exactly one of action, limit and hook"),
        ({"action": "deny", "limit": "1/day"}, "exactly one of"),
        ({"tool": [], "action": "deny"}, "tool"),
        ({"limit": "30/min"}, "30/minute"),
        ({"match": {"path": "x"}, "action": "deny"}, "arguments.NAME"),
        ({"match": {"arguments.a": {"pth": "/x"}}, "action": "deny"}, "Did you mean 'path'"),
        ({"match": {"arguments.a": {"path": ".env"}}, "action": "deny"}, "has no base"),
        ({"match": {"arguments.a": {"regex": "("}}, "action": "deny"}, "not a regular expression"),
        ({"match": {"arguments.a": {"above": "5"}}, "action": "deny"}, "needs a number"),
        ({"match": {"arguments.a": {"host": "https://a.test/"}}, "action": "deny"}, "without a scheme"),
        ({"match": {"arguments.a": "x"}, "action": "hide"}, "hide cannot depend"),
        ({"after": {"tools": "x"}, "action": "deny"}, "unknown key 'tools'"),
        ({"name": "first", "action": "deny"}, "same name"),
        ("deny", r"rules\[1\]"),
    ],
)
def test_a_mistake_in_a_rule_stops_the_start_and_names_the_rule(project, rule, message):
    project.path.write_text(json.dumps({"permissions": {"rules": [{"name": "first", "action": "allow"}, rule]}}))
    with pytest.raises(ConfigError, match=message):
        load(project.path)


async def test_a_limit_counts_only_calls_that_run_and_frees_up_as_its_window_slides(project, monkeypatch):
    start = times.now()
    rules = [{"tool": "web_*", "limit": "2/minute"}, {"match": {"arguments.bad": True}, "action": "deny"}]
    project.configure(permissions={"rules": rules})
    async with project.hooks(deliver=False) as hooks:

        async def at(seconds, **more):
            monkeypatch.setattr(times, "now", lambda: start + seconds)
            refusal = (await hooks.lifecycle.begin(call_of("web_search", **more))).refusal
            return refusal and refusal.message

        assert "will not if repeated" in await at(0, arguments={"bad": True})
        assert [await at(0), await at(20), await at(30, caller="bob")] == [None] * 3
        assert "At most 2 such calls may run each minute. It did not run. Try again in 30 s." in await at(30)
        assert await at(61) is None
        assert "Try again in 18 s" in await at(62)


async def test_what_needs_the_database_is_not_let_through_while_it_is_locked(project):
    project.configure(permissions={"rules": [{"limit": "9/day"}]})
    async with project.hooks(deliver=False) as hooks:
        decision = await hooks.gate.decide(call_of())
        with project.sqlite() as other:
            other.execute("BEGIN IMMEDIATE")
            decision = await hooks.gate.let_through(call_of(), decision)
    assert (decision.action, decision.retry_after) == ("deny", 0)


async def test_processes_share_a_sessionless_conversation_until_half_an_hour_of_silence(
    project_on_each_engine, monkeypatch
):
    project, start, ann = project_on_each_engine, times.now(), Caller("ann")
    async with project.hooks(deliver=False) as one, project.hooks(deliver=False) as two:

        async def at(minutes, hooks, caller=ann, client="app"):
            monkeypatch.setattr(times, "now", lambda: start + minutes * 60)
            return await hooks.conversations.without_session(caller, client)

        [first] = set(await asyncio.gather(at(0, one), at(0, two)))
        assert first not in [await at(0, one, Caller("bob")), await at(0, one, client="other")]
        assert [await at(29, two), await at(58, one)] == [first, first]
        assert await at(89, one) != first
