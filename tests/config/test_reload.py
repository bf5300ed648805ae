"""A running process follows edits of its config and its .env, and keeps the last good config through bad ones."""

import asyncio
import html
import json
import os
import sys
from contextlib import AsyncExitStack

import httpx2
import pytest
from standardwebhooks import Webhook

from tests.servers import User
from tests.support import DEADLINE, eventually
from tests.support.editing import HELLO, Editor, OpenRequest, headers_of, modern_request, words
from tests.support.project import ROOT, SECRET, call, command_line, plain, refusal, webhook

pytestmark = pytest.mark.anyio

LIST_CHANGED = "notifications/tools/list_changed"
ADMIN = {"token": "ops-token", "admin": True}
NEW_SECRET = "whsec_" + "YW5vdGhlci1zZWNyZXQtZm9yLXRlc3RzLTAxMjM0"


@pytest.fixture
def editor(project, receivers):
    yield Editor(project, receivers())
    assert "Traceback" not in project.stderr


def rules(**levels):
    return {"rules": levels}


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


async def tool_names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


async def pending_requests(project):
    async with project.hooks(deliver=False) as hooks:
        return await hooks.approvals.pending()


async def echo_reaches(client, receiver, **arguments):
    """Call a tool, and return the post that tells `receiver` of that call."""
    await call(client, "p_echo", **arguments)

    def arrived():
        return [post for post in receiver.of("tool_call") if post.data["arguments"].get("label") == arguments["label"]]

    return (await eventually(arrived))[0]


async def test_rules_subscribers_redaction_and_memory_follow_the_config_and_its_dotenv(project, editor, receivers):
    leaving, joining = receivers(), receivers()
    old_secret = "plainwordsonly"
    editor.write_dotenv(JOINING_SECRET=SECRET)
    editor.write(servers={"p": plain()}, webhooks=[webhook(leaving, name="leaving", secret=old_secret)])
    async with project.client() as client:
        await echo_reaches(client, leaving, label="before")

        joined = webhook(joining, name="joining", secret="${JOINING_SECRET}")
        reloaded = await editor.apply(webhooks=[joined], permissions=rules(p_mark="deny"))
        assert (reloaded["sections"], reloaded["needs_restart"]) == (["permissions", "webhooks"], [])
        assert (await joining.wait(1, "config_reloaded"))[0].data == reloaded
        assert "denied" in await refusal(client, "p_mark", mark="marks")
        shown = await echo_reaches(client, joining, label="after", colour="teal", note=f"see {old_secret}")
        assert (shown.data["arguments"]["colour"], old_secret in shown.raw.decode()) == ("teal", False)

        reloaded = await editor.apply(redaction={"keys": ["colour"], "patterns": [r"ORDER-\d+"]}, memory=False)
        assert reloaded["sections"] == ["memory", "redaction"]
        shown = await echo_reaches(client, joining, label="redacted", colour="teal", note="see ORDER-17")
        assert shown.data["arguments"] == {"label": "redacted", "colour": "[REDACTED]", "note": "see [REDACTED]"}
        assert await tool_names(client) & {"memory_store", "memory_search", "memory_subscribe"} == {"memory_subscribe"}

        assert (await editor.apply_dotenv(JOINING_SECRET=NEW_SECRET))["sections"] == ["webhooks"]
        shown = await echo_reaches(client, joining, label="signed anew")
        assert Webhook(NEW_SECRET).verify(shown.raw, shown.headers) == shown.body

        await editor.apply(permissions=rules(), memory=True)
        await call(client, "p_mark", mark="marks")
        await call(client, "memory_store", title="back", content="The memory tools are back.")
    assert (project.folder / "marks").read_text() == "mark\n"
    assert [post.data["arguments"].get("label") for post in leaving.of("tool_call")] == ["before"]
    assert editor.receiver.of("config_rejected") == []


@pytest.mark.slow
async def test_an_unusable_edit_is_not_applied_and_the_event_stderr_and_console_say_why(project, editor, receiver):
    editor.write_dotenv(ANN_TOKEN="ann-token")
    tokens = {"ops": ADMIN, "ann": {"token": "${ANN_TOKEN}"}}
    editor.write(servers={"p": plain()}, http={"tokens": tokens}, permissions=rules(p_mark="deny"))

    def opening_the_gate(**changes):
        """A bad edit that also drops the deny rule, which shows whether any part of it was applied."""
        return lambda: editor.save(project.path, editor.text(**{"permissions": rules()} | changes))

    bad_edits = {
        "a missing file": project.path.unlink,
        "a file that does not parse": lambda: editor.save(project.path, '{"servers": {'),
        "an empty file": lambda: project.path.write_text(""),
        "a misspelt key of permissions": opening_the_gate(permissions={"ruels": {"p_mark": "deny"}}),
        "no tokens": opening_the_gate(http={}),
        "a setting of the wrong type": opening_the_gate(approvals={"wait_seconds": "soon"}),
    }
    async with (
        project.http() as server,
        server.client("ann-token") as ann,
        server.client("ops-token") as ops,
        httpx2.AsyncClient(base_url=server.url, timeout=DEADLINE) as browser,
    ):

        async def page(path="/console/"):
            response = await browser.get(path)
            assert response.status_code == 200
            return words(html.unescape(response.text))

        async def check_that_it_is_rejected(what, edit):
            reason = words(await editor.rejected(edit))
            assert "denied" in await refusal(ann, "p_mark", mark="marks"), what
            assert (await browser.post("/mcp", json={})).status_code == 401, what
            assert reason in await page(), what
            assert reason in await page("/console/dlq"), what
            return reason

        async def config_events(client, **position):
            return (await call(client, "memory_events_poll", events="config_*", **position))["events"]

        await browser.post("/console/login", data={"token": "ops-token"})
        assert "Log out" in await page()
        start = (await call(ops, "memory_events_poll"))["cursor"]
        await call(ann, "memory_subscribe", url=receiver.url, events="*")

        editor.save(project.path, "// Only a comment and the layout change.\n" + editor.text().replace(", ", ",\n"))
        editor.save(editor.dotenv, "# The same here.\nANN_TOKEN=ann-token\n")
        assert await config_events(ops, cursor=start, wait_seconds=1.5) == []

        for what, edit in bad_edits.items():
            reason = await check_that_it_is_rejected(what, edit)
        assert editor.receiver.of("config_reloaded") == []
        assert (await editor.apply(approvals={"wait_seconds": 1}))["sections"] == ["approvals"]
        assert reason not in await page()

        reason = await check_that_it_is_rejected("a missing .env", editor.dotenv.unlink)
        editor.write_dotenv(ANN_TOKEN="ann-token")

        async def banner_is_gone():
            return reason not in await page()

        await eventually(banner_is_gone)
        await check_that_it_is_rejected("an empty .env", lambda: editor.dotenv.write_text(""))

        assert len(await config_events(ops, cursor=start)) == len(bad_edits) + 3
        assert await config_events(ann, cursor=start) == []
        await echo_reaches(ann, receiver, label="last")
    assert receiver.of("config_reloaded") + receiver.of("config_rejected") == []
    assert not (project.folder / "marks").exists()


@pytest.mark.slow
async def test_what_needs_a_restart_says_so_and_keeps_its_old_value_while_the_rest_applies(project, editor, receiver):
    editor.write_dotenv(MCP_HOOKS_SECRET_KEY="the-first-key-of-32-characters-or-more")
    editor.write(servers={"p": plain()}, http={"port": 0})
    async with project.listening("serve", "--http") as server, server.client() as client:
        subscription = await call(client, "memory_subscribe", url=receiver.url, events="tool_call")

        def stderr_mentions_a_restart():
            # The folder is named after this test, and stderr shows its path.
            return "restart" in server.stderr.replace(project.folder.name, "")

        assert not stderr_mentions_a_restart()

        moved = {"database": "moved.db", "http": {"host": "localhost", "port": receiver.port}}
        reloaded = await editor.apply(**moved, permissions=rules(p_mark="deny"))
        assert sorted(reloaded["needs_restart"]) == ["database", "http.host", "http.port"]
        await eventually(stderr_mentions_a_restart)
        assert "denied" in await refusal(client, "p_mark")

        reloaded = await editor.apply_dotenv(MCP_HOOKS_SECRET_KEY="the-second-key-of-32-characters-or-more")
        assert "MCP_HOOKS_SECRET_KEY" in reloaded["needs_restart"]
        post = await echo_reaches(client, receiver, label="still signed")
        assert Webhook(subscription["secret"]).verify(post.raw, post.headers) == post.body
        assert b"still signed" in project.stored_bytes()
    assert not (project.folder / "moved.db").exists()


@pytest.mark.slow
async def test_a_bad_entry_keeps_its_previous_version_while_the_rest_applies(project, editor, receivers):
    kept = {name: receivers() for name in ("invalid", "unset", "misspelt")}
    elsewhere = receivers()
    good_subscribers = [webhook(receiver, name=name) for name, receiver in kept.items()]
    good_servers = {"p": plain(), "q": plain()}
    editor.write(servers=good_servers, webhooks=good_subscribers)
    async with project.client() as client:
        pids = [await call(client, "p_pid"), await call(client, "q_pid")]

        async def check_that_every_entry_is_as_it_was(label):
            assert [await call(client, "p_pid"), await call(client, "q_pid")] == pids, label
            for receiver in kept.values():
                post = await echo_reaches(client, receiver, label=label)
                assert Webhook(SECRET).verify(post.raw, post.headers) == post.body, label

        bad_servers = {"p": plain(args=7), "q": plain(env={"HOME": "${NOT_SET_ANYWHERE}"})}
        bad_subscribers = [
            webhook(elsewhere, name="invalid", timeout="soon"),
            webhook(elsewhere, name="unset", secret="${NOT_SET_ANYWHERE}"),
            {"name": "misspelt", "url": elsewhere.url, "events": "*", "secert": SECRET},
        ]
        await editor.rejected(
            lambda: editor.write(servers=bad_servers, webhooks=bad_subscribers, permissions=rules(p_mark="deny"))
        )
        await editor.receiver.wait(1, "config_reloaded")
        assert "denied" in await refusal(client, "p_mark")
        await check_that_every_entry_is_as_it_was("bad entries")

        assert (await editor.apply(permissions=rules(p_env="deny")))["sections"] == ["permissions"]
        assert "denied" in await refusal(client, "p_env")
        await check_that_every_entry_is_as_it_was("a later edit")

        await editor.apply(servers=good_servers, webhooks=good_subscribers, permissions=rules())
        await check_that_every_entry_is_as_it_was("corrected")

        bad_blocks = {
            "p_mark": {"servers": ["p"], "webhooks": "all of them"},
            "p_hello": {"severs": good_servers, "webhoks": [editor.watcher, *good_subscribers]},
        }
        for denied_tool, blocks in bad_blocks.items():
            text = json.dumps(blocks | {"permissions": rules(**{denied_tool: "deny"})})
            await editor.rejected(lambda text=text: editor.save(project.path, text))
            await check_that_every_entry_is_as_it_was(f"bad blocks with {denied_tool}")
            assert "denied" in await refusal(client, denied_tool)
    assert elsewhere.posts == []


@pytest.mark.slow
async def test_only_changed_servers_restart_and_the_client_is_told_of_new_and_removed_ones(project, editor, era):
    # The two spellings of the block are one section, so each era uses one of them.
    block = "servers" if era == "modern" else "mcpServers"
    editor.write(**{block: {"same": plain(), "changed": plain(), "removed": plain()}})
    user = User()
    async with project.client(era=era, **user.callbacks) as client, AsyncExitStack() as stack:
        if era == "modern":
            await stack.enter_async_context(client.listen(tools_list_changed=True))
        pids = {name: await call(client, f"{name}_pid") for name in editor.settings[block]}

        async def apply_and_hear_of_it(servers, is_listed):
            user.notices.clear()
            assert (await editor.apply(**{block: servers}))["sections"] == ["servers"]
            await eventually(lambda: (LIST_CHANGED, None) in user.notices)

            async def listing_is_right():
                return is_listed(await tool_names(client))

            await eventually(listing_is_right)

        await apply_and_hear_of_it({"same": plain(), "changed": plain()}, lambda names: "removed_pid" not in names)
        await eventually(lambda: not is_running(pids["removed"]))

        servers = {"same": plain(), "changed": plain(env={"VERSION": "2"}), "added": plain()}
        await apply_and_hear_of_it(servers, lambda names: {"added_pid", "changed_pid"} <= names)
        assert await call(client, "added_echo") == "{}"
        assert json.loads(await call(client, "changed_env"))["VERSION"] == "2"
        await eventually(lambda: not is_running(pids["changed"]))
        assert await call(client, "same_pid") == pids["same"]


async def test_a_running_or_held_call_finishes_on_the_server_it_started_with(project, editor):
    editor.write(servers={"p": plain(env={"VERSION": "1"})}, permissions=rules(p_env="require_approval"))
    async with project.client() as client:
        old_pid = await call(client, "p_pid")
        running = asyncio.create_task(call(client, "p_wait", until="done", mark="started"))
        held = asyncio.create_task(call(client, "p_env"))
        await eventually((project.folder / "started").exists)
        [request] = await eventually(lambda: pending_requests(project))

        await editor.apply(servers={"p": plain(env={"VERSION": "2"})})
        assert await call(client, "p_pid") != old_pid
        assert (is_running(old_pid), running.done(), held.done()) == (True, False, False)

        (project.folder / "done").touch()
        assert json.loads(await running)["until"] == "done"
        async with project.hooks(deliver=False) as hooks:
            await hooks.approvals.decide(request["id"], approve=True, by="test")
        assert json.loads(await held)["VERSION"] == "1"
        await eventually(lambda: not is_running(old_pid))
    assert (project.folder / "started").read_text() == "wait\n"


async def test_held_calls_are_decided_again_by_the_new_rules(project, editor):
    editor.write(servers={"p": plain()}, permissions=rules(**{"p_*": "require_approval"}))
    async with project.client() as client:
        denied = asyncio.create_task(refusal(client, "p_mark", mark="denied"))
        allowed = asyncio.create_task(call(client, "p_echo", mark="allowed"))
        waiting = asyncio.create_task(refusal(client, "p_pid", mark="waiting"))
        await editor.receiver.wait(3, "approval_requested")

        await editor.apply(permissions=rules(**{"p_*": "require_approval", "p_mark": "deny", "p_echo": "allow"}))
        assert "denied" in await denied
        assert json.loads(await allowed) == {"mark": "allowed"}
        pending = {request["tool"]: request["id"] for request in await pending_requests(project)}
        assert ("p_mark" in pending, "p_pid" in pending, waiting.done()) == (False, True, False)

        async with project.hooks(deliver=False) as hooks:
            await hooks.approvals.decide(pending["p_pid"], approve=False, by="test")
        await waiting
    assert [name for name in ("denied", "allowed", "waiting") if (project.folder / name).exists()] == ["allowed"]
    assert (project.folder / "allowed").read_text() == "echo\n"


async def open_everything(http, token, name):
    """Every kind of request that a caller can keep open."""
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    session = (await http.post("/mcp", json=hello, headers=headers_of(token))).headers["mcp-session-id"]
    legacy = headers_of(token) | {"Mcp-Session-Id": session, "MCP-Protocol-Version": "2025-11-25"}
    await http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=legacy)
    poll = {"events": "memory_store", "wait_seconds": 50}
    requests = {
        "GET": http.build_request("GET", "/mcp", headers=legacy),
        "listen": modern_request(http, token, "subscriptions/listen", notifications={"toolsListChanged": True}),
        "stream": modern_request(http, token, "events/stream", name="memory_store"),
        "poll": modern_request(http, token, "tools/call", name="memory_events_poll", arguments=poll),
        "held": modern_request(http, token, "tools/call", name="p_mark", arguments={"mark": f"ran-for-{name}"}),
    }
    opened = {kind: OpenRequest(http, request) for kind, request in requests.items()}
    await eventually(lambda: opened["GET"].status and opened["listen"].text and opened["stream"].text)
    return opened


@pytest.mark.slow
async def test_a_removed_or_changed_token_loses_its_streams_and_held_calls_and_others_keep_theirs(project, editor):
    names = ["removed", "rotated", "demoted", "kept"]
    tokens = {name: {"token": f"{name}-token", "admin": name == "demoted"} for name in names}
    editor.write(servers={"p": plain()}, http={"tokens": tokens}, permissions=rules(p_mark="require_approval"))
    async with project.http() as server, httpx2.AsyncClient(base_url=server.url, timeout=None) as http:

        async def status(token):
            return (await http.send(modern_request(http, token, "tools/list"))).status_code

        async def is_admin(token):
            return (await http.post("/console/dlq/redeliver", json={}, headers=headers_of(token))).status_code == 200

        opened = {name: await open_everything(http, f"{name}-token", name) for name in names}
        await editor.receiver.wait(len(names), "approval_requested")
        await editor.receiver.wait(2 * len(names), "tool_call")
        assert [kind for requests in opened.values() for kind, each in requests.items() if each.task.done()] == []
        assert await is_admin("demoted-token")

        tokens = {
            "rotated": {"token": "another-token"},
            "demoted": {"token": "demoted-token"},
            "kept": tokens["kept"],
            "added": {"token": "added-token", "admin": True},
        }
        assert (await editor.apply(http={"tokens": tokens}))["sections"] == ["http"]
        assert [await status(token) for token in ("removed-token", "rotated-token")] == [401, 401]
        assert [await status(each["token"]) for each in tokens.values()] == [200] * 4
        assert (await is_admin("demoted-token"), await is_admin("added-token")) == (False, True)

        kept = opened.pop("kept")
        ending = [each.task for requests in opened.values() for each in requests.values()]
        await asyncio.wait(ending, timeout=DEADLINE / 2)  # Sooner than the poll or the hold would end by itself.
        assert [(name, kind) for name in opened for kind, each in opened[name].items() if not each.task.done()] == []
        await asyncio.gather(*ending)
        assert [name for name in opened if "denied" not in opened[name]["held"].text] == []
        [request] = await pending_requests(project)
        assert request["arguments"] == {"mark": "ran-for-kept"}

        assert [kind for kind, each in kept.items() if each.task.done()] == []
        await check_that_open_requests_still_work(editor, server, kept, request["id"])
    assert [path.name for path in project.folder.glob("ran-for-*")] == ["ran-for-kept"]


async def check_that_open_requests_still_work(editor, server, opened, request_id):
    async with server.client("kept-token") as client:
        memory = await call(client, "memory_store", title="news", content="Something happened.")
    await eventually(lambda: memory["id"] in opened["stream"].text and memory["id"] in opened["poll"].text)
    async with editor.project.hooks(deliver=False) as hooks:
        await hooks.approvals.decide(request_id, approve=True, by="test")
    await eventually(lambda: "ran-for-kept" in opened["held"].text)
    for kind in ("GET", "listen"):
        opened[kind].text = ""
    await editor.apply(servers={"p": plain(), "q": plain()})
    await eventually(lambda: LIST_CHANGED in opened["GET"].text and LIST_CHANGED in opened["listen"].text)
    for each in opened.values():
        each.task.cancel()
    await asyncio.wait([each.task for each in opened.values()])


async def test_rules_follow_the_config_under_wrap(project, editor):
    editor.write()
    async with project.client("wrap", "--config", str(project.path), "--", *command_line(plain())) as client:
        pid = await call(client, "pid")
        await call(client, "mark", mark="marks")
        await editor.apply(permissions=rules(mark="deny"), servers={"unused": plain("says-go")})
        assert "denied" in await refusal(client, "mark", mark="marks")
        assert await call(client, "pid") == pid
    assert (project.folder / "marks").read_text() == "mark\n"
    assert not (project.folder / "go").exists(), "wrap started a server of the config"


async def test_rules_follow_the_config_under_attach(project, editor):
    editor.write()
    async with project.client(
        str(ROOT / "examples/library_server.py"), program=sys.executable, env=project.env
    ) as client:
        await call(client, "ship", order_id=7)
        assert (await editor.apply(permissions=rules(ship="deny")))["sections"] == ["permissions"]
        assert "denied" in await refusal(client, "ship", order_id=8)
    assert [post.data["order_id"] for post in editor.receiver.of("orders.shipped")] == [7]
