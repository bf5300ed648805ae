import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_hooks import verify
from mcp_hooks.events.callers import Caller
from mcp_hooks.subscriptions.options import Options
from tests.support import eventually
from tests.support.approval_requests import request
from tests.support.project import SECRET, call, command_line, plain, webhook

pytestmark = pytest.mark.anyio

NASTY = "\x1b[2J\x9b31m\u202e\u200b\U000e0041[bold red]x[/bold red] :smile:\nfake line"


@pytest.mark.slow
async def test_a_wrong_url_is_found_corrected_and_its_dead_letters_redelivered(project, receivers):
    receiver = receivers(lambda post: 200 if post.path == "/hook" else 404)
    project.configure(webhooks=[webhook(receiver, url=receiver.url + "-secret-typo", retry_schedule=[])])
    await project.emit(3)
    listed, tested = await project.run("subscriptions", "list"), await project.run("subscriptions", "test", "aud")
    row = listed.stdout.splitlines()[1].split()
    assert row[:5] + row[7:] == ["audit", "failing", receiver.url[:-5], "*", "config", "0", "0", "3", "http-404"]
    assert (tested.returncode, "http-404" in tested.stdout, str(project.database) in tested.stderr) == (1, True, True)
    letters = await project.json("dlq", "list")
    opened = await project.run("events", letters[0]["event_id"][:8])
    assert f"Delivery {letters[0]['id']} to audit: failed, in the DLQ" in opened.stdout
    assert opened.stdout.endswith("ms  http-404\n")

    project.configure(webhooks=[webhook(receiver)])
    assert "Queued 1 delivery." in (await project.run("dlq", "retry", str(letters[0]["id"]))).stdout
    assert "Queued 2 deliveries.\nWaiting in all: 3." in (await project.run("dlq", "retry", "--all")).stdout
    assert "Delivered 3. Waiting: 0. Dead letters: 0." in (await project.run("worker", "--drain")).stderr
    assert {post.raw.decode() for post in receiver.posts if post.path == "/hook"} == {
        each["payload"] for each in letters
    }


async def test_a_running_worker_follows_a_corrected_url(project, receivers):
    wrong, right = receivers(lambda post: 404), receivers()
    project.configure(webhooks=[webhook(wrong, retry_schedule=[3600])])
    await project.emit()
    async with project.start("worker") as worker:
        await eventually(lambda: "Loaded 1 subscriber" in worker.stderr)
        project.path.write_text("{ half edited")
        await eventually(lambda: "The edited config is not used" in worker.stderr)
        project.configure(webhooks=[webhook(right, secret=None, secert=SECRET)])
        await eventually(lambda: "Did you mean 'secret'" in worker.stderr)
        assert right.posts == []
        project.configure(webhooks=[webhook(right)])
        assert (await right.wait())[0].raw == wrong.posts[0].raw


@pytest.mark.slow
async def test_deleting_asks_first_and_a_bad_selection_changes_nothing(project, receivers):
    project.configure(webhooks=[webhook(receivers(lambda post: 500), retry_schedule=[])])
    await project.emit(2)
    for arguments, code, message in [
        (["dlq", "retry"], 2, "exactly one"),
        (["dlq", "retry", "1", "99"], 1, "no dead letter 99"),
        (["dlq", "purge", "-s", "audti"], 1, "Did you mean 'audit'"),
        (["dlq", "purge", "--all"], 1, "Nothing was deleted"),
        (["subscriptions", "remove", "audit", "--yes"], 1, "is in the config"),
    ]:
        done = await project.run(*arguments)
        assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (code, True, False)
    assert (await project.run("dlq", "purge", "--all", stdin="y\n")).stdout.endswith("Deleted 2 dead letters.\n")
    assert await project.json("dlq", "list") == []


@pytest.mark.slow
async def test_the_operator_manages_an_agents_subscription(project, receiver):
    async with project.hooks() as hooks:
        made = await hooks.subscriptions.create(Caller("ann"), receiver.url, None, Options(events="*"))
    await project.run("subscriptions", "pause", made["id"][:8])
    secret = (await project.run("subscriptions", "rotate", made["id"])).stdout.strip()
    await project.emit()
    [listed] = await project.json("subscriptions", "list")
    assert (listed["status"], listed["pending_count"], listed["url"]) == ("paused", 1, receiver.url[:-5])
    await project.run("subscriptions", "resume", made["id"])
    await project.emit(0)
    assert verify(receiver.posts[0].raw, receiver.posts[0].headers, secret)
    lost_key = {"MCP_HOOKS_SECRET_KEY": "not the key that it was stored under"}
    assert (await project.run("subscriptions", "remove", made["id"], env=lost_key)).returncode == 0
    assert (await project.run("dlq", "list", env=lost_key)).stdout == "No dead letters.\n"


@pytest.mark.slow
async def test_events_are_filtered_paged_and_followed(project):
    await project.emit(3, tool="fs_read")
    await project.emit(1, tool="git_push")
    newest = await project.json("events", "--tool", "fs_*", "--type", "test.*", "--since", "5m", "-n", "2")
    assert [each["data"]["n"] for each in newest] == [1, 2]
    assert await project.json("events", "--until", "2020-01-01") == []
    assert "Did you mean 'tool_call'" in (await project.run("events", "-t", "tool_cal")).stderr
    assert "--since 'soon' is not a time" in (await project.run("events", "--since", "soon")).stderr
    async with project.start("events", "--follow", "--json", "--tool", "git_*") as follower:
        assert (await follower.receive())["data"]["tool"] == "git_push"
        await project.emit(tool="fs_read")
        await project.emit(tool="git_pull")
        assert (await follower.receive())["data"]["tool"] == "git_pull"


async def test_the_log_is_searched_and_paged_without_gaps(project_on_each_engine, monkeypatch):
    monkeypatch.setattr("mcp_hooks.store.tables.search._BLOCK_EVENTS", 4)
    monkeypatch.setattr("mcp_hooks.store.tables.search._STRIDE", 4)
    async with project_on_each_engine.hooks() as hooks:
        for n in range(30):
            await hooks.emit(
                f"test.{'ab'[n % 2]}", n=n, tool=f"t{n % 3}", note="100%_Sure" if n % 5 == 0 else "100 sure"
            )
        for filters, expected in [
            ({}, range(30)),
            ({"types": ["test.a", "other.*"]}, range(0, 30, 2)),
            ({"tool": "t[01]", "types": ["test.b"]}, [n for n in range(1, 30, 2) if n % 3 < 2]),
            ({"text": "%_sure"}, range(0, 30, 5)),
        ]:
            found, cursor = await hooks.history.events(limit=4, **filters)
            while cursor:
                page, cursor = await hooks.history.events(limit=4, cursor=cursor, **filters)
                found += page
            assert [each["data"]["n"] for each in found] == list(expected)[::-1]
        assert [each["id"] for each in (await hooks.history.events(text=found[0]["id"]))[0]] == [found[0]["id"]]


@pytest.mark.slow
async def test_terminal_escapes_and_markup_in_event_data_show_as_text(project):
    async with project.hooks() as hooks:
        await hooks.emit("test.tick", tool=NASTY)
        await request(hooks, Caller("local", NASTY), NASTY, **{NASTY: NASTY})
        event = (await hooks.history.events())[0][0]
    for arguments in (["events"], ["events", event["id"]], ["approvals", "list"]):
        shown = (await project.run(*arguments)).stdout
        assert "\\u001b[2J\\u009b31m\\u202e\\u200b\\U000e0041[bold red]x[/bold red] :smile:" in shown
        assert not any(text in shown for text in ("\x1b", "\x9b", "\u202e", "\nfake line"))


@pytest.mark.slow
async def test_check_explains_hides_secrets_and_touches_nothing(project, receiver):
    server = plain("--token", "t0ps3cret", prefix="x")
    project.configure(
        servers={"p": server}, webhooks=[webhook(receiver, "tool_*")], permissions={"rules": {"x_die": "deny"}}
    )
    done = await project.run("check")
    assert done.returncode == 0
    assert all(text in done.stdout for text in ("(standard, signed): tool_*", "tools as x_<tool>", "x_die"))
    assert not any(text in done.stdout + done.stderr for text in (SECRET, "/hook", "t0ps3cret"))
    for settings in (
        {"webhooks": [webhook(receiver, "tool_call, tool_eror")]},
        {"servers": {"p": {"command": "no-such-program"}}},
    ):
        project.configure(**settings)
        assert (await project.run("check")).returncode == 1
    assert (receiver.connections, project.database.parent.exists()) == ([], False)


async def test_check_doubts_a_rule_that_lacks_a_servers_prefix(project):
    rules = dict.fromkeys(["write_file", "move_*", "my_fs_read", "my.fs_list", "m*", "*_file", "memory_store"], "deny")
    project.configure(servers={"my.fs": plain()}, permissions={"rules": rules})
    done = await project.run("check")
    assert (done.returncode, re.findall(r"The rule '(.*?)'", done.stderr)) == (0, ["write_file", "move_*"])


async def test_a_missing_or_misplaced_config_option_is_pointed_out(project):
    assert "--config" not in (await project.run("dlq", "list")).stderr
    project.path.unlink()
    assert "name it with --config" in (await project.run("approvals", "list")).stderr
    assert "goes after the command" in (await project.run("--config", "x.json", "events")).stderr


@pytest.mark.slow
async def test_the_backlog_of_a_wrong_wrap_webhook_is_sent_by_a_config_that_takes_its_id(project, receivers):
    wrong, right, env = receivers(lambda post: 404), receivers(), {"MCP_HOOKS_DB": str(project.database)}
    async with project.client("wrap", "--webhook", wrong.url, "--", *command_line(plain()), env=env) as client:
        await call(client, "echo")
    assert "declares it sends for it; http-404" in (await project.run("subscriptions", "list")).stdout
    [stranded] = await project.json("subscriptions", "list")
    project.configure(webhooks=[webhook(right, name=stranded["id"])])
    assert "Waiting: 0." in (await project.run("worker", "--drain")).stderr
    assert [post.data["tool"] for post in right.of("tool_call")] == ["echo"]


async def test_init_writes_a_working_start_and_overwrites_nothing(project):
    path = project.folder / "new/mcp.config.json"
    entry = json.loads((await project.run("init", "--config", "new/mcp.config.json")).stdout)["mcpServers"]["hooks"]
    written = path.read_text(), path.with_name(".env").read_text()
    assert (Path(entry["command"]).is_absolute(), entry["args"]) == (True, ["serve", "--config", str(path)])
    assert path.with_name(".env").stat().st_mode & 0o777 == 0o600
    assert await project.json("check", "--config", str(path)) == []
    [example] = [value for key, value in json.loads(written[0]).items() if key.startswith("//")]
    path.with_name("used.json").write_text(json.dumps({"webhooks": [example]}))
    assert [each["signed"] for each in await project.json("check", "--config", "new/used.json")] == [True]
    assert (await project.run("init", "--config", str(path))).stderr.count("Kept") == 2
    assert (path.read_text(), path.with_name(".env").read_text()) == written


def test_help_loads_nothing_heavy():
    heavy = ["mcp", "pydantic", "pydantic_core", "rich", "httpx2", "asyncio"]
    code = f"import sys, mcp_hooks.cli; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
