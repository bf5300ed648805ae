"""The events of a turn, and each conversation's state."""

import json
import os
import sys
import time
from dataclasses import replace

import pytest

from mcp_hooks._util import liveness, times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.store.tables import conversations
from tests.support import eventually, working_day
from tests.support.agent_reports import Story, fire, shell
from tests.support.hooked_agent import Agent, answer_of
from tests.support.logs import call_events, publish
from tests.support.project import COMMAND, call, plain, webhook

pytestmark = pytest.mark.anyio

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
BASH = {"tool_name": "Bash", "tool_input": {"command": "make deploy", "description": "Deploy"}}
NOTIFIED = {"notification_type": "permission_prompt", "message": "Run make deploy?"}
GEMINI_ASKS = {"notification_type": "ToolPermission", "details": {"type": "exec", "command": "make deploy"}}
FIRINGS = {
    "claude-code": [("UserPromptSubmit", {}), ("PermissionRequest", BASH), ("Notification", NOTIFIED), ("Stop", {})],
    "codex": [("UserPromptSubmit", {}), ("PermissionRequest", BASH), ("Stop", {})],
    "gemini": [("BeforeAgent", {}), ("Notification", GEMINI_ASKS), ("AfterAgent", {})],
    "copilot": [("userPromptSubmitted", {}), ("notification", NOTIFIED), ("agentStop", {})],
    "cursor": [("beforeSubmitPrompt", {}), ("stop", {"status": "completed"})],
    "vscode": [("UserPromptSubmit", {}), ("Stop", {})],
}


@pytest.mark.parametrize("client", FIRINGS)
async def test_each_client_reports_a_turn_and_its_prompt_once_and_never_the_users_words(project, client):
    async with project.hooks(deliver=False) as hooks:
        story, states = Story(hooks, client), []
        for event, fields in FIRINGS[client]:
            words = dict.fromkeys(["last_assistant_message", "prompt_response"], "Deployed.")
            assert (await story.fire(event, prompt="my private wish", **words, **fields)).action == "none"
            states.append((await story.row())["state"])
        (_, start), *asked, (_, end) = events = await story.events()
    has_prompt = len(FIRINGS[client]) > 2
    assert [name for name, _ in events] == ["turn_start", *["input_needed"] * has_prompt, "turn_end"]
    assert list(dict.fromkeys(states)) == ["working", *["waiting"] * has_prompt, "idle"]
    assert (start["conversation_id"], start["client"], start["project"]) == ("s1", client, "/code/shop")
    assert (end["status"], end["duration_ms"]) == ("finished", 10_000 * (len(FIRINGS[client]) - 1))
    assert end.get("message") == (None if client == "cursor" else "Deployed.")
    assert all("make deploy" in data["summary"] and data["reason"] == "permission" for _, data in asked)
    assert b"private wish" not in project.stored_bytes()


async def test_a_turn_goes_on_while_subagents_work_but_not_for_a_background_shell(project_on_each_engine):
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        story, server = Story(hooks), {"type": "shell", "status": "running"}
        await story.fire("UserPromptSubmit")
        await story.fire("Stop", background_tasks=[server, {"type": "subagent", "status": "running"}])
        await story.fire("Notification", notification_type="idle_prompt")
        assert (await story.row())["state"] == "working"
        await story.fire("UserPromptSubmit")
        await story.fire("Stop", background_tasks=[server], last_assistant_message="All done.")
        await story.fire("Stop", seconds=0)  # The hook that waits to wake it reports again.
        events, row = await story.events(), await story.row()
    assert [(name, data.get("duration_ms")) for name, data in events] == [("turn_start", None), ("turn_end", 40_000)]
    assert (row["state"], row["last_words"]) == ("idle", "All done.")


async def test_a_failed_turn_says_so_and_last_words_are_redacted_before_they_are_cut(project):
    async with project.hooks(deliver=False) as hooks:
        story = Story(hooks)
        await story.fire("StopFailure", error="rate_limit", last_assistant_message=f"{'x' * 980} {TOKEN} {'y' * 99}")
        [(_, end)] = await story.events()
    assert (end["status"], len(end["message"]), "duration_ms" in end) == ("failed", 1000, False)
    assert b"ghp_a1B2" not in project.stored_bytes()


async def test_an_interrupted_turn_has_no_end_and_does_not_lengthen_the_next(project):
    async with project.hooks(deliver=False) as hooks:
        story = Story(hooks, "codex")
        await story.fire("UserPromptSubmit")
        await story.fire("Interrupt")
        assert (await story.row())["state"] == "idle"
        for event in ("UserPromptSubmit", "UserPromptSubmit", "Stop"):
            await story.fire(event)
        assert [data["duration_ms"] for name, data in await story.events() if name == "turn_end"] == [10_000]


async def test_a_question_or_plan_is_reported_once_and_only_its_own_tool_ends_the_wait(project):
    async with project.hooks(deliver=False) as hooks:
        story = Story(hooks)
        ask = {"tool_name": "AskUserQuestion", "tool_input": {"questions": [{"question": "Which port?"}]}}
        await story.fire("PreToolUse", **ask)
        await story.fire("PermissionRequest", seconds=0.1, **ask)
        await story.fire("PostToolUse", **BASH)
        await story.fire("PreToolUse", **BASH, agent_id="helper")
        assert (await story.row())["question"] == "Which port?"
        await story.fire("PostToolUse", **ask)
        assert (await story.row())["state"] == "working"
        await story.fire("PermissionRequest", tool_name="ExitPlanMode", tool_input={"plan": "1. Rest"})
        asked = [(data["reason"], data["summary"]) for _, data in await story.events()]
    assert asked == [("question", "Which port?"), ("plan", "1. Rest")]


async def test_a_prompt_outlasts_another_call_of_its_tool_and_its_call_is_shown_as_waiting(project):
    async with project.hooks(deliver=False) as hooks:
        story = Story(hooks, "codex")
        await story.fire("UserPromptSubmit")
        other, asked = await story.begin("Bash", command="ls"), await story.begin("Bash", command="make deploy")
        await story.fire("PermissionRequest", **BASH)
        assert [each["progress"] for each in (await hooks.calls.list())[0]] == ["waiting", "running"]
        await story.fire("PostToolUse", **other)
        assert (await story.row())["state"] == "waiting"
        await story.fire("PostToolUse", **asked)
        assert (await story.row())["state"] == "working"


async def test_a_subagents_prompt_outlasts_the_result_of_another(project):
    async with project.hooks(deliver=False) as hooks:
        story = Story(hooks)
        await story.fire("Stop", background_tasks=[{"type": "subagent", "status": "running"}])
        await story.fire("PermissionRequest", **BASH, agent_id="helper")
        await story.fire("UserPromptSubmit")
        assert (await story.row())["state"] == "waiting"


async def test_a_request_that_the_agent_has_left_behind_hides_no_later_question(project):
    project.configure(**working_day.SETTINGS)
    async with project.hooks(deliver=False) as hooks:
        story = Story(hooks)
        await story.begin("Bash", command="git push")
        assert (await story.row())["question"] == "Bash git push"
        await story.run("Bash", command="make test")
        assert (await story.row())["state"] == "working"
        await story.begin("AskUserQuestion", questions=[{"question": "Which port?"}])
        assert [(await story.row())[name] for name in ("question", "approval_id")] == ["Which port?", None]
        await story.fire("Stop")
        assert (await story.row())["question"] == "Bash git push"


async def test_a_request_passes_to_the_agent_that_makes_the_same_call_and_then_makes_no_grant(project):
    project.configure(**working_day.SETTINGS)
    async with project.hooks(deliver=False) as hooks:
        first, second = Story(hooks), Story(hooks, "codex", "s2")
        for story in (first, second):
            await story.begin("Bash", command="git push")
        [request] = await hooks.approvals.pending()
        assert (request["agent_id"], request["conversation_id"]) == ("codex", "s2")
        with pytest.raises(HooksError, match="another conversation"):
            await hooks.approvals.decide(request["id"], approve=True, by="ops", grant_seconds=60)


@pytest.mark.parametrize("sign", ["PostToolUse", "Stop"])
async def test_a_prompt_whose_hook_gets_through_only_after_its_answer_makes_no_request(project, receiver, sign):
    project.configure(webhooks=[{"format": "ntfy", "url": receiver.url, "approve": True, "events": ["*"]}])
    async with project.hooks(deliver=False) as hooks:
        story = Story(hooks)
        await story.fire(sign, **await story.begin("Bash", **BASH["tool_input"]))
        assert (await story.fire("PermissionRequest", seconds=-5, **BASH)).action == "none"
        assert (hooks.config.current.has_buttons, await hooks.approvals.pending()) == (True, [])


async def test_a_state_that_a_locked_database_did_not_take_is_stored_afterwards(project):
    async with project.hooks(deliver=False) as hooks:
        story = Story(hooks, "codex")
        await story.fire("UserPromptSubmit")
        with project.sqlite() as database:
            database.execute("BEGIN IMMEDIATE")
            await story.fire("PermissionRequest", **BASH)
        await eventually(lambda: hooks.database.takes_writes)
        await hooks.agent_calls.save()
        assert (await story.row())["question"] == "Bash make deploy"


@pytest.mark.parametrize("is_first_stored", [False, True])
async def test_a_hook_that_asks_again_while_the_database_is_away_ends_its_turn_once(
    project_on_postgres, is_first_stored
):
    async with project_on_postgres.hooks(deliver=False) as hooks:
        story = Story(hooks)
        await story.fire("UserPromptSubmit")
        if is_first_stored:
            await story.fire("Stop")
        for seconds in (0 if is_first_stored else 10, 0, 0):
            hooks.database.availability.note_away("It is away.")
            await story.fire("Stop", seconds)
        await eventually(lambda: hooks.database.takes_writes)
        await hooks.journal.flush()
        assert [name for name, _ in await story.events()] == ["turn_start", "turn_end"]


RUNS_A_HOOK = """
import subprocess, sys
subprocess.run(sys.argv[1], shell=True, input=sys.argv[2], text=True)
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("has_background_process", [True, False])
@pytest.mark.slow
async def test_a_conversation_ends_with_its_clients_process(project, receiver, daemons, has_background_process):
    project.configure(webhooks=[webhook(receiver, "turn_end")])
    line = f"{COMMAND} hook claude-code --config {project.path}; true"
    payload = json.dumps({"hook_event_name": "UserPromptSubmit", "session_id": "s1", "cwd": str(project.folder)})
    async with project.start("-c", RUNS_A_HOOK, line, payload, program=sys.executable) as client:
        await client.line()
        [row] = await project.json("conversations")
        assert [row[name] for name in ("id", "client", "state", "calls")] == ["s1", "claude-code", "working", 0]
        if not has_background_process:
            os.kill(*daemons.pids(), 9)
        client.process.kill()
        await client.exited()
    assert "ended" in (await project.run("conversations")).stdout
    if has_background_process:
        [post] = await receiver.wait()
        assert (post.data["status"], post.data["project"]) == ("failed", str(project.folder))


async def test_a_key_pressed_at_claude_codes_prompt_is_seen_in_its_session_file(project, daemons):
    agent, file = Agent(project, "claude-code"), project.folder / f"sessions/{os.getpid()}.json"
    file.parent.mkdir()
    async with agent.at_prompt("make", transcript_path=str(project.folder / "projects/shop/s1.jsonl")) as hook:
        assert await answer_of(hook) == {}
    assert await agent.state() == "waiting"
    for status, state in [("busy", "working"), ("idle", "idle")]:
        file.write_text(json.dumps({"sessionId": "s1", "status": status, "statusUpdatedAt": int(time.time() * 1000)}))

        async def has_followed(state=state):
            return await agent.state() == state

        await eventually(has_followed)


async def test_a_conversation_without_hooks_or_on_another_machine_ends_too(project, monkeypatch):
    project.configure(servers={"p": plain()})
    async with project.client() as client:
        await call(client, "p_echo", path="a.txt")
        [row] = await project.json("conversations")
        assert (row["state"], row["calls"], row["last_action"]) == ("idle", 1, "p_echo a.txt")
    async with project.hooks(deliver=False) as hooks:
        await fire(hooks, shell(stage="turn_start"), is_local=False)
        assert [row["state"] for row in (await hooks.operations.conversations.list(limit=5))[0]] == ["working", "ended"]
        monkeypatch.setattr(times, "now", lambda: time.time() + 1900)
        assert [row["state"] for row in (await hooks.operations.conversations.list(limit=5))[0]] == ["ended"] * 2


async def test_a_conversation_ends_with_a_process_that_was_named_after_its_call_was_indexed(project_on_each_engine):
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        [started, *_] = call_events()
        await publish(hooks, [replace(started, project="/code/shop")])
        story, gone = Story(hooks), f"{liveness.this_machine()} {os.getpid()} -100"
        assert (await story.row())["state"] == "working"
        await hooks.database.write(lambda tx: conversations.add_process(tx, "s", gone))
        await hooks.database.write(lambda tx: tx.run("prune_processes", before=time.time() + 1))
        assert (await story.row())["state"] == "ended"
