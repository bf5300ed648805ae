"""On SQLite, nothing goes on before its commit is on the disk, and nothing else waits for that."""

import asyncio
import errno
import os
import threading

import pytest

from mcp_hooks._util.errors import StoreError
from mcp_hooks.eventlog import journal
from mcp_hooks.store.engine import flushing
from mcp_hooks.store.tables import log
from tests.support import DEADLINE, eventually
from tests.support.agent_reports import fire, shell

pytestmark = pytest.mark.anyio


@pytest.fixture
def disk(monkeypatch):
    """Each flush waits at `gate` while `is_held`, and then notes the file that it flushed and that file's size."""

    class Disk:
        gate, is_held, waiting, flushed = threading.Semaphore(0), False, 0, []

    def sync(descriptor):
        if Disk.is_held:
            Disk.waiting += 1
            assert Disk.gate.acquire(timeout=DEADLINE)
        Disk.flushed.append(os.fstat(descriptor))

    monkeypatch.setattr(flushing, "_sync", sync)
    monkeypatch.setattr(journal, "_WAIT_SECONDS", DEADLINE)  # Otherwise a slow flush would send the event to the spill.
    return Disk


@pytest.mark.parametrize("stage", ["before", "after"])
async def test_no_call_is_answered_before_its_flush_and_others_can_write_meanwhile(project, disk, stage):
    async with project.hooks(deliver=False) as hooks:
        disk.is_held = True
        answering = asyncio.create_task(fire(hooks, shell(stage=stage), seconds=DEADLINE))
        passed = heads = 0
        while (
            await eventually(lambda passed=passed: disk.waiting > passed or answering.done()) and disk.waiting > passed
        ):
            assert not answering.done()
            heads = (await hooks.database.read(log.state)).head
            with project.sqlite() as other:
                other.execute("BEGIN IMMEDIATE")
            passed += 1
            disk.gate.release()
        assert (await answering).action == "none"
        written = os.stat(f"{project.database}-wal")  # noqa: PTH116
        assert heads == {"before": 1, "after": 2}[stage]
        assert os.path.samestat(disk.flushed[-1], written) and disk.flushed[-1].st_size == written.st_size
        disk.is_held = False


async def test_with_process_durability_no_commit_waits(project, disk):
    project.configure(delivery={"durability": "process"})
    async with project.hooks(deliver=False) as hooks:
        disk.flushed.clear()
        await hooks.emit("test.tick")
        assert ((await hooks.database.read(log.state)).head, disk.flushed) == (1, [])


async def test_a_flush_that_fails_is_no_success_and_its_event_is_logged_once(project, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    async with project.hooks(deliver=False) as hooks:
        with monkeypatch.context() as patch:
            patch.setattr(flushing, "_sync", fail)
            await hooks.emit("test.tick")
            assert hooks.spill.count() == 1
            with pytest.raises(StoreError):
                await hooks.database.write(lambda tx: None)
        await hooks.journal.flush()
        assert (await hooks.database.read(log.state)).head == 1
