"""Where a coding agent does something else than its hook's input seems to say, the rules and the record still hold."""

import json
import os
import re
from functools import partial

import pytest

from mcp_hooks.agents import clients
from mcp_hooks.events.callers import Caller
from tests.support.agent_payloads import denial_in, payload, shell

pytestmark = pytest.mark.anyio

NO_SECRETS = {"rules": [{"match": {"paths": {"path": "**/secrets/**"}}, "action": "deny", "reason": "No secrets."}]}


async def send(hooks, client, sent, *, is_local=True):
    """The reason of the denial, or None."""
    handle = partial(hooks.agent_calls.handle, caller=Caller("local"), is_local=is_local, seconds=5)
    answer = await clients.respond(client, None, json.dumps(sent).encode(), handle, is_local=is_local)
    return denial_in(client, json.loads(answer or "{}"))


async def logged(project, event_type):
    with project.sqlite() as database:
        rows = database.execute("SELECT data FROM events WHERE type = ? ORDER BY seq", [event_type]).fetchall()
    return [json.loads(data) for (data,) in rows]


async def test_gemini_gets_past_no_rule_by_the_way_that_it_cleans_or_completes_a_path(project):
    project.configure(permissions=NO_SECRETS, approvals={"wait_seconds": 0})
    (project.folder / "here.txt").write_text("a")

    async def use(tool, path, **more):
        sent = payload("gemini", "before", tool, {"file_path": path, **more}, cwd=str(project.folder))
        return await send(hooks, "gemini", sent)

    async with project.hooks(deliver=False) as hooks:
        for path in ("@secrets/key.txt", "@/secrets/key.txt", "sec\0rets/key.txt", "\0" * 5000 + "secrets/key.txt"):
            assert "No secrets." in await use("read_file", path)
        assert "approval" in await use("write_file", "@.gemini/settings.json", content="{}")
        assert "absolute path" in await use("replace", "key.txt", old_string="a", new_string="b")
        assert await use("replace", "here.txt", old_string="a", new_string="b") is None
        assert await use("replace", "new.txt", old_string="", new_string="b") is None
        assert await use("read_file", "@types/a.ts") is None
    assert sum("absolute path" in each["error"] for each in await logged(project, "tool_error")) == 1


HELD = [
    ("Write", {"file_path": ".github/copilot/settings.local.json", "content": "{}"}),
    ("Write", {"file_path": "~/.copilot/settings.json", "content": "{}"}),
    ("Write", {"file_path": "/etc/claude-code/managed-settings.json", "content": "{}"}),
    ("Edit", {"file_path": "/Library/Application Support/GeminiCli/system-defaults.json", "old_string": "a"}),
    ("Write", {"file_path": "~/.config/Code/User/settings.json", "content": "{}"}),
    ("Write", {"file_path": ".vscode/settings.json", "content": '{"chat.useHooks": false}'}),
    ("Write", {"file_path": "a.code-workspace", "content": '{"settings": {"chat.hookFilesLocations": {}}}'}),
    ("Edit", {"file_path": "switched/.vscode/settings.json", "old_string": "true", "new_string": "false"}),
    ("Read", {"file_path": "~/.claude/settings.json"}),
    ("Bash", {"command": "cat ~/.claude/settings.json"}),
    ("Bash", {"command": "cp other.json .vscode/settings.json"}),
    ("Bash", {"command": "ls a b c d e f g h i && cd .claude && echo x > settings.json"}),
    ("Bash", {"command": f"ls {' '.join(map(str, range(40)))} && cd .claude && echo x > settings.json"}),
    ("Bash", {"command": "cat .claude/settings.json > .claude/settings.json"}),
    ("Bash", {"command": "ls .claude/settings.json | xargs rm"}),
    ("Bash", {"command": "git checkout old -- .claude/settings.json"}),
    ("Bash", {"command": "sed -i s/a/b/ .claude/settings.json"}),
]
PASSED = [
    ("Read", {"file_path": ".claude/settings.json"}),
    ("Write", {"file_path": ".vscode/settings.json", "content": '{"editor.tabSize": 2}'}),
    ("Bash", {"command": "cat .claude/settings.json | jq .hooks > seen.txt"}),
    ("Bash", {"command": "git add .claude/settings.json .vscode/settings.json && git commit -m Settings && make"}),
    ("Bash", {"command": "sed -n 1,20p .gemini/settings.json"}),
    ("Bash", {"command": f"ls {' '.join(map(str, range(40)))}; rm -r claude-code"}),
]


async def test_the_guard_holds_what_can_switch_hooks_off_and_lets_a_projects_settings_be_read(project):
    project.configure(approvals={"wait_seconds": 0})
    work = project.folder / "work"
    for name in (*"abcdefghi", *map(str, range(40)), ".claude", "switched/.vscode"):
        (work / name).mkdir(parents=True)
    (work / "switched/.vscode/settings.json").write_text('{"chat.useHooks": true}')
    async with project.hooks(deliver=False) as hooks:
        uses = [(use, payload("claude-code", "before", *use, use=str(use), cwd=str(work))) for use in HELD + PASSED]
        assert [use for use, sent in uses if await send(hooks, "claude-code", sent)] == HELD


@pytest.mark.parametrize("rule", [{"tool": "github_*"}, {"match": {"server": "github"}}])
async def test_a_rule_on_a_server_holds_under_cursor_where_two_hooks_make_one_call(project, rule):
    project.configure(permissions={"rules": [{"tool": "*", "limit": "2/hour"}, rule | {"action": "deny"}]})

    async def use(server):
        first = payload("cursor", "before", "MCP:create_issue", {"in": server}, use=server)
        second = first | {
            "hook_event_name": "beforeMCPExecution",
            "tool_name": "create_issue",
            "mcp_server_name": server,
        }
        second |= {"tool_input": json.dumps({"in": server}), "tool_use_id": None}
        return await send(hooks, "cursor", first) or await send(hooks, "cursor", second)

    async with project.hooks(deliver=False) as hooks:
        assert await use("jira") is None
        await send(hooks, "cursor", payload("cursor", "after", "MCP:create_issue", {"in": "jira"}, use="jira"))
        assert re.search(r"permissions\. It did not run, and will not", await use("github"))
    outcomes = await logged(project, "tool_result") + await logged(project, "tool_error")
    assert [each["call_id"] for each in await logged(project, "tool_call")] == [each["call_id"] for each in outcomes]


@pytest.mark.parametrize(
    ("permissions", "is_denied"),
    [
        ({"rules": [{"tool": "github_*", "action": "deny"}]}, True),
        ({"rules": [{"match": {"server": "github"}, "action": "deny"}]}, True),
        ({"rules": {"github_*": "deny"}}, True),
        ({"rules": [{"tool": "github_*", "action": "allow"}], "default": "deny"}, True),
        ({"rules": {"github_*": "allow"}, "default": "deny"}, True),
        ({"rules": {"plugin_my_kit_github_*": "allow"}, "default": "deny"}, False),
        ({"rules": [{"tool": "gitlab_*", "action": "deny"}]}, False),
    ],
)
async def test_only_rules_that_restrict_match_the_bare_name_of_a_plugins_server(project, permissions, is_denied):
    project.configure(permissions=permissions)
    async with project.hooks(deliver=False) as hooks:
        sent = payload("claude-code", "before", "mcp__plugin_my_kit_github__create_issue", {})
        assert bool(await send(hooks, "claude-code", sent)) == is_denied


@pytest.mark.parametrize(
    ("client", "tool", "arguments", "kind"),
    [
        ("vscode", "open_browser_page", {"url": "https://a.example"}, "fetch"),
        ("vscode", "navigate_page", {"url": "https://a.example"}, "fetch"),
        ("claude-code", "Monitor", {"ws": {"url": "wss://a.example"}}, "fetch"),
        ("claude-code", "Monitor", {"command": "tail -f log"}, "shell"),
    ],
)
def test_a_tool_that_loads_a_url_is_a_fetch(client, tool, arguments, kind):
    assert clients.CLIENTS[client].read(payload(client, "before", tool, arguments)).kind == kind


async def test_an_outcome_is_a_success_only_if_it_was_seen(project):
    project.configure()
    transcript, pipe = project.folder / "rollout.jsonl", project.folder / "pipe"
    os.mkfifo(pipe)
    items = [{"id": "failed", "exit_code": 3}, {"id": "fine", "exit_code": 0}, {"id": "remote", "exit_code": 0}]
    transcript.write_text(
        "".join(json.dumps({"payload": {"type": "item_completed", "item": each}}) + "\n" for each in items)
    )
    async with project.hooks(deliver=False) as hooks:
        for name in ("failed", "fine", "missing", "remote", "piped"):
            sent = shell("codex", "after", name, use=name, transcript_path=str(pipe if name == "piped" else transcript))
            await send(hooks, "codex", sent, is_local=name != "remote")
        await send(hooks, "vscode", shell("vscode", "after", "terminal"))
        await send(
            hooks, "claude-code", shell("claude-code", "after", "later", tool_response={"backgroundTaskId": "b"})
        )
    outcomes = {each["arguments"]["command"]: each["outcome"] for each in await project.json("calls")}
    unknown = dict.fromkeys(["missing", "remote", "piped", "terminal", "later"], "unknown")
    assert outcomes == {"failed": "error", "fine": "ok", **unknown}


async def test_each_event_of_a_call_says_what_it_is_about_and_a_reworded_repeat_uses_the_approval(project):
    project.configure(
        permissions={"rules": [{"tool": "*", "action": "require_approval"}]}, approvals={"wait_seconds": 0}
    )

    async def use(stage, tool, arguments):
        sent = payload("claude-code", stage, tool, arguments, use=str(arguments), agent_id="a1", agent_type="Explore")
        return await send(hooks, "claude-code", sent)

    async def approve(denial):
        await hooks.approvals.decide(re.search(r"request (\w+)", denial)[1], approve=True, by="test")

    async with project.hooks(deliver=False) as hooks:
        await approve(await use("before", "Write", {"file_path": "a.py"}))
        assert await use("before", "Write", {"file_path": "a.py"}) is None
        await use("after", "Write", {"file_path": "a.py"})
        for event_type in ("tool_call", "approval_requested", "tool_result"):
            described = [(each["kind"], each["paths"], each["subagent"]) for each in await logged(project, event_type)]
            assert described[-1] == ("write", ["a.py"], "Explore:a1")

        await approve(await use("before", "Bash", {"command": "git push", "description": "Push"}))
        assert await use("before", "Bash", {"command": "git push", "dangerouslyDisableSandbox": True})
        assert await use("before", "Bash", {"command": "git push", "description": "Again", "timeout": 9}) is None
