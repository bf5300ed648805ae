"""Policies on roles, limits and a conversation's past, through real clients."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.support.project import call, plain, refusal, webhook

pytestmark = pytest.mark.anyio

TOKENS = {"ann": {"token": "ann-token", "roles": ["staff", "intern"]}, "bob": {"token": "bob-token", "roles": "staff"}}


@pytest.mark.slow
async def test_a_role_is_kept_from_a_server_and_the_events_say_which_rule_decided(project, receiver):
    rules = [
        {"name": "trial", "tool": "db_echo", "action": "require_approval", "enforce": False},
        {"name": "interns", "match": {"role": "intern", "server": "db"}, "action": "deny", "reason": "Ask your lead"},
    ]
    project.configure(
        servers={"db": plain(prefix="data")},
        permissions={"rules": rules},
        http={"tokens": TOKENS},
        webhooks=[webhook(receiver, "tool_result,tool_error", ordered=True)],
    )
    async with project.http() as server, server.client("ann-token") as ann, server.client("bob-token") as bob:
        told = await refusal(ann, "data_echo", role="staff")
        assert told.endswith("Ask your lead. It did not run, and will not if repeated.")
        await call(bob, "data_echo")
        denied, allowed = (post.data for post in await receiver.wait(2))
    assert (denied["decision"], denied["rule"]) == ("denied", "interns")
    assert (allowed["decision"], allowed["rule"], allowed["would_have"]) == ("allowed", "default", "require_approval")
    assert denied["conversation_id"] != allowed["conversation_id"]
    async with project.client(env={"MCP_HOOKS_ROLE": "intern"}) as local:
        assert "Ask your lead" in await refusal(local, "data_echo")


async def test_a_limit_is_exact_while_two_processes_race(project_on_each_engine):
    project = project_on_each_engine
    project.configure(servers={"p": plain()}, permissions={"rules": [{"tool": "p_mark", "limit": "30/hour"}]})
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(project.start("serve")) for _ in range(2)]
        await asyncio.gather(*(server.initialize() for server in servers))
        await asyncio.gather(*(server.call("p_echo") for server in servers))
        for number in range(40):
            for server in servers:
                params = {"name": "p_mark", "arguments": {"mark": "marks"}}
                await server.send({"id": f"race-{number}", "method": "tools/call", "params": params})
        results = [(await server.receive())["result"] for server in servers for _ in range(40)]
    refused = [result["content"][0]["text"] for result in results if result["isError"]]
    assert ((project.folder / "marks").read_text().count("mark"), len(refused)) == (30, 50)
    assert all("Try again in" in text for text in refused)


@pytest.mark.slow
async def test_after_a_conversation_has_read_the_web_its_mail_needs_approval(project, receiver, era):
    rule = {"name": "exfil", "tool": "mail_echo", "after": {"tool": "web_*"}, "action": "require_approval"}
    project.configure(
        servers={"web": plain(), "mail": plain()},
        permissions={"rules": [{"tool": "web_pid", "action": "deny"}, rule | {"reason": "It has read the web."}]},
        approvals={"wait_seconds": 30},
        http={"tokens": TOKENS},
        webhooks=[webhook(receiver, "tool_result,approval_*", ordered=True, match={"tool": "mail_echo"})],
    )
    async with (
        project.http() as server,
        server.client("ann-token", era) as ann,
        server.client("bob-token", era) as bob,
        project.hooks(deliver=False) as operator,
    ):
        await refusal(ann, "web_pid")
        await call(ann, "mail_echo")
        await refusal(ann, "web_fail")  # A fetch that ends in an error has still shown the model a page's text.
        await call(bob, "mail_echo")
        waiting = asyncio.create_task(call(ann, "mail_echo"))
        [asked] = await receiver.wait(1, "approval_requested")
        await operator.approvals.decide(asked.data["approval_id"], approve=True, by="test")
        await waiting
        first, _, asked, granted, result = (post.data for post in await receiver.wait(5))
    assert (asked["rule"], asked["reason"]) == ("exfil", "It has read the web.")
    assert asked["call_id"] == granted["call_id"] == result["call_id"]
    assert first["conversation_id"] == granted["conversation_id"] == result["conversation_id"]
    assert (result["decision"], result["rule"], result["approval_id"]) == ("approved", "exfil", asked["approval_id"])
    assert 0 < result["waited_ms"] <= result["duration_ms"]
