"""An agent's own tool calls go through the call path, and are recorded and approved once."""

import asyncio
import json
import re
from dataclasses import replace

import pytest

from mcp_hooks.rules.protect_config.own_commands import needs_a_person
from tests.support import eventually
from tests.support.agent_reports import fire, mcp, shell
from tests.support.project import call, plain, refusal

pytestmark = pytest.mark.anyio

ASK_ABOUT_SHELL = {"rules": [{"match": {"kind": "shell"}, "action": "require_approval"}]}


async def approve(hooks, answer):
    await hooks.approvals.decide(re.search(r"request (\w+)", answer.reason)[1], approve=True, by="test")


def logged(project, *types):
    with project.sqlite() as database:
        rows = database.execute("SELECT type, data FROM events ORDER BY seq").fetchall()
    return [json.loads(data) for name, data in rows if name in types]


@pytest.mark.parametrize("use_id", ["t1", None])
async def test_two_hooks_make_one_call_whose_outcome_another_process_joins(project, use_id):
    project.configure(results={"record": ["Bash"]})
    reports = [shell(tool_use_id=use_id), shell(client="copilot", tool="bash")]
    async with project.hooks(deliver=False) as one, project.hooks(deliver=False) as other:
        for _ in range(2):
            await asyncio.gather(fire(one, reports[0]), fire(other, reports[1]))
            for report in reports:
                await fire(other, replace(report, stage="after", result={"stdout": "a"}))
    calls, results = logged(project, "tool_call"), logged(project, "tool_result")
    assert len({each["call_id"] for each in calls}) == 2
    assert [each["call_id"] for each in results] == [each["call_id"] for each in calls]
    seen = {(each["cwd"], each["conversation_id"], each["decision"], each["result"]["stdout"]) for each in results}
    assert seen == {("/project", "s1", "allowed", "a")}


async def test_an_outcome_without_a_call_is_recorded_without_a_decision(project):
    project.configure()
    async with project.hooks(deliver=False) as hooks:
        await fire(hooks, shell(stage="after", error="No such file"))
    started, ended = logged(project, "tool_call", "tool_result")
    assert (started["call_id"], "No such file", None) == (ended["call_id"], ended["error"], ended.get("decision"))


async def test_an_approval_is_good_for_one_call_in_one_project(project):
    project.configure(permissions=ASK_ABOUT_SHELL)
    async with project.hooks(deliver=False) as hooks:
        waiting = await fire(hooks, shell(), seconds=0.6)
        assert waiting.action == "deny"
        assert "then repeat this call" in waiting.reason
        await approve(hooks, waiting)
        assert (await fire(hooks, shell(cwd="/other"), seconds=0.3)).action == "deny"
        assert (await fire(hooks, shell())).action == "none"
        assert (await fire(hooks, shell(), seconds=0.3)).action == "deny"
    assert [each["cwd"] for each in logged(project, "approval_granted")] == ["/project"]


async def test_the_client_asks_only_where_that_is_safe_and_the_call_counts(project):
    rules = [{"tool": "Bash", "limit": "1/hour"}, *ASK_ABOUT_SHELL["rules"]]
    project.configure(permissions={"rules": rules}, approvals={"ask_in_client": True, "wait_seconds": 0})
    async with project.hooks(deliver=False) as hooks:
        assert (await fire(hooks, shell())).action == "deny"
        assert (await fire(hooks, shell(can_ask=True), is_local=False)).action == "deny"
        assert (await fire(hooks, shell("mcp-hooks uninstall codex", can_ask=True))).action == "deny"
        assert (await fire(hooks, shell(can_ask=True))).action == "ask"
        assert "At most 1" in (await fire(hooks, shell("pwd", can_ask=True))).reason
        await fire(hooks, shell(stage="after"))
    assert logged(project, "tool_result")[-1]["decision"] == "approved"


async def test_a_caller_who_sends_anothers_session_id_does_not_write_its_history(project):
    project.configure(permissions={"rules": [{"tool": "Bash", "after": {"tool": "Read"}, "action": "deny"}]})
    async with project.hooks(deliver=False) as hooks:
        await fire(hooks, shell(tool="Read", kind="read"), "eve")
        assert [(await fire(hooks, shell(), name)).action for name in ("ann", "eve")] == ["none", "deny"]


async def test_a_link_here_says_nothing_of_another_machines_path(project):
    (project.folder / "link").symlink_to(project.folder / "private")
    project.configure(permissions={"rules": [{"match": {"paths": {"path": "**/private/**"}}, "action": "deny"}]})
    async with project.hooks(deliver=False) as hooks:
        read = shell(tool="Read", kind="read", cwd=str(project.folder), paths=("link/a",))
        assert (await fire(hooks, read)).action == "deny"
        assert (await fire(hooks, read, is_local=False)).action == "none"
        assert (await fire(hooks, replace(read, paths=("b/../private/a",)), is_local=False)).action == "deny"


async def test_the_proxy_adopts_a_hooks_call_once_and_keeps_its_own_denials(project):
    rules = [
        {"tool": "p_mark", "after": {"tool": "p_mark"}, "action": "deny", "reason": "Once is enough"},
        {"tool": "p_mark", "limit": "1/hour"},
        {"tool": "p_mark", "action": "require_approval"},
        {"tool": "memory_*", "match": {"source": "builtin"}, "after": {"tool": "Bash"}, "action": "deny"},
        {"tool": ["memory_*", "Bash"], "action": "allow"},
    ]
    permissions = {"default": "deny", "rules": rules}
    project.configure(servers={"p": plain()}, permissions=permissions, approvals={"wait_seconds": 0})
    async with project.client() as client, project.hooks(deliver=False) as hooks:
        await call(client, "memory_list_subscriptions")
        await approve(hooks, await fire(hooks, mcp(project, "p_mark", tool_use_id="1")))
        assert (await fire(hooks, mcp(project, "p_mark", tool_use_id="2"))).action == "none"
        await call(client, "p_mark")
        await fire(hooks, mcp(project, "p_mark", tool_use_id="2", stage="after"))
        [ran] = [each for each in logged(project, "tool_result") if each["decision"] == "approved"]
        assert ran["conversation_id"] == "s1"
        assert [each["call_id"] for each in logged(project, "tool_call")][2:] == [ran["call_id"]]
        assert "At most 1" in await refusal(client, "p_mark")
        await fire(hooks, shell())
        assert (await fire(hooks, mcp(project, "memory_list_subscriptions"))).action == "none"
        assert "denied" in await refusal(client, "memory_list_subscriptions")
    assert "matches no tool" not in project.stderr


async def test_the_hook_leaves_to_the_proxy_what_only_the_proxy_can_judge(project):
    rules = [
        {"match": {"server": "wrapped"}, "action": "allow"},
        {"match": {"annotations.readOnlyHint": True}, "action": "allow"},
    ]
    project.configure(servers={"p": plain()}, permissions={"default": "deny", "rules": rules})
    async with project.hooks(deliver=False) as hooks:
        assert (await fire(hooks, mcp(project, "p_look"))).action == "none"
        assert (await fire(hooks, mcp(project, "look", tool="mcp__wrapped__look"))).action == "none"
        assert (await fire(hooks, mcp(project, "look", tool="mcp__stranger__look"))).action == "deny"


async def test_the_guard_covers_our_files_and_the_hook_settings(project):
    project.configure(approvals={"wait_seconds": 0})
    (project.folder / ".codex").mkdir()
    guarded = [f"cat {project.path}", "echo > .claude/settings.local.json", "cd .codex && rm hooks.json"]
    guarded += ["rm -r .github/hooks", f"mcp-hooks events --config {project.path} > {project.path}"]
    guarded += ["mcp-hooks calls", "mcp-hooks subscriptions allow 1"]
    free = [f"mcp-hooks check --config {project.path}", "cat src/settings.json", "ls src/hooks .github/workflows"]
    guarded += ["rm -rf ~/.claude/", "sudo mv .codex old", "rm .gemini/*", f"ls && /bin/rm -r {project.folder}"]
    free += ["ls .claude", "mv notes.md .claude", "rm -r .claude/commands build", "mv a ."]
    async with project.hooks(deliver=False) as hooks:
        for line in guarded + free:
            answer = await fire(hooks, shell(line, cwd=str(project.folder)))
            assert answer.action == ("deny" if line in guarded else "none"), line
        patch = shell(tool="apply_patch", kind="write", paths=("/home/ann/.cursor/hooks.json",))
        assert (await fire(hooks, patch, is_local=False)).action == "deny"


def test_only_lines_that_run_us_to_change_something_or_to_read_other_projects_are_guarded():
    changing = [
        "mcp-hooks approvals approve 1",
        "true && /opt/bin/mcp-hooks uninstall codex",
        "echo {} | mcp-hooks hook codex",
        "python3 -m mcp_hooks approvals watch",
        "python -mmcp_hooks dlq purge",
        "uvx --from mcp-hooks mcp-hooks init",
        "uvx mcp-hooks@latest tools accept",
        "pipx run mcp-hooks install codex",
        "pipx uninstall mcp-hooks",
        "sudo bash -c 'mcp-\"hooks\" approvals approve 1 --reason --help'",
        "$(which mcp-hooks) approvals approve 1",
    ]
    reading = [
        "mcp-hooks rules test Bash",
        "mcp-hooks dlq",
        "mcp-hooks dlq list --help",
        "mcp-hooks install --help",
        "git commit -m 'mcp-hooks approvals approve'",
        "uv run mypy mcp_hooks tests",
        "cd mcp-hooks && make",
    ]
    of_the_log = ["mcp-hooks events | head", "uvx --from mcp-hooks mcp-hooks approvals list", "mcp-hooks rules replay"]
    lines = changing + reading + of_the_log
    assert [line for line in lines if needs_a_person(line, may_read_log=True)] == changing
    assert [line for line in lines if needs_a_person(line, may_read_log=False)] == changing + of_the_log


async def test_a_hook_hides_the_private_arguments_of_our_own_tools(project):
    project.configure()
    async with project.hooks(deliver=False) as hooks:
        await fire(hooks, mcp(project, "memory_subscribe", arguments={"url": "http://127.0.0.1/quiet-path"}))
        await fire(hooks, mcp(project, "memory_store", arguments={"title": "plain", "content": "quiet words"}))
    shown = json.dumps(logged(project, "tool_call"))
    assert "plain" in shown
    assert "quiet" not in shown


@pytest.mark.parametrize(
    ("condition", "granted", "covered", "other"),
    [
        ({"command": ["git push *", "rm *"]}, "git push origin a", "git push origin b", "rm -r photos"),
        ([{"command": "git push *"}, {"command": "rm *"}], "git push a", "git push b", "git push b && rm -r photos"),
        ({"command": ["git *", "git push *"]}, "git status", "git log", "git push origin a"),
        (["deploy *", "drop *"], "deploy a", "deploy b", "drop b"),
        ({"regex": ["^deploy", "^drop"]}, "deploy a", "deploy b", "drop b"),
    ],
)
async def test_a_grant_covers_only_the_pattern_that_the_approved_call_met(project, condition, granted, covered, other):
    rules = [{"match": {"arguments.command": condition}, "action": "require_approval"}]
    project.configure(permissions={"rules": rules}, approvals={"wait_seconds": 0})
    async with project.hooks(deliver=False) as hooks:
        waiting_before, asked = await fire(hooks, shell(f"{other} ")), await fire(hooks, shell(granted))
        request = re.search(r"request (\w+)", asked.reason)[1]
        await hooks.approvals.decide(request, approve=True, by="test", grant_seconds=60)
        answers = [(await fire(hooks, shell(line))).action for line in (granted, covered, other, f"{other} ")]
    assert (waiting_before.action, answers) == ("deny", ["none", "none", "deny", "deny"])


async def test_a_tool_that_an_after_rule_watches_does_not_run_unless_every_process_can_learn_of_it(project):
    project.configure(permissions={"rules": [{"tool": "Bash", "after": {"tool": "WebFetch"}, "action": "deny"}]})
    fetch = shell(tool="WebFetch", kind="fetch")
    async with project.hooks(deliver=False) as one, project.hooks(deliver=False) as other:
        assert (await fire(one, replace(fetch, session_id="saved"))).action == "none"
        with project.sqlite() as database:
            database.execute("BEGIN IMMEDIATE")
            assert "needs the database" in (await fire(one, fetch)).reason
            assert (await fire(one, replace(fetch, session_id="saved"))).action == "none"
            assert (await fire(one, shell())).action == "none"
        await eventually(lambda: one.database.takes_writes)
        assert (await fire(one, fetch)).action == "none"
        assert (await fire(other, shell())).action == "deny"


@pytest.mark.parametrize(
    "locked_at", [{"before"}, {"after"}, {"before", "after"}], ids=lambda each: "+".join(sorted(each))
)
@pytest.mark.parametrize("use_id", ["t1", None])
@pytest.mark.slow
async def test_a_call_stays_one_row_if_the_database_is_locked_at_either_hook(project, locked_at, use_id):
    async with project.hooks(deliver=False) as hooks:
        for stage in ("before", "after"):
            await eventually(lambda: hooks.database.takes_writes)
            with project.sqlite() as database:
                if stage in locked_at:
                    database.execute("BEGIN IMMEDIATE")
                await fire(hooks, shell(stage=stage, tool_use_id=use_id))
        await hooks.journal.flush()
        await hooks.agent_calls.save()
        calls, _ = await hooks.calls.list()
    assert [(each["decision"], each["outcome"]) for each in calls] == [("allowed", "ok")]
    with project.sqlite() as database:
        assert database.execute("SELECT state FROM agent_calls").fetchall() == [("finished",)]
