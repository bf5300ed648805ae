import asyncio
import json
import re
from contextlib import AsyncExitStack

import pytest

from mcp_hooks import config
from mcp_hooks._util.errors import HooksError
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.events.callers import Caller
from mcp_hooks.rules.rule_set import RuleSet
from tests.support import eventually
from tests.support.approval_requests import request
from tests.support.project import SECRET, call, command_line, plain, refusal, webhook

pytestmark = pytest.mark.anyio


def gated(project, wait=0, ttl=900, **more):
    rules = {"p_mark": "require_approval", "p_die": "deny", "p_nothing_*": "deny"}
    settings = {"servers": {"p": plain()}, "permissions": {"rules": rules}} | more
    project.configure(approvals={"wait_seconds": wait, "ttl_seconds": ttl}, **settings)


def runs(project):
    marks = project.folder / "marks"
    return len(marks.read_text().split()) if marks.exists() else 0


@pytest.mark.parametrize(
    ("names", "level"),
    [
        (["fs_read"], "allow"),
        (["fs_write"], "require_approval"),
        (["fs_move_file"], "deny"),
        (["move_file", "fs_move_file"], "deny"),
        (["read", "fs_read"], "allow"),
        (["remove", "fs_read"], "deny"),
        (["other"], "deny"),
    ],
)
async def test_an_exact_name_beats_a_glob_and_among_globs_the_strictest_wins(project, names, level):
    rules = {"fs_m*": "allow", "fs_*": "require_approval", "fs_read": "allow", "fs_move_*": "deny", "remove": "deny"}
    project.configure(permissions={"default": "Deny", "rules": rules})
    permissions = config.load(project.path).settings.permissions
    route = Route(source="proxied", other_names=tuple(names))
    named = Call(tool=names[0], arguments={}, shown_arguments={}, caller=Caller("ann"), conversation="c", route=route)
    assert (await RuleSet(permissions).decide(named, None)).action == level


@pytest.mark.slow
async def test_a_held_call_shows_progress_and_runs_when_a_person_approves(project, receiver, era):
    gated(project, wait=60, webhooks=[webhook(receiver, "approval_*", format="ai-memory", ordered=True)])
    progress = []

    async def on_progress(*report):
        progress.append(report[2])

    async with project.client(era=era) as client:
        held = asyncio.create_task(
            client.call_tool("p_mark", {"mark": "marks", "token": "12345"}, progress_callback=on_progress)
        )
        [asked] = await receiver.wait()
        [listed] = await project.json("approvals", "list")
        assert listed["arguments"] == {"mark": "marks", "token": "[REDACTED: 5 characters]"}
        assert (runs(project), held.done()) == (0, False)
        approved = await project.run("approvals", "approve", asked.body["tokenPrefix"])
        assert "[REDACTED: 5 characters]" in approved.stdout
        assert json.loads((await held).content[0].text)["token"] == "12345"
        granted = (await receiver.wait(2))[1]
    assert (runs(project), progress[0]) == (1, f"Waiting for a person to approve {listed['id'][:8]}")
    assert asked.body.items() >= {"memory_id": listed["id"], "action_type": "p_mark", "status": "pending"}.items()
    assert (granted.event, granted.body["approval_id"]) == ("approval_granted", listed["id"])
    assert "The permission rule 'p_nothing_*' matches no tool" in project.stderr
    assert project.stderr.count("matches no tool") == 1


@pytest.mark.slow
async def test_a_client_that_sends_back_every_string_it_was_shown_cannot_run_a_gated_tool(project, receiver):
    gated(project)
    async with project.start("serve") as server:
        shown = [await server.initialize(), await server.request("tools/list")]
        shown += [await server.call("memory_subscribe", url=receiver.url), await server.call("p_mark", mark="marks")]
        shown.append(
            await server.call(
                "memory_subscription_replay", subscription_id=shown[2]["result"]["structuredContent"]["id"]
            )
        )
        text = json.dumps(shown[2:]) + (await receiver.wait(1, "approval_requested"))[0].raw.decode()
        for string in set(re.findall(r"[\w.+/=-]{8,}", text)):
            for params in [
                {"arguments": {"mark": "marks", "_evokore_approval_token": string}},
                {"arguments": {"mark": "marks"}, "requestState": string, "_meta": {"approval_id": string}},
                {"arguments": {"mark": "marks"}, "requestState": f"mcp-hooks.{string.replace('-', '')}"},
            ]:
                answer = await server.request("tools/call", {"name": "p_mark", **params})
                assert "needs a person's approval" in answer["result"]["content"][0]["text"]
    assert not any("approv" in tool["name"] for tool in shown[1]["result"]["tools"])
    assert (runs(project), len(await project.json("approvals", "list"))) == (0, 1)


@pytest.mark.slow
async def test_eight_racing_repeats_of_an_approved_call_run_it_once_after_a_restart(project_on_each_engine):
    project = project_on_each_engine
    gated(project)
    async with project.client() as client:
        await refusal(client, "p_mark", mark="marks", b=[1])
    async with project.hooks() as hooks:
        await hooks.approvals.decide((await hooks.approvals.pending())[0]["id"], approve=True, by="test")
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(project.client()) for _ in range(2)]
        await asyncio.gather(*(client.list_tools() for client in clients))
        results = await asyncio.gather(
            *(client.call_tool("p_mark", {"b": [1], "mark": "marks"}) for client in clients * 4)
        )
    assert (runs(project), [result.is_error for result in results].count(False)) == (1, 1)


@pytest.mark.slow
async def test_refusals_say_why_and_nothing_runs(project, receiver):
    gated(project, webhooks=[webhook(receiver, "tool_error, approval_denied", ordered=True)])
    async with project.client() as client:
        assert "denied by the operator" in await refusal(client, "p_die", mark="marks")
        assert "too large" in await refusal(client, "p_mark", mark="marks", text="x" * 300_000)
        short = re.search(r"request (\w+)", await refusal(client, "p_mark", mark="marks"))[1]
        assert (await project.run("approvals", "deny", short, "--reason", "not today")).returncode == 0
        assert "The reason: not today" in await refusal(client, "p_mark", mark="marks")
        again = await project.run("approvals", "approve", short)
        assert (again.returncode, "already denied" in again.stderr) == (1, True)
        await refusal(client, "p_mark", mark="marks")
        assert (
            await project.run("approvals", "approve", (await project.json("approvals", "list"))[0]["id"])
        ).returncode == 0
        with project.sqlite() as other:
            other.execute("BEGIN IMMEDIATE")
            assert "cannot be reached" in await refusal(client, "p_mark", mark="marks")
        assert runs(project) == 0
        assert json.loads(await call(client, "p_mark", mark="marks", _evokore_approval_token="x")) == {"mark": "marks"}
    assert [post.event for post in receiver.posts] == ["tool_error"] * 2 + ["approval_denied"] + ["tool_error"] * 2


@pytest.mark.slow
async def test_a_rule_holds_under_wrap_and_its_webhook_hears_a_denial_from_the_cli(project, receiver):
    gated(project)
    arguments = [
        "wrap",
        "--config",
        str(project.path),
        "--name",
        "p",
        "--webhook",
        receiver.url,
        "--",
        *command_line(plain()),
    ]
    async with project.client(*arguments, env={"MCP_HOOKS_SECRET": SECRET}) as client:
        assert "denied" in await refusal(client, "die")
        await project.run("approvals", "deny", re.search(r"request (\w+)", await refusal(client, "mark"))[1])
        [denied] = await receiver.wait(1, "approval_denied")
    assert (denied.data["tool"], denied.data["session_id"]) == ("mark", receiver.posts[0].data["session_id"])


async def test_an_approval_is_for_one_caller_folder_tool_and_arguments(project_on_each_engine):
    async with project_on_each_engine.hooks() as hooks:
        asked = await request(hooks, password="right")
        assert (await request(hooks, password="right")).id == asked.id
        await hooks.approvals.decide(asked.id[:6], approve=True, by="test")
        others = [
            await request(hooks, password="wrong"),
            await request(hooks, Caller("bob", "ann"), password="right"),
            await request(hooks, tool="u", password="right"),
        ]
        hooks.factory.session["cwd"] = "/elsewhere"
        others.append(await request(hooks, password="right"))
        del hooks.factory.session["cwd"]
        assert [other.status for other in others] == ["pending"] * 4
        assert [(await request(hooks, password="right")).status for _ in range(2)] == ["granted", "pending"]
        with pytest.raises(HooksError, match="No request's id starts with ''"):
            await hooks.approvals.decide("", approve=True, by="test")


async def test_a_request_expires_and_an_approval_starts_the_clock_again(project_on_each_engine, receiver, monkeypatch):
    gated(project_on_each_engine, ttl=100, webhooks=[webhook(receiver, "approval_expired")])
    async with project_on_each_engine.hooks() as hooks:
        asked = [await request(hooks, n=n) for n in range(3)]

        def after(seconds):
            monkeypatch.setattr("mcp_hooks._util.times.now", lambda: asked[0].requested_at + seconds)

        after(90)
        for approval in asked[:2]:
            await hooks.approvals.decide(approval.id, approve=True, by="test")
        after(150)
        with pytest.raises(HooksError, match="already expired"):
            await hooks.approvals.decide(asked[2].id, approve=True, by="test")
        assert (await request(hooks, n=0)).status == "granted"
        after(191)
        await eventually(lambda: hooks.stats.events["approval_expired"] == 2)
        assert (await request(hooks, n=1)).status == "pending"
