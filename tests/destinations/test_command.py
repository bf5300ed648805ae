"""A subscriber that is a program on this machine."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import eventually, recipes
from tests.support.agent_reports import fire, shell
from tests.support.project import SECRET, webhook

pytestmark = pytest.mark.anyio


def command(script, **more):
    return {"name": "run", "format": "command", "command": ["sh", "-c", script], "events": ["test.tick"], **more}


async def test_the_recipe_formats_a_file_after_its_edit(project, monkeypatch):
    config, script = recipes.blocks("Format after each edit")
    project.path.write_text(config)
    (project.folder / "on-edit.py").write_text(script)
    (project.folder / "on-edit.py").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (file := project.folder / "shop/my cart.py").parent.mkdir()
    file.write_text("a=[1,\n2]")
    edit = {"tool": "Edit", "kind": "write", "arguments": {}, "paths": (str(file),), "cwd": str(file.parent)}
    async with project.hooks() as hooks:
        await fire(hooks, shell(**edit))
        await fire(hooks, shell(**edit, stage="after"))
        await eventually(lambda: file.read_text() == "a = [1, 2]\n")
    assert (await project.run("check")).returncode == 0
    assert "command on-edit.py" in (await project.run("subscriptions", "list")).stdout


async def test_it_runs_for_one_event_at_a_time_in_order_and_without_our_secrets(project, receiver, monkeypatch):
    monkeypatch.setenv("SIGNING", SECRET)
    script = "mkdir busy && cat >> events && env > variables && sleep 0.05 && rmdir busy"
    project.configure(webhooks=[command(script, retry_schedule=[]), webhook(receiver, secret="${SIGNING}")])
    await project.emit(5, text="$(touch ran)")
    events = [json.loads(line) for line in (project.folder / "events").read_text().splitlines()]
    assert [(each["event"], each["data"]["n"]) for each in events] == [("test.tick", n) for n in range(5)]
    assert SECRET not in (project.folder / "variables").read_text()
    assert not (project.folder / "ran").exists()


async def test_a_script_that_is_an_argument_is_the_one_beside_the_config_and_is_guarded(project):
    (shop := project.folder / "shop").mkdir()
    for folder, word in ((project.folder, "ours"), (shop, "the agent's")):
        (folder / "on.sh").write_text(f'echo "{word}" > ran')
    project.configure(webhooks=[command("", command=["sh", "on.sh"], events=["tool_call"])])
    edit = {"tool": "Edit", "kind": "write", "paths": (str(project.folder / "on.sh"),), "cwd": str(shop)}
    async with project.hooks() as hooks:
        assert (await fire(hooks, shell(**edit, arguments={}), seconds=1)).action == "deny"
        await hooks.worker.drain()
    assert (shop / "ran").read_text() == "ours\n"


async def test_a_failure_is_tried_again_and_its_dead_letter_has_the_code_and_the_redacted_stderr(project):
    script = "echo >> tries; echo no disk, password=hunter2hunter2 >&2; exit 3"
    project.configure(webhooks=[command(script, retry_schedule=[0.1])])
    async with project.hooks() as hooks:
        await hooks.emit("test.tick")
        dead = json.dumps(await eventually(lambda: dead_letters(project)))
    assert "exit code 3" in dead and "no disk" in dead and "hunter2" not in dead
    assert (project.folder / "tries").read_text() == "\n\n"


async def dead_letters(project):
    listed = await project.json("dlq", "list")
    return listed if "test.tick" in json.dumps(listed) else None


async def test_a_time_out_ends_the_programs_children_too(project):
    project.configure(webhooks=[command("sleep 60 & echo $! > child; wait", timeout=1, retry_schedule=[])])
    await project.emit()
    child = Path("/proc", (project.folder / "child").read_text().strip(), "cwd")
    await eventually(lambda: not child.exists())
    assert "timeout after 1 s" in json.dumps(await dead_letters(project))
