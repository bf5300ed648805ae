"""`mcp-hooks hook` and its background process, as real processes."""

import asyncio
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from platformdirs import user_config_path

import mcp_hooks
from mcp_hooks._util.user_config import user_config_file
from mcp_hooks.cli.common import find_config
from mcp_hooks.daemon.address import Address, is_same_user, private_folder
from mcp_hooks.daemon.lock import LOG_BYTES, trim
from mcp_hooks.daemon.messages import HookFailed
from tests.support import eventually
from tests.support.project import COMMAND, webhook

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("daemons")]

RULES = [
    {"match": {"arguments.command": {"command": "rm *"}}, "action": "deny"},
    {"match": {"arguments.command": {"command": "git push*"}}, "action": "require_approval"},
]
PLUGIN = """
from mcp_hooks import Deny

def register(context):
    @context.before_call
    def check(call):
        print("checking")
        if call.arguments["command"] == "reboot":
            return Deny("The plugin objects.")
"""


HANGING_PLUGIN = """
import time

def register(context):
    @context.before_call
    async def check(call):
        if call.arguments["command"] == "hang":
            time.sleep(120)
"""


def payload(command="ls", event="PreToolUse"):
    call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": os.urandom(8).hex()}
    return json.dumps({"hook_event_name": event, "session_id": "s", "cwd": "/srv/app", **call})


def denial_in(stdout):
    if not stdout:
        return None
    answer = json.loads(stdout)["hookSpecificOutput"]
    assert answer["permissionDecision"] == "deny"
    return answer["permissionDecisionReason"]


async def hook(project, *arguments, command="ls", event="PreToolUse", env=None):
    """The reason of the denial, or None."""
    options = ("--config", str(project.path), *arguments)
    done = await project.run("hook", "claude-code", *options, stdin=payload(command, event), env=env)
    assert done.returncode == 0, done.stderr
    return denial_in(done.stdout)


async def test_ten_racing_hooks_start_one_process_that_judges_and_delivers_for_each_caller(project, receiver, daemons):
    project.configure(webhooks=[webhook(receiver, ["tool_call"])], permissions={"rules": RULES})
    (project.folder / "plugins").mkdir()
    (project.folder / "plugins/objector.py").write_text(PLUGIN)
    names = [f"agent{number}" for number in range(10)]
    racing = [hook(project, command=f"ls {name}", env={"MCP_HOOKS_AGENT_ID": name}) for name in names]
    assert await asyncio.gather(*racing) == [None] * 10
    await receiver.wait(10)
    assert sorted(post.data["agent_id"] for post in receiver.of("tool_call")) == names
    assert await hook(project, command="rm -r src")
    assert "The plugin objects." in await hook(project, command="reboot")
    assert daemons.log.count("answers hooks for") == 1
    assert os.getsid(*daemons.pids()) != os.getsid(0)
    assert [log.stat().st_mode & 0o777 for log in daemons.folder.glob("*.log")] == [0o600]

    done = await project.run(
        "hook", "claude-code", "--config", str(project.path), stdin=payload(), env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.partition("| site\n")[2].splitlines()}
    assert "mcp_hooks.daemon.client" in imported
    assert not imported & {"click", "typing", "json", "hashlib", "pathlib", "socket", "asyncio"}


@pytest.mark.slow
async def test_a_waiting_call_ends_with_its_hook_and_is_denied_if_the_process_hangs_or_dies(project, receiver, daemons):
    project.configure(webhooks=[webhook(receiver)], permissions={"rules": RULES})
    async with project.start("hook", "claude-code", "--config", str(project.path)) as waiting:
        await waiting.send(payload("git push one").encode())
        waiting.process.stdin.close()
        await receiver.wait(1, "approval_requested")
    await receiver.wait(1, "tool_result")
    assert receiver.of("tool_result")[0].data["cancelled"]

    waiting = asyncio.create_task(hook(project, command="git push two"))
    await receiver.wait(2, "approval_requested")
    [pid] = daemons.pids()
    os.kill(pid, signal.SIGSTOP)
    before, after = await asyncio.gather(
        hook(project, "--timeout", "0.6"), hook(project, "--timeout", "0.6", event="PostToolUse")
    )
    assert "no answer within 0.4 s" in before
    assert after is None
    os.kill(pid, signal.SIGKILL)
    assert "ended before it answered" in await waiting
    assert list(daemons.folder.glob("*.sock"))
    assert await hook(project) is None


@pytest.mark.slow
async def test_each_installation_has_its_own_process_which_gives_way_to_an_edit_that_breaks_the_config(
    project, daemons
):
    newer = project.folder / "newer/mcp_hooks"
    shutil.copytree(Path(mcp_hooks.__file__).parent, newer)
    (newer / "version.py").write_text('__version__ = "99.0.0"\n')
    assert await hook(project) is None
    old = daemons.pids()
    assert await hook(project, env={"PYTHONPATH": str(newer.parent)}) is None
    new = daemons.pids()
    assert await hook(project) is None
    assert set(old) < set(new) == set(daemons.pids())
    project.configure(permisions={})
    assert "unknown key 'permisions'" in await hook(project)


async def commands_on_record(project):
    return [each["arguments"]["command"] for each in await project.json("calls")]


@pytest.mark.slow
async def test_the_process_starts_afresh_when_its_database_is_deleted(project):
    assert await hook(project, command="ls old") is None
    shutil.rmtree(project.database.parent)
    assert await hook(project, command="ls new") is None
    assert await commands_on_record(project) == ["ls new"]


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state[:1] in ("", "Z")


@pytest.mark.parametrize("how", ["suspended", "hung"])
@pytest.mark.slow
async def test_a_stuck_process_is_replaced_by_the_next_hooks(project, daemons, how):
    (project.folder / "plugins").mkdir()
    (project.folder / "plugins/hang.py").write_text(HANGING_PLUGIN)
    assert await hook(project) is None
    [stuck] = daemons.pids()
    try:
        if how == "hung":
            assert "no answer" in await hook(project, "--timeout", "1.5", command="hang")
        else:
            os.kill(stuck, signal.SIGSTOP)
        for lock in daemons.folder.glob("*.lock"):
            os.utime(lock, (0, 0))  # As if it had been stuck for long.
        assert await asyncio.gather(hook(project, command="ls a"), hook(project, command="ls b")) == [None, None]
        await eventually(lambda: has_ended(stuck))
    finally:
        if not has_ended(stuck):
            os.kill(stuck, signal.SIGKILL)
    assert sorted(each for each in await commands_on_record(project) if each.startswith("ls ")) == ["ls a", "ls b"]


async def hook_on_full_disk(project, command, sent=None):
    """The background process that this hook starts can write no file past 16 bytes."""
    done = await asyncio.to_thread(
        subprocess.run,
        ["prlimit", "--fsize=16:unlimited", COMMAND, "hook", "claude-code", "--config", str(project.path)],
        input=sent or payload(command),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # Python would leave compiled files that are cut short.
        capture_output=True,
        text=True,
    )
    return denial_in(done.stdout)


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux, to limit a process's file size")
@pytest.mark.parametrize("has_database", [True, False])
@pytest.mark.slow
async def test_on_a_full_disk_the_process_applies_the_rules_and_stays_until_its_events_are_stored(
    project, receiver, daemons, monkeypatch, has_database
):
    monkeypatch.setenv("MCP_HOOKS_IDLE_SECONDS", "1")
    project.configure(webhooks=[webhook(receiver, ["tool_call"])], permissions={"rules": RULES})
    if has_database:
        await project.emit(0)
    assert await hook_on_full_disk(project, "df -h") is None
    assert "denied by the operator's permissions" in await hook_on_full_disk(project, "rm -r src")
    [pid] = daemons.pids()
    [lock] = daemons.folder.glob("*.lock")
    long_past_idle = lock.stat().st_mtime + 3
    await eventually(lambda: lock.stat().st_mtime > long_past_idle)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert sorted(post.data["arguments"]["command"] for post in await receiver.wait(2)) == ["df -h", "rm -r src"]
    await eventually(lambda: has_ended(pid))


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux, to limit a process's file size")
async def test_a_process_that_starts_on_a_full_disk_obeys_when_unrecorded(project):
    project.configure(delivery={"when_unrecorded": "deny"})
    assert "cannot be recorded" in await hook_on_full_disk(project, "df -h")


async def test_an_idle_process_stays_for_a_retry_and_then_ends(project, receivers, daemons):
    receiver = receivers()
    receiver.stop()
    project.configure(webhooks=[webhook(receiver, ["tool_call"])])
    assert await hook(project, env={"MCP_HOOKS_IDLE_SECONDS": "0"}) is None
    receiver.start()
    await receiver.wait()
    await eventually(lambda: "it is idle" in daemons.log and not list(daemons.folder.glob("*.sock")))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--config", "missing.json"], "missing.json cannot be read"),
        (["--timeout", "soon"], "--timeout must be a number"),
        (["--colour"], "no option --colour"),
        (["--event"], "--event needs a value"),
    ],
)
async def test_a_mistake_denies_before_a_tool_and_never_after(project, arguments, cause):
    assert cause in await hook(project, *arguments)
    assert await hook(project, *arguments, event="PostToolUse") is None


async def test_an_unknown_client_is_denied_by_the_exit_code_and_only_before_a_tool(project):
    before = await project.run("hook", "clod", stdin=payload())
    after = await project.run("hook", "clod", stdin=payload(event="PostToolUse"))
    assert (before.returncode, after.returncode) == (2, 0)
    assert "There is no client 'clod'" in before.stderr


async def test_a_hook_never_takes_the_config_of_the_working_folder(project):
    done = await project.run("hook", "claude-code", stdin=payload())
    assert f"{user_config_path('mcp-hooks') / 'mcp.config.json'} cannot be read" in denial_in(done.stdout)


async def test_without_unix_sockets_the_hook_does_the_work_itself(project, receiver, daemons):
    project.configure(webhooks=[webhook(receiver)], permissions={"rules": RULES})
    program = "import socket, _socket; del _socket.AF_UNIX; from mcp_hooks.cli import main; main()"
    arguments = ("-c", program, "hook", "claude-code", "--config", str(project.path))
    async with project.start(*arguments, program=sys.executable) as running:
        stdout, _ = await running.process.communicate(payload("rm -r src").encode())
    assert "could not check" not in denial_in(stdout)
    assert receiver.of("tool_call")
    assert not daemons.folder.exists()


def test_other_commands_take_the_users_config_only_if_it_exists_and_the_folder_has_none(project, monkeypatch):
    users_own = Path(user_config_file())
    monkeypatch.chdir(project.folder)
    project.path.unlink()
    assert find_config(None) is None
    users_own.parent.mkdir(parents=True)
    users_own.write_text("{}")
    assert find_config(None) == users_own
    project.configure()
    assert find_config(None) == project.path


@pytest.mark.parametrize(
    ("variable", "is_shared"),
    [
        ("MCP_HOOKS_DB", False),
        ("AUDIT_URL", False),
        ("MCP_HOOKS_AGENT_ID", True),
        ("MCP_HOOKS_ROLE", True),
        ("X", True),
    ],
)
def test_hooks_share_a_process_unless_a_variable_changes_their_config(project, monkeypatch, variable, is_shared):
    project.configure(webhooks=[{"url": "${env:AUDIT_URL:-http://127.0.0.1/}"}])
    without = Address(str(project.path)).socket
    monkeypatch.setenv(variable, "value")
    assert (Address(str(project.path)).socket == without) is is_shared


def test_a_folder_that_others_can_enter_is_refused(daemons):
    Path(private_folder()).chmod(0o755)
    with pytest.raises(HookFailed, match="mode 0700"):
        private_folder()


def test_a_peer_must_be_the_same_user(monkeypatch):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert is_same_user(ours)
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert not is_same_user(ours)


def test_a_large_log_keeps_its_newest_lines(tmp_path):
    log = tmp_path / "log"
    log.write_text("old\n" * LOG_BYTES + "new\n")
    trim(log)
    assert log.stat().st_size < LOG_BYTES
    assert log.read_text().endswith("old\nnew\n")


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs Linux, to limit a process's file size")
@pytest.mark.parametrize("is_suspended", [True, False])
@pytest.mark.slow
async def test_the_call_that_frees_a_full_disk_is_one_call_in_no_guessed_project(project, daemons, is_suspended):
    project.configure()
    before = payload("make clean")
    assert await hook_on_full_disk(project, "", before) is None
    [pid] = daemons.pids()
    if is_suspended:
        os.kill(pid, signal.SIGSTOP)
        os.utime(next(daemons.folder.glob("*.lock")), (0, 0))
        assert await hook_on_full_disk(project, "ls") is None
    for each in {pid, *daemons.pids()}:
        resource.prlimit(each, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    if is_suspended:
        await eventually(lambda: has_ended(pid))
    else:
        await eventually(lambda: "The database is open now" in daemons.log)
        await project.run("hook", "claude-code", "--config", str(project.path), stdin=before.replace("Pre", "Post"))

    async def cleanings():
        events = await project.json("events", "--type", "tool_call")
        return [each["data"]["project"] for each in events if each["data"]["arguments"]["command"] == "make clean"]

    assert await eventually(cleanings) == ["(unknown)"]


async def test_a_hook_answers_while_its_input_stays_open(project):
    project.configure(permissions={"rules": RULES})
    async with project.start("hook", "claude-code", "--config", str(project.path)) as running:
        await running.send(payload("rm -r src").encode())
        assert "denied by the operator" in denial_in((await running.process.stdout.read()).decode())


async def test_a_plugin_that_only_listens_hears_an_agents_calls(project):
    project.configure()
    heard = project.folder / "heard"
    (project.folder / "plugins").mkdir()
    listener = f"def register(context):\n    context.on('tool_call')(lambda event: open({str(heard)!r}, 'w').close())\n"
    (project.folder / "plugins/listener.py").write_text(listener)
    assert await hook(project) is None
    await eventually(heard.exists)
