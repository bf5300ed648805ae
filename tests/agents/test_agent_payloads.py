"""Reading each coding agent's hook JSON, and answering in the form that it obeys."""

import json

import pytest

from mcp_hooks.agents.clients import CLIENTS, respond
from mcp_hooks.agents.reports import HookAnswer
from tests.support.agent_payloads import CWD, SHELLS, denial_in, payload, shell

pytestmark = pytest.mark.anyio
each_client = pytest.mark.parametrize("client", SHELLS)

PATCH = """*** Begin Patch
*** Add File: new.py
+*** Delete File: only-text.py
  *** Update File: old name.py\r
*** Move to: ../moved.py
*** Delete File: /etc/gone
*** End Patch"""
PATCHED = ("new.py", "old name.py", "../moved.py", "/etc/gone")


def gemini_output(text):
    content = f"<untrusted_context>\nOutput: {text}\nProcess Group PGID: 220\n</untrusted_context>"
    return {"tool_response": {"llmContent": content}}


async def answer_to(client, sent, action="none", event=None):
    async def handle(report):
        return HookAnswer(action, "Because.")

    raw = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
    return json.loads(await respond(client, event, raw, handle) or "{}")


@each_client
def test_every_client_gives_its_stages_session_and_folder(client):
    for stage in ("start", "before", "after", "end"):
        sent = shell(client, stage, "ls") if stage in ("before", "after") else payload(client, stage)
        report = CLIENTS[client].read(sent, None)
        expected = "other" if (client, stage) == ("vscode", "end") else stage
        assert (report.client, report.stage, report.error) == (client, expected, None)
        assert (report.session_id, report.cwd) == (f"session-of-{client}", CWD)


@pytest.mark.parametrize(
    ("client", "tool", "arguments", "kind", "paths"),
    [
        ("claude-code", "MultiEdit", {"file_path": "a", "edits": [{"old_string": "x"}]}, "write", ("a",)),
        ("claude-code", "NotebookEdit", {"notebook_path": "n.ipynb"}, "write", ("n.ipynb",)),
        ("claude-code", "Write", {"file_path": "a", "content": PATCH}, "write", ("a",)),
        ("claude-code", "Grep", {"pattern": "KEY", "path": "src", "glob": ".env"}, "read", ("src", "src/.env")),
        ("claude-code", "Glob", {"pattern": "/etc/*"}, "read", ("/etc/*",)),
        ("claude-code", "WebSearch", {"query": "x"}, "fetch", ()),
        ("claude-code", "TodoWrite", {"todos": []}, "other", ()),
        ("codex", "apply_patch", {"command": PATCH}, "write", PATCHED),
        ("codex", "Bash", {"command": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}, "shell", PATCHED),
        ("codex", "shell", {"command": ["apply_patch", PATCH]}, "shell", PATCHED),
        (
            "codex",
            "Bash",
            {"command": r"cd 'a b' && printf '*** Begin Patch\n*** Delete File: x\n*** End Patch' | apply_patch"},
            "shell",
            ("a b/x",),
        ),
        ("gemini", "replace", {"file_path": "a"}, "write", ("a",)),
        ("gemini", "read_many_files", {"include": ["a", "b/*"]}, "read", ("a", "b/*")),
        ("gemini", "list_directory", {"dir_path": "src"}, "read", ("src",)),
        ("cursor", "Delete", {"file_path": "a"}, "write", ("a",)),
        ("cursor", "Read", '{"path": "a"}', "read", ("a",)),
        ("copilot", "view", {"path": "a"}, "read", ("a",)),
        ("copilot", "apply_patch", {"input": PATCH}, "write", PATCHED),
        ("vscode", "apply_patch", PATCH, "write", PATCHED),
        ("vscode", "multi_replace_string_in_file", {"replacements": [{"filePath": "a"}, 1]}, "write", ("a",)),
        ("vscode", "fetch_webpage", {"urls": ["https://example.com", "file:///a"]}, "fetch", ("file:///a",)),
    ],
)
def test_a_tool_has_its_kind_and_the_files_that_it_names(client, tool, arguments, kind, paths):
    report = CLIENTS[client].read(payload(client, "before", tool, arguments), None)
    assert (report.tool, report.kind, report.paths) == (tool, kind, paths)


@pytest.mark.parametrize(
    ("client", "tool", "arguments"),
    [
        ("codex", "exec_command", {"cmd": "git push"}),
        ("copilot", "write_bash", {"input": "git push"}),
        ("vscode", "create_and_run_task", {"task": {"command": "git", "args": ["push"]}}),
    ],
)
def test_a_shell_line_under_another_name_is_also_the_command(client, tool, arguments):
    report = CLIENTS[client].read(payload(client, "before", tool, arguments), None)
    assert (report.kind, report.arguments) == ("shell", arguments | {"command": "git push"})


@pytest.mark.parametrize(
    ("client", "tool", "more", "names"),
    [
        ("claude-code", "mcp__hooks__fs__read", {}, ("fs__read", "read")),
        ("codex", "mcp__hooks__fs_read", {}, ("fs_read",)),
        ("gemini", "mcp_hooks_fs...ad", {"mcp_context": {"tool_name": "fs_read"}}, ("fs_read",)),
        ("cursor", "MCP:fs_read", {}, ("fs_read",)),
        ("cursor", "fs_read", {"hook_event_name": "beforeMCPExecution"}, ("fs_read",)),
        ("copilot", "my-hooks-fs_read", {}, ("hooks-fs_read", "fs_read")),
        ("vscode", "mcp_hooks_fs_read", {}, ("fs_read", "read")),
    ],
)
def test_an_mcp_tool_has_every_name_that_it_may_have_at_its_server(client, tool, more, names):
    report = CLIENTS[client].read(payload(client, "before", tool, {}, **more), None)
    assert (report.kind, report.mcp_names) == ("mcp", names)


@pytest.mark.parametrize(
    ("client", "more", "error", "cancelled"),
    [
        ("claude-code", {"hook_event_name": "PostToolUseFailure", "error": "No.", "is_interrupt": True}, "No.", True),
        ("claude-code", {"tool_response": {"interrupted": True}}, "The tool was interrupted.", True),
        ("codex", {"tool_response": "Exit code: 2\nOutput:\n"}, "The command exited with code 2.", False),
        ("codex", {"tool_response": "Exit code: 0\nOutput:\nExit code: 2"}, None, False),
        ("codex", {"tool_response": {"isError": True, "content": [{"text": "No."}]}}, "No.", False),
        ("gemini", {"tool_response": {"error": {"message": "No."}}}, "No.", False),
        ("gemini", gemini_output("No.\nExit Code: 2"), "The command exited with code 2.", False),
        ("gemini", gemini_output("a log\nExit Code: 2\nmore of the log"), None, False),
        ("cursor", {"hook_event_name": "postToolUseFailure", "error_message": "No."}, "No.", False),
        ("copilot", {"error": "No."}, "No.", False),
        ("copilot", {"toolResult": {"resultType": "failure", "textResultForLlm": "No."}}, "No.", False),
    ],
)
def test_failures_and_interrupts_are_told_from_results(client, more, error, cancelled):
    report = CLIENTS[client].read(shell(client, "after", "ls", **more), None)
    assert (report.stage, report.error, report.cancelled) == ("after", error, cancelled)


@each_client
async def test_an_answer_never_widens_what_the_client_allows(client):
    before = shell(client, "before", "ls")
    assert await answer_to(client, before) == ({"permission": "allow"} if client == "cursor" else {})
    assert denial_in(client, await answer_to(client, before, "deny")) == "Because."
    assert await answer_to(client, shell(client, "after", "ls"), "deny") == {}
    question = await answer_to(client, before, "ask")
    if client in ("codex", "gemini", "cursor"):
        assert denial_in(client, question) == "Because."
    else:
        assert question["hookSpecificOutput"]["permissionDecision"] == "ask"


def test_a_denial_for_codex_has_a_reason_and_nothing_that_would_void_it():
    decided = {"permissionDecision": "deny", "permissionDecisionReason": "mcp-hooks denied this call."}
    assert CLIENTS["codex"].denial(" ") == {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decided}}


@pytest.mark.parametrize("sender", ["cursor", "copilot", "vscode"])
async def test_a_hook_of_claude_code_reads_and_answers_the_client_that_really_ran_it(sender):
    sent = shell(sender, "before", "ls")
    assert CLIENTS["claude-code"].read(sent, "PreToolUse") == CLIENTS[sender].read(sent, None)
    for action in ("none", "deny", "ask"):
        assert await answer_to("claude-code", sent, action, "PreToolUse") == await answer_to(sender, sent, action)


def test_a_call_of_copilot_looks_the_same_in_both_of_its_forms():
    sent = {"hook_event_name": "PreToolUse", "session_id": "session-of-copilot", "timestamp": "2026-01-05", "cwd": CWD}
    sent |= {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    assert CLIENTS["claude-code"].read(sent, None) == CLIENTS["copilot"].read(shell("copilot", "before", "ls"), None)


@each_client
async def test_unreadable_input_is_denied_unless_the_hook_is_known_not_to_be_before_a_tool(client):
    after = next(name for name, stage in CLIENTS[client].events.items() if stage == "after")
    cut_arguments = shell(client, "before", "ls", tool_input='{"command": "ls', toolArgs='{"command": "ls')
    for sent in (b"", b"[]", b"{}", b"\xff{", b"[" * 100_000, cut_arguments):
        assert "cannot read" in denial_in(client, await answer_to(client, sent))
    assert await answer_to(client, b"{", event=after) == {}


@each_client
async def test_a_failure_of_ours_is_a_denial(client):
    async def fail(report):
        raise RuntimeError("a secret")

    answer = await respond(client, None, json.dumps(shell(client, "before", "ls")).encode(), fail)
    assert denial_in(client, json.loads(answer)) == "mcp-hooks failed while checking this call (RuntimeError)."


@each_client
async def test_a_field_of_the_wrong_type_neither_crashes_the_reader_nor_loses_a_denial(client, caplog):
    for stage in ("before", "after"):
        sent = shell(client, stage, "ls")
        for key in sent:
            for wrong in (None, 1, [], [[]], {"a": None}):
                answer = await answer_to(client, sent | {key: wrong}, "deny")
                assert stage == "after" or denial_in(client, answer), (key, wrong)
    assert not caplog.records
