"""A rule's outside hook, against a loopback service."""

import asyncio

import pytest

import mcp_hooks
from mcp_hooks import config
from tests.support import DEADLINE
from tests.support.outside_hooks import a_call, says
from tests.support.project import SECRET

pytestmark = pytest.mark.anyio


def hooks_for(project, receiver, settings=None, **hooks):
    rules = [{"name": tool, "tool": tool, "hook": {"url": receiver.url, **hook}} for tool, hook in hooks.items()]
    project.configure(permissions={"rules": rules}, **(settings or {}))
    return project.hooks(deliver=False)


def raw(reply):
    return lambda stream: stream.write(reply)


async def test_each_clear_answer_is_the_rules_decision(project, receiver):
    cases = [
        ("claude", None, ("allow", "default", None)),
        ("claude", {}, ("allow", "default", None)),
        ("claude", says("allow"), ("allow", "claude", None)),
        ("claude", says("ask", permissionDecisionReason="Why?"), ("require_approval", "claude", "Why?")),
        ("claude", says("deny", permissionDecisionReason="Not hunter22"), ("deny", "claude", "Not [REDACTED]")),
        ("claude", says("allow") | {"continue": False}, ("deny", "claude", None)),
        ("claude", {"decision": "block", "reason": "No"}, ("deny", "claude", "No")),
        ("opa", {"result": True, "decision_id": "1"}, ("allow", "opa", None)),
        ("opa", {"result": False}, ("deny", "opa", None)),
        ("opa", {"result": {"action": "require_approval", "reason": "Big"}}, ("require_approval", "opa", "Big")),
    ]
    async with hooks_for(project, receiver, claude={}, opa={"format": "opa"}) as hooks:
        for tool, body, expected in cases:
            receiver.answer = lambda post, body=body: (200, body)
            decision = await hooks.gate.decide(a_call(tool, password="hunter22"))
            assert (decision.action, decision.rule, decision.reason, decision.retry_after) == (*expected, None), body


async def test_anything_else_denies_and_only_the_operator_learns_why(project, receiver, caplog):
    for_both = [500, 403, (307, None, {"Location": receiver.url}), (200, True), (200, [1]), raw(b"hello\r\n\r\n")]
    for_both += [raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"), raw(b"HTTP/1.1 200 OK\r\n\r\n\xff<html>")]
    for_both += [(200, says("allow") | {"result": True, "padding": "x" * 70_000})]
    claude = [says("allow", updatedInput={}), says("defer"), says(["allow"]), says(None), {"result": True}]
    opa = [None, {}, {"result": "true"}, {"result": 1}, {"result": {}}, {"result": {"action": "hide"}}]
    opa += [{"result": {"action": "allow", "arguments": {}}}, {"result": {"action": "allow", "reason": 1}}]
    async with hooks_for(project, receiver, claude={}, opa={"format": "opa"}) as hooks:
        for tool, bodies in {"claude": claude, "opa": opa}.items():
            for answer in for_both + [(200, body) for body in bodies]:
                receiver.answer, receiver.posts = lambda post, answer=answer: answer, []
                decision = await hooks.gate.decide(a_call(tool))
                assert (decision.action, decision.rule, decision.retry_after) == ("deny", tool, 0), answer
                assert (decision.reason, len(receiver.posts)) == ("The policy service gave no decision.", 1)
    assert caplog.text.count("HTTP 500") == 1
    assert f"{receiver.port}/hook" not in caplog.text


async def test_a_service_that_is_away_gives_on_failure(project, receiver):
    receiver.stop()
    levels = {level: {"on_failure": level} for level in ("deny", "require_approval", "allow")}
    async with hooks_for(project, receiver, **levels) as hooks:
        assert [(await hooks.gate.decide(a_call(level))).action for level in levels] == list(levels)


async def test_a_service_that_hangs_denies_at_its_timeout_and_holds_up_no_other_call(project, receiver, caplog):
    def stall_in_the_body(stream):
        stream.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{")
        receiver.released.wait(DEADLINE)

    receiver.answer = receiver.hang
    async with hooks_for(project, receiver, patient={"timeout": 600}, hasty={"timeout": 0.2}) as hooks:
        waiting = asyncio.create_task(hooks.gate.decide(a_call("patient")))
        await receiver.wait()
        assert (await hooks.gate.decide(a_call("other"))).action == "allow"
        for answer in (receiver.hang, lambda post: stall_in_the_body):
            receiver.answer = answer
            assert (await hooks.gate.decide(a_call("hasty"))).action == "deny"
        assert not waiting.done()
        waiting.cancel()
    assert "did not answer within 0.2 s" in caplog.text


async def test_the_request_is_signed_and_redacted_and_never_cut(project, receiver):
    receiver.answer = lambda post: (200, says("allow") | {"result": True})
    settings = {"redaction": {"allow_keys": ["opa:token"]}}
    signed, large = {"secret": SECRET, "headers": {"X-Team": "data"}}, "word " * 200_000
    async with hooks_for(
        project, receiver, settings, claude=signed, opa={"format": "opa"}, whole={"redact": False}
    ) as hooks:
        first = a_call("claude", token="abcdef")
        for each in (first, a_call("opa", token="abcdef"), a_call("whole", token="abcdef", text=large + "\ud800")):
            assert (await hooks.gate.decide(each)).action == "allow"
        refused = await hooks.gate.decide(a_call("claude", text=large))
    claude, opa, whole = receiver.posts
    assert mcp_hooks.verify(claude.raw, claude.headers, SECRET) == {
        "hook_event_name": "PreToolUse",
        "session_id": "c",
        "cwd": "",
        "tool_name": "claude",
        "tool_input": {"token": "[REDACTED]"},
        "tool_use_id": first.id,
    }
    assert claude.headers["x-team"] == "data"
    about = {"tool": "opa", "server": "db", "caller": "ann", "roles": ["intern"]}
    where = {"kind": None, "paths": [], "cwd": None, "project": None}
    assert opa.body == {"input": about | where | {"arguments": {"token": "abcdef"}}}
    assert whole.body["tool_input"] == {"token": "abcdef", "text": large + "\ud800"}
    assert (refused.action, refused.retry_after) == ("deny", None)
    assert "too large" in refused.reason


def test_a_hooks_credentials_are_redacted_everywhere_and_not_inherited(project, monkeypatch):
    values = {"SIGNING": SECRET, "POLICY": "http://127.0.0.1:8181/a-long-private-path", "POLICY_TOKEN": "plain-words"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    headers = {"X-Who": "${POLICY_TOKEN}", "Authorization": "Bearer written-out"}
    project.configure(
        permissions={"rules": [{"hook": {"url": "${POLICY}", "secret": "${SIGNING}", "headers": headers}}]}
    )
    loaded = config.load(project.path)
    assert loaded.private_variables == set(values)
    for secret in (*values.values(), "written-out"):
        assert loaded.redactor.text(f"saw {secret} here") == "saw [REDACTED] here"
