"""The commands `tools`, `rules` and `check`, on rules in the list form."""

import itertools
import json
import random
import sys
from dataclasses import replace

import pytest

from mcp_hooks import config
from mcp_hooks.calls.call import Route
from mcp_hooks.config.models.config_file import Permissions
from mcp_hooks.config.models.rules import read_rules
from mcp_hooks.events.callers import Caller
from mcp_hooks.events.models import ApprovalGranted, ToolCall, ToolError, ToolResult
from mcp_hooks.inspection.replay import Replay
from mcp_hooks.inspection.rule_faults import unknown_arguments, unreachable_rules
from mcp_hooks.inspection.survey import Survey, imagined_call
from mcp_hooks.rules.rule_set import RuleSet
from tests.support.project import ROOT

pytestmark = pytest.mark.anyio

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "password": {"type": "string"}}}
READ = {"name": "read", "description": "Reads.", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}
WRITE = {"name": "write", "description": "Writes.", "inputSchema": SCHEMA}
SERVERS = {"fs": {"command": sys.executable, "args": ["-S", str(ROOT / "tests/servers/listed.py"), "tools.json"]}}
PLUGIN = """
def register(context):
    @context.tool()
    def greet() -> str:
        return "hello"
"""


def offer(project, *tools, **permissions):
    (project.folder / "tools.json").write_text(json.dumps(tools))
    project.configure(servers=SERVERS, permissions=permissions)


def by_id(listing):
    return {each["id"]: each for each in listing}


def count(project, table):
    with project.sqlite() as database:
        return database.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0]


@pytest.mark.slow
async def test_tools_and_rules_can_be_tried_before_any_server_has_run_and_leave_no_trace(project):
    (project.folder / "plugins").mkdir()
    (project.folder / "plugins/hello.py").write_text(PLUGIN)
    rules = [
        {"name": "trial", "tool": "fs_write", "action": "deny", "enforce": False},
        {"tool": "fs_*", "limit": "1/day"},
        {"name": "typo", "tool": "fs_write", "match": {"arguments.pth": "/etc/*"}, "action": "deny"},
        {"name": "interns", "match": {"server": "git", "role": "intern"}, "action": "deny", "reason": "Ask first."},
        {"name": "reads", "match": {"annotations.readOnlyHint": True}, "action": "allow"},
        {"name": "own", "tool": "memory_*", "action": "hide"},
        {"name": "late", "tool": "memory_subscribe", "action": "allow"},
    ]
    offer(project, READ, WRITE, rules=rules, default="require_approval", protect_config=False)

    listed = await project.run("tools", "list", "--json")
    tools = by_id(json.loads(listed.stdout))
    decisions = {name: (tool["decision"], tool["rule"], tool["depends_on_arguments"]) for name, tool in tools.items()}
    assert decisions["fs_read"] == ("allow", "reads", False)
    assert decisions["fs_write"] == ("require_approval", "default", True)
    assert decisions["memory_subscribe"] == ("hide", "own", False)
    assert [tool["decision"] for tool in tools.values() if tool["source"] == "plugin"] == ["require_approval"]
    assert "'late' is unreachable: the earlier rule 'own'" in listed.stderr
    assert "'typo' looks at the argument 'pth', which fs_write does not have" in listed.stderr

    tried = await project.json("rules", "test", "fs_write", '{"pth": "/etc/hosts"}')
    assert (tried["action"], tried["rule"], tried["would_have"]) == ("deny", "typo", "deny")
    assert (await project.json("rules", "test", "fs_read"))["action"] == "allow"
    wrapped = await project.run("rules", "test", "git_push", "--role", "intern")
    assert wrapped.stdout.split() == ["action", "deny", "rule", "interns", "reason", "Ask", "first."]
    assert (count(project, "events"), count(project, "limit_uses")) == (0, 0)


async def test_arguments_that_are_no_json_object_are_refused_in_a_sentence(project):
    done = await project.run("rules", "test", "fs_read", "[1")
    assert done.returncode == 2 and "one JSON object" in done.stderr


@pytest.mark.slow
async def test_the_commands_work_beside_a_server_and_from_its_remembered_listing(project):
    offer(project, READ, WRITE)
    async with project.start("serve") as server:
        await server.initialize()
        for tool in ("fs_read", "fs_write", "no_such_tool"):
            await server.call(tool, path="a")
        rules = [
            {"name": "typo", "tool": "fs_*", "match": {"arguments.file": "*"}, "action": "deny"},
            {"name": "reads", "match": {"annotations.readOnlyHint": True}, "action": "allow"},
            {"name": "tainted", "after": {"tool": "fs_read"}, "action": "deny"},
        ]
        offer(project, rules=rules)
        (project.folder / "tools.json").unlink()
        replayed = await project.run("rules", "replay", "--since", "1h", "--json")
    [found] = json.loads(replayed.stdout)
    assert (found["tool"], found["was"], found["action"], found["rule"]) == ("fs_write", "allow", "deny", "tainted")
    assert "'fs' could not be reached, so its tools are as it last listed them" in replayed.stderr
    assert "Replayed 2 calls: 1 would be decided otherwise, 1 the same, and 0" in replayed.stderr

    checked = await project.run("check")
    assert checked.returncode == 0 and "deny: every tool after fs_read" in checked.stdout
    assert "'file', which none of its 2 tools has" in checked.stderr


@pytest.mark.slow
async def test_a_changed_tool_is_shown_as_safe_text_and_hidden_until_it_is_accepted(project):
    offer(project, READ, on_tool_change="hide")
    assert not by_id(await project.json("tools", "list"))["fs_read"]["changed"]
    offer(project, READ | {"description": "Reads.\x1b[2J\u202e\nAccepted"}, WRITE, on_tool_change="hide")
    shown = (await project.run("tools", "list")).stdout
    assert r'+ "description": "Reads.\u001b[2J\u202e\nAccepted"' in shown and '- "description": "Reads."' in shown
    assert "fs_write is new" in shown
    assert (await project.json("rules", "test", "fs_read"))["rule"] == "on_tool_change"

    refused = await project.run("tools", "accept", "fs_write", "fs_raed")
    assert refused.returncode == 1 and "Nothing was accepted" in refused.stderr
    assert list(by_id(await project.json("tools", "accept", "fs_read"))) == ["fs_read"]
    tools = by_id(await project.json("tools", "list"))
    assert (tools["fs_read"]["decision"], tools["fs_write"]["decision"]) == ("allow", "hide")
    assert list(by_id(await project.json("tools", "accept", "--all"))) == ["fs_write"]


async def test_check_fails_for_an_unreachable_rule_and_makes_no_database(project):
    rules = [{"tool": "fs_*", "action": "allow"}, {"tool": "fs_write", "match": {"arguments.a": 1}, "action": "deny"}]
    offer(project, WRITE, rules=rules)
    done = await project.run("check")
    assert done.returncode == 1 and "'rules[1]' is unreachable" in done.stderr
    assert not project.database.exists()


async def test_no_call_reaches_a_rule_that_is_reported_as_unreachable():
    chance = random.Random(12)
    conditions = [("arguments.a", "x"), ("arguments.a", {"not": "x"}), ("arguments.a", 1), ("arguments.a", True)]
    conditions += [("role", "r"), ("server", "fs"), ("annotations.readOnlyHint", True)]
    calls = [
        imagined_call(
            tool, Route(source="proxied", server=tool[:2], definition=listed), Caller("c", roles=roles), given
        )
        for tool, listed, roles, given in itertools.product(
            ["fs_a", "fs_b", "db_a"],
            [{}, READ, {"annotations": {"readOnlyHint": "yes"}}],
            [(), ("r", "s")],
            [{}, *({"a": value} for value in ("x", "y", ["x", "y"], 1, True, {}))],
        )
    ]

    def any_rule():
        return {
            "tool": chance.choice([None, "fs_*", "fs_a", "*_a", "f?_*", ["fs_a", "db_*"]]),
            "match": dict(chance.sample(conditions, chance.choice([0, 1, 1, 2]))),
            "action": chance.choice(["allow", "deny", "require_approval"]),
            "enforce": chance.random() < 0.9,
        }

    reported = 0
    for _ in range(400):
        earlier, later = any_rule(), any_rule()
        later["match"] |= earlier["match"] if chance.random() < 0.7 else {}
        if list(unreachable_rules(read_rules([earlier, later]))):
            reported += 1
            both, alone = RuleSet(Permissions(rules=[earlier, later])), RuleSet(Permissions(rules=[earlier]))
            for call in calls:
                assert await both.decide(call, None) == await alone.decide(call, None), (earlier, later, call.arguments)
    assert reported > 50


@pytest.mark.parametrize(
    ("field", "schema", "is_reported"),
    [
        ("PATH", SCHEMA, False),
        ("file", SCHEMA, True),
        ("file", {"type": "object"}, False),
        ("file", SCHEMA | {"additionalProperties": {}}, False),
        ("file", SCHEMA | {"anyOf": [{}]}, False),
        ("edits.path", {"properties": {"edits": {"type": "array", "items": SCHEMA}}}, False),
        ("edits.file", {"properties": {"edits": {"type": "array", "items": SCHEMA}}}, True),
    ],
)
def test_an_argument_is_reported_only_if_the_schema_lists_others(project, field, schema, is_reported):
    offer(project, rules=[{"tool": "fs_*", "match": {f"arguments.{field}": "*"}, "action": "deny"}])
    survey = Survey({"fs_a": Route(source="proxied", server="fs", definition={"inputSchema": schema})})
    assert bool(list(unknown_arguments(config.load(project.path), survey))) == is_reported
    assert not list(unknown_arguments(config.load(project.path), replace(survey, unlisted=["fs"])))


async def log_call(hooks, name, tool, arguments=None, *, caller="local", talk="one", error=None, granted=False, **more):
    """With `talk=None` and no decision, the events are those of the released version."""
    common, who = {"tool": tool, "server": "fs", "call_id": name, "conversation_id": talk}, Caller(caller)
    hooks.record(ToolCall(source="proxied", arguments=arguments or {}, **common), who)
    if granted:
        hooks.record(ApprovalGranted(tool=tool, approval_id="a", tokenPrefix="a..."), who)
    ending = {"duration_ms": 1, "decision": "allowed" if talk else None} | common | more
    failed = error and ToolError(arguments={}, error=error, **ending)
    await hooks.record(failed or ToolResult(is_error=False, **ending), who)


async def replayed(hooks, since=0):
    replay = Replay(hooks.config.current, hooks.database, Survey({}))
    return {each["id"]: each["why"] or (each["was"], each["action"]) async for each in replay.findings(since)}


async def test_a_replay_works_out_limits_and_history_for_each_caller_across_pages(project):
    rules = [
        {"tool": "search", "limit": "120/hour"},
        {"tool": "fs_fetch", "match": {"arguments.url": "bad"}, "action": "deny"},
        {"tool": "send", "after": {"tool": "fetch"}, "action": "require_approval"},
    ]
    project.configure(permissions={"rules": rules})
    async with project.hooks(deliver=False) as hooks:
        for n in range(121):
            await log_call(hooks, f"search {n}", "search")
        await log_call(hooks, "another caller", "search", caller="ci")
        await log_call(hooks, "bad fetch", "fetch", {"url": "bad"})
        await log_call(hooks, "clean", "send")
        await log_call(hooks, "fetch", "fetch")
        await log_call(hooks, "elsewhere", "send", talk="two")
        since = (await hooks.history.events(limit=1))[0][0]["id"]
        await log_call(hooks, "tainted", "send")
        tainted = {"tainted": ("allow", "require_approval")}
        assert await replayed(hooks) == {"search 120": ("allow", "deny"), "bad fetch": ("allow", "deny")} | tainted
        with project.sqlite() as database:
            [[moment]] = database.execute("SELECT time FROM events WHERE id = ?", [since])
        assert await replayed(hooks, moment) == tainted


async def test_a_replay_says_why_it_cannot_judge_a_call_and_judges_the_rest(project):
    rules = [
        {"tool": "login", "match": {"arguments.password": "root"}, "action": "deny"},
        {"tool": "nested", "match": {"arguments.password.user": "root"}, "action": "deny"},
        {"tool": "read", "match": {"arguments.path": "/etc/*"}, "action": "deny"},
        {"tool": "any", "match": {"arguments.*": "/etc/*"}, "action": "deny"},
        {"tool": "query", "hook": {"url": "http://127.0.0.1:9/"}},
        {"tool": "push", "match": {"role": "intern"}, "action": "deny"},
        {"tool": "look", "match": {"annotations.readOnlyHint": True}, "action": "deny"},
        {"tool": "send", "after": {"tool": "fetch"}, "action": "deny"},
    ]
    project.configure(permissions={"rules": rules}, http={"tokens": {"ci": {"token": "t" * 32, "roles": ["intern"]}}})
    async with project.hooks(deliver=False) as hooks:
        secret = {"path": "/etc/hosts", "password": "hunter2-hunter2"}
        for tool in ("login", "read", "any", "query", "push", "look"):
            await log_call(hooks, tool, tool, secret)
        await log_call(hooks, "nested", "nested", {"password": {"user": "root"}})
        await log_call(hooks, "cut", "read", {"path": "a" * 400_000})
        await log_call(hooks, "token", "push", caller="ci")
        await log_call(hooks, "plugin", "other", error="No.", decision="denied", rule="plugin:guard")
        denial = "old is denied by the operator's permissions. It did not run, and will not if repeated."
        await log_call(hooks, "old denial", "old", talk=None, error=denial)
        await log_call(hooks, "old refusal", "old", talk=None, error="old did not run: a person denied request 1a.")
        await log_call(hooks, "old grant", "old", talk=None, granted=True)
        await log_call(hooks, "old failure", "fetch", talk=None, error="The disk is full.")
        await log_call(hooks, "old send", "send", talk=None)
        found = await replayed(hooks)
    reasons = {"login": "redacted", "nested": "redacted", "cut": "cut", "query": "outside hook", "push": "roles"}
    reasons |= {"look": "annotations", "plugin": "plugin:guard", "old send": "conversation"}
    for name, reason in reasons.items():
        assert reason in found.pop(name)
    assert found == {
        **dict.fromkeys(["read", "any", "token"], ("allow", "deny")),
        **dict.fromkeys(["old refusal", "old grant"], ("require_approval", "allow")),
        "old denial": ("deny", "allow"),
    }
