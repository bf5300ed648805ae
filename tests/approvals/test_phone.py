"""Requests on a phone, with a real ntfy: its buttons, what is never sent, and a client's own prompt."""

import asyncio
import os
import signal

import pytest

from mcp_hooks.store.tables import shown_questions
from tests.support import eventually
from tests.support.hooked_agent import IN_TERMINAL, Agent, answer_of
from tests.support.ntfy import labels
from tests.support.project import call, plain, refusal

pytestmark = pytest.mark.anyio

GATED = {"servers": {"p": plain()}, "permissions": {"rules": [{"tool": "p_echo", "action": "require_approval"}]}}
NO_WAIT = {"approvals": {"wait_seconds": 0}}
ALLOWED = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}


async def statuses(hooks):
    return [each["status"] for each in reversed(await hooks.approvals.recent(20))]


@pytest.mark.slow
async def test_a_code_decides_one_request_once_and_is_kept_nowhere(project_on_each_engine, ntfy):
    project = project_on_each_engine
    project.configure(webhooks=[ntfy.subscriber()], **GATED)
    async with project.client() as client, project.start("serve"), project.hooks(deliver=False) as hooks:
        waiting = asyncio.create_task(call(client, "p_echo", word="first"))
        first = await ntfy.message("first")
        assert first["title"].startswith(f"{project.folder.name} · ") and labels(first) == ["Approve", "Deny"]
        ntfy.press(first, "Approve")
        await waiting
        await ntfy.cleared(first)

        waiting = asyncio.create_task(refusal(client, "p_echo", word="first"))
        second = await ntfy.message("Ran before")
        for junk in (first["actions"][0]["body"], "approve", "{", b"\xff\0", second["actions"][0]["body"][:-1]):
            ntfy.press(second, "Approve", junk if isinstance(junk, str) else junk.decode("latin-1"))
        ntfy.press(second, "Deny")
        ntfy.press(second, "Approve")
        assert "a person denied" in await waiting
        await ntfy.cleared(second)
        assert (await statuses(hooks), await hooks.approvals.grants()) == (["used", "denied"], [])
        assert (await hooks.approvals.recent(1))[0]["decided_by"] == "phone"
    kept = project.stderr + str(await project.json("events")) + str(await project.json("subscriptions", "list"))
    kept += project.stored_bytes().decode("latin-1") if project.database.exists() else ""
    assert not [secret for each in (first, second) for action in each["actions"] if (secret := action["body"]) in kept]
    assert ntfy.topic not in kept


async def test_a_call_that_is_not_shown_whole_or_touches_the_gate_has_only_deny(project, ntfy):
    rules = [{"tool": ["p_echo", "memory_subscribe"], "action": "require_approval"}]
    project.configure(webhooks=[ntfy.subscriber()], **GATED | NO_WAIT | {"permissions": {"rules": rules}})
    calls = {
        "notes.txt": {"content": "\U0001f600" * 5000, "path": "notes.txt"},
        "masked": {"command": "masked", "password": "hunter2-hunter2"},
        "padded": {"command": "echo padded" + "\n" * 40 + "echo more"},
        "mcp.config.json": {"path": str(project.path)},
    }
    async with project.client() as client:
        for word, arguments in calls.items():
            await refusal(client, "p_echo", **arguments)
            message = await ntfy.message(word)
            assert (labels(message), word in message["message"].splitlines()[0]) == (["Deny"], True)
        await refusal(client, "memory_subscribe", url="http://127.0.0.1:9/private", events="*")
        assert labels(await ntfy.message("memory_subscribe")) == ["Deny"]


@pytest.mark.slow
async def test_someone_at_the_keyboard_is_not_buzzed(project, ntfy, daemons):
    project.configure(webhooks=[ntfy.subscriber(wait_seconds=4)])
    agent = Agent(project, "claude-code")
    async with project.hooks(deliver=False) as hooks:
        await agent.hook("UserPromptSubmit")
        await agent.hook("Stop", last_assistant_message="quick")
        await asyncio.sleep(1)  # A second start within a second counts as an echo.
        await agent.hook("UserPromptSubmit")
        async with agent.at_prompt("answered here") as hook:
            await eventually(hooks.approvals.pending)
            await agent.ran("answered here")
            assert await answer_of(hook) == {}
        async with agent.at_prompt("left alone"):
            message = await ntfy.message("left alone")
        await ntfy.cleared(message)  # The client ends its hook at a No.
        await agent.hook("Stop", last_assistant_message="slow")
        await ntfy.message("slow")
    assert [each["title"].split()[-1] for each in ntfy.items()] == ["approval", "finished"]
    [phone] = await project.json("subscriptions", "list")
    assert (phone["dlq_count"], phone["failure_count"]) == (0, 0)


@pytest.mark.parametrize(
    ("label", "decision", "outcome"), [("Approve", "approved", "ok"), ("Deny", "denied", "not_run")]
)
@pytest.mark.slow
async def test_a_button_answers_claude_codes_own_prompt_and_the_call_says_so(
    project, ntfy, daemons, label, decision, outcome
):
    project.configure(webhooks=[ntfy.subscriber()])
    agent = Agent(project, "claude-code")
    async with agent.at_prompt("make deploy") as hook:
        message = await ntfy.message("Bash make deploy")
        assert await agent.state() == "waiting"
        os.kill(*daemons.pids(), signal.SIGKILL)  # The hook starts another, which finds the same request.
        ntfy.press(message, label)
        behavior = (await answer_of(hook))["hookSpecificOutput"]["decision"]["behavior"]
    assert behavior == {"Approve": "allow", "Deny": "deny"}[label]
    if label == "Approve":
        await agent.ran("make deploy")
    [recorded] = await project.json("calls")
    assert (recorded["decision"], recorded["outcome"], await agent.state()) == (decision, outcome, "working")
    assert len(ntfy.items()) == 1


@pytest.mark.slow
async def test_a_prompt_that_a_hook_would_hide_is_only_notified(project, ntfy, daemons):
    project.configure(webhooks=[ntfy.subscriber()])
    for client, fields in [("claude-code", {"agent_id": "helper"}), ("codex", {"session_id": "s2"})]:
        agent = Agent(project, client)
        async with agent.at_prompt(f"make {client}", **fields) as hook:
            assert await answer_of(hook) == {}
        message = await ntfy.message(f"make {client}")
        assert (message["title"].endswith(f"{client} needs permission"), labels(message)) == (True, [])
        await agent.hook("SessionEnd", **fields)
        await ntfy.cleared(message)
    unattended = {"CLAUDE_CODE_SESSION_ATTENDED": "0"}
    assert await Agent(project, "claude-code").hook("PermissionRequest", env=unattended, tool_name="Bash") == {}
    assert await project.json("approvals", "list", "--all") == []


async def test_a_call_that_a_person_has_just_approved_is_not_asked_about_again(project, ntfy, daemons):
    project.configure(webhooks=[ntfy.subscriber()], permissions={"rules": {"Bash": "require_approval"}})
    agent, use = Agent(project, "claude-code"), {"tool_name": "Bash", "tool_input": {"command": "make deploy"}}
    async with agent.running_hook("PreToolUse", **use, tool_use_id="1") as hook:
        ntfy.press(await ntfy.message("make deploy"), "Approve")
        assert await answer_of(hook) == {}
    assert await agent.hook("PermissionRequest", **use) == ALLOWED


@pytest.mark.slow
async def test_a_late_approval_wakes_the_agent_to_repeat_its_call(project, ntfy, daemons):
    phone = ntfy.subscriber(wait_seconds=5)
    project.configure(webhooks=[phone], permissions={"rules": {"Bash": "require_approval"}}, **NO_WAIT)
    agent, use = Agent(project, "claude-code"), {"tool_name": "Bash", "tool_input": {"command": "make deploy"}}
    assert "has not run" in str(await agent.hook("PreToolUse", **use, tool_use_id="1"))
    async with agent.running_hook("Stop", IN_TERMINAL) as hook:
        ntfy.press(await ntfy.message("make deploy"), "Approve")
        assert (await hook.exited(), "Repeat its call" in hook.stderr) == (2, True)
    assert await agent.hook("Stop", env=IN_TERMINAL) == {}
    assert await agent.hook("PreToolUse", **use, tool_use_id="2") == {}
    await agent.hook("Stop", last_assistant_message="It failed.")  # The turn is short, but nobody has watched it.
    await ntfy.message("It failed.")


async def test_a_paused_phone_decides_nothing_and_its_code_is_spent(project, ntfy):
    project.configure(webhooks=[ntfy.subscriber()], **GATED | NO_WAIT)
    async with project.client() as client, project.hooks(deliver=False) as hooks:
        await refusal(client, "p_echo", word="lost")
        message = await ntfy.message("lost")
        await project.run("subscriptions", "pause", "phone")
        ntfy.press(message, "Approve")

        async def has_spent_the_code():
            [shown] = await hooks.database.read(lambda tx: shown_questions.of_subscription(tx, "phone"))
            return shown.approve_hash is None

        await eventually(has_spent_the_code)
        assert await statuses(hooks) == ["pending"]


@pytest.mark.slow
async def test_no_stale_question_follows_an_outage_and_buttons_outlast_a_restart(project, ntfy):
    project.configure(webhooks=[ntfy.subscriber()], **GATED | NO_WAIT)
    ntfy.stop()
    async with project.client() as client, project.hooks(deliver=False) as hooks:
        for word in ("stale", "open"):
            await refusal(client, "p_echo", word=word)
        await eventually(lambda: "an attempt failed" in project.stderr)
        await hooks.approvals.decide((await hooks.approvals.pending())[0]["id"], approve=False, by="ops")
        ntfy.start()
        message = await ntfy.message("word: open")
        ntfy.stop()
        await eventually(lambda: "buttons of phone cannot be read" in project.stderr)
        ntfy.start()
        ntfy.press(message, "Approve")
        await ntfy.cleared(message)
        assert (await statuses(hooks), len(ntfy.items())) == (["denied", "approved"], 1)


@pytest.mark.slow
async def test_a_press_counts_although_ntfy_answers_429_for_a_while(project, ntfy):
    project.configure(webhooks=[ntfy.subscriber()], **GATED | NO_WAIT)
    async with project.client() as client:
        await refusal(client, "p_echo", word="limited")
        message = await ntfy.message("limited")
    ntfy.stop()
    ntfy.settings |= {"visitor-request-limit-burst": 1, "visitor-request-limit-replenish": "1h"}
    ntfy.start()
    ntfy.press(message, "Approve")
    async with project.start("serve"), project.hooks(deliver=False) as hooks:
        await eventually(lambda: "cannot be read (http-429)" in project.stderr)
        ntfy.stop()
        ntfy.settings["visitor-request-limit-burst"] = 100_000
        ntfy.start()
        await ntfy.cleared(message)
        assert await statuses(hooks) == ["approved"]


@pytest.mark.parametrize(("others_may", "has_token"), [("deny-all", True), ("read-write", False), ("read-only", False)])
@pytest.mark.slow
async def test_a_button_carries_the_token_only_where_strangers_cannot_read_it(project, ntfy, others_may, has_token):
    ntfy.require_accounts(others_may)
    project.configure(webhooks=[ntfy.subscriber(headers=ntfy.headers)], **GATED | NO_WAIT)
    async with project.client() as client:
        await refusal(client, "p_echo", word="private")
        message = await ntfy.message("private")
        assert ("tk_" in str(message)) == has_token
        if others_may != "read-only":
            ntfy.press(message, "Approve")
            await ntfy.cleared(message)
            await call(client, "p_echo", word="private")
