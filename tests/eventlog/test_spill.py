"""While the database cannot take events they wait on disk, and any process of that database takes them in."""

import asyncio
import os
import signal
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest

from mcp_hooks import config
from mcp_hooks._util.errors import StoreError
from mcp_hooks.eventlog import spill
from mcp_hooks.events.callers import Caller
from tests.support import eventually
from tests.support.project import InProcess, plain, webhook

pytestmark = pytest.mark.anyio

HOLD_THE_LOCK = """
import os, signal, sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=30)
connection.execute("BEGIN IMMEDIATE")
print(flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@contextmanager
def locked(project):
    with project.sqlite() as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def folder(project):
    return project.database.with_suffix(".db.spill")


def logged(project, event="test.tick", path="$.n"):
    with project.sqlite() as database:
        rows = database.execute("SELECT json_extract(data, ?) FROM events WHERE type = ? ORDER BY seq", (path, event))
        return [value for (value,) in rows]


async def leave_spilled(project, numbers):
    """Returns the file that a process leaves behind when it ends with the database locked."""
    async with project.hooks(deliver=False) as hooks:
        for n in numbers:
            hooks.spill.append([hooks.emitter.prepare("test.tick", {"n": n})])
        [file] = folder(project).iterdir()
    return file


async def test_twenty_calls_answered_with_the_file_locked_survive_kill_9(project, receiver):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver, "tool_call, tool_result", ordered=True)])
    async with project.start("serve") as server:
        await server.initialize()
        with locked(project):
            for n in range(20):
                assert "result" in await server.call("p_echo", n=n, password="hunter2-hunter2")
            server.process.kill()
            await server.exited()
    files = list(folder(project).iterdir())
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    assert not any(b"hunter2" in file.read_bytes() for file in files)
    async with project.hooks():
        posts = await receiver.wait(40)
    assert [post.event for post in posts] == ["tool_call", "tool_result"] * 20
    assert [post.data["arguments"]["n"] for post in posts[::2]] == list(range(20))
    assert not folder(project).exists()


@pytest.mark.slow
async def test_a_suspended_neighbour_that_holds_the_write_lock_costs_no_event(project):
    project.configure(servers={"p": plain()})
    async with project.start("serve") as server:
        await server.initialize()
        command = sys.executable, "-S", "-c", HOLD_THE_LOCK, project.database
        neighbour = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        try:
            await neighbour.stdout.readline()
            for n in range(20):
                assert "result" in await server.call("p_echo", n=n)
            server.process.stdin.close()
            assert await server.exited() == 0
        finally:
            neighbour.send_signal(signal.SIGKILL)
            await neighbour.wait()
    async with project.hooks(deliver=False):
        assert logged(project, "tool_call", "$.arguments.n") == list(range(20))
    assert logged(project, "session_end", "$.reason") == ["stdin_closed"]
    assert "for the next start" in server.stderr


@pytest.mark.slow
async def test_a_call_that_can_be_recorded_nowhere_is_denied_on_request_and_the_loss_fails_the_exit(project):
    project.configure(servers={"p": plain()}, delivery={"when_unrecorded": "deny"})
    async with project.start("serve") as server:
        await server.initialize()
        with locked(project):
            assert not (await server.call("p_echo"))["result"].get("isError")
            folder(project).rename(project.folder / "moved")
            folder(project).write_text("A file is in the way.")
            result = (await server.call("p_echo"))["result"]
            assert (result["isError"], "cannot be recorded" in result["content"][0]["text"]) == (True, True)
            server.process.stdin.close()
            assert await server.exited() == 1
    assert ("This process lost 3 events" in server.stderr, "Traceback" in server.stderr) == (True, False)


async def test_a_spilled_event_keeps_its_identity_and_goes_to_its_own_configs_subscribers(project, receivers):
    first, second = receivers(), receivers()
    project.configure(webhooks=[webhook(first, name="first")])
    async with project.hooks(deliver=False) as hooks:
        event = hooks.factory.custom("test.tick", {}, Caller("ann"))
        hooks.spill.append([event])
    project.configure(webhooks=[webhook(second, name="second")])
    async with project.hooks(deliver=False):
        pass
    with project.sqlite() as database:
        assert database.execute("SELECT id, time, owner FROM events").fetchall() == [(event.id, event.time, "ann")]
        [(subscriber,)] = database.execute("SELECT subscription_id FROM deliveries")
    assert "first" in subscriber


async def test_two_processes_at_once_take_in_each_event_once_and_before_their_own(project_on_each_engine):
    project = project_on_each_engine
    async with project.hooks(deliver=False) as one, project.hooks(deliver=False) as two:
        assert one.spill.append([one.emitter.prepare("test.tick", {"n": n}) for n in range(600)])
        assert two.journal.waiting_outside == 600
        one.emit("test.tick", n=600), two.emit("test.tick", n=600)
        await asyncio.gather(one.journal.flush(), two.journal.flush())
        events, _ = await one.history.events(limit=1000)
        assert [each["data"]["n"] for each in reversed(events)] == [*range(601), 600]
        assert (one.stats.dropped_events, two.stats.dropped_events, two.journal.waiting_outside) == (0, 0, 0)


async def test_an_idle_process_takes_in_what_a_neighbour_spills(project, monkeypatch):
    monkeypatch.setattr("mcp_hooks.eventlog.journal._LOOK_SECONDS", 0.02)
    async with project.hooks(deliver=False):
        await leave_spilled(project, [0])
        await eventually(lambda: logged(project) == [0])


async def test_a_torn_line_and_a_crash_before_the_file_is_deleted_cost_and_repeat_nothing(project):
    file = await leave_spilled(project, [0, 1])
    whole = file.read_bytes()
    for _ in range(2):
        async with project.hooks(deliver=False) as hooks:
            file.parent.mkdir()
            file.write_bytes(whole + whole[:40])
            hooks.spill.append([hooks.emitter.prepare("test.tick", {"n": 2})])
            await hooks.journal.flush()
    assert logged(project) == [0, 1, 2, 2]


async def test_a_commit_whose_answer_is_lost_is_spilled_and_not_logged_twice(project):
    async with project.hooks(deliver=False) as hooks:
        losses = [StoreError("The answer was lost.")] * 2

        async def lose_answers(write, work, **options):
            result = await write(work, **options)
            if losses:
                raise losses.pop()
            return result

        hooks.database.append = partial(lose_answers, hooks.database.append)
        hooks.database.write = partial(lose_answers, hooks.database.write)
        for n in range(2):
            await hooks.emit("test.tick", n=n)
        await hooks.journal.flush()
    assert (logged(project), losses, hooks.stats.dropped_events) == ([0, 1], [], 0)


async def test_a_call_does_not_wait_for_a_commit_that_hangs(project):
    async with project.hooks(deliver=False) as hooks:
        write, thawed = hooks.database.append, asyncio.Event()

        async def frozen(work, **options):
            await thawed.wait()
            return await write(work, **options)

        hooks.database.append = frozen
        for n in range(3):
            await hooks.emit("test.tick", n=n)
        assert (hooks.journal.is_failing, hooks.spill.count()) == (True, 3)
        thawed.set()
        await eventually(lambda: not hooks.journal.waiting_outside)
    assert (logged(project), hooks.stats.dropped_events, hooks.journal.is_failing) == ([0, 1, 2], 0, False)


async def test_a_writer_whose_file_was_taken_in_meanwhile_appends_again(project, monkeypatch):
    project.configure(delivery={"durability": "power"})
    async with project.hooks(deliver=False) as hooks:
        fsync, synced = os.fsync, []

        def lose_the_file_once(descriptor):
            if not synced:
                next(folder(project).iterdir()).unlink()
            synced.append(fsync(descriptor))

        monkeypatch.setattr(spill.os, "fsync", lose_the_file_once)
        assert hooks.spill.append([hooks.emitter.prepare("test.tick", {"n": 0})])
        await hooks.journal.flush()
    assert (logged(project), bool(synced)) == ([0], True)


async def test_neither_another_database_nor_a_process_with_events_off_takes_the_spill(project, monkeypatch, caplog):
    file = await leave_spilled(project, [0])
    with monkeypatch.context() as patch:
        patch.setenv("MCP_HOOKS_ENABLED", "false")
        async with project.hooks(deliver=False):
            pass
    project.database.unlink()
    async with project.hooks(deliver=False) as hooks:
        await hooks.emit("test.tick", n=1)
    assert (logged(project), file.exists(), "another database" in caplog.text) == ([1], True, True)


async def test_an_unexpected_error_in_a_commit_costs_no_event_and_the_next_start_stores_them(project, monkeypatch):
    await leave_spilled(project, [0, 1])

    def fail(*_):
        raise RuntimeError("a bug")

    with monkeypatch.context() as patch:
        patch.setattr("mcp_hooks.store.tables.log.append", fail)
        async with project.hooks(deliver=False) as hooks:
            await hooks.emit("test.tick", n=2)
            await hooks.journal.flush()
    assert (logged(project), hooks.stats.dropped_events) == ([], 0)
    async with project.hooks() as hooks:
        await hooks.journal.flush()
    assert (logged(project), folder(project).exists()) == ([0, 1, 2], False)


@pytest.mark.parametrize("emitted", ["on the loop", "in a thread", "before the start"])
@pytest.mark.slow
async def test_a_burst_past_the_buffer_is_spilled_and_keeps_its_order(project, emitted):
    hooks = InProcess(config.load(project.path))

    def burst():
        for n in range(13_000):
            hooks.emit("test.tick", n=n)

    if emitted == "before the start":
        burst()
    async with hooks.open():
        if emitted == "on the loop":
            burst()
        elif emitted == "in a thread":
            await asyncio.to_thread(burst)
        await hooks.journal.flush()
    assert (logged(project), hooks.stats.dropped_events) == (list(range(13_000)), 0)


@pytest.mark.slow
async def test_a_long_outage_is_limited_only_by_the_disk(project):
    async with project.hooks(deliver=False) as hooks:
        large = hooks.emitter.prepare("test.tick", {"text": "word " * 48_000})
        with locked(project):
            for n in range(300):
                await hooks.emitter.add(replace(large, id=str(n), text=f'{{"n":{n},{large.text[1:]}'))
            assert (hooks.spill.count(), hooks.journal.has_unstored_events) == (300, False)
        await hooks.journal.flush()
    assert logged(project) == list(range(300))
